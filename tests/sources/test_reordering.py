"""Rows that lie shuffled over more than the work memory are read in the file's order."""

import logging
import lzma
import re

import h5py
import numpy as np
import pytest

import reshape_store as rs
from benchmarks.jld2_writer import row_values, write_rows
from reshape_store.columns.python import to_python
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.load import load_source
from reshape_store.pipeline.options import Options
from reshape_store.sources import following, shuffling
from reshape_store.sources.session import Session
from reshape_store.store.checkpoint import Checkpoint
from reshape_store.store.geometry import Sizes
from reshape_store.system.budget import Budget
from tests.support import CORPUS, TWINS, convert_small, data_files

SMALL = Budget(batch=1 << 16, gap=1 << 13, work_memory=1 << 19)
SHUFFLE = np.random.default_rng(0).permutation


def converted(source, store, budget=SMALL):
    """The number of reads of the source, and how many times its size they took."""
    session = Session(budget)
    result = convert_source(source, store, Options(), session)
    return session.files[0].reads, result["bytes_read"] / result["source_bytes"]


def assert_rows(rows, lengths, order):
    assert np.array_equal(rows.lengths, lengths[order])
    wanted = np.concatenate([row_values(row, np.arange(lengths[row])) for row in order])
    assert np.array_equal(rows.values, wanted)


@pytest.fixture
def was_reordered(caplog):
    caplog.set_level(logging.INFO, "reshape_store")
    return lambda: "in the file's order" in caplog.text and "after all" not in caplog.text


@pytest.mark.parametrize("in_order", [0, 9000], ids=["all", "the later rows"])
def test_shuffled_rows_take_one_pass_in_large_reads(in_order, tmp_path):
    # The references alone fill several batches.
    lengths = np.arange(20_000) % 21
    order = np.append(np.arange(in_order), in_order + SHUFFLE(20_000 - in_order))
    source = write_rows(tmp_path / "in.jld2", lengths, order)
    reads, passes = converted(source, tmp_path / "out.zarr")
    assert reads < 400
    assert passes < 1.2
    assert_rows(rs.open(tmp_path / "out.zarr")["vecs"], lengths, order)


def test_rows_too_long_for_memory_and_buckets_that_need_a_second_level(tmp_path, was_reordered):
    lengths, order = np.arange(3000) % 7, SHUFFLE(3000)
    lengths[order[[1, 1500, 1501, 2999]]] = 40_000
    lengths[order[100:120]] = 3000
    source, session = (
        write_rows(tmp_path / "in.jld2", lengths, order),
        Session(Budget(1 << 13, 1 << 12, 1 << 17, threads=1)),
    )
    assert_rows(load_source(source, Options(), session)["vecs"], lengths, order)
    assert was_reordered()


def test_resuming_and_verifying(tmp_path, monkeypatch, caplog, was_reordered):
    monkeypatch.setattr(Checkpoint, "is_busy", False)
    lengths, order = np.arange(6000) % 21, SHUFFLE(6000)
    source, store, calls = write_rows(tmp_path / "in.jld2", lengths, order), tmp_path / "out.zarr", []

    def convert(stop_at=None):
        def progress(done, total):
            calls.append(done)
            if len(calls) == stop_at:
                raise SystemExit

        calls.clear()
        how = {"progress": progress, "sizes": Sizes(1024, 8192), "resume": not stop_at}
        convert_source(source, store, Options(), Session(SMALL), **how)

    with pytest.raises(SystemExit):
        convert(stop_at=6)
    caplog.clear()
    convert()
    assert 0 < int(re.search(r"reading (\S+) shuffled", caplog.text)[1].replace(",", "")) < 6000
    assert_rows(rs.open(store)["vecs"], lengths, order)
    monkeypatch.setattr(Budget, "within", lambda memory: SMALL)
    caplog.clear()
    rs.verify(store, source)
    assert was_reordered()


@pytest.mark.parametrize("kind", ["reversed", "interleaved", "one shared"])
def test_rows_that_read_well_in_their_own_order_are_not_spilled(kind, tmp_path, was_reordered):
    lengths, rows = np.arange(6000) % 21, np.arange(6000)
    order = {
        "reversed": rows[::-1],
        "interleaved": rows.reshape(2, -1).T.reshape(-1),
        "one shared": np.where(rows % 3, rows, 0),
    }[kind]
    converted(write_rows(tmp_path / "in.jld2", lengths, order), tmp_path / "out.zarr")
    assert not was_reordered()
    assert_rows(rs.open(tmp_path / "out.zarr")["vecs"], lengths, order)


def julia_row(i):
    return [i + j / 8 for j in range(1, i % 5 + 1)]


