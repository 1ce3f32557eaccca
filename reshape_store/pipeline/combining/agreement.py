"""Check that concatenated files fit together. They are read apart, so static variables go by digests."""

import hashlib
from collections.abc import Iterator, Mapping

import numpy as np

from reshape_store.columns.arrays import Array, as_bytes, blocks
from reshape_store.columns.column import Column, Node
from reshape_store.columns.records import Keyed, Names, Record, member_at
from reshape_store.columns.references import has_references
from reshape_store.pipeline.combining.records import FileRecord, Key
from reshape_store.pipeline.joining import Joining, differing_error, unaligned_error


class Agreement:
    """What the files that were accepted so far require of the next."""

    def __init__(self) -> None:
        self._first_with: dict[Key, FileRecord] = {}
        self._aligned: frozenset[Key] = frozenset()

    def add(self, record: FileRecord) -> None:
        """Accept a file, or raise ObjectError if it does not fit the earlier ones."""
        for key in record.counts:
            first = self._first_with.get(key, record)
            if first.static.get(key) != record.static.get(key):
                raise differing_error(tuple(key), first.name)
        if self._aligned and record.aligned and (unmatched := self._aligned ^ record.aligned):
            raise unaligned_error(min(map(tuple, unmatched)))
        self._aligned = self._aligned or record.aligned
        for key in record.counts:
            self._first_with.setdefault(key, record)


def static_digests(joining: Joining, tree: Record | Keyed, rows: Mapping[Names, Column]) -> dict[Key, str]:
    """A digest of the rows of each static array. A single value is left out, since it adds a row."""
    digests: dict[Key, str] = {}
    for path in joining.static & rows.keys():
        variable = member_at(tree, path)
        if isinstance(variable, Column) and variable.source_shape != () and not has_references(variable):
            digest = hashlib.sha256()
            for piece in _pieces(rows[path]):
                digest.update(piece)
            digests[path] = digest.hexdigest()
    return digests


def _pieces(part: Node | Array) -> Iterator[bytes]:
    if isinstance(part, Node):
        children = part.children()
        yield repr((part.layout, list(children))).encode()
        for child in children.values():
            yield from _pieces(child)
    else:
        yield repr((part.dtype.str, tuple(map(int, part.shape)))).encode()
        for block in blocks(part):
            yield as_bytes(np.asarray(block)).tobytes()
