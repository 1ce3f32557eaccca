"""Rows of differing lengths, as values and offsets."""

import contextlib
import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from reshape_store.columns.arrays import Array, derived, pick, pick_bounds, read_only, rows_of
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.ranges import Indices, Ranges, offsets_of
from reshape_store.columns.records import Keyed, Table
from reshape_store.errors import Error

TextKind = Literal["string", "symbol", "char", "bytes", "bigint", "bigfloat", "description"]


@dataclass(frozen=True, eq=False, repr=False)
class Ragged(Column):
    """Row i is `values[offsets[i]:offsets[i + 1]]`."""

    layout = "csr"

    offsets: Array
    items: Column
    # Each row's shape, where N-d rows are held flat.
    shapes: Array | None = None
    role: Literal["dict", "set"] | None = None

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        raise ValueError("csr rows do not form one array; use .values and .offsets, or the padded layout")

    @property
    def values(self) -> Array | Column:
        """The rows end to end: an array if they hold numbers, else a column."""
        return self.items.block if isinstance(self.items, Dense) else self.items

    @property
    def lengths(self) -> Indices:
        return np.diff(self.offsets)

    def _field(self, name: str) -> Column | None:
        items = None if self.role else self.items._field(name)
        return None if items is None else self._with(items=items, source_type="")

    def _children(self) -> dict[str, Node | Array]:
        children: dict[str, Node | Array] = {"values": self.items, "offsets": self.offsets}
        return children if self.shapes is None else children | {"shapes": self.shapes}

    def _pick(self, ranges: Ranges) -> "Ragged":
        lengths, held = pick_bounds(self.offsets, ranges)
        shapes = None if self.shapes is None else pick(self.shapes, ranges)
        return self._part(offsets=read_only(offsets_of(lengths)), items=self.items._pick(held), shapes=shapes)

    def _row(self, index: int) -> Any:
        start, stop = rows_of(self.offsets, index, index + 2).tolist()
        items = self.items
        if type(items) is Dense and self.shapes is None and not (self.role or items.meaning):
            return rows_of(items.block, start, stop)  # The common case, where each call counts.
        shape = None if self.shapes is None else tuple(rows_of(self.shapes, index, index + 1)[0].tolist())
        if isinstance(self.items, Dense) and not self.role:
            row = rows_of(self.items.block, start, stop)
            return self.items._row_of(row if shape is None else row.reshape(*shape, *row.shape[1:]))
        items = self.items._slice(start, stop)
        if self.role == "dict":
            assert isinstance(items, Table)
            return Keyed(items.fields["keys"], items.fields["values"], "dict")
        return Keyed(items, None, "set") if self.role else items._with(source_shape=shape)


@dataclass(frozen=True, eq=False, repr=False)
class Text(Ragged):
    """Rows of bytes that are read as text."""

    layout = "text"

    kind: TextKind = field(default="string", kw_only=True)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return Column.__array__(self, dtype)

    def _row(self, index: int) -> Any:
        return self._decode(super()._row(index).tobytes())

    def _decode(self, data: bytes) -> Any:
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


def text_column(rows: list[str] | list[bytes], kind: TextKind = "string", source_type: str = "") -> Text:
    encoded = [row.encode(errors="surrogateescape") if isinstance(row, str) else row for row in rows]
    offsets = offsets_of(np.fromiter(map(len, encoded), np.int64, len(encoded)))
    return Text(
        offsets, Dense(np.frombuffer(b"".join(encoded), np.uint8)), kind=kind, source_type=source_type
    )


def unstacked(rows: Dense) -> Ragged:
    """Rows of one shape as flat rows with offsets. A plain array is taken to be stacked from its slices."""
    rank = rows.stacked[0] if rows.stacked else rows.block.ndim - 1
    shape = rows.shape[1 : 1 + rank]
    size = math.prod(shape)
    items = Dense(
        rows.block.reshape((len(rows) * size, *rows.shape[1 + rank :])), rows.stacked[1:], rows.meaning
    )
    shapes = np.broadcast_to(np.array(shape), (len(rows), rank)) if rank > 1 else None
    offsets = derived(
        rows.block, lambda start, stop: np.arange(start, stop) * size, (len(rows) + 1,), np.int64
    )
    return Ragged(offsets, items, shapes, source_type=rows.source_type)
