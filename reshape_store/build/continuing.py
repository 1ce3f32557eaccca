"""Builders that continue a finished column, and that take their rows in many separate appends.

A finished column is turned back into a builder's state, in which a buffer's state is `{"stored": array}`.
The sink's buffers must understand that, as those of `store/growing.py` do. No row is read for it.

Appended rows are kept as values: which of them are one object is not recorded.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import Guess, MemorySink
from reshape_store.build.builders import Builder, Building, collect
from reshape_store.build.filling import Present, append_zeros, computed, constant, spread
from reshape_store.build.groups import GroupBuilder, can_join, is_group
from reshape_store.build.row_types import (
    conformed,
    container_type,
    describe_rows,
    element_type,
    has_same_structure,
    names_agree,
    own_rank,
)
from reshape_store.build.states import State
from reshape_store.build.variants import SparseBuilder, TableBuilder, Variant
from reshape_store.columns.arrays import Array, Shape, mapped, rows_of
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.python import hashable_rows
from reshape_store.columns.ragged import Ragged, row_rank, unstacked
from reshape_store.columns.records import Table
from reshape_store.columns.references import Reference, pack
from reshape_store.columns.source_type import SourceType
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import Mixed, MixedPart, sliced, transformed
from reshape_store.errors import ObjectError
from reshape_store.kernels.ranges import Ranges

# Batches with ever new categories each leave an entry in a builder's table of known types.
_MAX_KNOWN_TYPES = 256


@dataclass
class Appends:
    """The number of appends so far. The first may mix types freely, and later ones must keep its types."""

    count: int = 0


@dataclass(frozen=True)
class Continuing(Building):
    """How to continue columns. Rows of another type than those of an earlier append are an error."""

    appends: Appends = field(default_factory=Appends)
    # Whether the numbers are the indices of sparse matrices, whose width SciPy chooses by itself.
    holds_indices: bool = False

    def builder(self, guess: Callable[[], Guess] = Guess) -> "ContinuingBuilder":
        return ContinuingBuilder(self, guess)


class _Stored:
    """A placeholder for the builder of a stored variant. The first new batch shows which builder to make."""

    def __init__(self, column: Column) -> None:
        self.example = column
        self.blank_count = 0

    def blanks(self, count: int) -> None:
        self.blank_count += count

    def finish(self) -> Column:
        return self.example


class ContinuingBuilder(Builder):
    """A builder that can start from a finished column. It has no `state` or `merge`."""

    _how: Continuing

    def __init__(
        self, how: Continuing, guess: Callable[[], Guess] = Guess, row_shape: Shape | None = None
    ) -> None:
        super().__init__(how, guess, row_shape)
        self._typed_in = -1  # The append that brought the first variant.
        self._stored_empty: Column | None = None

    @property
    def form(self) -> tuple[bool, int]:
        """Whether the column is nullable, and its number of variants."""
        return self._mask is not None, len(self._variants)

    def continue_from(self, column: Column) -> None:
        """Start with the rows of a finished column. This builder must be empty."""
        if not len(column):
            self._stored_empty = column
            return
        if isinstance(column, Nullable):
            self._nullable().restore(_stored(column.mask))
            column = column.slots
        variants = column.variants if isinstance(column, Union) else (column,)
        if isinstance(column, Union):
            self._union = self._union_buffers()
            self._union[0].restore(_stored(mapped(column.tags, lambda tags: tags.astype(np.int32), np.int32)))
            self._union[1].restore(_stored(column.index))
        self.length, self._counts = len(column), [len(each) for each in variants]
        is_all_absent = self._mask and isinstance(column, Table) and not (column.fields or column.source_type)
        if not is_all_absent:
            self._variants = [cast(Variant, _Stored(each)) for each in variants]

    def restore(self, state: State) -> None:
        self.continue_from(state["stored"])

    def append(self, column: Column, present: Present = None) -> None:
        if len(self._variants) == 1:
            conform = partial(conformed, earlier=self._variants[0].example, is_index=self._how.holds_indices)
            column = transformed(column, conform) if isinstance(column, Mixed) else conform(column)
        super().append(_without_ids(column), present)

    def finish(self) -> Column:
        if self._stored_empty is not None and not self.length:
            return self._stored_empty
        first: object = self._variants[0] if self._variants else None
        if isinstance(first, _Stored) and first.blank_count:
            name = first.example.source_type
            has_fixed_size = self._how.layout != "auto" or (
                isinstance(name, SourceType) and name.name != "Array"
            )
            self._resume(0, _forms(first.example)[0 if has_fixed_size else -1], "")
        return super().finish()

    def _tag_of_new_type(self, column: Column) -> int:
        if len(self._tags) > _MAX_KNOWN_TYPES:
            self._tags.clear()
        if not self._variants:
            self._typed_in = self._how.appends.count
        # A union is of mixed types already, so it takes a new one.
        is_settled = len(self._variants) == 1 and self._typed_in < self._how.appends.count
        for tag, variant in enumerate(self._variants):
            is_stored = isinstance(cast(object, variant), _Stored)
            for form in _forms(variant.example) if is_stored else [variant.example]:
                if can_join(form, column) or (
                    has_same_structure(form, column, any_role=is_settled)
                    and names_agree(form.source_type, column.source_type, exactly=not is_settled)
                ):
                    if is_stored:
                        self._resume(tag, form, column.source_type)
                    if isinstance(builder := self._variants[tag], GroupBuilder):
                        builder.add_fields(cast(Table, column))
                    return tag
        if is_settled and not _may_be_one_type(self._variants[0].example, column):
            raise ObjectError(
                f"cannot append {describe_rows(column)} to {describe_rows(self._variants[0].example)}",
                hint="no value is cast, so give the new rows the type of the earlier ones",
            )
        return len(self._variants)

    def _resume(self, tag: int, form: Column, batch_type: str) -> None:
        """Replace a stored variant by a builder that has its rows."""
        stored = cast(_Stored, self._variants[tag])
        builder = self._variants[tag] = self._new_variant(
            form.evolve(source_type=form.source_type or batch_type)
        )
        if len(form):
            builder.restore(_state(form, stored.example))
        builder.blanks(stored.blank_count)

    def _new_variant(self, first: Column) -> Variant:
        if isinstance(first, Categorical):
            return cast(Variant, _CategoriesBuilder(first, self._how))
        if isinstance(first, Sparse):
            return _SparseBuilder(first, self._how)
        if isinstance(first, Table) and first.role == "sparse":
            return _SparseRowsBuilder(first, self._how)
        return super()._new_variant(first)

    def _append_variant(self, variant: Variant, parts: list[MixedPart], supplied: NDArray[np.bool_]) -> None:
        """Parts that share a variant may differ in their types' names, so they go in one run at a time."""
        runs: list[MixedPart] = []
        for rows, part in parts:
            part = _without_ids(part)
            if len(parts) == 1 or is_group(part):
                runs.append((rows, part))
                continue
            edges = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
            runs += [(rows[a:b], sliced(part, a, b)) for a, b in pairwise(edges)]
        super()._append_variant(variant, sorted(runs, key=lambda run: run[0][0]), supplied)


