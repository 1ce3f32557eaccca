"""The reference layout: rows that are stored once, in an object table, and pointed to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reshape_store.columns.arrays import Array, out_of_bounds, pick, rows_of
from reshape_store.columns.column import Column
from reshape_store.kernels.ranges import Indices, Ranges

ROW_BITS = 48


def pack(tables: ArrayLike, rows: ArrayLike) -> Indices:
    """Return the codes that a batch has for these rows of these object tables."""
    return np.asarray(np.asarray(tables, np.int64) << ROW_BITS | np.asarray(rows, np.int64))


def unpack(codes: Indices) -> tuple[Indices, Indices]:
    """Return the table number and the row of each code of a batch."""
    return codes >> ROW_BITS, codes & ((1 << ROW_BITS) - 1)


@dataclass(frozen=True, eq=False, repr=False)
class Reference(Column):
    """Rows that are objects in other tables. It acts as those rows, and reads them when they are used."""

    layout = "reference"

    # With k tables, the code v means row `v // k` of table `tables[v % k]`.
    codes: Array
    # The numbers of the object tables, rising. None in a batch, whose codes are made by `pack`.
    tables: tuple[int, ...] | None = None
    # The object tables by their numbers. `resolved` fills this in, and shares it among a tree's references.
    objects: Mapping[int, Column] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.codes)

    def children(self) -> dict[str, Array]:
        return {"": self.codes}

    def gather(self, ranges: Ranges) -> "Reference":
        return self.evolve_rows(codes=pick(self.codes, ranges))

    def locate(self, start: int = 0, stop: int | None = None) -> tuple[Indices, Indices]:
        """Read some references, and return the table number and the row of each."""
        codes = rows_of(self.codes, start, len(self) if stop is None else stop)
        if self.tables is None or not len(codes):
            return unpack(codes)
        if not self.tables:
            raise out_of_bounds(self.codes)
        rows, which = np.divmod(codes, len(self.tables))
        lengths = np.array([len(self.objects[number]) for number in self.tables])
        if ((rows < 0) | (rows >= lengths[which])).any():
            raise out_of_bounds(self.codes)
        return np.array(self.tables)[which], rows

    def as_batch(self) -> "Reference":
        """Read the references, and return them as a source yields them."""
        return self if self.tables is None else self.evolve(codes=pack(*self.locate()), tables=None)

    def row(self, index: int) -> Any:
        (number,), (row,) = self.locate(index, index + 1)
        return self.objects[int(number)].row(int(row))
