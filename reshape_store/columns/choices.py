"""The nullable, union and categorical layouts."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Array, Shape, out_of_bounds, pick, rows_of
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.numpy_protocol import Dimensions
from reshape_store.columns.records import Table
from reshape_store.kernels.ranges import Indices, Ranges


class Absence(IntEnum):
    """Why a row has no value, as stored in a mask: Julia's `missing`, `nothing` or `#undef`."""

    MISSING = 1
    NOTHING = 2
    UNDEFINED = 3
    # In a field of a table of groups: this row's group has no member of that name.
    NO_MEMBER = 4


@dataclass(frozen=True, eq=False, repr=False)
class Nullable(Column, Dimensions):
    """Rows that may be absent: None where `mask` is not 0. Plain numbers act as a masked array."""

    layout = "nullable"

    mask: Array
    # The values, with one slot for every row. The slot of an absent row holds zeros.
    slots: Column

    def __len__(self) -> int:
        return len(self.mask)

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self.mask)) if value is None else super().__contains__(value)

    @property
    def values(self) -> "Nullable":
        """The column itself, since a plain array would show a number where a value is missing."""
        return self

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._numbers.dtype if self._holds_plain_numbers else np.dtype(object)

    @property
    def categories(self) -> Column:
        return self._categorical.categories

    @property
    def ordered(self) -> bool:
        return self._categorical.ordered

    @property
    def _categorical(self) -> "Categorical":
        if not isinstance(self.slots, Categorical):
            raise AttributeError("the column is not categorical")
        return self.slots

    @property
    def _holds_plain_numbers(self) -> bool:
        return isinstance(self.slots, Dense) and not self.slots.meaning

    @property
    def _numbers(self) -> Dense:
        if not (isinstance(self.slots, Dense) and self._holds_plain_numbers):
            raise AttributeError("the column does not hold plain numbers")
        return self.slots

    # The functions of `np.ma` look for the names `_mask` and `_data`.
    @property
    def _mask(self) -> NDArray[np.bool_]:
        shape = self._numbers.shape
        return np.broadcast_to(
            (np.asarray(self.mask) != 0).reshape(-1, *[1] * (len(shape) - 1)), shape
        ).copy()

    @property
    def _data(self) -> NDArray[Any]:
        data = np.array(self._numbers)
        if data.dtype.kind in "fcmM":
            data[np.asarray(self.mask) != 0] = "NaT" if data.dtype.kind in "mM" else np.nan
        return data

    def read_array(self) -> Any:
        return np.ma.array(self._data, mask=self._mask) if self._holds_plain_numbers else super().read_array()

    def array_shape(self) -> Shape:
        return self._numbers.shape if self._holds_plain_numbers else super().array_shape()

    def to_numpy(self) -> Any:
        """Read all rows into a NumPy array. Numbers give a masked array with NaN under the mask.

        The NaN is for matplotlib's `hist`, which ignores the mask. So, as in pandas, integers with missing
        values become floats, or objects if floats would round them.
        """
        found = super().to_numpy()
        if not (self._holds_plain_numbers and found.dtype.kind in "biu" and found.mask.any()):
            return found
        if max(-int(found.data.min()), int(found.data.max())) > 2**53:
            return np.ma.array(np.where(found.mask, None, found.data), mask=found.mask)
        return np.ma.array(np.where(found.mask, np.nan, found.data), mask=found.mask)

    def read_objects(self) -> NDArray[Any]:
        rows, present = np.full(len(self), None), np.flatnonzero(np.asarray(self.mask) == 0)
        rows[present] = self.slots.gather(Ranges.each(present).joined()).read_objects()
        return rows

    def require_orderable(self) -> None:
        self.slots.require_orderable()

    @property
    def has_array_rows(self) -> bool:
        return self.slots.has_array_rows

    @property
    def is_list(self) -> bool:
        return self.has_array_rows and not self._holds_plain_numbers

    def field_column(self, name: str) -> Column | None:
        slots = self.slots.field_column(name)
        return None if slots is None else self.evolve(slots=slots, source_type="", object_id=None)

    def with_fields(self, names: Sequence[str]) -> Column:
        return self.evolve(slots=self.slots.with_fields(names), source_type="", object_id=None)

    @property
    def has_reference_rows(self) -> bool:
        return self.slots.has_reference_rows

    def references(self) -> tuple[Column, Indices]:
        present = np.flatnonzero(np.asarray(self.mask) == 0)
        indices = np.full(len(self), -1)
        if not len(present) and isinstance(self.slots, Table) and not self.slots.fields:
            return Table({}, 0), indices  # With no row present, the type of the rows is unknown.
        table, found = self.slots.gather(Ranges.each(present).joined()).references()
        if not self.has_reference_rows:
            return table, found
        indices[present] = found
        return table, indices

    def children(self) -> dict[str, Node | Array]:
        return {"values": self.slots, "mask": self.mask}

    def gather(self, ranges: Ranges) -> "Nullable":
        return self.evolve_rows(mask=pick(self.mask, ranges), slots=self.slots.gather(ranges))

    def is_member_at(self, index: int) -> bool:
        return bool(rows_of(self.mask, index, index + 1)[0] != Absence.NO_MEMBER)

    def row(self, index: int) -> Any:
        return None if rows_of(self.mask, index, index + 1)[0] else self.slots.row(index)


