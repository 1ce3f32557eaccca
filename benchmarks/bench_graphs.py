"""Graphs and shared objects: `rs.load` against JLD2.jl, and how converting grows with their size."""

import statistics
from pathlib import Path

import reshape_store as rs
from benchmarks.harness import COMMAND, Bench, at_most, faster, peak_memory, remove, run
from benchmarks.peers import require_jld2

SCRIPT = Path(__file__).with_name("graphs.jl")
TARGETS = {"agents": 3, "tree": 3, "ensemble": 1, "terms": 1, "lineages": 1}
MEMORY = 512_000_000


def measure(bench: Bench) -> None:
    require_jld2()
    for name, target in TARGETS.items():
        source = written(bench, name)
        rs.load(source)
        (ours,) = bench.race(lambda source=source: rs.load(source))
        peer = statistics.median(map(float, run("julia", SCRIPT, "load", source, bench.repeats).split()))
        faster(f"loading {name}, against JLD2.jl", ours, peer, target)
    for name in ("agents", "chain"):
        _growth(bench, name)


def _growth(bench: Bench, name: str) -> None:
    small, large = (written(bench, name, size) for size in (100_000, 1_000_000))
    store, peaks = bench.work / "out.zarr", []

    def convert(source: Path) -> None:
        peaks.append(peak_memory(*COMMAND, "convert", source, store, "--memory", MEMORY))

    seconds = bench.race(lambda: convert(large), lambda: convert(small), before=lambda: remove(store))
    at_most(f"converting {name} of 1,000,000, against 100,000", *seconds, 12)
    at_most("its peak memory, against --memory", max(peaks), MEMORY, 1, "B")


def written(bench: Bench, name: str, *size: int) -> Path:
    path = bench.data / f"{'_'.join(['graph', name, *map(str, size)])}.jld2"
    if not path.exists():
        run("julia", SCRIPT, "write", bench.work / path.name, name, *size)
        (bench.work / path.name).rename(path)
    return path
