"""NumPy sources: object arrays against np.load, and 2 GB arrays in either order against a plain copy."""

from pathlib import Path

import numpy as np

import reshape_store as rs
from benchmarks.harness import COMMAND, Bench, at_most, peak_memory, plain_copy, remove, run

_ROWS = 1_000_000
_DICTIONARIES = 100_000
_SHAPE = (25_000, 10_000)
_MEMORY = 512_000_000


def measure(bench: Bench) -> None:
    object_array(bench)
    dictionaries(bench)
    large_array(bench, fortran=False)
    large_array(bench, fortran=True)


def object_array(bench: Bench) -> None:
    path, random = bench.work / "rows.npy", np.random.default_rng(0)
    rows = (random.random(size) for size in random.integers(0, 21, _ROWS).tolist())
    np.save(path, np.fromiter(rows, object, _ROWS))

    def ours() -> np.ndarray:
        return rs.load(path)["data"].values

    def theirs() -> np.ndarray:
        return np.concatenate(np.load(path, allow_pickle=True))

    assert np.array_equal(ours(), theirs())
    at_most("1,000,000 pickled rows, against np.load and np.concatenate", *bench.race(ours, theirs), 1)
    remove(path)


def dictionaries(bench: Bench) -> None:
    path, scores = bench.work / "dictionaries.npy", np.random.default_rng(0).random(_DICTIONARIES).tolist()
    rows = [{"id": at, "name": f"run{at}", "score": each, "ok": each < 0.5} for at, each in enumerate(scores)]
    np.save(path, np.array(rows))
    assert rs.to_python(rs.load(path)["data"]) == rows
    times = bench.race(lambda: rs.load(path), lambda: np.load(path, allow_pickle=True))
    at_most(f"{_DICTIONARIES:,} pickled dictionaries, against np.load", *times, 1.5)
    remove(path)


def large_array(bench: Bench, fortran: bool) -> None:
    path, store, copy = (bench.work / name for name in ("large.npy", "large.zarr", "copy"))
    _write_large(path, fortran)
    command = [*COMMAND, "convert", path, store, "--memory", _MEMORY]
    name = f"2 GB in {'Fortran' if fortran else 'C'} order"
    at_most(f"{name}, peak memory against --memory", peak_memory(*command), _MEMORY, 1, "B")
    rows = [0, 12_345, _SHAPE[0] - 1]
    assert np.array_equal(rs.open(store)["data"].take(rows), np.load(path, "r")[rows])
    times = bench.race(
        lambda: run(*command), lambda: plain_copy(path, copy), before=lambda: remove(store, copy)
    )
    at_most(f"{name}, against a plain copy", *times, 3 if fortran else 1.3)
    remove(path, store, copy)


def _write_large(path: Path, fortran: bool) -> None:
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": fortran, "shape": _SHAPE}
        )
        for _ in range(100):
            file.write(random.random(_SHAPE[0] * _SHAPE[1] // 100).data)
