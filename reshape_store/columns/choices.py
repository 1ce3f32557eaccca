"""Columns whose rows each choose: present or absent, one of several kinds, one of several categories."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from reshape_store.columns.arrays import Array, pick, rows_of
from reshape_store.columns.column import Column, Node
from reshape_store.columns.ranges import Ranges
from reshape_store.columns.records import Table


class Absence(IntEnum):
    MISSING = 1
    NOTHING = 2
    UNDEFINED = 3


@dataclass(frozen=True, eq=False, repr=False)
class Nullable(Column):
    """A row is None where `mask` is not 0. `values` has a slot for every row."""

    layout = "nullable"

    mask: Array
    values: Column

    def __len__(self) -> int:
        return len(self.mask)

    @property
    def slots(self) -> Column:
        return self.values

    def _with_slots(self, slots: Column) -> "Nullable":
        return self._with(values=slots)

    def _field(self, name: str) -> Column | None:
        values = self.values._field(name)
        return None if values is None else self._with(values=values, source_type="")

    def _children(self) -> dict[str, Node | Array]:
        return {"values": self.values, "mask": self.mask}

    def _pick(self, ranges: Ranges) -> "Nullable":
        return self._part(mask=pick(self.mask, ranges), values=self.values._pick(ranges))

    def _row(self, index: int) -> Any:
        return None if rows_of(self.mask, index, index + 1)[0] else self.values._row(index)


def absent(count: int, why: Absence, source_type: str = "") -> Nullable:
    return Nullable(np.full(count, why, np.uint8), Table({}, count), source_type=source_type)


@dataclass(frozen=True, eq=False, repr=False)
class Union(Column):
    """Row i is row `index[i]` of `variants[tags[i]]`."""

    layout = "union"

    tags: Array
    index: Array
    variants: tuple[Column, ...]

    def __len__(self) -> int:
        return len(self.tags)

    def _field(self, name: str) -> Column | None:
        fields = tuple(each for variant in self.variants if (each := variant._field(name)) is not None)
        return self._with(variants=fields, source_type="") if len(fields) == len(self.variants) else None

    def _children(self) -> dict[str, Node | Array]:
        variants: dict[str, Node | Array] = {str(tag): variant for tag, variant in enumerate(self.variants)}
        return variants | {"tags": self.tags, "index": self.index}

    def _pick(self, ranges: Ranges) -> "Union":
        tags, old = pick(self.tags, ranges), pick(self.index, ranges)
        index, variants = np.empty(len(tags), np.int64), []
        for tag, variant in enumerate(self.variants):
            rows = np.flatnonzero(tags == tag)
            index[rows] = np.arange(len(rows))
            variants.append(variant._pick(Ranges.each(old[rows])))
        return self._part(tags=tags, index=index, variants=tuple(variants))

    def _row(self, index: int) -> Any:
        tag, place = (int(rows_of(array, index, index + 1)[0]) for array in (self.tags, self.index))
        return self.variants[tag][place]


@dataclass(frozen=True, eq=False, repr=False)
class Categorical(Column):
    """Row i is `categories[codes[i]]`."""

    layout = "categorical"

    codes: Array
    categories: Column
    ordered: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def _children(self) -> dict[str, Node | Array]:
        return {"codes": self.codes, "categories": self.categories}

    def _pick(self, ranges: Ranges) -> "Categorical":
        return self._part(codes=pick(self.codes, ranges))

    def _row(self, index: int) -> Any:
        return self.categories[int(rows_of(self.codes, index, index + 1)[0])]
