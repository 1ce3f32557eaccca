"""Compare what we read from a file with what the file's own library reads."""

import datetime
import math
from collections.abc import Mapping
from decimal import Decimal
from itertools import pairwise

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
    if isinstance(value, np.longdouble):
        return Decimal(np.format_float_scientific(value))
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
        is_characters = variable.dtype == "S1" and "_Encoding" not in variable.ncattrs()
        if is_characters and not variable.__dict__.get("_FillValue", b"").strip(b"\0"):
            theirs = np.ma.filled(theirs, b"")  # netCDF4 masks the NULs that pad text.
        if np.size(theirs) > 1000 and theirs.dtype.kind in "iuf":
            assert np.ma.asarray(ours[name].read_array()).tolist() == theirs.tolist(), name
        else:
            assert plain(rs.to_python(ours[name])) == plain(theirs), name
    for name in group.ncattrs():
        assert plain(ours.attrs[name]) == plain(group.getncattr(name)), name
    for name, inner in group.groups.items():
        assert_same_as_netcdf4(ours[name], inner)


def assert_same_as_pandas(store, path):
    with pd.HDFStore(path, "r") as file:
        for key in (key for key in file if "/meta/" not in key):
            theirs = file[key]
            if "pandas_type" not in file.get_node(key)._v_attrs:  # pandas also reads a plain PyTables table.
                ours = store[key[1:]]
                assert_same_frame(ours if isinstance(ours, rs.Table) else ours["table"], theirs)
                continue
            if isinstance(theirs, pd.Series):
                theirs = theirs.to_frame("values" if theirs.name is None else theirs.name)
            index = theirs.index
            is_plain = index.names == [None] and list(index) == list(range(len(index)))
            theirs.columns = theirs.columns.to_flat_index()
            assert_same_frame(store[key[1:]], theirs.reset_index(drop=is_plain))


def assert_same_as_pytables(store, file):
    for leaf in file.walk_nodes("/", "Leaf"):
        ours = rs.to_python(store[leaf._v_pathname[1:]])
        assert _as_text(plain(ours)) == _as_text(plain(leaf.read())), leaf._v_pathname


def _as_text(value):
    """PyTables and hdmf give fixed-length text as bytes."""
    if isinstance(value, dict):
        return {name: _as_text(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def assert_same_as_anndata(ours, theirs, path=""):
    """`theirs` is an AnnData, or any element of one."""
    if hasattr(theirs, "var_names"):
        names = ["X", "obs", "var", "uns", "obsm", "varm", "obsp", "varp", "layers", "raw"]
        parts = {name: getattr(theirs, name, None) for name in names}
        parts = {name: each for name, each in parts.items() if each is not None}
        assert set(ours) - {"raw"} <= set(parts), path
        for name, each in parts.items():
            assert_same_as_anndata(ours.get(name, {}), each, f"{path}/{name}")
    elif isinstance(theirs, Mapping):
        assert set(ours) == set(theirs), path
        for name, each in theirs.items():
            assert_same_as_anndata(ours[name], each, f"{path}/{name}")
    elif isinstance(theirs, pd.DataFrame):
        name = theirs.index.name or "index"
        assert_same_frame(ours, theirs.reset_index(names=f"{name}_" if name in theirs else name))
    else:
        assert plain(rs.to_python(ours)) == plain(theirs), path


def assert_same_as_pynwb(store, file):
    """Compare the tables with pynwb's frames, and all else with the tree from which it builds its objects."""
    from hdmf.common import DynamicTable

    tables = {
        file.manager.get_builder(each).path: each
        for each in file.read().all_children()
        if hasattr(each, "colnames") and file.manager.get_builder(each)
    }

    def visit(ours, builder):
        members = {**builder.groups, **builder.datasets}
        if (table := tables.get(builder.path)) is not None:
            rows = ours if isinstance(ours, rs.Table) else ours["table"]
            assert list(rows.fields) == ["id", *table.colnames, *getattr(table, "categories", ())]
            for name in ("id", *table.colnames):
                theirs = _nwb_rows(table.id if name == "id" else DynamicTable.__getitem__(table, name), file)
                assert plain(rs.to_python(rows[name])) == _as_text(theirs), f"{builder.path}/{name}"
            members = {name: each for name, each in members.items() if hasattr(each, "groups")}
        else:
            assert set(ours) - {"specifications"} == {*members, *builder.links}, builder.path
        for name, value in builder.attributes.items():
            if name != "colnames" and not hasattr(value, "attributes"):
                assert plain(ours.attrs[name]) == _as_text(plain(value)), f"{builder.path}/{name}"
        for name, member in members.items():
            if hasattr(member, "groups"):
                visit(ours[name], member)
            else:
                theirs = member.data[:] if getattr(member.data, "shape", ()) else member.data
                assert plain(rs.to_python(ours[name])) == _as_text(plain(theirs)), member.path

    visit(store, file.read_builder())


def _nwb_rows(column, file):
    """A region is its row numbers, and a reference is a path."""
    if hasattr(column, "target"):
        items = _nwb_rows(column.target, file)
        return [items[start:stop] for start, stop in pairwise([0, *column.data[:].tolist()])]
    if hasattr(column, "elements"):
        return plain(list(column[:]))

    def value(each):
        if hasattr(each, "object_id"):
            return file.manager.get_builder(each).path.removeprefix("root")
        if isinstance(each, np.void | tuple | list):
            return dict(zip(column.data.dataset.dtype.names, map(value, each)))
        return plain(each)

    return [value(each) for each in column.data[:]]
