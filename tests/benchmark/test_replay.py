"""The replay's accesses, against the addresses that h5py gives."""

import h5py
import numpy as np
import pytest

from reshape_store.benchmark.replay import Replay
from reshape_store.benchmark.sample import take_sample
from reshape_store.benchmark.variables import choose_variable
from tests.support import CORPUS


def replay_of(path):
    return Replay(take_sample(path, choose_variable(path, "x").variable, 1000, 1 << 30))


@pytest.mark.parametrize("is_scattered", [False, True])
def test_it_reads_each_header_and_then_its_data_in_the_order_of_the_rows(tmp_path, is_scattered):
    path, data = tmp_path / "rows.jld2", bytearray((CORPUS / "vov_equal.jld2").read_bytes())
    if is_scattered:
        with h5py.File(CORPUS / "vov_equal.jld2") as file:
            np.random.default_rng(0).shuffle(np.frombuffer(data, "<i8", 100, file["x"].id.get_offset()))
    path.write_bytes(data)
    with h5py.File(path) as file:
        rows = [file[reference].id for reference in file["x"]]
        expected = [start for row in rows for start in (512 + h5py.h5o.get_info(row).addr, row.get_offset())]
    starts = replay_of(path).touches(100).starts.tolist()
    assert [start for start in starts if start in expected] == expected


def test_bytes_that_do_not_give_the_values_are_not_accepted():
    path = CORPUS / "vov_equal.jld2"
    job = replay_of(path).first(path, 100)
    read = job.run()
    assert not job.is_right([*read[:-1], read[-1][::-1]])
    assert not job.is_right(read[:-1])
    assert job.is_right(read)