class _SparseBuilder(SparseBuilder):
    def __init__(self, first: Sparse, how: Continuing) -> None:
        super().__init__(first, how)
        self._indices = replace(how, holds_indices=True).builder()


class _SparseRowsBuilder(TableBuilder):
    def __init__(self, first: Table, how: Continuing) -> None:
        super().__init__(first, how)
        for name in first.fields.keys() & {"indices", "indptr"}:
            self._fields[name] = replace(how, holds_indices=True).builder()


class _CategoriesBuilder:
    """Builds a categorical column from batches that each have their own categories."""

    def __init__(self, first: Categorical, how: Continuing) -> None:
        self._how = how
        self.example = Categorical(
            np.empty(0, first.codes.dtype),
            collect(first.categories),
            first.ordered,
            source_type=first.source_type,
        )
        self._codes = how.sink.buffer(first.codes.dtype)

    def restore(self, state: State) -> None:
        self._codes.restore(state)

    def append(self, column: Categorical, present: Present) -> None:
        numbers = self._add_categories(collect(column.categories))
        dtype = self.example.codes.dtype
        while len(self.example.categories) - 1 > np.iinfo(dtype).max:
            dtype = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")
        if dtype != self.example.codes.dtype:
            narrow, self._codes = self._codes.finish(), self._how.sink.buffer(dtype)
            self._codes.restore(_stored(mapped(narrow, lambda codes: codes.astype(dtype), dtype)))
            self.example = self.example.evolve(codes=np.empty(0, dtype))
        self._codes.append(spread(numbers[np.asarray(column.codes)].astype(dtype), present))

    def _add_categories(self, theirs: Column) -> NDArray[np.int64]:
        """Add the categories that are new, and return the code of each of the given ones."""
        ours, how = self.example.categories, replace(self._how, sink=MemorySink(), appends=Appends())
        both = replace(how, layout="flat").builder()
        for each in (ours, theirs):
            both.append(each)
            how.appends.count += 1
        joined = both.finish()
        # Their text tells 1 from 1.0 and True, and finds NaN.
        keys = list(map(repr, hashable_rows(joined)))
        rows = list(range(len(ours)))
        codes = {key: code for code, key in enumerate(keys[: len(ours)])}
        for row in range(len(ours), len(keys)):
            if codes.setdefault(keys[row], len(rows)) == len(rows):
                rows.append(row)
        numbers = np.array([codes[key] for key in keys[len(ours) :]], np.int64)
        is_order_known = (np.diff(numbers) > 0).all() and len(rows) in (len(ours), len(theirs))
        if self.example.ordered and not is_order_known:
            raise ObjectError(
                "its categories are ordered, and those of the new rows do not continue that order",
                hint="list the earlier categories first, in their order, and then the new ones",
            )
        if len(rows) > len(ours):
            categories = joined.gather(Ranges.each(np.array(rows)))
            self.example = self.example.evolve(
                categories=categories.evolve(source_type=ours.source_type, attrs=ours.attrs)
            )
        return numbers

    def blanks(self, count: int) -> None:
        append_zeros(self._codes, count, self.example.codes.dtype)

    def finish(self) -> Categorical:
        return self.example.evolve(
            codes=self._codes.finish(), categories=self._how.build(self.example.categories)
        )


