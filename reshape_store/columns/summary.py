"""What a store holds, as a list of variables and as a short table."""

import math
from collections.abc import Iterator
from typing import Any

from reshape_store import display
from reshape_store.columns.arrays import Array
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Text
from reshape_store.columns.records import Keyed, Record, Table
from reshape_store.columns.sparse import Sparse

Path = tuple[str, ...]

_LINES = 30


def walk(node: Node, path: Path = ()) -> Iterator[tuple[Path, Node]]:
    """Every variable with its source path: all but groups and structs, and then each table's columns."""
    if not isinstance(node, Record) or (path and not node.fields):
        yield path, node
    inner = node.rest if isinstance(node, Keyed) else node
    if isinstance(inner, Record | Table):
        for name, child in inner.fields.items():
            if isinstance(child, Node):
                yield from walk(child, (*path, name))


def descendants(node: Node | Array) -> Iterator[Node | Array]:
    yield node
    if isinstance(node, Node):
        for child in node.children().values():
            yield from descendants(child)


def described(root: Node) -> list[str]:
    """The variables of which some part is kept only as a description."""
    return [
        "/".join(path)
        for path, node in walk(root)
        if not isinstance(node, Table)
        and any(isinstance(part, Text) and part.kind == "description" for part in descendants(_own(node)))
    ]


def growth_notes(source_bytes: int, store_bytes: int) -> list[str]:
    if store_bytes < max(100_000_000, 10 * source_bytes):
        return []
    return [
        f"the store is {store_bytes / max(1, source_bytes):,.0f} times the size of the source, since "
        "compressed, shared and computed values are written in full; --compress zstd may shrink it"
    ]


def padding_notes(root: Node) -> list[str]:
    """One for each variable that padding has made several times as large."""
    return [
        f"{'/'.join(path)}: padding makes it {rows.padded.nbytes / rows.unpadded_bytes:,.0f} times as large, "
        f"{display.size(rows.padded.nbytes)}; --layout csr needs none"
        for path, node in walk(root)
        if not isinstance(node, Table)
        for rows in descendants(_own(node))
        if isinstance(rows, Padded) and rows.unpadded_bytes and rows.padded.nbytes >= 3 * rows.unpadded_bytes
    ]


def variables(root: Node) -> list[dict[str, Any]]:
    return [variable(path, node) for path, node in walk(root)]


def row_count(node: Node) -> int | None:
    if isinstance(node, Keyed):
        return len(node.key_column)
    return len(node) if isinstance(node, Column) and node.source_shape != () else None


def variable(path: Path, node: Node) -> dict[str, Any]:
    layout, rows = node.layout, row_count(node)
    if isinstance(node, Column) and node.source_shape == ():
        layout = "opaque" if isinstance(node, Text) and node.kind == "description" else "scalar"
    shape = node.shape if isinstance(node, Dense | Padded | Sparse) else getattr(node, "source_shape", None)
    return {
        "path": "/".join(path),
        "layout": layout,
        "type": _type(node),
        "rows": rows,
        "shape": list(shape) if shape and rows is not None else None,
        "bytes": _own(node).nbytes,
    } | _if_dense(node)


def _if_dense(node: Node) -> dict[str, int]:
    if isinstance(node, Sparse) and isinstance(node.data, Dense):
        return {"dense_bytes": math.prod(node.shape) * node.data.dtype.itemsize}
    return {}


def variable_table(entries: list[dict[str, Any]], most: int | None = _LINES) -> str:
    """The variables in their order; if there are too many, the largest."""
    shown = sorted(sorted(range(len(entries)), key=lambda i: -entries[i]["bytes"])[:most])
    lines = [["variable", "layout", "rows", "size", "was"]]
    for entry in (entries[i] for i in shown):
        rows = "" if entry["rows"] is None else f"{entry['rows']:,}"
        lines.append(
            [entry["path"] or "/", entry["layout"], rows, display.size(entry["bytes"]), _short(entry["type"])]
        )
    notes = [
        f"{each['path']}: {' by '.join(f'{n:,}' for n in each['shape'])} takes {display.size(each['bytes'])} "
        f"in memory, and {display.size(each['dense_bytes'])} if made dense"
        for each in (entries[i] for i in shown)
        if "dense_bytes" in each and each["shape"]
    ]
    if hidden := len(entries) - len(shown):
        notes.insert(0, f"... and {hidden:,} smaller ones")
    return "\n".join([display.table(lines, right={2, 3}), *map(display.printable, notes)])


def describe(node: Node) -> str:
    if isinstance(node, Record):
        return variable_table(variables(node))
    entry = variable((), node)
    shape = f" of shape {tuple(entry['shape'])}" if entry["shape"] else ""
    facts = [
        display.counted(entry["rows"] or 0, "row") + shape,
        display.size(entry["bytes"]),
        _short(entry["type"]),
    ]
    line = display.printable(f"<{node.layout}: {', '.join(filter(None, facts))}>")
    inner = variables(node)[1:]
    return f"{line}\n{variable_table(inner)}" if inner else line


def _type(node: Node) -> str:
    if isinstance(node, Keyed) and not node.source_type and node.rows is not None:
        return f"{node.role} of {_type(node.rows)}".removesuffix(" of ")
    return node.source_type or (str(node.dtype) if isinstance(node, Dense) else "")


def _own(node: Node) -> Node:
    """A keyed node's unlike members are variables of their own."""
    return node.evolve(rest=None) if isinstance(node, Keyed) else node


def _short(text: str) -> str:
    return text if len(text) <= 36 else f"{text[:35]}…"
