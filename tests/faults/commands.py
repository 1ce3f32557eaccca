"""The commands that write anything but a plain conversion, each about to replace an earlier result.

    python -m tests.faults.commands FOLDER FAULT

It is a program so that its children, which are killed or limited, fork from a process with no threads of
pytest's, and import nothing.
"""

import contextlib
import gc
import importlib
import itertools
import os
import random
import resource
import shutil
import signal
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
from pyarrow import parquet

import reshape_store as rs
from tests.appending.failures import in_child

OLD, NEW = np.arange(2000.0), np.arange(8000.0)
STEPS = {"open", "os.link", "os.rename", "os.mkdir", "os.rmdir", "os.remove"}


def make_sources(width):
    """The column x, and `width` others."""
    Path("sources/runs").mkdir(parents=True)
    for name, x in {"old": OLD, "new": NEW, "runs/1": OLD, "runs/2": NEW[len(OLD) :]}.items():
        np.savez(f"sources/{name}.npz", x=x, **{"y" * (at + 1): x for at in range(width)})
    for name in ("old", "new"):
        table = pa.table(dict(np.load(f"sources/{name}.npz")))
        rs.save({"obs": table, "var": table.slice(0, 1)}, f"sources/{name}.zarr")


def stored(path):
    rs.verify(path)
    return rs.open(path)["x"]


def combine(path, is_new):
    rs.combine("sources/runs" if is_new else "sources/runs/1.npz", path, concat=True)


def append(path, is_new):
    rs.convert(f"sources/runs/{1 + is_new}.npz", path, append=True)


def write(path, is_new):
    with rs.writer(path, append=True) as writer:
        writer.append(dict(np.load(f"sources/runs/{1 + is_new}.npz")))


def export(path, is_new):
    select = () if path.suffix == ".h5ad" else "obs"
    rs.export(f"sources/{'new' if is_new else 'old'}.zarr", path, select=select, overwrite=True)


def from_hdf5(path):
    with h5py.File(path) as file:
        return file["obs/x"][...].ravel()


# For each destination, what writes it and what reads x back.
COMMANDS = {
    "combined.zarr": (combine, stored),
    "appended.zarr": (append, stored),
    "written.zarr": (write, stored),
    "out.h5": (export, from_hdf5),
    "out.h5ad": (export, from_hdf5),
    "out.mat": (export, from_hdf5),
    "out.npz": (export, lambda path: np.load(path)["obs/x"]),
    "out.parquet": (export, lambda path: parquet.ParquetFile(path).read(use_threads=False)["x"]),
    "out.arrow": (export, lambda path: pa.ipc.open_file(path.read_bytes()).read_all()["x"]),
}


class Trial:
    def __init__(self, name):
        self.path, (self._write, self._read) = Path("out", name), COMMANDS[name]

    def reset(self):
        shutil.rmtree("out", ignore_errors=True)
        Path("out").mkdir()
        self._write(self.path, False)

    def replace(self):
        self._write(self.path, True)

    def is_new(self):
        """Whether the destination has the new values. If not, it must have the old."""
        values = np.asarray(self._read(self.path))
        assert np.array_equal(values, OLD) or np.array_equal(values, NEW), self.path
        return len(values) == len(NEW)

    def is_alone(self):
        return list(Path("out").iterdir()) == [self.path]


def kill(trial):
    """SIGKILL before seeded file operations leaves the old or the new, and the next run cleans up."""

    def replace(fatal):
        seen = itertools.count()
        sys.addaudithook(
            lambda event, _: event in STEPS and next(seen) == fatal and os.kill(os.getpid(), signal.SIGKILL)
        )
        trial.replace()
        Path("steps").write_text(str(next(seen)))

    trial.reset()
    assert in_child(lambda: replace(None)) == 0
    total = int(Path("steps").read_text())
    for fatal in random.Random(0).sample(range(total), 8 if trial.path.suffix == ".zarr" else 3):
        trial.reset()
        assert in_child(lambda fatal=fatal: replace(fatal)) == -signal.SIGKILL
        if not trial.is_new():
            trial.replace()
            assert trial.is_new() and trial.is_alone(), (trial.path, fatal)


@contextlib.contextmanager
def limited(kind, limit):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def no_room(trial):
    """A write that fails is a short error, after which the same process can try again."""
    trial.reset()
    for size in (100, 3000, 20_000, 63_000):
        try:
            with limited(resource.RLIMIT_FSIZE, size):
                trial.replace()
        except rs.Error as error:
            assert error.file.endswith(trial.path.name), error
            assert error.cause.endswith("File too large") and len(error.cause) < 100, error
        else:
            # Parquet's compression makes it fit.
            assert (trial.path.suffix, size) == (".parquet", 63_000)
            return
        assert not trial.is_new() and trial.is_alone(), trial.path
    trial.replace()
    assert trial.is_new()


def few_files(trial):
    """More columns than open files."""
    with limited(resource.RLIMIT_NOFILE, 32):
        trial.reset()
        trial.replace()
    assert trial.is_new()


def contents(folder):
    return {each: each.read_bytes() for each in Path(folder).rglob("*") if each.is_file()}


def main(folder, fault):
    for name in ("hdf5", "h5ad", "matlab", "arrow", "npz"):
        importlib.import_module(f"reshape_store.exporting.{name}")
    gc.freeze()
    os.chdir(folder)
    make_sources(40 if fault == "few_files" else 1)
    before = contents("sources")
    for name in COMMANDS:
        {"kill": kill, "no_room": no_room, "few_files": few_files}[fault](Trial(name))
    assert contents("sources") == before


if __name__ == "__main__":
    os.fsync = os.fstat
    main(*sys.argv[1:])
