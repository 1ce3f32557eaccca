"""ReshapeStore.jl's `restore` against JLD2.jl's `load`, compiled and warm."""

from pathlib import Path

from benchmarks.harness import COMMAND, JULIA, Bench, faster, remove, require_jld2, run

SCRIPT = Path(__file__).with_name("julia_restoring.jl")
TIMES_FASTER = {"short": 10, "structs": 5, "agents": 2}


def measure(bench: Bench) -> None:
    require_jld2()
    for name, target in TIMES_FASTER.items():
        source = bench.workload(name)
        store = bench.work / f"{name}.zarr"
        run(*COMMAND, "convert", source, store)
        ours, theirs = map(float, run(*JULIA, SCRIPT, source, store, bench.repeats).split())
        faster(f"{name}: restore, against JLD2.jl's load", ours, theirs, target)
        remove(store)
