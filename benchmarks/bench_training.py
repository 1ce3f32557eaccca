"""A shuffled epoch through a DataLoader, against rows read with h5py; and how even `partition` is."""

import importlib.util
import itertools
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.sparse import csr_array

import reshape_store as rs
from benchmarks.harness import Bench, Unavailable, at_most, faster
from benchmarks.slow_mount import slow_mount

BATCH = 256
# h5py needs minutes for an epoch, so it reads this many batches.
PEER_BATCHES = 12


class H5pyRows:
    """The references are read once, which is the quickest way with h5py."""

    def __init__(self, path: Path) -> None:
        self.file = h5py.File(path, locking=False)
        self.references = self.file["vecs"][()]

    def __len__(self) -> int:
        return len(self.references)

    def __getitem__(self, index: int) -> Any:
        return self.file[self.references[index]][()]


def seconds(dataset: Any, batches: int | None = None, **options: Any) -> float:
    import torch

    shuffle = torch.Generator().manual_seed(0)
    loader = iter(torch.utils.data.DataLoader(dataset, BATCH, shuffle=True, generator=shuffle, **options))
    # The first batch pays for the shuffle, which must not be multiplied where an epoch is extrapolated.
    if batches:
        next(loader)
    started = time.perf_counter()
    for _ in itertools.islice(loader, batches):
        pass
    return time.perf_counter() - started


def ours(store: Path, batches: int | None = None) -> float:
    from reshape_store.integrations.torch import Dataset

    return seconds(Dataset(rs.open(store)["vecs"]), batches)


def peer(source: Path) -> float:
    import torch

    def collate(rows: list[Any]) -> Any:
        return torch.from_numpy(np.concatenate(rows)), torch.tensor([0, *map(len, rows)]).cumsum(0)

    dataset = H5pyRows(source)
    with dataset.file:
        return seconds(dataset, PEER_BATCHES, collate_fn=collate)


def measure_partition() -> None:
    lengths = np.sort(np.random.default_rng(0).pareto(1.2, 1_000_000).astype(np.int64))
    indptr, total = np.append(0, np.cumsum(lengths)), lengths.sum()
    matrix = csr_array((np.ones(total), np.zeros(total, np.int64), indptr), (len(lengths), 1))
    sizes = 16 * lengths + 8
    largest = max(sizes[rows].sum() for rows in rs.partition(matrix, 4))
    allowed = 1 + max(0.01, sizes.max() / (sizes.sum() / 4))
    what = "the largest of 4 parts of sorted Pareto rows, against an even share"
    at_most(what, largest, sizes.sum() / 4, round(allowed, 2), "B")


def measure(bench: Bench) -> None:
    measure_partition()
    if not importlib.util.find_spec("torch"):
        raise Unavailable("needs PyTorch")
    source, store = bench.work / "files" / "mid.jld2", bench.work / "files" / "mid.zarr"
    source.parent.mkdir()
    source.hardlink_to(bench.workload("mid"))
    rs.convert(source, store)
    epoch = len(rs.open(store)["vecs"]) / (BATCH * PEER_BATCHES)
    ours(store), source.read_bytes()
    peer_epoch = peer(source) * epoch
    faster("a warm epoch, against h5py's (extrapolated)", ours(store), peer_epoch, 50)
    with slow_mount(source.parent, bench.work / "mount") as mount:
        first = ours(mount / store.name, PEER_BATCHES), peer(mount / source.name)
        faster("cold on slowfs: the first batches", *first, 5)
    with slow_mount(source.parent, bench.work / "mount") as mount:
        # Extrapolating h5py's cold batches would flatter us, since the cache warms during an epoch.
        faster("cold on slowfs: our epoch, against h5py's warm one", ours(mount / store.name), peer_epoch, 5)
