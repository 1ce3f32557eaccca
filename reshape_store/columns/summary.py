"""Summarize a tree of nodes for the results of `convert`, `info` and `verify`."""

from collections.abc import Iterator
from typing import Any

from reshape_store import display
from reshape_store.columns.arrays import Array
from reshape_store.columns.column import Node
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Text
from reshape_store.columns.records import Keyed, Table
from reshape_store.spelling import option


def descendants(node: Node | Array) -> Iterator[Node | Array]:
    """Yield a node, and every node and array below it."""
    yield node
    if isinstance(node, Node):
        for child in node.children().values():
            yield from descendants(child)


def described(root: Node) -> list[str]:
    """List the variables of which some part is stored only as a text description."""
    parts = _parts_by_variable(root)
    paths = (path for path, part in parts if isinstance(part, Text) and part.kind == "description")
    return list(dict.fromkeys(paths))


def growth_notes(source_bytes: int, store_bytes: int) -> list[str]:
    """Return a warning if a store is far larger than its source."""
    if store_bytes < max(100_000_000, 10 * source_bytes):
        return []
    return [
        f"the store is {store_bytes / max(1, source_bytes):,.0f} times the size of the source, since "
        "compressed, shared and computed values are written in full; "
        f"{option('compress', 'zstd')} may shrink it"
    ]


def padding_notes(root: Node) -> list[str]:
    """Return a warning for each variable that padding has made at least three times as large."""
    return [
        f"{path}: padding makes it {rows.padded.nbytes / rows.unpadded_bytes:,.0f} times as large, "
        f"{display.size(rows.padded.nbytes)}; {option('layout', 'csr')} needs none"
        for path, rows in _parts_by_variable(root)
        if isinstance(rows, Padded) and rows.unpadded_bytes and rows.padded.nbytes >= 3 * rows.unpadded_bytes
    ]


def variables(root: Node) -> list[dict[str, Any]]:
    return [node.describe(path) for path, node in root.listing()]


def _parts_by_variable(root: Node) -> Iterator[tuple[str, Node | Array]]:
    """Yield each node and array once, with the path of the innermost variable that contains it."""
    for path, node in root.listing():
        if not isinstance(node, Table):
            for part in descendants(node.evolve(rest=None, objects={}) if isinstance(node, Keyed) else node):
                yield "/".join(path), part
