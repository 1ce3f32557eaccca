"""Sort values into groups that can each be one column with no union."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from reshape_store.kernels.ranges import Indices, offsets_of
from reshape_store.sources.python.dtypes import label
from reshape_store.sources.python.normal import SCALARS
from reshape_store.sources.python.packed import Container, Packed
from reshape_store.sources.python.placeholders import (
    ArrayRef,
    FileArray,
    Frame,
    Masked,
    Objects,
    Series,
    Structs,
)

# Dictionaries are a table if they have at most this many sets of keys, each of at most this many.
_MAX_KEY_SETS = 8
MAX_FIELDS = 256
_UNTYPED_EMPTY = ("float64", 1)
# The type is the signature of these.
_SIMPLE = frozenset({*SCALARS, list})


def signature_of(value: Any) -> Any:
    """A key that is equal for normal values that can be rows of one column with no union."""
    if (cls := type(value)) in _SIMPLE:
        return cls
    if cls is tuple:
        return (tuple, "record", len(value)) if is_record(value) else tuple
    if cls is Container:
        return value.cls
    if isinstance(value, ArrayRef):
        return label(value.table.dtype), value.table.rank
    if isinstance(value, np.generic):
        return float if cls is np.float64 else (value.dtype,)
    if isinstance(value, np.ndarray | FileArray):
        return label(value.dtype), len(value.shape)
    if isinstance(value, Objects | Structs | Masked):
        return cls, len(shape_of(value))
    return cls


def is_record(value: tuple[Any, ...]) -> bool:
    """Whether a tuple has fields of different types. Otherwise it is a sequence, of any length."""
    if not 1 < len(value) <= MAX_FIELDS:
        return False
    return len({tuple if type(each) is tuple else signature_of(each) for each in value}) > 1


def shape_of(array: Any) -> tuple[int, ...]:
    match array:
        case ArrayRef():
            return array.table.array(array).shape
        case Masked():
            return shape_of(array.data)
        case Frame() | Series():
            return (array.length,)
    return tuple(array.shape)


def numbered(values: Sequence[Any]) -> tuple[list[Any], Indices]:
    """The distinct values, which must be hashable, and for each value its index among them."""
    if isinstance(values, Packed):
        of_nodes, node_codes = values.distinct_values()
        found, codes = numbered(of_nodes)
        return found, codes.take(node_codes)
    numbers = dict(zip(dict.fromkeys(values), itertools.count()))
    return list(numbers), np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))


def groups_of(values: Sequence[Any]) -> list[Indices]:
    """The rows of each signature among values in normal form, in the order of their first rows."""
    signatures, codes = numbered(list(map(signature_of, values)))
    groups = dict(zip(signatures, _rows_by_code(codes)))
    typed = _typed_vector(signatures)
    if typed and not any(shape_of(values[at])[0] for at in groups[_UNTYPED_EMPTY].tolist()):
        groups[typed] = np.union1d(groups[typed], groups.pop(_UNTYPED_EMPTY))
    return list(groups.values())


def packed_groups(values: Packed, *, only_scalars: bool) -> list[tuple[Indices, Any]] | None:
    """Like `groups_of`, with an example of each group. None if some group cannot be read in bulk."""
    if (found := values.examples()) is None:
        return None
    examples, codes = found
    if only_scalars and not all(type(each) in SCALARS or isinstance(each, np.generic) for each in examples):
        return None
    signatures = list(map(signature_of, examples))
    if len(set(signatures)) < len(signatures):
        return None
    by_signature = dict(zip(signatures, _rows_by_code(codes)))
    if _typed_vector(signatures) and not values[by_signature[_UNTYPED_EMPTY]].ranges.total:
        return None
    groups = []
    for rows, example in zip(by_signature.values(), examples):
        if type(example) is not tuple:
            groups.append((rows, example))
            continue
        if (widths := _record_widths(values[rows])) is None:
            return None
        for alike in _rows_by_code(widths):
            if len(alike):
                first = values[int(rows[alike[0]])] if widths[alike[0]] else ()
                groups.append((rows[alike], first.unpacked() if type(first) is Container else first))
    return sorted(groups, key=lambda group: int(group[0][0]))


def key_sets(
    names: list[str], codes: Indices, offsets: Indices, *, is_limited: bool
) -> list[tuple[list[str], Indices, Indices]] | None:
    """Group dictionaries by their sets of keys. None if they make no table. `codes` gives each key's name.

    A group is its names, in the order of its first row; its rows; and the position of each key of each row.
    """
    lengths = np.diff(offsets)
    groups: list[tuple[list[str], Indices, Indices]] = []
    if is_limited and lengths.max() > MAX_FIELDS:
        return None
    is_left, field_of = np.ones(len(lengths), bool), np.full(len(names), -1)
    while is_left[first := is_left.argmax()]:
        own = codes[offsets[first] : offsets[first + 1]]
        if len(set(own.tolist())) < len(own) or (is_limited and len(groups) == _MAX_KEY_SETS):
            return None
        rows, order = np.flatnonzero(is_left & (lengths == len(own))), np.arange(len(own))
        positions = offsets[rows, None] + order
        if not ((found := codes.take(positions)) == own).all():
            field_of[own] = order
            fields = field_of.take(found)
            field_of[own] = -1
            fits = (np.sort(fields) == order).all(axis=1)
            rows = rows[fits]
            positions = offsets[rows, None] + np.argsort(fields[fits])
        is_left[rows] = False
        groups.append(([names[code] for code in own.tolist()], rows, positions))
    return groups


def _rows_by_code(codes: Indices) -> list[Indices]:
    if not codes.any():
        return [np.arange(len(codes))]
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes))[:-1])


def _typed_vector(signatures: list[Hashable]) -> Hashable:
    """The signature that empty float64 vectors may take: that is only the default type of np.array([])."""
    vectors = [key for key in signatures if isinstance(key, tuple) and key[1:] == (1,)]
    if len(vectors) != 2 or _UNTYPED_EMPTY not in vectors:
        return None
    vectors.remove(_UNTYPED_EMPTY)
    return vectors[0] if isinstance(vectors[0][0], str) else None


def _record_widths(tuples: Packed) -> Indices | None:
    """The length of each tuple that `is_record`, and 0 for the others."""
    offsets = tuples.ranges.offsets
    if (found := tuples.items().examples()) is None:
        return None
    codes = numbered(list(map(signature_of, found[0])))[1].take(found[1])
    # How often the signature has changed, up to each item.
    changes, lengths = offsets_of(codes[1:] != codes[:-1]), np.diff(offsets)
    varies = changes.take(offsets[1:] - 1, mode="clip") != changes.take(offsets[:-1], mode="clip")
    return np.where(varies & (lengths > 1) & (lengths <= MAX_FIELDS), lengths, 0)
