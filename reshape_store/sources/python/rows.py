"""A list of values as a column, one level of nesting at a time.

Every choice is made for the whole list, so it cannot depend on batches. Only arrays' elements stream.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.column import Column
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Role, Table
from reshape_store.columns.streams import Stream, chained, mixed, stepwise
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, offsets_of
from reshape_store.sources.python.arrays import (
    Plain,
    array_type,
    elements_of,
    flat_batches,
    is_splittable,
    rows_of_arrays,
    rows_of_table,
)
from reshape_store.sources.python.dtypes import checked_names, elements_column, label
from reshape_store.sources.python.frames import named_series, series_column
from reshape_store.sources.python.nesting import SUSPECT_DEPTH, TOO_DEEP, check_nesting
from reshape_store.sources.python.normal import SCALARS, Frame, Series, is_normal, normal
from reshape_store.sources.python.placeholders import (
    ArrayRef,
    Deferred,
    Fields,
    FileArray,
    Masked,
    Objects,
    Pairs,
    SetItems,
    SparseParts,
    Structs,
)
from reshape_store.sources.python.scalars import scalars_column
from reshape_store.sources.python.sparse import sparse_matrix, sparse_row
from reshape_store.sources.session import MAX_DEPTH, Session

# Dictionaries are a table if they have at most this many sets of keys, each of at most this many.
_MAX_KEY_SETS = 8
MAX_FIELDS = 256
# What a value takes in memory while its column is made.
_VALUE_COST = 32
_UNTYPED_EMPTY = ("float64", 1)


class Rows:
    def __init__(self, session: Session, from_file: bool) -> None:
        self.session = session
        self._from_file = from_file
        self._index_bytes = 0
        # A running count over all the values loaded so far.
        self.pickled_objects = 0

    def spend(self, count: int, steps: float = 0) -> None:
        """Count against the limit on expansion, which applies only to values that come from a file."""
        if self._from_file:
            self.session.spend(count, steps)

    def check(self, values: Sequence[Any], depth: int) -> None:
        if depth >= MAX_DEPTH:
            raise UnreadableError(TOO_DEEP)
        if depth == SUSPECT_DEPTH:
            check_nesting(values, limits_sharing=self._from_file)

    def loaded(self, values: Sequence[Any]) -> tuple[Sequence[Any], set[type]]:
        """The values in their normal forms, and their types."""
        types = set(map(type, values))
        if all(map(is_normal, types)):
            return values, types
        values = list(values)
        for cls in types:
            if issubclass(cls, Deferred):
                indices = [at for at, each in enumerate(values) if type(each) is cls]
                for at, each in zip(indices, cls.load_all([values[at] for at in indices])):
                    self.pickled_objects += values[at].pickled_objects
                    values[at] = each
        if range in types:
            size = 40 * sum(len(each) for each in values if type(each) is range)
            self.spend(size)
            self.session.require(size, "its ranges of numbers")
        values = list(map(normal, values))
        # An array with no dimensions stands for its one element.
        single = [
            at for at, each in enumerate(values) if isinstance(each, FileArray | Objects) and not each.shape
        ]
        if single:
            for at, each in zip(single, self.loaded(_elements([values[at] for at in single]))[0]):
                values[at] = each
        return values, set(map(type, values))

    def column(self, values: Sequence[Any], depth: int = 0) -> Column:
        if not len(values):
            return Table({}, 0)
        self._index_bytes = (self._index_bytes if depth else 0) + _VALUE_COST * len(values)
        self.session.require(self._index_bytes, "its index of Python objects")
        values, types = self.loaded(values)
        self.check(values, depth)
        if len(types) == 1 and _has_one_signature(types.pop()):
            return self._uniform(values, depth)
        groups = self._groups(values)
        if len(groups) == 1:
            return self._uniform(values, depth)
        parts = [(np.array(rows), self._uniform([values[at] for at in rows], depth)) for rows in groups]
        return mixed(len(values), parts)

    def elements(self, array: Any, depth: int = 0) -> Column:
        """The flat elements of any array, series or frame."""
        match array := normal(array):
            case ArrayRef():
                return self.elements(array.table.array(array), depth)
            case Objects():
                return self.column(array.items, depth)
            case Structs():
                names = checked_names(list(array.fields))
                fields = {name: self.elements(array.fields[name], depth + 1) for name in names}
                return Table(fields, math.prod(array.shape))
            case Masked():
                return self._masked(array, depth)
            case Series():
                return series_column(array.series, lambda values: self.elements(values, depth))
            case Frame():
                named = named_series(array.frame)
                fields = {name: self.elements(Series(each), depth + 1) for name, each in named.items()}
                return Table(fields, len(array.frame), "frame")
        self.spend(math.prod(array.shape) * max(array.dtype.itemsize, 1))
        return elements_of(array, self.session)

    def _groups(self, values: Sequence[Any]) -> list[list[int]]:
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for at, key in enumerate(map(signature_of, values)):
            groups[key].append(at)
        # np.array([]) is float64 by default, so it takes the type of the other vectors.
        vectors = [key for key in groups if isinstance(key, tuple) and key[1:] == (1,)]
        if len(vectors) == 2 and _UNTYPED_EMPTY in vectors:
            vectors.remove(_UNTYPED_EMPTY)
            if isinstance(vectors[0][0], str) and not any(
                shape_of(values[at])[0] for at in groups[_UNTYPED_EMPTY]
            ):
                groups[vectors[0]] = sorted(groups[vectors[0]] + groups.pop(_UNTYPED_EMPTY))
        return list(groups.values())

    def _uniform(self, values: Sequence[Any], depth: int) -> Column:
        """A column of values that all have one signature."""
        first = values[0]
        cls = type(first)
        self.spend(8 * len(values), 0.25)
        if cls in (str, bytes):
            self.spend(size := sum(map(len, values)))
            return stepwise(
                len(values),
                max(1, self.session.budget.batch * len(values) // (size + 8 * len(values))),
                lambda a, b: scalars_column(list(values[a:b]) or [first]).slice_rows(0, b - a),
            )
        if cls in SCALARS or isinstance(first, np.generic):
            return scalars_column(list(values))
        self.session.diagnostics.count_objects(len(values))
        if isinstance(first, ArrayRef | FileArray | np.ndarray):
            return self._arrays(values)
        if isinstance(first, Pairs):
            return self._dictionaries(values, depth)
        if cls is tuple and is_record(first):
            fields = {
                str(at + 1): self.column([row[at] for row in values], depth + 1) for at in range(len(first))
            }
            return Table(fields, len(values), "tuple", source_type="tuple")
        if cls in (list, tuple, SetItems):
            offsets, items = self._flat(values)
            name = "set" if cls is SetItems else cls.__name__
            return Ragged(
                offsets,
                self.column(items, depth + 1),
                role="set" if cls is SetItems else None,
                source_type=name,
            )
        if cls is SparseParts:
            self.spend(0, len(values))
            return chained([sparse_row(sparse_matrix(each, self.session)) for each in values])
        shapes = np.array(list(map(shape_of, values)), np.int64).reshape(len(values), -1)
        if cls is Objects:
            column = self.column(self._flat([each.items for each in values])[1], depth + 1)
        else:
            self.spend(0, len(values))
            column = chained([self.elements(each, depth + 1).evolve(attrs={}) for each in values])
        if not shapes.size:
            return column
        rank = shapes.shape[1]
        return Ragged(
            offsets_of(shapes.prod(axis=1)), column, shapes if rank > 1 else None, source_type=type_of(first)
        )

    def _arrays(self, values: Sequence[Any]) -> Column:
        types = set(map(type, values))
        if len(types) == 1 and isinstance(values[0], ArrayRef):
            table = values[0].table
            rows = rows_of_table(table, np.fromiter(values, np.int64, len(values)), self.session)
            self.spend(len(rows.items) * table.dtype.itemsize)
            return rows
        arrays: list[Plain] = [
            each.table.array(each) if isinstance(each, ArrayRef) else each for each in values
        ]
        typed = next((each.dtype for each in arrays if label(each.dtype) != "float64"), None)
        if typed is not None:
            empty = np.empty(0, typed)
            arrays = [empty if each.shape == (0,) else each for each in arrays]
        self.spend(sum(math.prod(each.shape) * max(each.dtype.itemsize, 1) for each in arrays))
        return rows_of_arrays(arrays, self.session)

    def _flat(self, rows: Sequence[Sequence[Any]]) -> tuple[Indices, list[Any]]:
        offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        self.spend(8 * int(offsets[-1]))
        self.session.require(
            self._index_bytes + _VALUE_COST * int(offsets[-1]), "its index of Python objects"
        )
        return offsets, list(itertools.chain.from_iterable(rows))

    def _dictionaries(self, rows: Sequence[Pairs], depth: int) -> Column:
        offsets, flat = self._flat(rows)
        keys, types = self.loaded(flat[::2])
        values, bounds = flat[1::2], (offsets // 2).tolist()
        is_struct = type(rows[0]) is Fields
        role: Role = "struct" if is_struct else "dict"
        names = [tuple(keys[a:b]) for a, b in itertools.pairwise(bounds)] if types == {str} else []
        orders = Counter(names)
        key_sets = {frozenset(order): order for order in reversed(orders)}
        is_table = len(key_sets) <= _MAX_KEY_SETS and all(len(each) <= MAX_FIELDS for each in orders)
        if not names or not (is_table or is_struct) or any(len(set(each)) < len(each) for each in orders):
            entries = {"keys": self.column(keys, depth + 1), "values": self.column(values, depth + 1)}
            return Ragged(offsets // 2, Table(entries, len(keys)), role="dict", source_type="dict")
        usual = {order: key_sets[frozenset(order)] for order in orders}
        groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for at, order in enumerate(names):
            groups[own := usual[order]].append(at)
            if order != own:
                by_name = dict(zip(order, values[bounds[at] : bounds[at + 1]]))
                values[bounds[at] : bounds[at + 1]] = [by_name[name] for name in own]
        parts = []
        for order, indices in groups.items():
            starts = [bounds[at] for at in indices]
            fields = {
                name: self.column([values[start + at] for start in starts], depth + 1)
                for at, name in enumerate(checked_names(order))
            }
            parts.append((np.array(indices), Table(fields, len(indices), role, source_type=role)))
        return mixed(len(rows), parts)

    def _masked(self, array: Masked, depth: int) -> Column:
        data, mask = array.data, array.mask
        if isinstance(data, Objects | Structs) or data.dtype.names or data.dtype.hasobject:
            raise UnreadableError(
                "it is a masked array of objects or with fields", hint="save its data and mask apart"
            )
        self.spend(math.prod(data.shape) * max(data.dtype.itemsize, 1))

        def read(start: int, stop: int) -> Any:
            if start == stop:
                yield elements_column(np.empty(0, data.dtype))
            for batch in flat_batches(data, start, stop, self.session) if start < stop else ():
                is_missing = np.concatenate(list(flat_batches(mask, start, start + len(batch), self.session)))
                missing = absent(int(is_missing.sum()), Absence.MISSING)
                present = np.flatnonzero(~is_missing)
                yield mixed(
                    len(batch),
                    [(present, elements_column(batch[present])), (np.flatnonzero(is_missing), missing)],
                )
                start += len(batch)

        return Stream(math.prod(data.shape), read, splittable=is_splittable(data))


def signature_of(value: Any) -> Any:
    """A key that is equal for normal values that can be rows of one column with no union."""
    if isinstance(value, np.ndarray | FileArray):
        return label(value.dtype), len(value.shape)
    if isinstance(value, ArrayRef):
        return label(value.table.dtype), value.table.rank
    if isinstance(value, np.generic):
        return float if type(value) is np.float64 else (value.dtype,)
    if type(value) is tuple:
        return (tuple, "record", len(value)) if is_record(value) else tuple
    if isinstance(value, Objects | Structs | Masked):
        return type(value), len(shape_of(value))
    return type(value)


def is_record(value: tuple[Any, ...]) -> bool:
    """Whether a tuple has fields of different types. Otherwise it is a sequence, of any length."""
    if not 1 < len(value) <= MAX_FIELDS:
        return False
    return len({type(each) if type(each) is tuple else signature_of(each) for each in value}) > 1


def shape_of(array: Any) -> tuple[int, ...]:
    match array:
        case ArrayRef():
            return array.table.array(array).shape
        case Masked():
            return shape_of(array.data)
        case Frame():
            return (len(array.frame),)
        case Series():
            return (len(array.series),)
    return tuple(array.shape)


def type_of(array: Any) -> str:
    if isinstance(array, Frame | Series):
        return "DataFrame" if isinstance(array, Frame) else "Series"
    element = {Objects: "object", Structs: "struct", Masked: "masked"}.get(type(array))
    return array_type(element or label(array.dtype), len(shape_of(array)))


def _has_one_signature(cls: type) -> bool:
    if issubclass(cls, np.generic):
        return not issubclass(cls, np.datetime64 | np.timedelta64)
    return cls in SCALARS or issubclass(cls, list | ArrayRef)


def _elements(singles: list[FileArray | Objects]) -> list[Any]:
    unread = [each for each in singles if isinstance(each, FileArray)]
    read = iter(unread[0].read_all(unread) if unread else ())
    return [each.items[0] if isinstance(each, Objects) else next(read).reshape(()) for each in singles]
