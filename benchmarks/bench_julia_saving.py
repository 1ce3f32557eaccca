"""ReshapeStore.jl's `save` against `jldsave`, and against writing the numbers raw.

It needs `julia` on the PATH, and JLD2.jl on Julia's load path.
"""

from pathlib import Path

from benchmarks.harness import JULIA, Bench, at_most, faster, require_jld2, run

TIMES_FASTER = {"short": 25, "structs": 5, "agents": 2}
VALUE = 'results = (spikes=[[1.0], [2.0, 3.0]], seed=7, note="run")'
OURS = f"using ReshapeStore; {VALUE}; ReshapeStore.save(ARGS[1]; results, overwrite=true)"
THEIRS = f"using JLD2; {VALUE}; jldsave(ARGS[1]; results)"


def measure(bench: Bench) -> None:
    require_jld2()
    printed = run(*JULIA, Path(__file__).with_name("julia_saving.jl"), bench.work, bench.repeats)
    seconds = {(name, who): float(took) for name, who, took in map(str.split, printed.splitlines())}
    for name, target in TIMES_FASTER.items():
        faster(f"{name}: save, against jldsave", seconds[name, "ours"], seconds[name, "jld2"], target)
    at_most("short: save, against a raw write and sync", seconds["short", "ours"], seconds["short", "raw"], 2)
    ours, theirs = bench.race(
        lambda: run(*JULIA, "-e", OURS, bench.work / "first.zarr"),
        lambda: run(*JULIA, "-e", THEIRS, bench.work / "first.jld2"),
    )
    at_most("using ReshapeStore and a first save, against JLD2.jl", ours, theirs, 1)
