"""combine, appending and export under faults: the result is the old or the new one, and no source changes."""

import subprocess
import sys

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.system.budget import Budget
from tests.support import ROOT


@pytest.mark.parametrize("fault", ["kill", "no_room", "few_files"])
def test_each_command(fault, tmp_path):
    command = [sys.executable, "-m", "tests.faults.commands", tmp_path, fault]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("name", ["out.h5", "out.mat", "out.npz", "out.parquet", "out.arrow"])
def test_a_damaged_store_is_not_exported(name, tmp_path, monkeypatch):
    """Batches are smaller than chunks here, as those of a wide table are."""
    monkeypatch.setattr(Budget, "within", lambda memory: Budget(batch=1 << 18))
    rs.save({"x": np.arange(300_000)}, store := tmp_path / "in.zarr")
    data = bytearray((store / "x/c/0").read_bytes())
    data[100] ^= 1
    (store / "x/c/0").write_bytes(data)
    with pytest.raises(rs.Error, match="1 damaged file, such as x/c/0"):
        rs.export(store, tmp_path / name)
    assert list(tmp_path.iterdir()) == [store]
