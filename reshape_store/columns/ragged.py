"""The csr and text layouts: rows of different lengths, stored as values and offsets."""

import contextlib
import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from reshape_store.columns.arrays import (
    Array,
    LazyArray,
    Shape,
    derived,
    pick,
    pick_bounds,
    read_only,
    rows_of,
)
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.numpy_protocol import Dimensions
from reshape_store.columns.records import Keyed, Table
from reshape_store.errors import Error
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of

TextKind = Literal["string", "symbol", "char", "bytes", "bigint", "bigfloat", "name", "description"]


@dataclass(frozen=True, eq=False, repr=False)
class Ragged(Column):
    """Rows of different lengths. Row i is `values[offsets[i]:offsets[i + 1]]`."""

    layout = "csr"

    offsets: Array
    items: Column
    # Each row's shape, where N-d rows are stored flat.
    shapes: Array | None = None
    role: Literal["dict", "set"] | None = None

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        self.array_shape()
        return self._stacked(np.asarray(self.items, dtype, copy=copy))

    def read_array(self) -> Any:
        self.array_shape()
        return self._stacked(self.items.read_array())

    def array_shape(self) -> Shape:
        return (len(self), *self._row_shape(), *self.items.array_shape()[1:])

    def _row_shape(self) -> Shape:
        """Return the shape that all rows have. As in NumPy, different shapes raise ValueError."""
        shapes = self.lengths[:, None] if self.shapes is None else np.asarray(self.shapes)
        if self.role or (shapes != shapes[:1]).any():
            raise ValueError("these rows do not form one array; work on each row, or on .values and .offsets")
        return tuple(shapes.max(axis=0, initial=0).tolist())

    def _stacked(self, items: NDArray[Any]) -> NDArray[Any]:
        return items.reshape((len(self), *self._row_shape(), *items.shape[1:]))

    def require_orderable(self) -> None:
        self.items.require_orderable()

    @property
    def has_array_rows(self) -> bool:
        return True

    @property
    def iterates_as_values(self) -> bool:
        return self.role != "dict" and super().iterates_as_values

    @property
    def values(self) -> Array | Column:
        """All rows, concatenated: an array if they hold numbers, else a column."""
        return self.items.block if isinstance(self.items, Dense) else self.items

    @property
    def lengths(self) -> Indices:
        return np.diff(self.offsets)

    def field_column(self, name: str) -> Column | None:
        items = None if self.role else self.items.field_column(name)
        return (
            None
            if items is None
            else self.evolve(items=items, source_type="", object_id=None, object_ids=None)
        )

    def references(self) -> tuple[Column, Indices]:
        return self.items.references()

    def children(self) -> dict[str, Node | Array]:
        children: dict[str, Node | Array] = {"values": self.items, "offsets": self.offsets}
        return children if self.shapes is None else children | {"shapes": self.shapes}

    def gather(self, ranges: Ranges) -> "Ragged":
        lengths, item_ranges = pick_bounds(self.offsets, ranges)
        shapes = None if self.shapes is None else pick(self.shapes, ranges)
        return self.evolve_rows(
            ranges,
            offsets=read_only(offsets_of(lengths)),
            items=self.items.gather(item_ranges),
            shapes=shapes,
        )

    def row(self, index: int) -> Any:
        offsets, items = self.offsets, self.items
        if type(offsets) is LazyArray:
            offsets = offsets.for_lookups(1)
        start, stop = rows_of(offsets, index, index + 2).tolist()
        if type(items) is Dense and self.shapes is None and not (self.role or items.meaning):
            return rows_of(items.block, start, stop)  # The common case, kept short for speed.
        shape = None if self.shapes is None else tuple(rows_of(self.shapes, index, index + 1)[0].tolist())
        if isinstance(self.items, Dense) and not self.role:
            row = rows_of(self.items.block, start, stop)
            return self.items.wrap_row(row if shape is None else row.reshape(*shape, *row.shape[1:]))
        items = self.items.slice_rows(start, stop)
        if self.role == "dict":
            assert isinstance(items, Table)
            return Keyed(items.fields["keys"], items.fields["values"], "dict")
        return (
            Keyed(items, None, "set") if self.role else items.evolve(source_shape=shape).with_source_shape()
        )


