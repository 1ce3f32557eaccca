"""Small stores for the tests of the adapters."""

import importlib
import importlib.util

import numpy as np

import reshape_store as rs
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from tests.support import need


def library(name):
    need(importlib.util.find_spec(name.split(".")[0]), name)
    return importlib.import_module(name)


def ragged(rows, dtype=np.float64):
    offsets = np.cumsum([0, *map(len, rows)])
    return Ragged(offsets, Dense(np.concatenate(rows).astype(dtype)))


def raw_store(folder, array, name="x"):
    array.tofile(folder / f"{name}.bin")
    columns = array.shape[1] if array.ndim > 1 else None
    rs.convert(folder / f"{name}.bin", format="raw", dtype=array.dtype, columns=columns)
    return rs.open(folder / f"{name}.zarr")["data"]


def libsvm_store(folder, matrix, labels, name="x"):
    """NaN marks an absent entry."""
    lines = (
        " ".join([str(label), *(f"{at}:{value}" for at, value in enumerate(row) if value == value)])
        for row, label in zip(matrix.tolist(), labels.tolist())
    )
    (folder / f"{name}.txt").write_text("\n".join(lines))
    rs.convert(folder / f"{name}.txt", columns=matrix.shape[1])
    return rs.open(folder / f"{name}.zarr")


def variables(store):
    """Those that have rows, by their paths. Keyed ones come without their unlike members."""
    nodes = {"/".join(path): node for path, node in store.walk()}
    return {
        path: node.evolve(rest=None) if hasattr(node, "key_column") else node
        for path, node in nodes.items()
        if hasattr(node, "key_column") or getattr(node, "source_shape", ()) != ()
    }
