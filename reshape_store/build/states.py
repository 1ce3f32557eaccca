"""The plain data that describes a builder between two batches.

A state is made of dicts, lists, strings, numbers, None and NumPy arrays. It holds no object of ours, so it
can be written to a checkpoint or sent from a Dask worker.
"""

import dataclasses
from typing import Any

import numpy as np

from reshape_store.columns.arrays import LazyArray
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Table
from reshape_store.columns.references import Reference
from reshape_store.columns.source_type import type_from_state, type_state
from reshape_store.columns.sparse import Sparse

State = dict[str, Any]

# Raise this whenever the state of a builder, a buffer or a shard writer changes its form or its meaning.
STATE_VERSION = 6

_CLASSES: dict[str, type[Column]] = {
    each.__name__: each
    for each in (Categorical, Dense, Nullable, Ragged, Reference, Sparse, Table, Text, Union)
}


def column_state(column: Column) -> State:
    """A small column with no streams in it, values included, as plain data."""
    state: State = {"class": type(column).__name__}
    for name in (field.name for field in dataclasses.fields(column)):
        value = getattr(column, name)
        if name == "fields":
            state[name] = {key: column_state(each) for key, each in value.items()}
        elif name == "source_type":
            state[name] = type_state(value)
        elif name not in ("objects", "inner_ids"):
            state[name] = dict(value) if name == "attrs" else _to_plain(value)
    return state


def column_from_state(state: State) -> Column:
    arguments = dict(state)
    column_class = _CLASSES[arguments.pop("class")]
    for name, value in arguments.items():
        if name == "fields":
            arguments[name] = {key: column_from_state(each) for key, each in value.items()}
        elif name == "source_type":
            arguments[name] = type_from_state(value)
        elif name != "attrs":
            arguments[name] = _from_plain(value)
    return column_class(**arguments)


def _to_plain(value: Any) -> Any:
    if isinstance(value, Column):
        return column_state(value)
    if isinstance(value, tuple):
        return [_to_plain(each) for each in value]
    return np.asarray(value) if isinstance(value, LazyArray) else value


def _from_plain(value: Any) -> Any:
    if isinstance(value, dict):
        return column_from_state(value)
    return tuple(map(_from_plain, value)) if isinstance(value, list) else value
