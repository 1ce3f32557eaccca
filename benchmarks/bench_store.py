"""Reading a store on a local disk, warm."""

import os
from pathlib import Path

import numpy as np
import zarr

import reshape_store as rs
from benchmarks.harness import Bench, Unavailable, at_most, faster


def measure(bench: Bench) -> None:
    try:
        import lance
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError as error:
        raise Unavailable(f"needs {error.name}, from the extra `benchmarks`") from None

    store, small, flat, arrow, parquet = (
        bench.work / name for name in ("mid.zarr", "zstd.zarr", "flat", "mid.arrow", "mid.parquet")
    )
    rs.convert(bench.workload("mid"), store)
    rs.convert(bench.workload("mid"), small, compress="zstd")
    vecs = rs.load(store)["vecs"]
    with flat.open("wb") as file:
        vecs.values.tofile(file)
        vecs.offsets.tofile(file)
    table = pa.table({"vecs": pa.LargeListArray.from_arrays(vecs.offsets, vecs.values)})
    with pa.ipc.new_file(arrow, table.schema) as writer:
        writer.write_table(table)
    pq.write_table(table, parquet, compression="zstd")
    dataset = lance.write_dataset(table, bench.work / "mid.lance")
    del vecs, table
    os.sync()

    def sum_mapped() -> float:
        with pa.memory_map(str(arrow)) as file:
            return pa.ipc.open_file(file).read_all()["vecs"].chunk(0).values.to_numpy().sum()

    def sum_loaded() -> float:
        return rs.load(store)["vecs"].values.sum()

    assert sum_loaded() == sum_mapped()
    ours, read, mapped = bench.race(sum_loaded, lambda: np.fromfile(flat).sum(), sum_mapped)
    at_most("a whole variable, against np.fromfile", ours, read, 1.2)
    at_most("a whole variable, against mapped Arrow IPC", ours, mapped, 1.2)

    vecs, group = rs.open(store)["vecs"], zarr.open_group(store, mode="r")
    values, offsets = group["vecs/values"], group["vecs/offsets"]
    many = np.random.default_rng(0).integers(len(vecs), size=50_000).tolist()
    few = many[:100]
    assert all(np.array_equal(vecs[row], values[slice(*offsets[row : row + 2])]) for row in few)
    ours, peer = bench.race(
        lambda: [vecs[row].sum() for row in many],
        lambda: [values[slice(*offsets[row : row + 2])].sum() for row in few],
    )
    faster("one random row, against zarr-python", ours / len(many), peer / len(few), 300)

    packed, some = rs.open(small)["vecs"], many[:10_000]
    ours, peer = bench.race(lambda: [packed[row] for row in some], lambda: [vecs[row] for row in some])
    at_most("one random row with zstd, against an uncompressed one", ours / len(some), peer / len(some), 20)
    at_most("the size with zstd, against Parquet with zstd", _size(small), parquet.stat().st_size, 1.1, "B")

    batches = np.reshape(many[: 50 * 256], (50, 256))
    taken = dataset.take(batches[0])["vecs"].combine_chunks()
    assert np.array_equal(packed.take(batches[0]).values, taken.flatten())
    ours, peer = bench.race(lambda: list(map(packed.take, batches)), lambda: list(map(dataset.take, batches)))
    at_most("256 random rows with zstd, against Lance", ours / len(batches), peer / len(batches), 1)


def _size(store: Path) -> int:
    return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