def without_mask(column: Column) -> Column:
    """Return the slots of a nullable column, and any other column as it is."""
    return column.slots if isinstance(column, Nullable) else column


def absent(count: int, why: Absence, source_type: str = "") -> Nullable:
    """Return a column in which every row is absent."""
    return Nullable(np.full(count, why, np.uint8), Table({}, count), source_type=source_type)


@dataclass(frozen=True, eq=False, repr=False)
class Union(Column, Dimensions):
    """Rows of several types. Row i is row `index[i]` of `variants[tags[i]]`."""

    layout = "union"

    tags: Array
    index: Array
    variants: tuple[Column, ...]

    def __len__(self) -> int:
        return len(self.tags)

    @property
    def has_array_rows(self) -> bool:
        return any(variant.has_array_rows for variant in self.variants)

    def field_column(self, name: str) -> Column | None:
        fields = tuple(each for variant in self.variants if (each := variant.field_column(name)) is not None)
        if len(fields) < len(self.variants):
            return None
        return self.evolve(variants=fields, source_type="", object_id=None)

    def children(self) -> dict[str, Node | Array]:
        variants: dict[str, Node | Array] = {str(tag): variant for tag, variant in enumerate(self.variants)}
        return variants | {"tags": self.tags, "index": self.index}

    def gather(self, ranges: Ranges) -> "Union":
        tags, old = pick(self.tags, ranges), pick(self.index, ranges)
        index, variants = np.empty(len(tags), np.int64), []
        for tag, variant in enumerate(self.variants):
            rows = np.flatnonzero(tags == tag)
            index[rows] = np.arange(len(rows))
            variants.append(variant.gather(Ranges.each(old[rows])))
        return self.evolve_rows(tags=tags, index=index, variants=tuple(variants))

    def variant_at(self, index: int) -> tuple[Column, int]:
        """Return the variant that a row is in, and its row there."""
        tag, row = (int(rows_of(array, index, index + 1)[0]) for array in (self.tags, self.index))
        if not (0 <= tag < len(self.variants) and 0 <= row < len(self.variants[tag])):
            raise out_of_bounds(self.index)
        return self.variants[tag], row

    def row(self, index: int) -> Any:
        variant, row = self.variant_at(index)
        return variant.row(row)


@dataclass(frozen=True, eq=False, repr=False)
class Categorical(Column, Dimensions):
    """Rows drawn from a list of values. Row i is `categories[codes[i]]`."""

    layout = "categorical"

    codes: Array
    categories: Column
    ordered: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def read_objects(self) -> NDArray[Any]:
        return np.asarray(self.categories.read_objects()[checked_indices(self.codes, len(self.categories))])

    def read_array(self) -> Any:
        return self.categories.read_array()[checked_indices(self.codes, len(self.categories))]

    def array_shape(self) -> Shape:
        return (len(self), *self.categories.array_shape()[1:])

    def require_orderable(self) -> None:
        if self.ordered:
            raise TypeError(
                "ordered categories have an order of their own, which < on their values would ignore; "
                "compare rs.to_pandas(column) instead"
            )

    @property
    def has_array_rows(self) -> bool:
        return self.categories.has_array_rows

    def children(self) -> dict[str, Node | Array]:
        return {"codes": self.codes, "categories": self.categories}

    def gather(self, ranges: Ranges) -> "Categorical":
        return self.evolve_rows(ranges, codes=pick(self.codes, ranges))

    def row(self, index: int) -> Any:
        return self.categories[int(rows_of(self.codes, index, index + 1)[0])]


def checked_indices(stored: Array, count: Any) -> NDArray[Any]:
    """Read stored indices into memory, and raise unless each is at least 0 and below `count`."""
    indices = np.asarray(stored)
    if ((indices < 0) | (indices >= count)).any():
        raise out_of_bounds(stored)
    return indices
