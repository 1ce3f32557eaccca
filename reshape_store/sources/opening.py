"""Tell a source's format by its content."""

from pathlib import Path

from reshape_store.errors import Error, Foreign
from reshape_store.sources.jld2.source import SIGNATURES, Jld2Source
from reshape_store.sources.reading import Reading
from reshape_store.sources.source import Source

# Only to tell a damaged source from a file that never was one.
SUFFIXES = {".jld2", ".jld", ".h5", ".hdf5", ".he5", ".h5ad", ".nc", ".nwb", ".mat", ".npy", ".npz"}


def open_source(path: Path, reading: Reading) -> Source:
    file = reading.open(path)
    start = file.read(0, 1024)
    if not start:
        raise Error(f"{path}: the file is empty")
    if start.startswith(SIGNATURES):
        return Jld2Source(file, start, reading)
    if start.startswith(b"version https://git-lfs"):
        raise Error(f"{path}: it is a Git LFS pointer, not the data; run `git lfs pull`")
    raise Foreign(f"{path}: not a JLD2 file: it starts with {start[:16]!r}")
