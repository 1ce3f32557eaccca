"""`convert` of each shape at ten times its size: its time against the usual size, and its memory."""

import time

from benchmarks.bench_shapes import TARGETS
from benchmarks.harness import COMMAND, Bench, at_most, peak_memory, remove

MEMORY = 512_000_000


def measure(bench: Bench) -> None:
    store = bench.work / "out.zarr"
    for name in [*TARGETS, "chain"]:
        seconds, peaks = [], []
        for source in (bench.workload(name, scale=10), bench.workload(name)):
            remove(store)
            started = time.perf_counter()
            peaks.append(peak_memory(*COMMAND, "convert", source, store, "--memory", MEMORY))
            seconds.append(time.perf_counter() - started)
        at_most(f"{name}, ten times as large, once", *seconds, 12)
        at_most("  its peak memory, against --memory", max(peaks), MEMORY, 1, "B")