@dataclass(frozen=True, eq=False, repr=False)
class Text(Ragged, Dimensions):
    """Rows of bytes, each decoded to a string, bytes or a big number, according to `kind`."""

    layout = "text"

    kind: TextKind = field(default="string", kw_only=True)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return Column.__array__(self, dtype)

    def read_objects(self) -> NDArray[Any]:
        return np.fromiter(self.decode_all(), object, len(self))

    def read_array(self) -> Any:
        return self.read_objects()

    def array_shape(self) -> Shape:
        return (len(self),)

    @property
    def has_array_rows(self) -> bool:
        return False

    def describe(self, path: tuple[str, ...] = ()) -> dict[str, Any]:
        entry = super().describe(path)
        if self.source_shape == () and self.kind == "description":
            entry["layout"] = "opaque"
        return entry

    def decode_all(self) -> list[Any]:
        """Return the Python value of every row."""
        data, bounds = np.asarray(self.items).tobytes(), pairwise(np.asarray(self.offsets).tolist())
        if self.kind in ("string", "symbol", "char") and data.isascii():
            text = data.decode()
            return [text[a:b] for a, b in bounds]
        return [self.decode(data[a:b]) for a, b in bounds]

    def row(self, index: int) -> Any:
        return self.decode(super().row(index).tobytes())

    def decode(self, data: bytes) -> Any:
        """Return the Python value of one row's bytes."""
        if self.kind == "bytes":
            return data
        text = data.decode(errors="surrogateescape")
        if self.kind not in ("bigint", "bigfloat"):
            return text
        from decimal import Decimal, InvalidOperation  # int() alone refuses more than 4,300 digits.

        with contextlib.suppress(InvalidOperation):
            if self.kind == "bigfloat":
                return Decimal(text)
            if text.removeprefix("-").isdecimal():
                return int(Decimal(text))
        raise Error(f"a big number is stored as {text[:40]!r}, which is not one, so its source was damaged")


def row_rank(rows: Ragged) -> int:
    """Return the number of dimensions of each row, without those of its items."""
    return 1 if rows.shapes is None else int(rows.shapes.shape[1])


def first_shape(rows: Ragged) -> Shape | None:
    """Return the `source_shape` that the first row has as a variable of its own: None for a vector."""
    return None if rows.shapes is None else tuple(rows.shapes[0].tolist())


def text_column(rows: list[str] | list[bytes], kind: TextKind = "string", source_type: str = "") -> Text:
    if set(map(type, rows)) == {str} and (joined := "".join(cast(list[str], rows))).isascii():
        data = joined.encode()
    else:
        rows = [row.encode(errors="surrogateescape") if isinstance(row, str) else row for row in rows]
        data = b"".join(rows)
    offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
    return Text(offsets, Dense(np.frombuffer(data, np.uint8)), kind=kind, source_type=source_type)


def slices_of(elements: Column, shape: Shape) -> Ragged:
    """Return the slices of an N-d array along its first axis as rows. `elements` has them in C order."""
    shapes = np.tile(np.array(shape[1:], np.int64), (shape[0], 1)) if len(shape) > 2 else None
    return Ragged(np.arange(shape[0] + 1) * math.prod(shape[1:]), elements, shapes)


def unstacked(rows: Dense) -> Ragged:
    """Convert dense rows to the csr layout. The rows of a plain array are its slices along axis 0."""
    rank = rows.stacked[0] if rows.stacked else rows.block.ndim - 1
    shape = rows.shape[1 : 1 + rank]
    size = math.prod(shape)
    block = rows.block.reshape((len(rows) * size, *rows.shape[1 + rank :]))
    items = rows.regrouped(block, stacked=rows.stacked[1:], source_type="", attrs={})
    shapes = np.broadcast_to(np.array(shape), (len(rows), rank)) if rank > 1 else None
    offsets = derived(
        rows.block, lambda start, stop: np.arange(start, stop) * size, (len(rows) + 1,), np.int64
    )
    return Ragged(offsets, items, shapes, source_type=rows.source_type, object_ids=rows.object_ids)
