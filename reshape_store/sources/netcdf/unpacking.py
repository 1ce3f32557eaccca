"""Unpack netCDF variables as they are read, for work that cannot keep each variable's packing with it."""

import dataclasses
import math

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.packing import DIMENSIONS, PACKED_FLOAT32, packing_of, unpacked, without_packing
from reshape_store.columns.streams import as_stream, stepwise, transformed
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.reshaping import read_rows, rows_per_batch
from reshape_store.sources.session import Session


def unpacking(group: Group, session: Session) -> Group:
    """The group, in which each netCDF variable gives its values and not its stored numbers."""

    def member(index: int) -> Entry:
        entry = group.open(index)
        if isinstance(entry, Group):
            return unpacking(entry, session)
        return _values(entry, session) if isinstance(entry, Column) and DIMENSIONS in entry.attrs else entry

    return dataclasses.replace(group, open=member)


def _values(variable: Column, session: Session) -> Column:
    first = read_rows(variable, 0, min(1, len(variable)))
    if not isinstance(first, Dense) or first.stacked:
        return variable
    source_type = "" if variable.source_type == PACKED_FLOAT32 else variable.source_type

    def batch(part: Column) -> Column:
        packed = part.evolve(attrs=variable.attrs, source_type=variable.source_type, source_shape=None)
        values = unpacked(packed, packing_of(packed))
        assert isinstance(values, Column)
        return values.evolve(attrs={}, source_type=source_type)

    flat = as_stream(variable) if first.block.ndim == 1 else _flat(variable, first.shape[1:], session)
    shape = variable.source_shape if first.block.ndim == 1 else (len(variable), *first.shape[1:])
    return transformed(flat, batch).evolve(
        attrs=without_packing(variable.attrs), source_type=source_type, source_shape=shape
    )


def _flat(rows: Column, row_shape: tuple[int, ...], session: Session) -> Column:
    """The elements of rows that are arrays, as a store yields them."""
    width = math.prod(row_shape)

    def batch(start: int, stop: int) -> Column:
        first = start // max(1, width)
        numbers = np.asarray(read_rows(rows, first, -(-stop // max(1, width)))).reshape(-1)
        return Dense(numbers[start - first * width : stop - first * width])

    return stepwise(len(rows) * width, rows_per_batch(session), batch)
