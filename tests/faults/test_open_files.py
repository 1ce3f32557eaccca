"""Wide tables, folders of many files and many stores all work under a low `ulimit -n`."""

import subprocess
import sys

import pytest

from tests.support import ROOT

SCRIPT = """
import os, resource, sys
import numpy as np
import reshape_store as rs
from tests.support import convert_small
from pathlib import Path

limit, width = map(int, sys.argv[2:])
os.chdir(sys.argv[1])
resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
names = [f"c{at}" for at in range(width)]
table = np.zeros(150, [(name, "f8") for name in names])
for at, name in enumerate(names):
    table[name] = np.arange(150) + at
np.save("wide.npy", table)

# With chunks this small, every column is being written at once.
convert_small(Path("wide.npy"), Path("wide.zarr"), (512, 4096), batch=width * 400)
rs.verify("wide.zarr", "wide.npy")
for read in (rs.open, rs.load):
    found = read("wide.zarr")["data"]
    held = [found[3:5], found.take([149, 0]), *(found[name][:] for name in names)]
    row = found[7]
    assert [row[name] for name in names] == list(table[7])
    assert all(np.array_equal(column, table[name]) for name, column in zip(names, held[2:]))

if limit < 100:
    os.mkdir("folder")
    for at in range(width):
        np.save(f"folder/{at}.npy", np.arange(at))
        rs.save({"x": np.arange(200) + at}, f"{at}.zarr.zip")
    rs.convert("folder", "folder.zarr.zip")
    rs.verify("folder.zarr.zip", "folder")
    assert rs.load("folder")["70"].tolist() == list(range(70))
    columns = [rs.open(f"{at}.zarr.zip")["x"] for at in range(width)]
    assert [column[1] for column in columns * 2] == list(range(1, width + 1)) * 2
"""


@pytest.mark.parametrize(("limit", "width"), [(1024, 1200), (64, 100)])
def test_more_columns_than_open_files(tmp_path, limit, width):
    command = [sys.executable, "-c", SCRIPT, str(tmp_path), str(limit), str(width)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
