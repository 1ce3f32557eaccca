"""LibSVM text of 100,000 by 5,021 with 101 million entries, against scikit-learn's reader."""

import importlib.util
from pathlib import Path

import numpy as np

import reshape_store as rs
from benchmarks.harness import COMMAND, Bench, Unavailable, at_most, faster, peak_memory, remove

ROWS, COLUMNS, ENTRIES = 100_000, 5_021, 101_000_000


def text_file(bench: Bench) -> Path:
    """Values have six significant digits, as C's %g writes them."""
    path = bench.data / "wide.libsvm"
    if not path.exists():
        random = np.random.default_rng(0)
        names = np.array([b" %d:" % index for index in range(COLUMNS)], object)
        values = np.array([b"%g" % value for value in random.normal(size=1 << 20)], object)
        with (bench.work / path.name).open("wb") as file:
            for row in range(ROWS):
                used = names[random.random(COLUMNS) < ENTRIES / ROWS / COLUMNS]
                tokens = np.stack([used, values[random.integers(len(values), size=len(used))]], axis=1)
                file.write(b"%d%s\n" % (row % 2, b"".join(tokens.ravel().tolist())))
        (bench.work / path.name).rename(path)
    return path


def measure(bench: Bench) -> None:
    if not importlib.util.find_spec("sklearn"):
        raise Unavailable("needs scikit-learn")
    from sklearn.datasets import load_svmlight_file

    source, store, peaks = text_file(bench), bench.work / "wide.zarr", []
    ours, peer = bench.race(
        lambda: peaks.append(peak_memory(*COMMAND, "convert", source, store)),
        lambda: load_svmlight_file(source, zero_based=True),
        repeats=1,
    )
    at_most("convert, against load_svmlight_file", ours, peer, 1.5)
    at_most("its peak memory, against 1 GB", max(peaks), 1e9, 1, "B")
    # The first load reads the disk, and the median is of warm ones, as the peer's run was.
    (loading,) = bench.race(lambda: rs.to_python(rs.open(store)["features"]), repeats=3)
    faster("the store as a checked SciPy array, against load_svmlight_file", loading, peer, 20)
    remove(store)
