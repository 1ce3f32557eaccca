"""Small files with much in them, for mutation."""

import datetime
import functools
import io

import h5py
import numpy as np
import scipy.sparse

from tests.sources.hdf5.matfiles import Cell, Structs, mat_file


@functools.cache
def hdf5_files():
    return [_hdf5(version, part) for version in ("earliest", "latest") for part in range(3)]


@functools.cache
def nested_files():
    """Groups as samples, and MAT files."""
    sparse = scipy.sparse.eye_array(3, format="csc")
    return [
        *(_hdf5(version, 3) for version in ("earliest", "latest")),
        mat_file(cell=Cell(["né", "", np.zeros((0, 2)), 1j, sparse]), sparse=sparse > 0, text="ab"),
        mat_file(array=Structs([{"b": 1.0, "a": "x"}] * 2), cell=Cell([{"a": True}]), lone={"a": 2.0}),
    ]


def _hdf5(version, part):
    stream = io.BytesIO()
    with h5py.File(stream, "w", libver=version) as file:
        if part == 0:
            rows = [
                file.create_dataset(f"rows/r{n}", data=np.arange(n % 4, dtype=">f4"), track_times=False)
                for n in range(12)
            ]
            file["refs"] = np.array([each.ref for each in rows], h5py.ref_dtype)
            file["soft"] = h5py.SoftLink("/rows/r1")
            rows[1].attrs.update(unit="m", limits=[0.5, np.nan], other=rows[2].ref)
        elif part == 1:
            lists = file.create_dataset("lists", (5,), h5py.vlen_dtype("i2"))
            for n in range(5):
                lists[n] = range(n)
            file["words"], file["fixed"] = ["a", "", "ünï"], np.array([b"ab", b"c"])
            file["table"] = np.array(
                [(1, (2, 3), "x")], [("a", "u1"), ("b", "f8", 2), ("c", h5py.string_dtype())]
            )
            file["flags"] = np.array([True, False])
        elif part == 2:
            grid = np.arange(60).reshape(6, 10)
            file.create_dataset(
                "packed", data=grid, chunks=(4, 3), compression="gzip", shuffle=True, fletcher32=True
            )
            file.create_dataset("growing", data=grid, chunks=(2, 5), maxshape=(None, 10))
            file.create_dataset("both", data=grid, chunks=(3, 5), maxshape=(None, None))
            file.create_dataset("unwritten", (7,), "f4", fillvalue=2)
        else:
            for n in range(8):
                file[f"runs/r{n}/x"], file[f"runs/r{n}/same"] = np.longdouble(n), h5py.SoftLink("x")
                file[f"runs/r{n}"].attrs["limits"] = np.zeros((2, n % 2))
            file["kind"] = h5py.enum_dtype({"a": 0, "b": 1}, ">i2")
            file.create_dataset("kinds", data=[0, 1], dtype=file["kind"])
            file.create_dataset("blocks", (2,), np.dtype(("S2", (2, 3))))
            file["raw"], file["nothing"] = np.void(b"abc"), h5py.Empty("f2")
            file.attrs.update({f"a{n}": n for n in range(10)})
    return stream.getvalue()


@functools.cache
def numpy_files():
    values = [
        [np.arange(n % 4, dtype="f4") for n in range(12)],
        [[1, 2.5], [], ["a", None, b"b"], (1, 2), {3}, 2**70, 1j],
        [{"id": n, "x": np.eye(n), "day": datetime.date(2020, 1, n + 1)} for n in range(3)],
        [
            np.float32(2),
            np.zeros(2, "i2,U2"),
            np.ma.array([1, 2], mask=[0, 1]),
            scipy.sparse.eye_array(3).tocsr(),
        ],
    ]
    arrays = [np.fromiter(each, object) for each in values] + [np.zeros((2, 3), "i2,S2,M8[s]", order="F")]
    streams = [io.BytesIO() for _ in arrays]
    for stream, array in zip(streams, arrays):
        np.save(stream, array)
    return [stream.getvalue() for stream in streams]


@functools.cache
def arrow_files():
    """A Parquet file and an Arrow IPC file."""
    import pyarrow as pa
    from pyarrow import parquet

    table = pa.table(
        {
            "n": [1, None, 3],
            "word": ["a", "", "ünï"],
            "rows": [[0.5], [], [1.5, 2.5]],
            "kind": pa.array(["u", "v", "u"]).dictionary_encode(),
            "point": [{"x": 1, "on": True}] * 3,
        }
    )
    parquet.write_table(table, first := io.BytesIO(), compression="none")
    with pa.ipc.new_file(second := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return [first.getvalue(), second.getvalue()]