def _may_be_one_type(ours: Column, theirs: Column) -> bool:
    """Whether one has references and the other objects. Each source decides which objects it refers to."""
    return any(
        isinstance(one, Reference) and (type(other) in (Table, Ragged, Padded) or other.has_array_rows)
        for one, other in ((ours, theirs), (theirs, ours))
    )


def _without_ids(column: Column) -> Column:
    return column if column.object_ids is None else column.evolve(object_ids=None)


def _forms(stored: Column) -> list[Column]:
    """The batches that a finished variant may have been built from, with arrays that are still lazy."""
    name = stored.source_type
    if isinstance(stored, Dense) and stored.stacked:
        # Stacking has left one type for both the rows and their items.
        rows = unstacked(stored)
        return [
            stored,
            rows.evolve(
                source_type=container_type(name), items=rows.items.evolve(source_type=element_type(name))
            ),
        ]
    if isinstance(stored, Padded):
        stored = stored.as_ragged().evolve(source_type=name)
    if type(stored) is Ragged and isinstance(stored.items, Dense) and own_rank(stored.items):
        return [_with_flat_items(stored, stored.items)]
    return [stored]


def _with_flat_items(rows: Ragged, items: Dense) -> Ragged:
    """Undo the layout in which the dimensions that all rows share are trailing dimensions of the items."""
    shared = items.shape[1 : 1 + own_rank(items)]
    size, rank = math.prod(shared), 1 + len(shared)

    def shapes(first: int, last: int) -> NDArray[Any]:
        lengths = np.diff(rows_of(rows.offsets, first, last + 1))
        return np.column_stack([lengths, np.tile(shared, (len(lengths), 1))])

    return rows.evolve(
        offsets=mapped(rows.offsets, lambda offsets: offsets * size, np.int64),
        items=items.regrouped(items.block.reshape((len(items) * size, *items.shape[rank:]))),
        shapes=_computed_rows(len(rows), rank, shapes),
    )


