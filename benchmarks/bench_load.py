"""`rs.load` of a source in this process, warm, with a sum of all that it read."""

import numpy as np

import reshape_store as rs
from benchmarks.harness import SHARED, Bench, at_most, faster
from benchmarks.peers import h5py_seconds, jld2_seconds


def load_and_sum(path, **options) -> float:
    def total(column) -> float:
        if hasattr(column, "keys"):
            return sum(total(column[name]) for name in column.keys())  # noqa: SIM118 (a table iterates over rows)
        values = getattr(column, "values", column)
        return np.sum(values) if isinstance(values, np.ndarray | np.generic) else total(values)

    return total(rs.load(path, **options))


def measure(bench: Bench) -> None:
    long = bench.workload("long")
    load_and_sum(long)
    ours, peer = bench.race(lambda: load_and_sum(long), lambda: np.fromfile(long, np.uint64).sum())
    at_most("long, against np.fromfile of the file", ours, peer, 1.5)

    seconds = {}
    for name in ("short", "mid", "long", "structs"):
        source = bench.workload(name)
        load_and_sum(source)
        (seconds[name],) = bench.race(lambda source=source: load_and_sum(source))
    faster(
        "200,000 structs, against h5py",
        seconds["structs"],
        h5py_seconds(bench.workload("structs"), "events"),
        50,
    )
    for boxed in SHARED.glob("public/jld2/*loop_runs.jld2"):
        names = [name for name, each in rs.load(boxed).fields.items() if each.source_type.endswith("{Any}")]
        (ours,) = bench.race(lambda boxed=boxed: load_and_sum(boxed))
        peer = sum(h5py_seconds(boxed, name) for name in names)
        faster("32,000 boxed scalars, against h5py", ours, peer, 50)
    for name, target in (("short", 25), ("mid", 10), ("long", 1.5), ("structs", 5)):
        faster(
            f"{name}, against JLD2.jl",
            seconds[name],
            jld2_seconds(bench.workload(name), min(3, bench.repeats)),
            target,
        )
