"""A MAT file of v7 with many cells, against SciPy's loadmat."""

import numpy as np
import scipy.io

import reshape_store as rs
from benchmarks.harness import Bench, at_most, faster, remove

_CELLS = 200_000


def measure(bench: Bench) -> None:
    path, store = bench.data / "cells_v7.mat", bench.work / "cells.zarr"
    if not path.exists():
        random = np.random.default_rng(0)
        rows = (random.random((1, length)) for length in random.integers(1, 20, _CELLS))
        cells = np.fromiter(rows, object, _CELLS)
        scipy.io.savemat(bench.work / path.name, {"cells": cells}, do_compression=True)
        (bench.work / path.name).rename(path)
    rs.convert(path, store)
    assert np.array_equal(rs.open(store)["cells"][-1], scipy.io.loadmat(path)["cells"][0, -1].T)
    name = f"{_CELLS:,} cells in a MAT file of v7"
    times = bench.race(
        lambda: scipy.io.loadmat(path), lambda: rs.convert(path, store), before=lambda: remove(store)
    )
    at_most(f"{name}, converting against loadmat", times[1], times[0], 1.5)
    times = bench.race(lambda: rs.load(store), lambda: scipy.io.loadmat(path))
    faster(f"{name}, loading the store against loadmat", *times, 10)
