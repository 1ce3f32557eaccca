"""Values for SciPy and mat-io to write, and files of v5 put together by hand."""

import functools
import io
import struct
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

from tests.sources.matlab.oracle import matio

STRING = np.dtypes.StringDType(na_object=np.nan)


def cell(*values, shape=(1, -1)):
    return np.fromiter(values, object, len(values)).reshape(shape)


def structs(*rows):
    array = np.empty((1, len(rows)), [(name, object) for name in rows[0]])
    for at, row in enumerate(rows):
        array[0, at] = tuple(row.values())
    return array


def arrays():
    sparse, empty = scipy.sparse.csc_array(np.array([[0, 1.5, 0], [2, 0, 0]])), np.zeros((0, 0))
    return {
        "matrix": np.arange(24, dtype="i2").reshape(2, 3, 4),
        "number": np.array([[2.5]]),
        "z": np.array([[1 + 2j, 3]]),
        "mask": np.eye(2, 3, dtype=bool),
        "none": np.zeros((0, 3), "f4"),
        "text": np.array(["héllo"]),
        "lines": np.array(["ab", "cé"]),
        "sparse": sparse,
        "ragged": cell(*(np.arange(at % 5, dtype="f4")[None] if at % 7 else empty for at in range(40))),
        "grid": cell(*(np.full((2, 2), at) for at in range(6)), shape=(2, 3)),
        "unlike": cell(np.array(["a"]), cell(np.eye(2)), sparse * 1j, sparse > 1.7, np.ones((1, 2), "u8")),
        "records": structs(*({"z": np.full((1, at), 0.5), "a": np.array([f"n{at}"])} for at in range(1, 30))),
        "lone": structs({"b": np.eye(2), "a": structs({"c": np.array(["x"])})}),
    }


def objects():
    times = np.array([["2020-01-02T03:04:05.678", "NaT", "1969-12-31"]], "M8[ms]")
    frame = pd.DataFrame({"x": [1.5, 2.0], "when": times[0, ::2], "kind": pd.Categorical(["b", "a"])})
    return {
        "words": np.array([["alpha", np.nan, "né 😀"], ["", "b", "c"]], STRING),
        "word": np.array([["alpha"]], STRING),
        "missing": np.array([[np.nan]], STRING),
        "times": times,
        "spans": np.array([[1], [90]], "m8[s]"),
        "kinds": pd.Categorical(["low", None, "high"], ["low", "high", "unused"], ordered=True),
        "table": frame,
        "timetable": frame[["x"]].set_index(pd.DatetimeIndex(times[0, ::2], name="Time")),
        "map": matio.utils.matclass.MatlabContainerMap({"a": np.eye(2), "b": np.array([["x"]], STRING)}),
        "records": structs(*({"id": np.array([[f"s{at}"]], STRING), "at": times[:, :1]} for at in range(9))),
        "tables": cell(frame, frame[:1]),
    }


def save(path, values, version):
    with warnings.catch_warnings(action="ignore"):
        matio.save_to_mat(path, values, version=version, do_compression=False)
    return path


def element(kind, data, order="<"):
    return struct.pack(f"{order}2I", kind, len(data)) + data + bytes(-len(data) % 8)


def matrix(flags, dims, *parts, name=b"", order="<"):
    head = [
        (6, struct.pack(f"{order}2I", flags, 0)),
        (5, struct.pack(f"{order}{len(dims)}i", *dims)),
        (1, name),
    ]
    return element(14, b"".join([*(element(*each, order) for each in head), *parts]), order)


def mat_file(*variables, order="<"):
    return b"MATLAB 5.0 MAT-file".ljust(124) + struct.pack(f"{order}2H", 0x100, 0x4D49) + b"".join(variables)


def compressed(variable):
    packed = zlib.compress(variable)
    return struct.pack("<2I", 15, len(packed)) + packed


@functools.cache
def files():
    """Small files for mutation. Few are compressed, since a checksum would refuse nearly every change."""
    found = []
    for name, value in arrays().items():
        scipy.io.savemat(stream := io.BytesIO(), {name: value}, do_compression=name == "grid")
        found.append(stream.getvalue())
    with tempfile.TemporaryDirectory() as folder:
        for name, value in objects().items():
            found.append(save(Path(folder, "sample.mat"), {name: value}, "v7").read_bytes())
    return found
