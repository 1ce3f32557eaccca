"""200 million random edges among 77.7 million nodes, sorted out of core, against SciPy in memory."""

from pathlib import Path

import numpy as np
from scipy.sparse import coo_array

from benchmarks.harness import COMMAND, Bench, at_most, peak_memory, remove

EDGES, NODES, STEP = 200_000_000, 77_700_000, 10_000_000


def edge_file(bench: Bench) -> Path:
    path = bench.data / "edges.bin"
    if not path.exists():
        random = np.random.default_rng(0)
        with (bench.work / path.name).open("wb") as file:
            for _ in range(EDGES // STEP):
                random.integers(NODES, size=2 * STEP, dtype=np.int32).tofile(file)
        (bench.work / path.name).rename(path)
    return path


def with_scipy(path: Path) -> None:
    ids = np.fromfile(path, np.int32)
    coo_array((np.arange(EDGES, dtype=np.int32), (ids[0::2], ids[1::2])), (NODES, NODES)).tocsr()


def measure(bench: Bench) -> None:
    source, store, peaks = edge_file(bench), bench.work / "edges.zarr", []
    options = ["--from", "edges", "--dtype", "int32", "--nodes", NODES, "--memory", "1GB"]
    ours, peer = bench.race(
        lambda: peaks.append(peak_memory(*COMMAND, "convert", source, store, *options)),
        lambda: with_scipy(source),
        repeats=1,
    )
    at_most("convert --memory 1GB, against SciPy's read and COO to CSR", ours, peer, 2)
    at_most("its peak memory, against 1 GB", max(peaks), 1e9, 1, "B")
    remove(store)
