"""A netCDF variable, from its stored elements, its dimensions and its attributes."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.packing import DIMENSIONS, PACKED_FLOAT32, fill_character
from reshape_store.columns.ragged import Text
from reshape_store.columns.streams import as_stream, stepwise, transformed
from reshape_store.sources.python.dtypes import elements_column
from reshape_store.sources.reshaping import as_utf8, read_rows, rows_per_batch, with_missing
from reshape_store.sources.session import Session

SCALING = ("scale_factor", "add_offset")


def variable(
    elements: Column,
    dtype: np.dtype[Any] | None,
    dimensions: Sequence[tuple[str, int]],
    attrs: Mapping[str, Any],
    scaling_types: Sequence[np.dtype[Any]],
    session: Session,
) -> Column:
    """Make a variable of flat elements.

    `dtype` is S1 for characters, and None for what is neither these nor numbers.
    `scaling_types` are the types of those attributes in `SCALING` that the variable has.
    """
    names, shape = [name for name, _ in dimensions], tuple(length for _, length in dimensions)
    encoding, column = attrs.get("_Encoding"), as_stream(elements)
    if dtype is not None and dtype.kind == "S":
        if shape and isinstance(encoding, str) and encoding not in ("none", "None", "bytes"):
            column = _strings(column, math.prod(shape[:-1]), shape[-1], encoding, session)
            names, shape = names[:-1], shape[:-1]
        else:
            column = as_stream(transformed(column, partial(_characters, fill_character(attrs))))
        column = column.evolve(source_type="")
    elif dtype is not None and scaling_types and np.result_type(dtype, *scaling_types) == np.float32:
        column = column.evolve(source_type=PACKED_FLOAT32)
    return column.evolve(source_shape=None if len(shape) == 1 else shape, attrs={**attrs, DIMENSIONS: names})


def _characters(fill: bytes, part: Column) -> Column:
    assert isinstance(part, Text)
    is_missing = np.zeros(len(part), bool)
    if fill:
        is_missing[part.lengths > 0] = np.asarray(part.items) == fill[0]
    return with_missing(part.evolve(kind="bytes", source_type=""), is_missing)


def _strings(characters: Column, count: int, width: int, encoding: str, session: Session) -> Any:
    """Join each `width` characters into a string."""
    session.spend(8 * count)

    def batch(start: int, stop: int) -> Column:
        grid = np.zeros((stop - start) * max(1, width), np.uint8)
        if width and start < stop:
            read = read_rows(characters, start * width, stop * width)
            assert isinstance(read, Text)
            grid[read.lengths > 0] = np.asarray(read.items)
        joined = elements_column(grid.view(f"S{max(1, width)}"))
        assert isinstance(joined, Text)
        return as_utf8(joined, encoding)

    return stepwise(count, rows_per_batch(session, 2, width), batch)
