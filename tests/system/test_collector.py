"""Reading a source leaves the caller's garbage collector as it was."""

import gc

import pytest

import reshape_store as rs
from tests.support import CORPUS


@pytest.mark.parametrize(("own", "during"), [(500, 100_000), (0, 0), (200_000, 200_000)])
def test_the_threshold_is_raised_only_while_a_source_is_read(own, during, tmp_path):
    usual, seen = gc.get_threshold(), set()
    gc.set_threshold(own)
    try:
        source = CORPUS / "namedtuple_results.jld2"
        rs.convert(source, tmp_path / "a.zarr", progress=lambda *_: seen.add(gc.get_threshold()[0]))
        with pytest.raises(rs.Error, match="absent"):
            rs.load(source, select="absent")
        assert gc.get_threshold() == (own, *usual[1:])
    finally:
        gc.set_threshold(*usual)
    assert seen == {during}