def cell(i):
    return {"name": f"cell {i}", "extra": (i, f"s{i}", julia_row(i), None)[i % 4]}


# What corpus/twins/make_shuffled.jl wrote as row i.
JULIA_ROWS = {
    "vectors": julia_row,
    "strings": lambda i: f"text {i} " + "x" * 100,
    "structs": lambda i: {"name": f"track {i}", "points": julia_row(i)},
    "named": julia_row,
    "resorted": lambda i: cell(i * 277 % 600),
}


@pytest.mark.parametrize("name", JULIA_ROWS)
def test_dictionaries_and_sorted_vectors_from_julia(name, tmp_path):
    source = tmp_path / "in.jld2"
    source.write_bytes(lzma.decompress((TWINS / "shuffled.jld2.xz").read_bytes()))
    session = Session(Budget(batch=1 << 13, gap=1 << 12, work_memory=1 << 14, threads=0))
    convert_source(source, tmp_path / "out.zarr", Options(select=(name,)), session)
    assert session.files[0].reads < 150
    stored = rs.open(tmp_path / "out.zarr")[name]
    rows = to_python(getattr(stored, "rows", stored))
    np.testing.assert_equal(rows, [JULIA_ROWS[name](i) for i in range(600)])


@pytest.mark.parametrize("kind", ["vlen", "references", "members"])
def test_hdf5_rows_that_were_written_in_another_order(kind, tmp_path, was_reordered):
    rows = [np.arange(50 + at % 50) + at / 8 for at in range(600)]
    with h5py.File(tmp_path / "in.h5", "w") as file:
        if kind != "members":
            dtype = h5py.vlen_dtype("f8") if kind == "vlen" else h5py.ref_dtype
            vecs = file.create_dataset("vecs", (len(rows),), dtype)
        for at in SHUFFLE(len(rows)).tolist():
            if kind == "members":
                file[f"vecs/{at}"] = rows[at]
            else:
                vecs[at] = rows[at] if kind == "vlen" else file.create_dataset(f"all/{at}", data=rows[at]).ref
    session = Session(Budget(1 << 15, 1 << 14, 1 << 17))
    convert_source(tmp_path / "in.h5", tmp_path / "out.zarr", Options(select=("vecs",)), session)
    assert was_reordered()
    stored = rs.open(tmp_path / "out.zarr")["vecs"]
    assert [each.tolist() for each in (stored.rows if kind == "members" else stored)] == [
        each.tolist() for each in rows
    ]


@pytest.mark.parametrize(
    "names", [["ab", "ba"], ["c", "ab", "ca"]], ids=["same members", "differing members"]
)
def test_the_fields_of_groups_keep_the_order_of_the_rows(names, tmp_path, was_reordered):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        for at in SHUFFLE(150).tolist():
            group = file.create_group(f"steps/{at}", track_order=True)
            group.update(dict.fromkeys(names[min(at, len(names) - 1)], np.arange(at % 5)))
    converted(tmp_path / "in.h5", tmp_path / "small.zarr", Budget(1 << 13, 1 << 12, 1 << 15))
    assert was_reordered() == (len(names) == 2)
    rs.convert(tmp_path / "in.h5", tmp_path / "usual.zarr")
    small, usual = (rs.open(tmp_path / name)["steps"].rows for name in ("small.zarr", "usual.zarr"))
    assert list(small.fields) == list(usual.fields)
    assert data_files(tmp_path / "small.zarr") == data_files(tmp_path / "usual.zarr")


KINDS = (
    "any_mixed dataframe_vector_column dict_keys graphs nested_deep shared_references sparse static_arrays "
    "structs_mutable timeseries_groups undef_entries unions vector_of_matrices vector_of_records"
)


@pytest.mark.parametrize("name", KINDS.split())
def test_every_type_of_row_gives_the_same_store_through_spill_files(name, tmp_path, monkeypatch):
    source = CORPUS / f"{name}.jld2"

    def first_pointer(raw, count, pointers, trail, session):
        return next(iter(pointers()), None) if count > 2 else None

    convert_small(source, tmp_path / "direct.zarr")
    for module in (following, shuffling):
        monkeypatch.setattr(module, "shuffled_pointer", first_pointer)
    convert_small(source, tmp_path / "spilled.zarr")
    assert data_files(tmp_path / "spilled.zarr") == data_files(tmp_path / "direct.zarr")
    assert nodes(tmp_path / "spilled.zarr") == nodes(tmp_path / "direct.zarr")


def nodes(store):
    return {path.relative_to(store): path.read_text() for path in store.glob("*/**/zarr.json")}
