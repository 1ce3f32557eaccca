"""A PyTorch file of many small tensors, against torch.load."""

import numpy as np
import torch

import reshape_store as rs
from benchmarks.harness import Bench, at_most, faster, remove

_TENSORS = 100_000


def measure(bench: Bench) -> None:
    path, store, random = bench.work / "rows.pt", bench.work / "rows.zarr", np.random.default_rng(0)
    rows = [random.random(size, np.float32) for size in random.integers(1, 64, _TENSORS)]
    torch.save(list(map(torch.from_numpy, rows)), path)
    name = f"{_TENSORS:,} tensors"
    # This is the faster of torch.load's two ways: it unpickles in C, and runs any code in the file.
    theirs, ours = bench.race(
        lambda: torch.load(path, weights_only=False),
        lambda: rs.convert(path, store),
        before=lambda: remove(store),
    )
    at_most(f"{name}, converting against torch.load", ours, theirs, 1.5)
    assert np.array_equal(rs.open(store)["data"].values, np.concatenate(rows))
    faster(f"{name}, loading the store against torch.load", *bench.race(lambda: rs.load(store)), theirs, 10)
    remove(path, store)
