"""Pointer layouts become columns, with no help from h5py; and `analyze` says which they were."""

import ctypes
import string
import subprocess
import sys

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse

import reshape_store as rs
from reshape_store.build.builders import collect
from reshape_store.sources.detect import open_source
from reshape_store.sources.session import Session
from reshape_store.system.budget import Budget
from tests.sources.hdf5.oracle import assert_agrees, converted

FORMATS = pytest.mark.parametrize("libver", ["earliest", "latest"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.bin"


def rows(count):
    return [np.arange(at % 7, dtype=float) + at for at in range(count)]


def warnings(path):
    return {
        each["path"]: each for each in rs.analyze(path)["sources"][0]["findings"] if each["level"] != "info"
    }


@FORMATS
def test_a_thousand_datasets_and_their_references_make_few_files(path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        made = [file.create_dataset(f"samples/s{at}", data=row) for at, row in enumerate(rows(1000))]
        file.create_dataset("rows", data=[each.ref for each in made], dtype=h5py.ref_dtype)
    store, summary = assert_agrees(path)
    assert (store["samples"].layout, store["rows"].layout) == ("keyed", "csr")
    assert list(store["samples"]) == [f"s{at}" for at in range(1000)]
    assert summary["h5py_fallbacks"] == 0
    assert {name: each["code"] for name, each in warnings(path).items()} == {
        "samples": "many-datasets",
        "rows": "ragged",
    }
    converted(path, select="samples")
    assert sum(each.is_file() for each in path.with_name("data.bin.zarr").rglob("*")) < 20

    session = Session()
    root = open_source(path, session).root()
    collect(root.open(root.names.index("rows")))
    assert session.files[0].reads < 30


@FORMATS
def test_subgroups_become_a_table_and_keep_their_attributes(path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        for at, row in enumerate(rows(20)):
            group = file.create_group(f"runs/run{at}")
            group["id"], group["signal"], group["shared"] = at, row, h5py.SoftLink("/common")
            group.attrs["label"], group["signal"].attrs["unit"] = f"class {at % 3}", "mV"
            group.attrs["origin"] = [0, 0]
        file["runs/run3"].attrs["note"] = 0.5
        file["runs/notes"], file["common"] = "unlike the others", [1, 2]
    runs = assert_agrees(path)[0]["runs"]
    assert runs.rows["id"][:].tolist() == list(range(20))
    assert list(runs.rest) == ["notes"]
    assert runs.rows.attrs == {
        "label": [f"class {at % 3}" for at in range(20)],
        "note": [0.5 if at == 3 else None for at in range(20)],
        "origin": [[0, 0]] * 20,
        "signal/unit": "mV",
    }
    with h5py.File(path, "r+") as file:
        file["runs/run3"].attrs["note"] = 0.75
    with pytest.raises(rs.Error, match="the attributes of the members of runs"):
        rs.verify(path.with_name("data.bin.zarr"), source=path)


def test_a_large_new_style_group_is_read_through_every_level_of_its_index(path):
    names = [f"{'n' * 150}{at}" for at in range(4000)]
    with h5py.File(path, "w", libver="latest") as file:
        for at, name in enumerate(names):
            file[name] = at
        del file[names.pop(17)]
    assert rs.to_python(rs.load(path)) == {name: int(name.strip("n")) for name in names}


def test_big_endian_rows_keep_their_values(path):
    with h5py.File(path, "w") as file:
        kind = h5py.h5t.vlen_create(h5py.h5t.STD_I32BE)
        dataset = h5py.h5d.create(file.id, b"rows", kind, h5py.h5s.create_simple((2,)))
        # The library's own form of such rows, so that h5py has no part in their byte order.
        values = [np.array([1, 2, 258], "i4"), np.array([-5], "i4")]
        pointers = np.array([(len(each), each.ctypes.data) for each in values], np.uintp)
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, pointers, h5py.h5t.vlen_create(h5py.h5t.NATIVE_INT32))
    assert b"\0\0\0\1\0\0\0\2\0\0\1\2" in path.read_bytes()
    assert rs.to_python(rs.load(path)) == {"rows": [[1, 2, 258], [-5]]}


def test_empty_and_long_rows_in_heaps(path):
    data = [np.arange(size, dtype="i8") for size in (0, 3, 1_200_000, 0, 70_000, 1)]
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("rows", (7,), h5py.vlen_dtype("i8"))
        for at, row in enumerate(data):
            dataset[at] = row
    ours = converted(path)[0]["rows"]
    assert ours.lengths.tolist() == [*map(len, data), 0]
    assert np.array_equal(ours.values, np.concatenate(data))


def test_references_in_compounds_cycles_and_nulls(path):
    with h5py.File(path, "w") as file:
        file["a"], file["b"] = [1.0], [2.0, 3.0]
        table = file.create_dataset("table", (3,), [("id", ">i2"), ("row", h5py.ref_dtype)])
        table[0], table[1] = (1, file["a"].ref), (2, file["b"].ref)
        loop = file.create_dataset("loop", (2,), h5py.ref_dtype)
        loop[:] = [loop.ref, file["a"].ref]
        file.create_dataset("one", data=file["b"].ref, dtype=h5py.ref_dtype)
    store, summary = assert_agrees(path)
    assert store["table"].keys() == ["id", "row"]
    assert not summary["described"]
    assert store["loop"][0][0][0][1].tolist() == [1.0]


def test_large_targets_are_not_held_together(path):
    """Small ones lie between them, stored in another way, so that one batch has rows of two classes."""
    with h5py.File(path, "w") as file:
        for at in range(20):
            file.create_dataset(
                f"g/x{at}", data=np.full(50_000 if at % 2 else 5, at), chunks=at % 2 == 1 or None
            )
    root = open_source(path, Session(Budget(batch=64 << 10))).root().open(0)
    waiting, largest = [root.bulk.column(np.arange(20))], 0
    while waiting:
        column = waiting.pop()
        if hasattr(column, "read"):
            waiting += column.read(0, len(column))
        elif hasattr(column, "items"):
            waiting.append(column.items)
        else:
            largest = max(largest, column.nbytes)
    assert 0 < largest <= 4 * (64 << 10)
    assert_agrees(path)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_chunks_across_rows_are_read_once_in_little_memory(path, compression):
    data = np.random.default_rng(0).random((20_000, 40))
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=data, chunks=(20_000, 1), compression=compression)
    session = Session(Budget(batch=64 << 10, gap=0, work_memory=1 << 20))
    assert np.array_equal(collect(open_source(path, session).root().open(0)), data.ravel())
    assert session.bytes_read < 1.1 * path.stat().st_size
    found = warnings(path)["x"]
    assert (found["code"], found["cause"], found["read_per_useful_byte"]) == ("strided", "chunks", 20_000)


def test_messages_that_objects_share(path):
    options, library = h5py.h5p.create(h5py.h5p.FILE_CREATE), ctypes.CDLL(h5py.h5p.__file__)
    # h5py has no call for this. The bits ask for dataspaces, datatypes, fill values, filters and attributes.
    library.H5Pset_shared_mesg_nindexes(ctypes.c_int64(options.id), 1)
    library.H5Pset_shared_mesg_index(ctypes.c_int64(options.id), 0, 0b1_1000_0010_1010, 1)
    with h5py.File(h5py.h5f.create(bytes(path), fcpl=options)) as file:
        for name, count in zip("abc", (2, 3, 12)):
            dataset = file.create_dataset(name, data=np.arange(5.0), compression="gzip", track_order=True)
            dataset.attrs.update({f"n{at}": at for at in range(count)})
    assert b"SMTB" in path.read_bytes()
    store = assert_agrees(path)[0]
    assert [store[name].attrs for name in "bc"] == [
        {f"n{at}": at for at in range(count)} for count in (3, 12)
    ]


def test_compounds_are_strided_and_become_columns(path):
    data = np.zeros(100_000, np.dtype([("flag", "u1"), ("t", ">f8"), ("xyz", "f4", 3)], align=True))
    data["t"], data["xyz"] = np.arange(len(data)), [1, 2, 3]
    with h5py.File(path, "w") as file:
        file["table"] = data
    table = converted(path)[0]["table"]
    assert all(np.array_equal(table[name], data[name]) for name in data.dtype.names)
    found = warnings(path)["table"]
    assert (found["code"], found["cause"], found["stride_bytes"]) == ("strided", "structured", 32)


def test_flat_data_raises_no_warning(path):
    with h5py.File(path, "w") as file:
        file.attrs["nwb_version"] = "2.7.0"
        file["matrix"], file["units/times"] = np.ones((3000, 200)), np.ones(300_000)
        file.create_dataset("packed", data=np.ones((3000, 200)), compression="gzip")
        file["units/times_index"] = np.arange(100, 300_001, 100)
        file["units/times_index"].attrs["target"] = file["units/times"].ref
        file["units/label"] = ["good"] * 3000
    assert not warnings(path)
    anndata.AnnData(scipy.sparse.random(3000, 2000, 0.05, "csr", "f8", 0)).write_h5ad(
        path.with_suffix(".h5ad")
    )
    assert not warnings(path.with_suffix(".h5ad"))
    assert_agrees(path.with_suffix(".h5ad"), format="hdf5")


def test_many_unlike_datasets_are_found_too(path):
    with h5py.File(path, "w") as file:
        for group in range(30):
            for letter in string.ascii_letters[: 20 + group]:
                file[f"{'g' * (group + 1)}/{letter}"] = [1.0]
    assert warnings(path)["/"]["code"] == "many-datasets"


def test_references_to_nwb_objects_stay_paths(path):
    with h5py.File(path, "w") as file:
        file["acquisition/trace/data"] = np.ones(100)
        file["acquisition/trace"].attrs["neurodata_type"] = "TimeSeries"
        file.create_dataset("series", data=[file["acquisition/trace"].ref] * 2000, dtype=h5py.ref_dtype)
    assert list(converted(path)[0]["series"]) == ["/acquisition/trace"] * 2000
    assert not warnings(path)


@pytest.mark.parametrize("libver", [h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_V18])
@pytest.mark.parametrize("widths", [(4, 4), (4, 8), (8, 4)])
def test_narrow_addresses(path, widths, libver):
    options, access = h5py.h5p.create(h5py.h5p.FILE_CREATE), h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    options.set_sizes(*widths)
    access.set_libver_bounds(libver, h5py.h5f.LIBVER_LATEST)
    with h5py.File(h5py.h5f.create(bytes(path), fcpl=options, fapl=access)) as file:
        for at, row in enumerate(rows(30)):
            file[f"g/s{at}"] = row
        file.create_dataset("text", data=["a", "bc"], chunks=(1,))
    assert_agrees(path)


def test_narrow_references_are_refused(path):
    """The library loses half of these as it writes them."""
    options = h5py.h5p.create(h5py.h5p.FILE_CREATE)
    options.set_sizes(4, 4)
    with h5py.File(h5py.h5f.create(bytes(path), fcpl=options)) as file:
        file["x"] = [1]
        file.create_dataset("rows", data=[file["x"].ref] * 2, dtype=h5py.ref_dtype)
    with pytest.raises(rs.Error, match="rows: its references are not 8 bytes wide"):
        rs.load(path)


def test_h5py_is_not_imported_unless_it_is_needed(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=np.ones(100), compression="gzip")
    code = "import sys, reshape_store as rs; rs.load(sys.argv[1]); sys.exit('h5py' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == 0


@pytest.mark.parametrize("storage", [{}, {"chunks": (7, 2), "compression": "gzip"}], ids=str)
def test_a_matrix_is_transposed(storage, tmp_path):
    matrix = np.arange(600, dtype=">i4").reshape(20, 30)
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("x", data=matrix, **storage)
    rs.convert(tmp_path / "in.h5", transpose="x")
    rs.verify(tmp_path / "in.zarr", tmp_path / "in.h5")
    assert np.array_equal(rs.open(tmp_path / "in.zarr")["x"], matrix.T)
