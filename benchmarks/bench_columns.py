"""Loading a store of 500 columns from a cold network filesystem, against np.load of its source."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import reshape_store as rs
from benchmarks.harness import Bench, at_most
from benchmarks.slow_mount import counts, slow_mount

_COLUMNS = 500


def measure(bench: Bench) -> None:
    backing = bench.work / "backing"
    backing.mkdir()
    for rows in (1_000, 10_000):
        source, store = f"{rows}.npy", f"{rows}.zarr"
        numbers = np.random.default_rng(0).random((rows, _COLUMNS))
        np.save(backing / source, numbers.view([(f"c{at}", "f8") for at in range(_COLUMNS)])[:, 0])
        rs.convert(backing / source, backing / store)
        assert np.array_equal(rs.load(backing / store)["data"]["c499"], numbers[:, 499])
        ours, our_requests = _cold(bench, store, rs.load)
        peer, peer_requests = _cold(bench, source, lambda path: np.load(path, max_header_size=1 << 20))
        at_most(f"{_COLUMNS} columns of {rows:,} rows, cold on slowfs, against np.load", ours, peer, 5)
        print(f"    {our_requests} requests against {peer_requests}")


def _cold(bench: Bench, name: str, load: Callable[[Path], object]) -> tuple[float, int]:
    """The median seconds of a load from a new mount, and its number of requests."""
    seconds = []
    for _ in range(bench.repeats):
        with slow_mount(bench.work / "backing", bench.work / "mount") as mount:
            started = time.perf_counter()
            load(mount / name)
            seconds.append(time.perf_counter() - started)
            requests = sum(counts(mount)["requests"].values())
    return statistics.median(seconds), requests
