"""Read the selected variables of a store into memory, each array with a few large reads."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from reshape_store.columns.arrays import LazyArray, read_only
from reshape_store.columns.column import Node
from reshape_store.columns.records import Keyed, Record, Table
from reshape_store.conversion.options import Options
from reshape_store.conversion.walking import Walk
from reshape_store.sources.source import Entry, Members


def load_store(path: Path, store: Record | Keyed, options: Options) -> Record | Keyed:
    if isinstance(store, Keyed) and not (options.select or options.exclude):
        return store._with(**_loaded_parts(store))
    root = _entry(store)
    assert isinstance(root, Members)
    return Walk(path, options).tree(root, lambda _, entry: in_memory(entry))


def in_memory(part: Any) -> Any:
    """A node with its lazy arrays read."""
    match part:
        case LazyArray():
            return read_only(np.asarray(part))
        case Node():
            return part._with(**_loaded_parts(part))
        case dict():
            return {name: in_memory(each) for name, each in part.items()}
        case tuple():
            return tuple(map(in_memory, part))
    return part


def _loaded_parts(node: Node) -> dict[str, Any]:
    return {
        field.name: in_memory(getattr(node, field.name))
        for field in dataclasses.fields(node)
        if field.name != "attrs"
    }


def _entry(node: Any) -> Entry:
    """A store's node as a source would give it, so that the same walk selects from it."""
    if isinstance(node, Record) or (isinstance(node, Table) and node.role == "frame" and node.fields):
        children = list(node.fields.values())
        return Members(
            node.role,
            list(node.fields),
            lambda at: _entry(children[at]),
            None,
            True,
            node.source_type,
            node.attrs,
        )
    entry: Entry = node
    return entry
