"""DuckDB on a stored table, and reducing rows."""

import sys

import numpy as np

import reshape_store as rs
from benchmarks.harness import Bench, Unavailable, at_most, peak_memory

_ROWS, _COLUMNS = 50_000_000, 10
_QUERY = "select sum(c0) from t"
_IN_A_PROCESS = (
    "import sys, duckdb, reshape_store as rs;"
    "t = rs.open(sys.argv[1])['data']; t = {}; duckdb.sql(sys.argv[2]).fetchall()"
)


def measure(bench: Bench) -> None:
    try:
        _duckdb(bench)
        _rows(bench)
    except ModuleNotFoundError as error:
        raise Unavailable(f"needs {error.name}") from None


def _duckdb(bench: Bench) -> None:
    import duckdb
    import pyarrow as pa
    import pyarrow.parquet as pq

    parquet, store = bench.work / "table.parquet", bench.work / "table.zarr"
    values = np.random.default_rng(0).random(_ROWS)
    table = pa.table({f"c{at}": values for at in range(_COLUMNS)})
    pq.write_table(table, parquet, compression="none", use_dictionary=False)
    rs.save({"data": table}, store)
    print(f"  a table of {table.nbytes / 1e9:.1f} GB")
    del table, values

    def total(t: object) -> float:
        return duckdb.sql(_QUERY).fetchall()[0][0]

    def chosen() -> float:
        return total(rs.open(store)["data"][["c0"]])

    def from_parquet() -> float:
        return total(duckdb.read_parquet(str(parquet)))

    assert np.isclose(chosen(), from_parquet())
    ours, relation, whole, peer = bench.race(
        chosen,
        lambda: total(rs.to_duckdb(rs.open(store)["data"])),
        lambda: total(rs.open(store)["data"]),
        from_parquet,
    )
    at_most("DuckDB summing a chosen column, against Parquet", ours, peer, 1)
    at_most("the same through to_duckdb, which chooses it", relation, peer, 1)
    print(f"  the same with neither: {whole:.3g} s")
    for what, choice in (
        ("its memory", "t[['c0']]"),
        ("its memory through to_duckdb", "rs.to_duckdb(t)"),
        ("its memory with neither", "t"),
    ):
        peak = peak_memory(sys.executable, "-c", _IN_A_PROCESS.format(choice), store, _QUERY)
        at_most(what, peak, 500e6, 1, "B")


def _rows(bench: Bench) -> None:
    import awkward as ak

    store = bench.work / "mid.zarr"
    rs.convert(bench.workload("mid"), store)
    loaded, opened = rs.load(store)["vecs"], rs.open(store)["vecs"]
    rows = ak.unflatten(loaded.values, loaded.lengths)
    assert np.allclose(opened.sum(axis=1), ak.sum(rows, axis=1).to_numpy())
    in_memory, stored, peer = bench.race(
        lambda: loaded.sum(axis=1), lambda: opened.sum(axis=1), lambda: ak.sum(rows, axis=1)
    )
    at_most("sum(axis=1) of mid, loaded, against Awkward in memory", in_memory, peer, 1.5)
    at_most("the same from an opened store", stored, peer, 1.5)
