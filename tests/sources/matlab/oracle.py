"""Compare what we read from a MAT file with what SciPy or mat-io reads."""

import warnings

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

import reshape_store as rs

# Importing it turns this option on for the whole process, which would change other tests' frames.
with pd.option_context("future.infer_string", pd.get_option("future.infer_string")):
    import matio


class LeftOut:
    def __init__(self, name):
        self.name = name


def by_scipy(path):
    """The arrays have their classes, where `loadmat` would by default give the types in the file."""
    with warnings.catch_warnings(action="ignore"):
        typed, stored = (scipy.io.loadmat(path, mat_dtype=each) for each in (True, False))
    return {name: _with_imaginary(typed[name], stored[name]) for name in typed if not name.startswith("__")}


def _with_imaginary(typed, stored):
    """`mat_dtype` drops imaginary parts."""
    if not isinstance(typed, np.ndarray) or not typed.dtype.hasobject:
        return stored if np.iscomplexobj(stored) else typed
    for ours, other in [(typed[name], stored[name]) for name in typed.dtype.names or ()] or [(typed, stored)]:
        for index in np.ndindex(typed.shape):
            ours[index] = _with_imaginary(ours[index], other[index])
    return typed


def by_matio(path):
    with warnings.catch_warnings(action="ignore"):
        return {name: each for name, each in matio.load_from_mat(path).items() if not name.startswith("__")}


def _nested(values, shape):
    """Elements in MATLAB's order as we give them: a list for a vector, or else with the axes reversed."""
    if sum(size != 1 for size in shape) < 2 or not values:
        return values
    return np.fromiter(values, object, len(values)).reshape(shape[::-1]).tolist()


def _lone_or_nested(values, shape):
    return values[0] if len(values) == 1 else _nested(values, shape)


def _element(value):
    if isinstance(value, np.ndarray) or not pd.api.types.is_scalar(value):
        return expected(value)
    if isinstance(value, np.timedelta64) and value.dtype == "m8[Y]":
        value = value.astype("m8[s]")
    if pd.isna(value) and not isinstance(value, np.floating):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return pd.Timestamp(value) if value.dtype.kind == "M" else pd.Timedelta(value)
    return value


def expected(value):
    """A value of either library, in the form that `rs.to_python` gives a row."""
    kind = type(value).__name__
    if kind in ("MatlabFunction", "MatlabOpaque", "MatlabOpaqueArray", "MatlabEnumerationArray"):
        return LeftOut("function_handle" if kind == "MatlabFunction" else getattr(value, "classname", ""))
    if kind == "MatlabCanonicalEmpty":
        return []
    if value is None:
        return {}
    if scipy.sparse.issparse(value):
        return value.toarray().T
    if isinstance(value, pd.DataFrame):
        return _columns(value)
    if kind == "MatlabContainerMap":
        return {key: expected(each) for key, each in value.items()}
    if isinstance(value, pd.Categorical):
        names = [None if code < 0 else value.categories[code] for code in value.codes.ravel("F")]
        return _lone_or_nested(names, value.shape)
    flat = np.asarray(value).ravel("F")
    if value.dtype.names == ("months", "days", "millis"):
        return LeftOut("calendarDuration")
    if value.dtype.names:
        rows = [{name: expected(each[name]) for name in value.dtype.names} for each in flat]
        return _lone_or_nested(rows, value.shape)
    if value.dtype == object:
        shaped = _lone_or_nested if any(each is None for each in flat) else _nested
        return shaped(list(map(expected, flat)), value.shape)
    if value.dtype.kind == "U":
        return (flat.tolist() or [""])[0] if value.size < 2 else value.T.tolist()
    return _lone_or_nested(list(map(_element, flat)), value.shape) if value.dtype.kind in "TmM" else value.T


def _columns(frame):
    columns = {name: list(map(_element, series.to_numpy())) for name, series in frame.items()}
    if not isinstance(frame.index, pd.RangeIndex):
        columns = {frame.index.name or "Row": list(map(_element, frame.index.to_numpy()))} | columns
    return columns


def _split(table):
    """mat-io splits a table's variable of several columns into `name_1`, `name_2` and so on."""
    found = {}
    for name, value in table.items():
        is_wide = isinstance(value[0], list) and not isinstance(value[0][0], list)
        found |= (
            {f"{name}_{at}": list(each) for at, each in enumerate(zip(*value), 1)}
            if is_wide
            else {name: value}
        )
    return found


def assert_same(ours, theirs, where):
    if isinstance(theirs, LeftOut):
        assert ours.startswith("a MATLAB ") and ours.endswith(f"{theirs.name}, which is left out"), where
    elif isinstance(theirs, np.ndarray):
        ours = np.asarray(ours.toarray() if scipy.sparse.issparse(ours) else ours)
        assert ours.size == theirs.size, where
        if theirs.size:
            assert ours.shape in (theirs.shape, ()), where
            assert ours.dtype == bool or theirs.dtype != bool, where
            np.testing.assert_array_equal(ours, theirs, where)
    elif isinstance(theirs, dict):
        ours = ours if ours.keys() == theirs.keys() else _split(ours)
        assert list(ours) == list(theirs), where
        for name in theirs:
            assert_same(ours[name], theirs[name], f"{where}/{name}")
    elif isinstance(theirs, list):
        assert isinstance(ours, list) and len(ours) == len(theirs), where
        for at, pair in enumerate(zip(ours, theirs)):
            assert_same(*pair, f"{where}[{at}]")
    else:
        assert ours == theirs or (ours != ours and theirs != theirs), where


def assert_agrees(path, theirs, store):
    """Convert a file, and compare each of its values. Returns the opened store."""
    rs.convert(path, store, overwrite=True)
    assert rs.verify(store, source=path, partial=True)
    ours = rs.to_python(opened := rs.open(store))
    assert ours.keys() == theirs.keys()
    for name, value in theirs.items():
        assert_same(ours[name], expected(value), name)
        if type(value) is np.ndarray and value.dtype.kind in "biufc" and value.size != 1:
            assert opened[name].shape == value.T.shape, name
            assert opened[name].dtype == value.dtype.newbyteorder("="), name
    return opened
