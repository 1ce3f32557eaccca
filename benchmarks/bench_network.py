"""Converting and reading on slowfs with a round trip of 2 ms, cold."""

import subprocess
import time

import numpy as np

import reshape_store as rs
from benchmarks.harness import COMMAND, Bench, at_most, evict, faster, remove, run
from benchmarks.slow_mount import counts, slow_mount


def measure(bench: Bench) -> None:
    backing, point = bench.work / "backing", bench.work / "mount"
    store = backing / "out.zarr"
    backing.mkdir()
    for name in ("scattered", "mid"):
        source = bench.workload(name)
        (backing / source.name).hardlink_to(source)
        with slow_mount(backing, point):
            run(*COMMAND, "convert", point / source.name, store, "--overwrite")
            at_most(
                f"bytes read to convert {name}",
                counts(point)["bytes"]["read"],
                source.stat().st_size,
                1.15,
                "B",
            )

    with slow_mount(backing, point):
        remote, copy = point / source.name, bench.work / "copy.zarr"
        ours, peer = bench.race(
            lambda: run(*COMMAND, "convert", remote, copy),
            lambda: subprocess.run(["cat", remote], stdout=subprocess.DEVNULL, check=True),
            before=lambda: (remove(copy), evict(remote)),
            repeats=min(3, bench.repeats),
        )
        at_most("converting mid, against cat", ours, peer, 1)
        _rows(point, point / store.name)


def _rows(point, store) -> None:
    def spent(kind: str) -> int:
        return counts(point)["requests"][kind]

    before = spent("open")
    vecs = rs.open(store)["vecs"]
    at_most("files read to open a store", spent("open") - before, 1, 1, "")
    rows = np.random.default_rng(0).integers(len(vecs), size=(2, 200))
    before, started = spent("read"), time.perf_counter()
    for row in rows[0].tolist():
        vecs[row].sum()
    one_by_one = time.perf_counter() - started
    at_most("reads for a random row", (spent("read") - before) / rows.shape[1], 2, 1, "")
    evict(store)
    started = time.perf_counter()
    vecs.take(rows[1]).values.sum()
    faster("take of 200 rows, against one by one", time.perf_counter() - started, one_by_one, 2)
