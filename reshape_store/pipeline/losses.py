"""Find what a store holds that its replacement would not."""

from collections.abc import Iterator
from pathlib import Path

from reshape_store.columns.choices import Nullable, Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.ragged import Text
from reshape_store.columns.records import Keyed, Link, Record, Table
from reshape_store.columns.references import Reference
from reshape_store.store.manifest import Manifest, read_manifest
from reshape_store.store.provenance import provenance_of
from reshape_store.store.reader import open_store

# The keys of a larger dictionary are data rather than names, and may not fit in memory.
_MAX_KEYS = 100_000


def first_lost(old: Path, new: Path) -> str | None:
    """The path of a variable or a column of the old store that the new one lacks, or has with no rows."""
    before, after = read_manifest(old), read_manifest(new)
    is_upgrade = before.root["version"] == 1 and _source_stamp(before) == _source_stamp(after)
    return first_lost_in(open_store(before), open_store(after), is_upgrade=is_upgrade)


def first_lost_in(old: Node, new: Node, *, is_upgrade: bool = False) -> str | None:
    """The path of a variable or a column of the old tree that the new one lacks, or has with no rows."""
    return next(_Search(is_upgrade).lost(old, new, ""), None)


def _source_stamp(manifest: Manifest) -> tuple[int, int] | None:
    """The source's size and modification time, which is all that version 1 records of it."""
    recorded = provenance_of(manifest)
    return None if recorded is None else (recorded.identity.size, recorded.identity.mtime_ns)


class _Search:
    def __init__(self, is_upgrade: bool) -> None:
        """`is_upgrade` is whether the old store is of version 1, and seems to be from the same source."""
        self._is_upgrade = is_upgrade
        # The members of a keyed node share one column, and links and references may form cycles.
        self._compared: set[tuple[int, int]] = set()

    def lost(self, old: Node | None, new: Node | None, path: str) -> Iterator[str]:
        old, new = (each.target if isinstance(each, Link) else each for each in (old, new))
        if old is None or new is None or (pair := (id(old), id(new))) in self._compared:
            return
        self._compared.add(pair)
        if _is_empty(new) and not _is_empty(old) and path:
            yield path
        were, are = _members(old), _members(new)
        # Which variants a union has is a matter of its rows.
        if were is None or are is None or isinstance(old, Union):
            return
        # Version 1 has a wrapper such as `Symmetric` as its fields, and version 2 as an array.
        if self._is_upgrade and not are and str(old.source_type) == str(new.source_type) != "":
            return
        for name, member in were.items():
            below = f"{path}/{name}" if path else name
            if name in are:
                yield from self.lost(member, are[name], below)
            else:
                yield below


def _is_empty(node: Node) -> bool:
    return isinstance(node, Column | Keyed | Record) and not len(node)


def _members(node: Node) -> dict[str, Node | None] | None:
    """A node's members by name, or None for a dictionary whose keys are data."""
    if isinstance(node, Record | Table):
        return dict(node.fields)
    if isinstance(node, Nullable):
        return _members(node.slots)
    if isinstance(node, Reference | Union):
        parts = node.targets if isinstance(node, Reference) else node.variants
        return {name: member for each in parts for name, member in (_members(each) or {}).items()}
    if not isinstance(node, Keyed):
        return {}
    if not isinstance(keys := node.key_column, Text) or (node.role != "group" and len(keys) > _MAX_KEYS):
        return None
    return dict.fromkeys(map(str, keys), node.rows) | dict(node.rest.fields if node.rest else {})
