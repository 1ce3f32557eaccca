"""Reading a store on a local disk, warm."""

import numpy as np
import zarr

import reshape_store as rs
from benchmarks.harness import Bench, at_most, faster


def measure(bench: Bench) -> None:
    store, flat = bench.work / "mid.zarr", bench.work / "flat"
    rs.convert(bench.workload("mid"), store)
    vecs = rs.load(store)["vecs"]
    with flat.open("wb") as file:
        vecs.values.tofile(file)
        vecs.offsets.tofile(file)
    del vecs
    ours, peer = bench.race(lambda: rs.load(store)["vecs"].values.sum(), lambda: np.fromfile(flat).sum())
    at_most("a whole variable, against np.fromfile", ours, peer, 1.2)

    vecs, group = rs.open(store)["vecs"], zarr.open_group(store, mode="r")
    values, offsets = group["vecs/values"], group["vecs/offsets"]
    many = np.random.default_rng(0).integers(len(vecs), size=50_000).tolist()
    few = many[:100]
    assert all(np.array_equal(vecs[row], values[slice(*offsets[row : row + 2])]) for row in few)
    ours, peer = bench.race(
        lambda: [vecs[row].sum() for row in many],
        lambda: [values[slice(*offsets[row : row + 2])].sum() for row in few],
    )
    faster("one random row, against zarr-python", ours / len(many), peer / len(few), 300)
