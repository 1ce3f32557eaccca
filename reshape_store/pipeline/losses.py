"""Find what a store holds that its replacement would not."""

from collections.abc import Iterator
from pathlib import Path

from reshape_store.columns.column import Column, Node
from reshape_store.columns.ragged import Text
from reshape_store.columns.records import Keyed, Record, Table
from reshape_store.store.manifest import read_manifest
from reshape_store.store.reader import open_store

# The keys of a larger dictionary are data rather than names, and may not fit in memory.
_MAX_KEYS = 100_000


def first_lost(old: Path, new: Path) -> str | None:
    """The path of a variable or a column of the old store that the new one lacks, or has with no rows."""
    return next(_lost(open_store(read_manifest(old)), open_store(read_manifest(new)), ""), None)


def _lost(old: Node | None, new: Node | None, path: str) -> Iterator[str]:
    if old is None or new is None:
        return
    if _is_empty(new) and not _is_empty(old) and path:
        yield path
    were, are = _members(old), _members(new)
    if were is None or are is None:
        return
    # The members of a keyed node share one column, which is enough to compare once.
    compared = set()
    for name, member in were.items():
        below = f"{path}/{name}" if path else name
        if name not in are:
            yield below
        elif (pair := (id(member), id(are[name]))) not in compared:
            compared.add(pair)
            yield from _lost(member, are[name], below)


def _is_empty(node: Node) -> bool:
    return isinstance(node, Column | Keyed | Record) and not len(node)


def _members(node: Node) -> dict[str, Node | None] | None:
    """A node's members by name, or None for a dictionary whose keys are data."""
    if isinstance(node, Record | Table):
        return dict(node.fields)
    if not isinstance(node, Keyed):
        return {}
    if not isinstance(keys := node.key_column, Text) or (node.role != "group" and len(keys) > _MAX_KEYS):
        return None
    return dict.fromkeys(map(str, keys), node.rows) | dict(node.rest.fields if node.rest else {})
