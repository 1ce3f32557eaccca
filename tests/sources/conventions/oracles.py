"""Compare what we read from a file with what the file's own library reads."""

import datetime
import math

import numpy as np
import pandas as pd

import reshape_store as rs


def converted(path, folder=None, **options):
    """The opened store. It must verify, and hold what loading the source gives."""
    store = (folder or path.parent) / f"{path.name}.zarr"
    rs.convert(path, store, overwrite=True, **options)
    assert rs.verify(store, source=path, partial=True)
    opened = rs.open(store)
    if folder is None:
        assert plain(rs.to_python(rs.load(path, **options))) == plain(rs.to_python(opened))
    return opened


def plain(value):
    """Nested lists and dicts of Python values, with None for every kind of missing value."""
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        if value.ndim:
            return list(map(plain, value))
        return {name: plain(value[name]) for name in value.dtype.names}
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, pd.DataFrame):
        return plain(value.reset_index().to_dict("list"))
    if hasattr(value, "toarray"):
        return plain(value.toarray())
    if isinstance(value, pd.Period):
        return value.start_time
    if type(value) is datetime.date:
        return pd.Timestamp(value)
    is_missing = value is pd.NA or value is pd.NaT or (isinstance(value, float) and math.isnan(value))
    return None if is_missing else value


def assert_same_frame(table, frame):
    """The index must have been reset, where it is to be a column."""
    ours = rs.to_pandas(table)
    assert list(ours) == list(map(str, frame))
    assert len(ours) == len(frame)
    for name, theirs in frame.items():
        own = ours[str(name)]
        assert plain(own.tolist()) == plain(theirs.tolist()), name
        if isinstance(theirs.dtype, pd.CategoricalDtype):
            assert list(own.cat.categories) == list(theirs.cat.categories)
            assert own.cat.ordered == theirs.cat.ordered
        elif isinstance(theirs.dtype, pd.DatetimeTZDtype):
            assert (own.dt.unit, list(map(str, own))) == (theirs.dt.unit, list(map(str, theirs))), name
        elif isinstance(theirs.dtype, np.dtype) and theirs.dtype != object:
            assert str(own.dtype) == str(theirs.dtype), name


def assert_same_as_netcdf4(ours, group):
    assert set(ours) == {*group.variables, *group.groups}
    for name, variable in group.variables.items():
        theirs = variable[...]
        if variable.dtype == "S1" and "_Encoding" not in variable.ncattrs():
            theirs = np.ma.filled(theirs, b"")
        if np.size(theirs) > 1000 and theirs.dtype.kind in "iuf":
            assert np.ma.asarray(ours[name].read_array()).tolist() == theirs.tolist(), name
        else:
            assert plain(rs.to_python(ours[name])) == plain(theirs), name
    for name in group.ncattrs():
        assert plain(ours.attrs[name]) == plain(group.getncattr(name)), name
    for name, inner in group.groups.items():
        assert_same_as_netcdf4(ours[name], inner)
