"""Add rows to one finished variable."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from reshape_store.build.builders import batches, finished
from reshape_store.build.continuing import Continuing, ContinuingBuilder
from reshape_store.build.filling import STEP, computed
from reshape_store.build.row_types import container_type, element_type, names_agree, own_rank
from reshape_store.columns.arrays import Shape
from reshape_store.columns.choices import Nullable, Union
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.packing import DIMENSIONS, MASKING_ATTRIBUTES, SCALING_ATTRIBUTES
from reshape_store.columns.ragged import Ragged, slices_of
from reshape_store.columns.records import INDEX, Table
from reshape_store.columns.references import has_references
from reshape_store.columns.source_type import SourceType
from reshape_store.columns.streams import Stream, sliced, stepwise
from reshape_store.errors import ObjectError
from reshape_store.spelling import command
from reshape_store.store.values import encode


class GrowingVariable:
    """A variable that gains rows. The rows of an N-d array are its slices along the first axis."""

    def __init__(self, stored: Column | None, how: Continuing) -> None:
        self._how = how
        self.has_references = stored is not None and has_references(stored)
        self._is_netcdf = isinstance(stored, Dense) and DIMENSIONS in stored.attrs
        # Has the variable's type and attributes.
        self._header = None if stored is None else _header_of(stored)
        # While all rows are slices of one shape, this is their shape, and the builder has their elements.
        self._slice: Shape = ()
        # The shape of the slices and the variable's type, from before other rows came.
        self._was_array: tuple[Shape, str] | None = None
        self.length = 0
        self._builder = how.builder()
        if stored is not None:
            elements, shape = _flat(stored)
            self._start(shape[1:])
            self.length = shape[0]
            self._builder.continue_from(_as_elements(elements))

    def require_same_attrs(self, attrs: Mapping[str, Any]) -> None:
        """Raise if new rows have attributes, such as a unit, by which their values mean something else."""
        if self._header is None:
            return
        attrs = {name: value for name, value in attrs.items() if name != INDEX}
        if self._is_netcdf:
            # The store's packing would apply to the new rows, so they may not lack it.
            masking = MASKING_ATTRIBUTES if DIMENSIONS in attrs else ()
            attrs = dict.fromkeys(SCALING_ATTRIBUTES + masking) | dict(attrs)
        if name := first_different(self._header.attrs, attrs):
            raise ObjectError(f"its attribute {name!r} differs from the store's")

    def append(self, column: Column) -> None:
        if self._header is None:
            self._header = _header_of(column)
        types = self._header.source_type, column.source_type
        # References have no type of their own that could differ.
        if self.has_references and not names_agree(*map(container_type, types), exactly=False):
            raise ObjectError(f"cannot append the rows of a {types[1]} to a {types[0]}")
        before = self._builder.form if self.length else None
        if len(column.source_shape or ()) > 1 or not isinstance(column, Stream):
            self._add(*_flat(column if isinstance(column, Stream) else _as_elements(column)))
        else:
            for batch in batches(column, self._how):
                # The batches of a store have the type of the whole variable.
                if isinstance(batch.source_type, SourceType) and batch.source_type == column.source_type:
                    batch = _as_elements(batch)
                self._add(*_flat(batch.evolve(source_shape=None) if batch.source_shape else batch))
        # Only a plain array is unpacked when it is read.
        if self._is_netcdf and (self._was_array or self._builder.form != (False, 1)) and self.length:
            raise ObjectError(
                "it is a netCDF variable, so its new rows must have its shape, and none may be missing",
                hint=f"`{command('combine')}` joins files whose variables differ",
            )
        if before and before[1] and before != self._builder.form and not self._was_array:
            # The old type may not allow absent rows, or rows of the new type.
            is_known = self._builder.form[1] == 1 or column.source_type == self._header.source_type
            self._header = _header_of(self._header, source_type=column.source_type if is_known else "")

    def finish(self) -> Column:
        assert self._header is not None
        shape = (self.length, *self._slice) if self._slice else None
        column = finished(self._builder, _header_of(self._header, source_shape=shape), self._how)
        if self._was_array and isinstance(column, Dense) and column.array_shape()[1:] == self._was_array[0]:
            return column.evolve(stacked=(), source_type=self._was_array[1])
        return column

    def _start(self, slice_shape: Shape) -> None:
        self._slice = slice_shape
        self._builder = ContinuingBuilder(self._how, row_shape=slice_shape or None)

    def _add(self, elements: Column, shape: Shape) -> None:
        if self.length and not shape[0]:
            return
        if shape[1:] != self._slice and not self.length:
            self._start(shape[1:])
        elif shape[1:] != self._slice and self._slice:
            self._make_rows_of_slices()
        for batch in batches(elements if shape[1:] == self._slice else _slices(elements, shape), self._how):
            self._builder.append(batch)
        self.length += shape[0]

    def _make_rows_of_slices(self) -> None:
        """Continue with each slice as a row of its own shape. The values stay where they are."""
        assert self._header is not None
        elements, shape, count = self._builder.finish(), self._slice, self.length
        rows: Column
        if isinstance(elements, Dense):
            block = elements.block.reshape((count, *shape, *elements.shape[1:]))
            rows = elements.regrouped(block, stacked=(len(shape), *elements.stacked))
            # A Julia type would be taken for that of the rows.
            rows = rows.evolve(source_type=element_type(str(elements.source_type)))
        else:
            size = math.prod(shape)
            offsets = computed(count + 1, lambda start, stop: np.arange(start, stop) * size, np.int64)
            rows = Ragged(offsets, elements, np.tile(shape, (count, 1)) if len(shape) > 1 else None)
        self._was_array = shape, self._header.source_type
        self._header = _header_of(self._header, source_type="")
        self._start(())
        self._builder.continue_from(rows)


def first_different(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    """The name of an attribute among `theirs` that `ours` lacks or has another value for."""
    return next((name for name in theirs if encode(theirs[name]) != encode(ours.get(name))), None)


def _header_of(column: Column, **changes: Any) -> Column:
    """An empty column with a variable's type and attributes, which keeps none of its rows alive.

    It has no object id, since what grows is no longer the same object as anything else in the store.
    """
    own = {"source_type": column.source_type, "attrs": column.attrs}
    return Table({}, 0).evolve(**own | changes)


def _as_elements(variable: Column) -> Column:
    """A variable with the type of its rows, where it has one node for both."""
    if isinstance(variable, Nullable | Union):
        return variable
    return variable.evolve(source_type=element_type(variable.source_type))


def _flat(column: Column) -> tuple[Column, Shape]:
    """The elements of an N-d array and its shape. Any other column has the shape of a vector."""
    if isinstance(column, Dense) and (rank := own_rank(column)):
        shape, element = column.shape[: 1 + rank], column.shape[1 + rank :]
        return column.evolve(block=column.block.reshape((math.prod(shape), *element))), shape
    shape = column.source_shape or (len(column),)
    return column.evolve(source_shape=None) if column.source_shape else column, shape


def _slices(elements: Column, shape: Shape) -> Column:
    """The slices of an N-d array along its first axis, as rows."""
    size = math.prod(shape[1:])

    def batch(start: int, stop: int) -> Column:
        return slices_of(sliced(elements, start * size, stop * size), (stop - start, *shape[1:]))

    return stepwise(shape[0], STEP, batch)
