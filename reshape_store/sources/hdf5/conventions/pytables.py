"""PyTables: variable-length text and objects as what they were, and no search indexes."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.column import Column
from reshape_store.columns.python import to_attribute
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.streams import as_stream, sliced, transformed
from reshape_store.errors import UnreadableError
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.diagnostics import Pickled
from reshape_store.sources.graph.reading import NotATreeError
from reshape_store.sources.hdf5.conventions.base import Convention, Item, with_members
from reshape_store.sources.hdf5.conventions.pickled import attribute, column_of, unpickled_rows
from reshape_store.sources.python.dtypes import strings_column
from reshape_store.sources.reshaping import integers, read_rows
from reshape_store.sources.session import Session

# Format 1 of PyTables says in FLAVOR what later formats say in PSEUDOATOM.
_OLD_KINDS = {"VLString": "utf-8", "Object": "object"}
_CLASSES = ("GROUP", "TABLE", "ARRAY", "CARRAY", "EARRAY", "VLARRAY")
_PICKLES_PER_BATCH = 1024


def _decode(item: Item) -> Entry | None:
    if item.attrs.get("CLASS") not in _CLASSES:
        return None
    found = _values(item)
    entry = item.entry if found is None else found
    attrs = unpickled_attributes(entry.attrs, item.session)
    return found if attrs == entry.attrs else dataclasses.replace(entry, attrs=attrs)


def unpickled_attributes(attrs: Mapping[str, Any], session: Session) -> dict[str, Any]:
    """PyTables pickles an attribute such as a list or None. One that is more than plain data stays text."""
    found = dict(attrs)
    for name, value in attrs.items():
        # The default of a table's field is bytes that may look like a pickle.
        if not name.startswith("FIELD_") and (made := attribute(value, session)) is not value:
            with contextlib.suppress(UnreadableError, NotATreeError):
                found[name] = to_attribute(collect(column_of([made], session)))[0]
    return found


def _values(item: Item) -> Entry | None:
    if isinstance(group := item.entry, Group):
        indexes = {name for name in group.names if name.startswith("_i_") and _is_index(item, name)}
        kept = [at for at, name in enumerate(group.names) if name not in indexes]
        return with_members(group, kept) if indexes else None
    if item.attrs.get("CLASS") != "VLARRAY":
        return None
    kind = item.attrs.get("PSEUDOATOM") or _OLD_KINDS.get(item.attrs.get("FLAVOR", ""))
    if kind is None:
        return None
    rows = as_stream(item.column).evolve(attrs=item.attrs_without(["PSEUDOATOM"]), source_type="")
    if kind in ("vlstring", "vlunicode", "utf-8"):
        return transformed(rows, lambda part: _text(part, kind))
    if kind != "object":
        raise UnreadableError(f"its rows are of the unknown kind {kind!r}")
    item.session.diagnostics.record_slowdown(Pickled(len(rows)))

    def read(start: int, stop: int) -> Iterator[Column]:
        for batch in rows.read(start, stop):
            for at in range(0, len(batch), _PICKLES_PER_BATCH):
                part = sliced(batch, at, min(at + _PICKLES_PER_BATCH, len(batch)))
                yield column_of(unpickled_rows(part, item.session), item.session)

    return rows.evolve(read=read)


def _is_index(item: Item, name: str) -> bool:
    return item.child(name).attrs.get("CLASS") == "TINDEX"


def _text(part: Column, kind: str) -> Text:
    rows = read_rows(part, 0, len(part))
    if not isinstance(rows, Ragged) or integers(rows.items).itemsize != (4 if kind == "vlunicode" else 1):
        raise UnreadableError("its text is not rows of characters")
    if kind != "vlunicode":
        return Text(rows.offsets, rows.items, kind="bytes" if kind == "vlstring" else "string")
    joined = np.asarray(rows.items).tobytes().decode("utf-32-le", "surrogatepass")
    return strings_column([joined[start:stop] for start, stop in pairwise(np.asarray(rows.offsets).tolist())])


CONVENTION = Convention("a PyTables node", ("PSEUDOATOM", "DIRTY"), _decode)
