"""Loading every shape against JLD2.jl: `rs.load` of the source, and Julia's `load` of its store."""

import reshape_store as rs
from benchmarks.harness import JULIA, ROOT, Bench, at_most, faster, require_jld2, run

# How many times faster `rs.load` must be.
TARGETS = {
    **{"intdict": 8, "mixed": 8, "steps": 8, "deflated": 4, "agents": 3, "tree": 3, "wide": 1 / 5},
    **dict.fromkeys(["strings", "frames", "deep", "dicts", "abstract", "optional"], 1),
    **dict.fromkeys(["ensemble", "terms", "lineages"], 1),
}


def measure(bench: Bench) -> None:
    require_jld2()
    paths, ours = [], []
    for name in TARGETS:
        source, store = bench.workload(name), bench.work / f"{name}.zarr"
        rs.convert(source, store)
        paths += [source, store]
        ours += bench.race(lambda source=source: rs.load(source))
    lines = run(*JULIA, ROOT / "benchmarks" / "jld2_loading.jl", bench.repeats, *paths).splitlines()
    for (name, target), seconds, line in zip(TARGETS.items(), ours, lines, strict=True):
        peer, from_store = map(float, line.split())
        if target < 1:
            at_most(f"{name}: rs.load, against JLD2.jl", seconds, peer, 1 / target)
        else:
            faster(f"{name}: rs.load, against JLD2.jl", seconds, peer, target)
        faster(f"{name}: its store in Julia, against JLD2.jl", from_store, peer, 1)
