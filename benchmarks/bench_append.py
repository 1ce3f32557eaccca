"""Appending to a large store, and writing in batches."""

from pathlib import Path

import h5py
import numpy as np

import reshape_store as rs
from benchmarks.harness import Bench, at_most, faster, remove

_SHARD = 256 << 20


def measure(bench: Bench) -> None:
    _bytes_written(bench.work / "large.zarr")
    _batches(bench)
    _single_rows(bench)


def _written() -> int:
    """The bytes that this process has passed to system calls that write."""
    return int(dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())["wchar"])


def _bytes_written(store: Path) -> None:
    rows = np.random.default_rng(0).random((5000, 1000))
    rs.save(({"u": rows} for _ in range(100)), store)
    before = _written()
    with rs.writer(store, append=True) as writer:
        writer.append({"u": rows})
    what = "bytes written to append 1% to 4 GB, against the new rows and one shard"
    at_most(what, _written() - before, rows.nbytes + _SHARD, 1, "B")
    remove(store)


def _batches(bench: Bench) -> None:
    store, vecs = bench.work / "mid.zarr", rs.load(bench.workload("mid"))["vecs"]
    rows = np.split(vecs.values, vecs.offsets[1:-1])
    step = -(-len(rows) // 100)
    ours, peer = bench.race(
        lambda: rs.save(({"vecs": rows[at : at + step]} for at in range(0, len(rows), step)), store),
        lambda: rs.save({"vecs": rows}, store),
        before=lambda: remove(store),
    )
    at_most("mid in 100 batches, against one rs.save", ours, peer, 1.3)


def _single_rows(bench: Bench) -> None:
    store, file = bench.work / "steps.zarr", bench.work / "steps.h5"
    rows = list(np.random.default_rng(0).random((20_000, 100)))

    def with_writer() -> None:
        with rs.writer(store) as writer:
            for step, u in enumerate(rows):
                writer.append({"t": [step / 10], "u": [u]})

    def with_h5py() -> None:
        with h5py.File(file, "w") as h5:
            times = h5.create_dataset("t", (0,), "f8", maxshape=(None,))
            states = h5.create_dataset("u", (0, 100), "f8", maxshape=(None, 100))
            for step, u in enumerate(rows):
                times.resize(step + 1, axis=0)
                states.resize(step + 1, axis=0)
                times[step], states[step] = step / 10, u

    ours, peer = bench.race(with_writer, with_h5py, before=lambda: remove(store, file))
    faster(f"{len(rows):,} steps, a row at a time, against h5py's appends", ours, peer, 10)
