"""Exporting `mid`, against each format's own library writing the same rows from memory."""

import os
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
from pyarrow import parquet

import reshape_store as rs
from benchmarks.harness import COMMAND, Bench, at_most, peak_memory, remove


def _sync(path: Path) -> None:
    """An export is on the disk when it returns, so the peers' files must be too."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def measure(bench: Bench) -> None:
    store, table_file, rows_file = (bench.work / f"mid.{each}" for each in ("zarr", "parquet", "h5"))
    rs.convert(bench.workload("mid"), store)
    vecs = rs.load(store)["vecs"]
    table, rows = pa.table({"vecs": rs.to_arrow(vecs)}), np.fromiter(vecs, object, len(vecs))

    def with_pyarrow() -> None:
        parquet.write_table(table, table_file)
        _sync(table_file)

    def with_h5py() -> None:
        with h5py.File(rows_file, "w") as file:
            file.create_dataset("vecs", data=rows, dtype=h5py.vlen_dtype(rows[0].dtype))
        _sync(rows_file)

    def clean() -> None:
        remove(table_file, rows_file)

    ours, peer = bench.race(lambda: rs.export(store, table_file, select="vecs"), with_pyarrow, before=clean)
    at_most("to Parquet, against pyarrow", ours, peer, 1.3)
    clean()
    peak = peak_memory(*COMMAND, "export", store, table_file, "--select", "vecs")
    at_most("peak memory to Parquet", peak, 400e6, 1, "B")
    ours, peer = bench.race(lambda: rs.export(store, rows_file, select="vecs"), with_h5py, before=clean)
    at_most("to HDF5, against h5py", ours, peer, 1)
