"""Small files with much in them, for mutation."""

import datetime
import functools
import io

import h5py
import numpy as np
import scipy.sparse


@functools.cache
def hdf5_files():
    return [_hdf5(version, part) for version in ("earliest", "latest") for part in range(3)]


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
        else:
            grid = np.arange(60).reshape(6, 10)
            file.create_dataset(
                "packed", data=grid, chunks=(4, 3), compression="gzip", shuffle=True, fletcher32=True
            )
            file.create_dataset("growing", data=grid, chunks=(2, 5), maxshape=(None, 10))
            file.create_dataset("both", data=grid, chunks=(3, 5), maxshape=(None, None))
            file.create_dataset("unwritten", (7,), "f4", fillvalue=2)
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
