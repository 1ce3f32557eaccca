"""HDF5's pointer layouts against h5py, and a plain array against a copy of its file."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import reshape_store as rs
from benchmarks.harness import COMMAND, Bench, at_most, faster, plain_copy, remove, run

ROWS = 200_000
LISTS = 1_000_000
PLAIN = (250_000, 1_000)


def rows(count: int) -> list[Any]:
    """Of 1 to 20 floats."""
    random = np.random.default_rng(0)
    ends = np.cumsum(random.integers(1, 21, count))
    return np.split(random.random(ends[-1]), ends[:-1])


def write_samples(file: h5py.File) -> None:
    group = file.create_group("samples")
    references = [group.create_dataset(f"sample_{at}", data=row).ref for at, row in enumerate(rows(ROWS))]
    file.create_dataset("references", data=references, dtype=h5py.ref_dtype)


def write_lists(file: h5py.File) -> None:
    lists = np.empty(LISTS, h5py.vlen_dtype(np.float64))
    lists[:] = rows(LISTS)
    file["lists"] = lists


def write_plain(file: h5py.File) -> None:
    dataset, block = (
        file.create_dataset("plain", PLAIN, "f8"),
        np.random.default_rng(0).random((10_000, PLAIN[1])),
    )
    for start in range(0, PLAIN[0], len(block)):
        dataset[start : start + len(block)] = block + start


def made(bench: Bench, folder: Path, name: str, write: Callable[[h5py.File], None], libver: str) -> Path:
    path = folder / f"{name}-{libver}.h5"
    if not path.exists():
        with h5py.File(bench.work / "partial.h5", "w", libver=libver) as file:
            write(file)
        shutil.move(bench.work / "partial.h5", path)
    return path


def joined(arrays: Any) -> tuple[Any, Any]:
    return np.concatenate(arrays), np.cumsum([0, *map(len, arrays)])


def compare(
    bench: Bench, what: str, path: Path, name: str, read: Callable[[Any], Any], target: float
) -> None:
    """Both end with the values and offsets in memory, and those must agree."""
    results = {}

    def ours() -> None:
        found = rs.load(path, select=name)[name]
        found = getattr(found, "rows", found)
        results["ours"] = found.values, found.offsets

    def theirs() -> None:
        with h5py.File(path) as file:
            results["theirs"] = joined(read(file))

    # A loop over h5py takes long enough that one run of it is steady.
    times = bench.race(ours, theirs) if name == "lists" else bench.race(ours) + bench.race(theirs, repeats=1)
    assert all(map(np.array_equal, results["ours"], results["theirs"]))
    faster(what, *times, target)


def referenced(bench: Bench, libver: str) -> None:
    path = made(bench, bench.data, "samples", write_samples, libver)
    what = f"{ROWS:,} referenced rows ({libver} format), against an h5py loop"
    compare(
        bench, what, path, "references", lambda file: [file[each][()] for each in file["references"][()]], 20
    )


def samples(bench: Bench, libver: str) -> None:
    def read(file: h5py.File) -> list[Any]:
        group = file["samples"]
        return [group[f"sample_{at}"][()] for at in range(ROWS)]

    path = made(bench, bench.data, "samples", write_samples, libver)
    compare(bench, f"{ROWS:,} datasets ({libver} format), against an h5py loop", path, "samples", read, 10)


def lists(bench: Bench) -> None:
    path = made(bench, bench.data, "lists", write_lists, "earliest")
    what = f"{LISTS:,} variable-length rows, against h5py and np.concatenate"
    compare(bench, what, path, "lists", lambda file: file["lists"][()], 2)


def plain(bench: Bench) -> None:
    path = made(bench, bench.work, "plain", write_plain, "earliest")
    store, copy = bench.work / "plain.zarr", bench.work / "copy.h5"
    times = bench.race(
        lambda: run(*COMMAND, "convert", path, store),
        lambda: plain_copy(path, copy),
        before=lambda: remove(store, copy),
    )
    at_most("convert a 2 GB array, against a plain copy", *times, 1.3)
    remove(path, store, copy)


def measure(bench: Bench) -> None:
    for libver in ("earliest", "latest"):
        referenced(bench, libver)
        samples(bench, libver)
    lists(bench)
    plain(bench)
