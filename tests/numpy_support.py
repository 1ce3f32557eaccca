"""Compare what a store gives with the Python values that went in, with no help from the sources' code."""

import datetime
import struct
from collections import deque
from collections.abc import Mapping

import numpy as np
import scipy.sparse

import reshape_store as rs
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.session import Session
from reshape_store.system.budget import Budget


def objects(rows, shape=None):
    array = np.empty(len(rows), object)
    for at, row in enumerate(rows):
        array[at] = row
    return array if shape is None else array.reshape(shape)


def plain(value):
    """A form in which two values are equal only if their numbers are of one kind and equal to the bit."""
    if type(value) is int:
        return value
    match value:
        case list():
            return [plain(each) for each in value]
        case _ if scipy.sparse.issparse(value):
            return "sparse", value.shape, value.dtype, value.toarray().tobytes()
        case np.ma.MaskedArray():
            return plain(value.tolist())
        case np.ndarray() if value.dtype.kind in "biufc":
            return plain(value.tolist())
        case np.ndarray():
            return [plain(each) for each in np.asarray(value)] if value.ndim else plain(value[()])
        case np.void() if value.dtype.names:
            return {name: plain(value[name]) for name in value.dtype.names}
        case np.datetime64() | np.timedelta64() | datetime.date() | datetime.timedelta():
            is_span = isinstance(value, np.timedelta64 | datetime.timedelta)
            moment = (np.timedelta64 if is_span else np.datetime64)(value)
            return None if np.isnat(moment) else ("time", moment)
        case np.generic():
            return plain(value.item())
        case Mapping():
            return {key: plain(each) for key, each in value.items()}
        case tuple() | deque() | range():
            return [plain(each) for each in value]
        case set() | frozenset():
            return sorted(map(plain, value))
        case bool():
            return "bool", value
        case float():
            return "float", struct.pack("d", value)
        case complex():
            return "complex", struct.pack("dd", value.real, value.imag)
    return value


def assert_same(found, expected):
    assert plain(rs.to_python(found)) == plain(expected)


def assert_isomorphic(found, expected):
    """The result of `to_python` has the same values, and one object wherever the original has one."""
    ours, theirs, waiting = {}, {}, [(found, expected)]
    while waiting:
        found, expected = waiting.pop()
        if not isinstance(expected, dict | list | tuple | np.ndarray):
            assert (type(found), found) == (type(expected), expected)
            continue
        # Tuples come back as lists, and no program can tell whether two equal tuples are one.
        if not isinstance(expected, tuple):
            is_known = id(expected) in ours
            is_whole = ours.setdefault(id(expected), found) is found
            assert is_whole, "one object became several"
            is_apart = theirs.setdefault(id(found), expected) is expected
            assert is_apart, "several objects became one"
            if is_known:
                continue
        assert isinstance(found, dict if isinstance(expected, dict) else list)
        if isinstance(expected, dict):
            assert set(found) == set(expected)
            waiting += [(found[key], each) for key, each in expected.items()]
        else:
            assert len(found) == len(expected)
            waiting += zip(found, expected.tolist() if isinstance(expected, np.ndarray) else expected)


def assert_identical(found, expected):
    found, native = np.asarray(found), expected.astype(expected.dtype.newbyteorder("="))
    assert (found.dtype, found.shape) == (native.dtype, native.shape)
    assert found.tobytes() == native.tobytes()


def converted(source, **options):
    """A store that has been compared with its source."""
    store = source.parent / f"{source.name}.zarr"
    rs.convert(source, store, overwrite=True, **options)
    rs.verify(store, source)
    return rs.open(store)


def converted_within(source, batch, held, gap=64, **options):
    """The same with a budget so small that small data takes the ways of large data. Gives the reading too."""
    store, session = (
        source.parent / f"{source.name}.zarr",
        Session(Budget(batch=batch, work_memory=held, gap=gap)),
    )
    convert_source(source, store, Options(**options), session, overwrite=True)
    rs.verify(store, source)
    return rs.open(store), session
