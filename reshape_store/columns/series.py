"""A keyed node's numbered members as one series, though some differ in type from the others.

A store keeps such members apart, in `rest`. Left there, they would shift every later row from its number.
"""

from bisect import bisect
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reshape_store.columns.choices import Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.numbering import name_order
from reshape_store.columns.ragged import Ragged, Text, text_column
from reshape_store.columns.records import Keyed, Record, Table


@dataclass(frozen=True, eq=False, repr=False)
class Completed(Keyed):
    """Its `rows` and `key_column` hold every member of a numbered series."""

    stored: Keyed = field(kw_only=True)

    def member(self, key: Any) -> Any:
        return self.stored.member(key)


def completed(node: Keyed) -> Completed | None:
    """None if no numbered member is left out of the rows."""
    if node.rest is None or node.rows is None or not isinstance(node.key_column, Text):
        return None
    numbered = {name: parts for name in node.rest if (parts := name_order(name))[1]}
    if not numbered:
        return None
    names = list(node.row_by_key)
    series: dict[tuple[str, ...], list[tuple[list[float], int]]] = {}
    for place, (stem, numbers) in enumerate(map(name_order, names)):
        series.setdefault(tuple(stem), []).append((numbers, place))
    strays = sorted((name for name in numbered if tuple(numbered[name][0]) in series), key=name_order)
    if not strays:
        return None

    def place_of(name: str) -> int:
        stem, numbers = numbered[name]
        members = series[tuple(stem)]
        before = bisect(members, numbers, key=lambda member: member[0])
        return members[before - 1][1] + 1 if before else members[0][1]

    places = list(map(place_of, strays))
    order = np.insert(np.arange(len(names)), places, len(names) + np.arange(len(strays)))
    tags = np.maximum(order - len(names) + 1, 0)
    variants = (node.rows, *(_as_one_row(node.rest.fields[name]) for name in strays))
    rest = {name: each for name, each in node.rest.fields.items() if name not in set(strays)}
    names += strays
    return Completed(
        text_column([names[at] for at in order.tolist()], node.key_column.kind),
        Union(tags, np.where(tags, 0, order), variants),
        node.role,
        node.rest.evolve(fields=rest) if rest else None,
        stored=node.evolve(),  # A copy: the node keeps the result, and a cycle would delay freeing both.
        source_type=node.source_type,
        attrs=node.attrs,
    )


def _as_one_row(node: Node) -> Column:
    match node:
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
            like = {key: rows.slice_rows(at, at + 1) for key, at in node.row_by_key.items()}
            return Table(like | {name: _as_one_row(each) for name, each in rest.fields.items()}, 1, "group")
    assert isinstance(node, Record)
    fields = {name: _as_one_row(each) for name, each in node.fields.items()}
    return Table(fields, 1, node.role, source_type=node.source_type)
