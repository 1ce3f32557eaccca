"""Blosc and LZ4 in a file that JLD2.jl wrote. The script is corpus/twins/make_filters.jl."""

import random

import numpy as np
import pytest

import reshape_store as rs
from tests.support import TWINS

FILTERS = TWINS / "filters.jld2"
NAMES = ["blosc", "lz4", "lz4_frame", "shuffled_lz4"]
NUMBERS = np.arange(10_000) // 700


@pytest.mark.parametrize("name", NAMES)
def test_a_compressed_array_converts(name, tmp_path):
    rs.convert(FILTERS, tmp_path / "out.zarr", select=name)
    np.testing.assert_array_equal(rs.open(tmp_path / "out.zarr")[name][:], NUMBERS, strict=True)


def test_another_filter_is_named():
    with pytest.raises(rs.Error, match=r"filters\.jld2: lzf: it is compressed with filter 32000 \(lzf\)"):
        rs.load(FILTERS)


@pytest.mark.parametrize("name", NAMES)
def test_damaged_compressed_data_is_refused_or_keeps_its_shape(name, tmp_path):
    """Only the LZ4 frame has a checksum, so damage to the others can pass for other numbers."""
    good, rng, refused = FILTERS.read_bytes(), random.Random(0), 0
    for _ in range(40):
        data = bytearray(good)
        data[rng.randrange(600, len(data))] = rng.choice([0, 1, 127, 255])
        (tmp_path / "bad.jld2").write_bytes(data)
        try:
            loaded = rs.load(tmp_path / "bad.jld2", select=name)[name][:]
        except rs.Error as error:
            refused += "the compressed data at byte" in str(error)
        else:
            assert loaded.shape == NUMBERS.shape
            assert name != "lz4_frame" or np.array_equal(loaded, NUMBERS)
    assert refused
