"""`combine` of 2,000 small JLD2 files, against `cat`, against JLD2.jl, and against ten times as many.

JLD2.jl takes part if `julia` is on the PATH and its load path has that package.
"""

import os
import shutil
import tarfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import reshape_store as rs
from benchmarks.harness import (
    COMMAND,
    JULIA,
    SHARED,
    Bench,
    Unavailable,
    at_most,
    faster,
    peak_memory,
    remove,
    require_jld2,
    run,
)
from benchmarks.slow_mount import slow_mount

LOOP = "using JLD2; foreach(load, readdir(ARGS[1]; join=true))"


def measure(bench: Bench) -> None:
    many = _sweeps(bench)
    sweep, store = many / "0", bench.work / "sweep.zarr"
    _ten_times(bench, sweep, many, store)
    _cold(bench, sweep)
    _against_julia(bench, sweep, store)


def _sweeps(bench: Bench) -> Path:
    """A folder with ten copies of the sweep."""
    many, packed = bench.data / "sweeps", SHARED / "shapes" / "sweep.tar.xz"
    if not many.exists():
        if not packed.exists():
            raise Unavailable(f"needs {packed}")
        with tarfile.open(packed) as archive:
            archive.extractall(bench.work, filter="data")
        for number in range(10):
            shutil.copytree(bench.work / "sweep", bench.work / "sweeps" / str(number))
        (bench.work / "sweeps").rename(many)
        os.sync()
    return many


def _against_julia(bench: Bench, sweep: Path, store: Path) -> None:
    require_jld2()
    ours, peer = bench.race(
        lambda: run(*COMMAND, "combine", sweep, store),
        lambda: run(*JULIA, "-e", LOOP, sweep),
        before=lambda: remove(store),
    )
    at_most("2,000 files, warm, as a process, against a JLD2.jl loop", ours, peer, 5)


def _ten_times(bench: Bench, sweep: Path, many: Path, store: Path) -> None:
    peaks = []
    large, small = bench.race(
        lambda: peaks.append(peak_memory(*COMMAND, "combine", many, store)),
        lambda: peak_memory(*COMMAND, "combine", sweep, store),
        before=lambda: remove(store),
    )
    at_most("20,000 files against 2,000", large, small, 11)
    at_most("memory of the largest process for 20,000 files", max(peaks), 400e6, 1, "B")


def _cold(bench: Bench, sweep: Path) -> None:
    # slowfs answers the lookups in one folder one at a time, however many threads ask. A lookup is one of the
    # three round trips that `cat` waits for, so no reader can be more than 3 times as fast there.
    # Not a fresh copy, since files that changed within the last minute are synced before they are read.
    backing = sweep.parent

    def seconds(work: Callable[[Path], object], before: Callable[[], object] = lambda: None) -> float:
        times = []
        for _ in range(bench.repeats):
            before()
            with slow_mount(backing, bench.work / "mount") as mount:
                started = time.perf_counter()
                work(mount)
                times.append(time.perf_counter() - started)
        return median(times)

    cat = seconds(lambda mount: run("sh", "-c", 'cat "$0"/* > /dev/null', mount / sweep.name))
    ours = seconds(
        lambda mount: run(*COMMAND, "combine", mount / sweep.name, mount / "sweep.zarr"),
        lambda: remove(backing / "sweep.zarr"),
    )
    faster("2,000 files, cold on slowfs at 2 ms, against cat", ours, cat, 3)
    rs.load(backing / "sweep.zarr")  # So that no import is timed.
    faster(
        "loading that store cold, against cat", seconds(lambda mount: rs.load(mount / "sweep.zarr")), cat, 50
    )
    remove(backing / "sweep.zarr")
