"""Links that multiply: what real files do converts, and a tangle is refused."""

import os
from itertools import permutations

import h5py
import numpy as np
import pytest

import reshape_store as rs
from benchmarks.hdf5_tangles import TANGLES, write_tangle
from reshape_store.sources.batching import Trail
from reshape_store.sources.h5.paths import Paths
from reshape_store.sources.hdf5.objects import Scan


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.h5"


@pytest.mark.parametrize("name", TANGLES)
def test_a_tangle_of_links_is_refused_after_little_work(path, name, monkeypatch):
    write_tangle(path, name)
    os.truncate(path, 1 << 36)
    calls = []
    for owner, method in ((Scan, "__init__"), (Paths, "resolve"), (Trail, "cycles")):
        real = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *given, real=real: calls.append(1) or real(*given))
    with pytest.raises(rs.Error, match="share others in turn"):
        rs.load(path)
    assert len(calls) < {"complete": 9000}.get(name, 2000)


def test_a_tangle_may_span_files(path):
    names = [path.name, "other.h5"]
    for side, name in enumerate(names):
        with h5py.File(path.with_name(name), "w") as file:
            file["fine"] = 7
            for a, b in permutations(range(14), 2):
                file[f"top/n{a}/to{b}"] = h5py.ExternalLink(names[1 - side], f"/top/n{b}")
    os.truncate(path, 1 << 30)
    with pytest.raises(rs.Error, match="share others in turn"):
        rs.load(path)


def test_an_instrument_that_shares_its_parts_at_each_level_is_no_tangle(path):
    with h5py.File(path, "w") as file:
        material, tube, instrument = (file.create_group(f"parts/{name}") for name in ("m", "t", "i"))
        material.update(density=1.5, formula="He", mass=np.arange(3), axes=np.eye(2), z=2, cost=np.float32(2))
        tube.update(gas=material, wall=material, window=material, length=1.0)
        for bank in "abcdefghijk":
            instrument.update({f"bank_{bank}/tube": tube, f"bank_{bank}/{bank}": 1})
        instrument["name"] = "x"
        for n in range(4):
            file.update({f"entry{n}/instrument": instrument, f"entry{n}/counts": np.arange(9999)})
            for step in range(3):
                file[f"step{step}/input{n}"] = h5py.SoftLink(f"/entry{n}")
        del file["parts"]
    loaded = rs.to_python(rs.load(path))
    assert loaded["step2"]["input3"]["instrument"]["bank_k"]["tube"]["window"]["mass"] == [0, 1, 2]
