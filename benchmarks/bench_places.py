"""A store in one zip file against the same store as a folder, on a local disk, warm."""

import numpy as np

import reshape_store as rs
from benchmarks.harness import Bench, at_most


def measure(bench: Bench) -> None:
    stores = bench.work / "mid.zarr.zip", bench.work / "mid.zarr"
    for store in stores:
        rs.convert(bench.workload("mid"), store)
    ours, peer = bench.race(*(lambda at=store: rs.load(at)["vecs"].values.sum() for store in stores))
    at_most("a whole variable from a zip, against a folder", ours, peer, 1.1)

    columns = [rs.open(store)["vecs"] for store in stores]
    rows = np.random.default_rng(0).integers(len(columns[0]), size=50_000).tolist()
    assert all(np.array_equal(columns[0][row], columns[1][row]) for row in rows)
    ours, peer = bench.race(*(lambda vecs=each: [vecs[row].sum() for row in rows] for each in columns))
    at_most("one random row from a zip, against a folder", ours / len(rows), peer / len(rows), 1.1)
