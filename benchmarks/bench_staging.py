"""Staging from a mount with a round trip of 2 ms, against copying with cp."""

import sys
import time

from benchmarks.harness import COMMAND, Bench, at_most, evict, faster, remove, run
from benchmarks.slow_mount import counts, slow_mount

# How long slowfs, like NFS, answers from its cache of names and attributes.
_CACHED_SECONDS = 3.1


def measure(bench: Bench) -> None:
    backing, scratch, copy = bench.work / "backing", bench.work / "scratch", bench.work / "copy"
    backing.mkdir()
    run(*COMMAND, "convert", bench.workload("long"), backing / "store.zarr")
    run("cp", bench.workload("mid"), backing / "mid.jld2")
    stage = [*COMMAND, "stage", "--require", "--scratch", scratch]

    with slow_mount(backing, bench.work / "mount") as mount:
        store, source = mount / "store.zarr", mount / "mid.jld2"

        def start_cold() -> None:
            remove(scratch, copy)
            evict(mount)

        times = bench.race(
            lambda: run(*stage, store), lambda: run("cp", "-r", store, copy), before=start_cold
        )
        faster("cold stage of a 400 MB store, against cp -r", *times, 2)

        run(*stage, store)
        evict(mount)
        before = counts(mount)["bytes"]["read"]
        again = (lambda: run(*stage, store), lambda: run(sys.executable, "-c", "import numpy"))
        at_most("stage again, against importing NumPy", *bench.race(*again, repeats=5 * bench.repeats), 1)
        times = bench.race(*again, before=lambda: time.sleep(_CACHED_SECONDS))
        at_most("the same, with no names cached", *times, 1)
        print(f"  bytes that those read from the mount: {counts(mount)['bytes']['read'] - before} (target 0)")

        times = bench.race(
            lambda: run(*stage, "--convert", source), lambda: run("cp", source, copy), before=start_cold
        )
        at_most("stage --convert of mid, against cp", *times, 1)
