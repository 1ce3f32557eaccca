"""`convert` as a whole process: its time against a plain copy and against h5py, and its memory."""

from benchmarks.harness import COMMAND, Bench, at_most, faster, peak_memory, plain_copy, remove, run
from benchmarks.peers import h5py_seconds

TARGETS = dict.fromkeys(["short", "mid", "long"], 1.2) | dict.fromkeys(
    ["structs", "deep", "dicts", "abstract", "strings", "intdict", "mixed", "steps", "frames"], 2
)


def measure(bench: Bench) -> None:
    store, copy = bench.work / "out.zarr", bench.work / "copy"
    for name, target in TARGETS.items():
        source = bench.workload(name)
        ours, peer = bench.race(
            lambda source=source: run(*COMMAND, "convert", source, store),
            lambda source=source: plain_copy(source, copy),
            before=lambda: remove(store, copy),
        )
        at_most(f"{name}, against a plain copy", ours, peer, target)
        if name == "short":
            faster("short, against h5py", ours, h5py_seconds(source, "vecs"), 150)
    peaks = {
        name: peak_memory(*COMMAND, "convert", bench.workload(name), store, "--overwrite")
        for name in [*TARGETS, "results", "scattered"]
    }
    worst = max(peaks, key=peaks.get)
    at_most(f"peak memory on {worst}, the most of any, against the limit", peaks[worst], 400e6, 1, "B")
