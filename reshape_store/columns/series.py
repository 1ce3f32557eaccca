"""Merge the numbered members that a keyed node stores in `rest` back into its rows.

A member such as `step_7` is stored in `rest` if its type differs from that of the other steps. Without it,
`rows` would be misaligned with the step numbers from there on.
"""

from bisect import bisect
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reshape_store.columns.choices import Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.numbering import name_order
from reshape_store.columns.ragged import Ragged, Text, text_column
from reshape_store.columns.records import Keyed, Link, Record, Table


@dataclass(frozen=True, eq=False, repr=False)
class MergedSeries(Keyed):
    """A keyed node whose `rows` and `key_column` hold every member of a numbered series."""

    stored: Keyed = field(kw_only=True)

    def member(self, key: Any) -> Any:
        return self.stored.member(key)


def merge_series(node: Keyed) -> MergedSeries | None:
    """Return the node with its series merged, or None if `rest` has no member of a series."""
    if node.rest is None or node.rows is None or not isinstance(node.key_column, Text):
        return None
    numbered = {name: parts for name in node.rest if (parts := name_order(name))[1]}
    if not numbered:
        return None
    names = list(node.row_by_key)
    series: dict[tuple[str, ...], list[tuple[list[float], int]]] = {}
    for row, (stem, numbers) in enumerate(map(name_order, names)):
        series.setdefault(tuple(stem), []).append((numbers, row))
    outliers = sorted((name for name in numbered if tuple(numbered[name][0]) in series), key=name_order)
    # A member that contains itself has no form as a row.
    outliers = [name for name in outliers if not _has_cycle(node.rest.fields[name])]
    if not outliers:
        return None

    def insertion_row(name: str) -> int:
        stem, numbers = numbered[name]
        members = series[tuple(stem)]
        before = bisect(members, numbers, key=lambda member: member[0])
        return members[before - 1][1] + 1 if before else members[0][1]

    insertion_rows = list(map(insertion_row, outliers))
    order = np.insert(np.arange(len(names)), insertion_rows, len(names) + np.arange(len(outliers)))
    tags = np.maximum(order - len(names) + 1, 0)
    variants = (node.rows, *(_as_one_row(node.rest.fields[name]) for name in outliers))
    rest = {name: each for name, each in node.rest.fields.items() if name not in set(outliers)}
    names += outliers
    return MergedSeries(
        text_column([names[at] for at in order.tolist()], node.key_column.kind),
        Union(tags, np.where(tags, 0, order), variants),
        node.role,
        node.rest.evolve(fields=rest) if rest else None,
        stored=node.evolve(),  # A copy: the node keeps the result, and a cycle would delay freeing both.
        source_type=node.source_type,
        attrs=node.attrs,
        objects=node.objects,
        identity=node.identity,
    )


def _has_cycle(node: Node, followed: frozenset[tuple[str, ...]] = frozenset()) -> bool:
    """Whether following the links below a node comes to one of them a second time."""
    if isinstance(node, Link):
        return node.path in followed or _has_cycle(node.target, followed | {node.path})
    record = node.rest if isinstance(node, Keyed) else node
    return isinstance(record, Record) and any(_has_cycle(each, followed) for each in record.fields.values())


def _as_one_row(node: Node) -> Column:
    """Return a column whose only row is the node."""
    match node:
        case Link():
            return _as_one_row(node.target)
        case Column(source_shape=()):
            return node.evolve_rows()
        case Column():
            shapes = np.array([node.source_shape]) if node.source_shape else None
            return Ragged(np.array([0, len(node)]), node.evolve_rows(), shapes)
        case Keyed(rows=None):
            return Ragged(np.array([0, len(node)]), node.key_column, role="set")
        case Keyed(rows=Column() as rows, rest=None):
            pairs = Table({"keys": node.key_column, "values": rows}, len(node))
            return Ragged(np.array([0, len(node)]), pairs, role="dict")
        case Keyed(rows=Column() as rows, rest=Record() as rest):
            similar = {key: rows.slice_rows(at, at + 1) for key, at in node.row_by_key.items()}
            return Table(
                similar | {name: _as_one_row(each) for name, each in rest.fields.items()}, 1, "group"
            )
    assert isinstance(node, Record)
    fields = {name: _as_one_row(each) for name, each in node.fields.items()}
    return Table(fields, 1, node.role, source_type=node.source_type)