def _computed_rows(count: int, width: int, compute: Callable[[int, int], NDArray[Any]]) -> Array:
    def flat(start: int, stop: int) -> NDArray[Any]:
        return compute(start // width, -(-stop // width)).reshape(-1)[start % width :][: stop - start]

    return computed(count * width, flat, np.int64).reshape((count, width))


def _stored(part: Array | Column) -> State:
    return {"stored": part}


def _state(form: Column, stored: Column) -> State:
    """The state of a variant's builder that has the rows of `form`, which is one of the forms of `stored`."""
    count = len(form)
    ids = {"length": count, "ids": None if form.object_ids is None else _stored(form.object_ids)}
    match form:
        case Dense():
            return {"length": count, "values": _stored(form.block), "ids": ids}
        case Ragged():
            return _shapes_state(form, stored) | {
                "offsets": {"rows": count, "total": len(form.items), "offsets": _stored(form.offsets)},
                "items": _stored(form.items),
                "ids": ids,
            }
        case Table():
            fields = [_stored(each) for each in form.fields.values()]
            groups = {"is_group": _stored(constant(count, 1, np.uint8)), "group_count": count}
            return {"length": count, "fields": fields, "ids": ids} | groups
        case Categorical():
            return _stored(form.codes)
        case Reference():
            codes = {"length": count, "values": _stored(_packed(form)), "ids": {"length": count, "ids": None}}
            return {"tables": form.tables, "codes": codes}
    assert isinstance(form, Sparse)
    return {
        "width": form.shape[-1],
        "indptr": {"rows": count, "total": len(form.data), "offsets": _stored(form.indptr)},
        "indices": _stored(form.indices),
        "data": _stored(form.data),
    }


def _packed(stored: Reference) -> Array:
    """The codes of stored references, as a batch has them."""
    tables = np.array(stored.tables or (0,))
    if not tables.any():
        return stored.codes
    return mapped(
        stored.codes, lambda codes: pack(tables[codes % len(tables)], codes // len(tables)), np.int64
    )


def _shapes_state(form: Ragged, stored: Column) -> State:
    """The keys of a `RaggedBuilder`'s state that describe its rows' shapes.

    The true least and greatest shape would take reading every row, so these are any bounds that make the
    builder choose the same layout.
    """
    rank, shapes = row_rank(form), form.shapes
    if isinstance(stored, Dense):
        least = most = first = stored.shape[1 : 1 + rank]
        if shapes is not None:
            shapes = _computed_rows(len(form), rank, lambda a, b: np.tile(most, (b - a, 1)))
    else:
        if isinstance(stored, Padded):
            most = stored.shape[1 : 1 + rank]
            shared = most[1:] if stored.row_rank == 1 else ()
        else:
            assert isinstance(stored, Ragged)
            shared = stored.items.array_shape()[1:rank] if rank > 1 and stored.shapes is None else ()
            most = (1, *shared) if shared else (int(len(stored.items) > 0 or rank > 1),) * rank
        least, first = ((0, *shared), (1, *shared)) if shared else ((0,) * rank, ())
    return {
        "shapes": None if shapes is None else _stored(shapes),
        "min_shape": least,
        "max_shape": most,
        "first_shape": first,
    }
