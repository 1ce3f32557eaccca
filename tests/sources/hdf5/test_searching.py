"""Which of several files of one name is read, against h5py."""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import reshape_store as rs


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/other").mkdir(parents=True)


def write_part(folder, value):
    with h5py.File(f"{folder}/part.h5", "w") as file:
        file["x"] = np.full(2, value, "u1")
    Path(folder, "part.bin").write_bytes(bytes([value] * 2))


def write_main(stem):
    with h5py.File("data/main.h5", "w") as file:
        file["link"], layout = h5py.ExternalLink(f"{stem}.h5", "x"), h5py.VirtualLayout((2,), "u1")
        layout[:] = h5py.VirtualSource(f"{stem}.h5", "x", (2,))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("raw", (2,), "u1", external=[(f"{stem}.bin", 0, 2)])


def test_names_may_be_relative_to_the_working_folder():
    write_part("data", 1), write_main("data/part")
    ours = rs.to_python(rs.load("data/main.h5"))
    with h5py.File("data/main.h5") as file:
        assert ours == {name: file[name][:].tolist() for name in file} == dict.fromkeys(file, [1, 1])  # noqa: RUF024


@pytest.mark.parametrize("prefix", ["data/other", "${ORIGIN}/other"])
def test_the_librarys_prefixes_are_honoured(prefix):
    write_part("data", 1), write_part("data/other", 2), write_main("part")
    # The library reads some of these variables only when it starts.
    variables = {"HDF5_EXT_PREFIX": "no:data/other", "HDF5_VDS_PREFIX": prefix, "HDF5_EXTFILE_PREFIX": prefix}
    code = (
        "import json, h5py, reshape_store as rs; ours = rs.to_python(rs.load('data/main.h5'));"
        "print(json.dumps([ours, {k: v[:].tolist() for k, v in h5py.File('data/main.h5').items()}]))"
    )
    variables["PYTHONPATH"] = str(Path(rs.__file__).parent.parent)
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True)
    assert json.loads(done.stdout) == [{"link": [2, 2], "raw": [2, 2], "virtual": [2, 2]}] * 2


def test_a_prefix_does_not_lead_out_of_the_folder_unchecked(monkeypatch):
    Path("away").mkdir()
    write_part("data", 1), write_part("away", 2), write_main("part")
    monkeypatch.setenv("HDF5_VDS_PREFIX", "away")
    with pytest.raises(rs.Error, match="outside the source's folder"):
        rs.load("data/main.h5", select="virtual")


def test_raw_data_that_could_be_either_of_two_files_is_refused():
    write_part("data", 1), write_part(".", 2), write_main("part")
    with pytest.raises(rs.Error, match=r"raw: .* could be .*data/part\.bin or .*HDF5_EXTFILE_PREFIX"):
        rs.load("data/main.h5", select="raw")
