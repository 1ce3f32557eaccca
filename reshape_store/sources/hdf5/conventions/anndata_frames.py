"""anndata's frames as tables, and the files from before anndata 0.7, which hold them as compound datasets."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from reshape_store.columns.column import Column
from reshape_store.columns.lookup import unused_name
from reshape_store.columns.ragged import Text
from reshape_store.columns.records import INDEX, Table
from reshape_store.columns.streams import as_stream, transformed
from reshape_store.errors import UnreadableError
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.hdf5.conventions.base import Item, as_column, as_group, coded
from reshape_store.sources.reshaping import integers, read_rows, read_whole

_CATEGORIES = "_categories"
_GRAPHS = ("distances", "connectivities")

_Members = dict[str, Callable[[], Entry]]


def frame(keys: Sequence[str], column: Callable[[str], Column]) -> Group:
    """A table of the columns with these keys. The first is the index, which may be a column as well."""
    name = unused_name("index" if keys[0] == INDEX else keys[0], keys[1:])

    def member(at: int) -> Column:
        found = column(keys[at])
        return found if at else found.evolve(attrs={**found.attrs, INDEX: keys[0]}, object_id=None)

    return Group("frame", [name, *keys[1:]], member, ordered=True, source_type="DataFrame")


def is_old_root(item: Item) -> bool:
    """Whether it is the root of a file from before anndata 0.7, whose `obs` and `var` are compound."""
    if item.objects.addresses[0] != item.decoder.h5file.root or not isinstance(item.entry, Group):
        return False
    if not {"X", "obs", "var"} <= set(item.entry.names) or "encoding-type" in item.attrs:
        return False
    found = (item.child(name).objects for name in ("obs", "var"))
    return all(
        each.what == "dataset" and [field.name for field in each.datatype.members[:1]] == ["index"]
        for each in found
    )


def old_root(item: Item) -> Group:
    """The file as anndata reads it, which is in the layout of later releases."""
    members = _members(item.group)
    uns = _members(as_group(item.member("uns"))) if "uns" in members else {}
    used: set[str] = set()
    for name in ("obs", "var"):
        columns = _fields(item.member(name))
        for key in [key for key in columns if key + _CATEGORIES in uns]:
            codes, labels = as_column(columns[key]()), as_column(uns[key + _CATEGORIES]())
            # obs and var share one list for a name, which may fit only one of them.
            if (integers(read_whole(codes, item.session, "its codes")) < len(labels)).all():
                columns[key] = partial(coded, codes, labels, False, item.session)
                used.add(key + _CATEGORIES)
        members[name] = partial(_old_frame, columns)
    uns = {name: each for name, each in uns.items() if name not in used}
    if "neighbors" in uns and isinstance(found := uns["neighbors"](), Group):
        neighbors = _members(found)
        graphs = {name: neighbors.pop(name) for name in _GRAPHS if name in neighbors}
        members["obsp"], uns["neighbors"] = partial(_group, graphs), partial(_group, neighbors)
    members["uns"] = lambda: _with_single_strings(_group(uns))
    for name in members.keys() & {"obsm", "varm", "raw.varm"}:
        members[name] = partial(_matrices, members[name])
    if "raw.var" in members:
        members["raw.var"] = lambda: _old_frame(_fields(item.member("raw.var")))
    if raw := {name[4:]: members.pop(name) for name in list(members) if name.startswith("raw.")}:
        members["raw"] = partial(_group, raw)
    return dataclasses.replace(
        _group(members), source_type="AnnData", attrs=item.attrs, object_id=item.entry.object_id
    )


def _members(group: Group) -> _Members:
    return {name: partial(group.open, at) for at, name in enumerate(group.names)}


def _group(members: Mapping[str, Callable[[], Entry]]) -> Group:
    names = sorted(members)
    return Group("group", names, lambda at: members[names[at]]())


def _fields(dataset: Entry) -> _Members:
    """The fields of a compound dataset."""
    rows = as_stream(as_column(dataset)).evolve(attrs={}, source_type="", object_id=None)
    first = read_rows(rows, 0, min(1, len(rows)))
    if not isinstance(first, Table):
        raise UnreadableError("it has a dataset with no fields where it must have a table")
    return {name: partial(transformed, rows, partial(_field, name)) for name in first.fields}


def _field(name: str, rows: Column) -> Column:
    assert isinstance(rows, Table)
    return rows.fields[name]


def _old_frame(columns: _Members) -> Group:
    return frame(list(columns), lambda key: as_column(columns[key]()))


def _matrices(dataset: Callable[[], Entry]) -> Entry:
    found = dataset()
    return found if isinstance(found, Group) else _group(_fields(found))


def _with_single_strings(entry: Entry) -> Entry:
    """Turn each array of one string into that string, as anndata does."""
    if isinstance(entry, Group):
        return dataclasses.replace(entry, open=lambda at: _with_single_strings(entry.open(at)), bulk=None)
    if isinstance(entry, Column) and len(entry) == 1 and isinstance(read_rows(entry, 0, 1), Text):
        return entry.evolve(source_shape=())
    return entry
