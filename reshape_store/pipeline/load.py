"""Read the selected variables of a store into memory, each array with a few large reads."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from reshape_store.columns import summary
from reshape_store.columns.arrays import LazyArray, read_only
from reshape_store.columns.column import Column, Node
from reshape_store.columns.ragged import Text
from reshape_store.columns.records import Keyed, Record, Table
from reshape_store.errors import Error, ObjectError, too_large
from reshape_store.io.location import Location
from reshape_store.kernels.ranges import Ranges
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.selection import Selection, has_fields, no_match
from reshape_store.pipeline.transpose import transposed_tree
from reshape_store.system.limits import memory_left


def load_store(path: Location, store: Record | Keyed, options: Options) -> Record | Keyed:
    chosen = select_from(path, store, options)
    if chosen.nbytes > (room := memory_left()):
        raise Error(f"{path}: {too_large(chosen.nbytes, room, 'rs.open reads it piece by piece').args[0]}")
    loaded: Record | Keyed = _in_memory(chosen)
    return transposed_tree(loaded, options.transpose, path)


def select_from(path: Location, store: Record | Keyed, options: Options) -> Record | Keyed:
    matched = {"/"}
    try:
        chosen = _selected(store, Selection.of(options.select, options.exclude), matched)
    except ObjectError as error:
        raise Error(f"{path}: {error.args[0]}") from None
    for pattern in set(options.exclude) - matched:
        # It may name something in a part that was not selected.
        with contextlib.suppress(ObjectError):
            _selected(store, Selection.of([pattern], ()), matched)
    for verb, patterns in (("select", options.select), ("exclude", options.exclude)):
        for pattern in patterns:
            if pattern not in matched:
                raise no_match(path, pattern, (each["path"] for each in summary.variables(store)), verb)
    return chosen if isinstance(chosen, Record | Keyed) else Record({})


def _selected(node: Node, selection: Selection | None, matched: set[str]) -> Node | None:
    if selection is None or selection.takes_all:
        return None if selection is None else node
    if isinstance(node, Record) or (isinstance(node, Table) and node.role == "frame"):
        selection = selection.among(node.fields)
        below = {
            name: _selected(each, selection.below(name, matched), matched)
            for name, each in node.fields.items()
        }
        fields = {name: each for name, each in below.items() if each is not None}
        return node.evolve(fields=fields) if fields or selection.is_selected else None
    if isinstance(node, Keyed) and isinstance(node.key_column, Text) and node.rows is not None:
        keys = list(node.key_column)
        selection = selection.among({*keys, *(() if node.rest is None else node.rest.fields)})
        rest = None if node.rest is None else _selected(node.rest, selection, matched)
        states = {at: each for at, key in enumerate(keys) if (each := selection.below(key, matched))}
        places = Ranges.each(np.array(list(states), np.int64))
        rows: Node | None = node.rows.gather(places)
        if len(set(states.values())) > 1:
            raise ObjectError(
                "its like members are one column, so the same fields must be chosen of all that are taken"
            )
        if rows is not None and states:
            rows = _selected(rows, next(iter(states.values())), matched)
        return (
            node.evolve(key_column=node.key_column.gather(places), rows=rows, rest=rest)
            if states and rows is not None
            else rest
        )
    if isinstance(node, Column) and node.source_shape != ():
        node = selection.of_fields(node, matched)
    return node if selection.is_selected or has_fields(node) else None


def _in_memory(part: Any) -> Any:
    match part:
        case LazyArray():
            return read_only(np.asarray(part))
        case Node():
            names = (field.name for field in dataclasses.fields(part) if field.name != "attrs")
            return part.evolve(**{name: _in_memory(getattr(part, name)) for name in names})
        case dict():
            return {name: _in_memory(each) for name, each in part.items()}
        case tuple():
            return tuple(map(_in_memory, part))
    return part
