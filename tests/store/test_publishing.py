"""What filesystems and other readers ask of a store's files."""

import errno
import os
import stat

import numpy as np
import pytest

import reshape_store as rs

VALUES = np.arange(2000)


@pytest.mark.parametrize("is_refused", [stat.S_ISDIR, stat.S_ISREG])
def test_only_a_folder_may_refuse_to_be_synced(tmp_path, monkeypatch, is_refused):
    def fsync(descriptor):
        if is_refused(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    if is_refused is stat.S_ISREG:
        with pytest.raises(rs.Error, match="cannot write it"):
            rs.save({"x": VALUES}, tmp_path / "s.zarr")
    else:
        rs.save({"x": VALUES}, tmp_path / "s.zarr")
        np.testing.assert_array_equal(np.asarray(rs.open(tmp_path / "s.zarr")["x"]), VALUES)


def test_no_folder_has_a_name_that_tensorstore_keeps_for_its_locks(tmp_path):
    rs.save({"x.__lock": VALUES}, tmp_path / "s.zarr")
    assert not list(tmp_path.rglob("*.__lock"))
    np.testing.assert_array_equal(np.asarray(rs.open(tmp_path / "s.zarr")["x.__lock"]), VALUES)
