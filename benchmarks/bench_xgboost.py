"""The peak memory of a QuantileDMatrix of 4 GB of floats, through our iterator and from an array."""

import importlib.util
import sys
from pathlib import Path

import numpy as np

import reshape_store as rs
from benchmarks.harness import Bench, Unavailable, at_most, peak_memory

ROWS, COLUMNS, STEP = 10_000_000, 100, 100_000

_START = "import sys, numpy, xgboost, reshape_store as rs; data = rs.open(sys.argv[1])['data'];"
_OURS = "from reshape_store.integrations.xgboost import DataIter; xgboost.QuantileDMatrix(DataIter(data))"
_PEER = "xgboost.QuantileDMatrix(numpy.asarray(data))"


def float_store(bench: Bench) -> Path:
    store, raw = bench.data / "floats.zarr", bench.work / "floats.bin"
    if not store.exists():
        random = np.random.default_rng(0)
        with raw.open("wb") as file:
            for _ in range(ROWS // STEP):
                random.random((STEP, COLUMNS), np.float32).tofile(file)
        rs.convert(raw, store, format="raw", dtype="float32", columns=COLUMNS)
        raw.unlink()
    return store


def measure(bench: Bench) -> None:
    if not importlib.util.find_spec("xgboost"):
        raise Unavailable("needs XGBoost")
    store = float_store(bench)
    ours, peer = (peak_memory(sys.executable, "-c", _START + code, store) for code in (_OURS, _PEER))
    at_most("peak memory through DataIter, against from an array", ours, peer, 0.5, "B")
