"""Stored values that are not decoded yet. Adapters are written in terms of these."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import MemorySink
from reshape_store.build.builders import Building, build, collect
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text, unstacked
from reshape_store.columns.streams import mixed, take_apart, transformed
from reshape_store.kernels.ranges import Bytes, Indices
from reshape_store.sources.base import Entry
from reshape_store.sources.batching import Trail
from reshape_store.sources.jld2.julia import REFERENCE, Encoding
from reshape_store.sources.shuffling import decoded_in_file_order

if TYPE_CHECKING:
    from reshape_store.sources.jld2.decoder import Decoder


class UnexpectedLayoutError(Exception):
    """The values are not as their adapter expects, so they stay records of what was stored."""

    def __init__(self, rows: NDArray[np.bool_] | None = None) -> None:
        self.rows = rows  # Which rows are unexpected, if only some are.


def expect(condition: Any) -> None:
    """Raise UnexpectedLayoutError unless the condition holds. An array has one entry for each row."""
    if not np.all(condition):
        raise UnexpectedLayoutError(~condition if np.ndim(condition) else None)


@dataclass(frozen=True, eq=False, repr=False)
class Encoded:
    """Some values of one Julia type, as the bytes that the file stores."""

    decoder: "Decoder"
    encoding: Encoding
    raw: Bytes  # One row of bytes for each value.
    trail: Trail
    is_alone: bool = False  # A value of its own, not a row of a column.

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, rows: int | slice | NDArray[Any]) -> "Encoded":
        rows = slice(rows, rows + 1) if isinstance(rows, int) else rows
        return Encoded(self.decoder, self.encoding, self.raw[rows], self.trail[rows], self.is_alone)

    def for_new_batch(self) -> "Encoded":
        """The same values with a fresh allowance."""
        return replace(self, trail=self.trail.for_new_batch(self.decoder.session))

    def column(self) -> Column:
        return self.decoder.column(self)

    def column_in_file_order(self) -> Column:
        """The same rows as `column`, for values that have been put in another order than the file's."""
        return decoded_in_file_order(
            self.raw,
            self.encoding.datatype.pointers,
            self.trail,
            self.decoder.session,
            lambda raw, trail: replace(self, raw=raw, trail=trail).column(),
        )

    def value(self) -> Entry:
        """Open a single value, and leave its parts unread."""
        return self.decoder.values.entry(self)

    def target(self) -> "Encoded":
        """The structs that references lead to; or these values, if they are not references."""
        return self.decoder.values.targets(self) if self.encoding is REFERENCE and len(self) else self

    def field(self, name: str) -> "Encoded":
        encoded = self.target()
        if encoded.encoding is REFERENCE and not len(encoded):
            return encoded
        expect(name in encoded.encoding.fields)
        offset, encoding = encoded.encoding.fields[name]
        return Encoded(
            self.decoder,
            encoding,
            encoded.raw[:, offset : offset + encoding.size],
            encoded.trail,
            self.is_alone,
        )

    def fields(self) -> list["Encoded"]:
        return [self.field(name) for name in self.encoding.fields]

    def view(self, dtype: Any) -> NDArray[Any]:
        """Each value's bytes as one number."""
        expect(np.dtype(dtype).itemsize == self.encoding.size)
        return np.ascontiguousarray(self.raw.view(dtype)[:, 0]) if len(self) else np.empty(0, dtype)

    def numbers(self) -> NDArray[Any]:
        expect(self.encoding.dtype is not None)
        return (
            (self.view(np.uint8) & 1).view(bool)
            if self.encoding.dtype == bool
            else self.view(self.encoding.dtype)
        )

    def integers(self) -> Indices:
        """The values as int64. They must be small enough that a sum of two cannot overflow."""
        numbers = self.numbers()
        expect(numbers.dtype.kind in "iu")
        expect(np.abs(numbers.astype(float)) < 2**61)
        return numbers.astype(np.int64)

    def distances(self) -> Indices:
        """For references, the bytes from each target to the next. JLD2 writes an object's parts after it."""
        addresses, which = np.unique(self.view("<i8"), return_inverse=True)
        return np.diff(addresses, append=addresses[-1])[which]

    def arrays(self) -> Ragged:
        """Values that are all arrays of one rank. Their items may be lazy."""
        mask, parts = take_apart(self.column())
        expect(mask is None and len(parts) > 0)
        return as_arrays(parts[0][1] if len(parts) == 1 else collect(self.column()))

    def loaded_arrays(self) -> Ragged:
        """Values that are all arrays of one rank, loaded into memory."""
        return as_arrays(self.load(self.arrays()))

    def load(self, column: Column) -> Column:
        """Load a column into memory, or raise if it does not fit in the budget."""
        session = self.decoder.session
        sink = MemorySink(lambda used: session.require(used, "rearranging it"))
        return build(column, Building(sink, "flat"))

    def names(self) -> list[str]:
        """The items of a single vector of strings or symbols."""
        items = self.loaded_arrays().items
        expect(isinstance(items, Text) or not len(items))
        return items.decode_all() if isinstance(items, Text) else []


def as_arrays(column: Column) -> Ragged:
    if isinstance(column, Dense) and column.stacked:
        return unstacked(column)
    if type(column) is not Ragged or column.role:
        raise UnexpectedLayoutError
    return column


def julia_dims(arrays: Ragged) -> Indices:
    """Each array's size in Julia's order."""
    return arrays.lengths[:, None] if arrays.shapes is None else np.asarray(arrays.shapes)[:, ::-1]


Decode = Callable[[Encoded], Column]


def split(
    encoded: Encoded, chosen: NDArray[np.bool_], decode_chosen: Decode, decode_others: Decode
) -> Column:
    if not chosen.any():
        return decode_others(encoded)
    ways = (np.flatnonzero(chosen), decode_chosen), (np.flatnonzero(~chosen), decode_others)
    return mixed(len(encoded), [(rows, decode(encoded[rows])) for rows, decode in ways if len(rows)])


def named(column: Column, source_type: str) -> Column:
    return transformed(column, lambda part: part.evolve(source_type=source_type))


def distinct(encoded: Encoded) -> tuple[Encoded, Indices]:
    """The distinct values, and each row's index among them. Many views may share one large parent."""
    expect(encoded.encoding.size > 0)
    _, firsts, which = np.unique(
        encoded.view(f"V{encoded.encoding.size}"), return_index=True, return_inverse=True
    )
    order = np.argsort(firsts)
    return encoded[firsts[order]], np.argsort(order)[which]
