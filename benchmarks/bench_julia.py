"""ReshapeStore.jl against JLD2.jl, against a plain read, and against starting Julia.

It needs `julia` on the PATH. JLD2.jl takes part if Julia's load path has it.
"""

import shutil
from pathlib import Path

from benchmarks.harness import COMMAND, JULIA, Bench, Unavailable, at_most, faster, remove, run

TIMES_FASTER = {"equal": 17, "short": 50, "mid": 10}
FIRST_LOAD = 'using ReshapeStore; ReshapeStore.load(ARGS[1], "vecs")'


def measure(bench: Bench) -> None:
    if not shutil.which("julia"):
        raise Unavailable("needs julia on the PATH")
    for name in TIMES_FASTER:
        loading(bench, name)
    starting(bench)


def loading(bench: Bench, name: str) -> None:
    source, store, raw = bench.workload(name), bench.work / f"{name}.zarr", bench.work / "raw"
    run(*COMMAND, "convert", source, store)
    _join_data_files(store, raw)
    # One load of `equal` is too short to time well.
    repeats = bench.repeats * (10 if name == "equal" else 1)
    printed = run(*JULIA, Path(__file__).with_name("julia_loading.jl"), source, store, raw, repeats)
    seconds = {who: float(took) for who, took in map(str.split, printed.splitlines())}
    if "jld2" in seconds:
        faster(f"{name}: load and sum, against JLD2.jl", seconds["ours"], seconds["jld2"], TIMES_FASTER[name])
    else:
        print(f"  {name}: not measured against JLD2.jl, which is not on Julia's load path")
    if "matrix" in seconds:
        gains = {who: seconds["jld2"] / seconds[who] for who in ("matrix", "read")}
        print(f"  {name}: a matrix in JLD2.jl gains {gains['matrix']:.1f}x, and read! {gains['read']:.1f}x")
    if name == "mid":
        at_most(f"{name}: load and sum, against read! and sum", seconds["ours"], seconds["read"], 1.3)
        at_most(f"{name}: the same, straight after another load", seconds["again"], seconds["read"], 1.3)
    remove(store, raw)


def starting(bench: Bench) -> None:
    store = bench.work / "first.zarr"
    run(*COMMAND, "convert", bench.workload("equal"), store)
    run(*JULIA, "-e", FIRST_LOAD, store)
    ours, bare = bench.race(
        lambda: run(*JULIA, "-e", FIRST_LOAD, store), lambda: run(*JULIA, "-e", "nothing")
    )
    at_most("using ReshapeStore and a first load, against starting Julia", ours, bare, 3)


def _join_data_files(store: Path, target: Path) -> None:
    with target.open("wb") as joined:
        for path in store.rglob("*"):
            if path.is_file() and path.name != "zarr.json":
                with path.open("rb") as file:
                    shutil.copyfileobj(file, joined)
