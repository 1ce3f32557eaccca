"""Convert Arrow arrays to the batches that a source yields."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.choices import Absence, Categorical, Nullable, absent
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text, TextKind
from reshape_store.columns.records import Table
from reshape_store.columns.source_type import zoned_type
from reshape_store.columns.streams import mixed
from reshape_store.errors import UnreadableError
from reshape_store.extras import extra
from reshape_store.kernels.ranges import offsets_of

with extra("arrow", "reading Parquet or Arrow data"):
    import pyarrow
    import pyarrow.compute as pc

# The other modules import it from here, to get the message above.
pa = pyarrow

# The numbers of the children that lead to a nested array.
Position = tuple[int, ...]


def column_of(array: Any, categories: Mapping[Position, Any], at: Position = ()) -> Column:
    """Convert an array. `categories` has the values that each dictionary array in it is recoded to."""
    array = _decoded(array)
    if pa.types.is_null(array.type):
        return absent(len(array), Absence.MISSING)
    if pa.types.is_dictionary(array.type):
        return _categorical(array, categories[at])
    if array.null_count:
        is_null = array.is_null().to_numpy(zero_copy_only=False)
        present = column_of(array.drop_null(), categories, at)
        gaps = absent(array.null_count, Absence.MISSING)
        return mixed(len(array), [(np.flatnonzero(~is_null), present), (np.flatnonzero(is_null), gaps)])
    if not pa.types.is_nested(array.type):
        return _scalars(array)
    children = [column_of(each, categories, (*at, number)) for number, each in enumerate(_children(array))]
    if pa.types.is_struct(array.type):
        return Table(dict(zip(distinct_names([each.name for each in array.type]), children)), len(array))
    if pa.types.is_union(array.type):
        return mixed(len(array), zip(_rows_by_variant(array), children))
    if pa.types.is_map(array.type):
        offsets = array.offsets.to_numpy().astype(np.int64)
        pairs = Table(dict(zip(("keys", "values"), children)), len(children[0]))
        return Ragged(offsets - offsets[0], pairs, role="dict")
    return Ragged(offsets_of(pc.list_value_length(array).to_numpy().astype(np.int64)), children[0])


def distinct_names(names: Sequence[str]) -> Sequence[str]:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise UnreadableError(f"it has several columns named {twice!r}", hint="rename them")
    return names


def has_dictionaries(arrow_type: Any) -> bool:
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    return pa.types.is_dictionary(arrow_type) or any(
        has_dictionaries(arrow_type.field(at).type) for at in range(arrow_type.num_fields)
    )


def add_categories(array: Any, categories: dict[Position, Any], at: Position = ()) -> None:
    """Add the values of the dictionaries in an array to those known, since each batch may have its own."""
    array = _decoded(array)
    if pa.types.is_dictionary(array.type):
        own = _without_views(array.dictionary)
        known = categories.setdefault(at, own)
        if known.equals(own):
            return
        known = categories[at] = pa.concat_arrays([known, own.filter(pc.invert(pc.is_in(own, known)))])
        if array.type.ordered and (np.diff(pc.index_in(own, known).to_numpy()) < 0).any():
            raise UnreadableError(
                "its batches list their ordered categories in different orders",
                hint="give every batch the same categories",
            )
    elif pa.types.is_nested(array.type):
        for number, each in enumerate(_children(array)):
            add_categories(each, categories, (*at, number))


def _decoded(array: Any) -> Any:
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_run_end_encoded(array.type):
        array = pc.run_end_decode(array)
    return _without_views(array)


def _without_views(array: Any) -> Any:
    """Cast the view types of text, at any depth, because Arrow cannot filter or search them."""
    plain = _plain_type(array.type)
    return array if plain == array.type else array.cast(plain)


def _plain_type(arrow_type: Any) -> Any:
    if pa.types.is_struct(arrow_type):
        return pa.struct([each.with_type(_plain_type(each.type)) for each in arrow_type])
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type):
        return pa.large_list(_plain_type(arrow_type.value_type))
    if pa.types.is_fixed_size_list(arrow_type):
        return pa.list_(_plain_type(arrow_type.value_type), arrow_type.list_size)
    if pa.types.is_string_view(arrow_type):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(arrow_type) else arrow_type


def _children(array: Any) -> Iterator[Any]:
    """Yield the arrays inside a nested array, each cut to the values that its rows use."""
    if pa.types.is_struct(array.type):
        yield from map(array.field, range(array.type.num_fields))
    elif pa.types.is_union(array.type):
        for number, rows in enumerate(_rows_by_variant(array)):
            is_dense = array.type.mode == "dense"
            yield array.field(number).take(_buffer(array, 2, np.int32)[rows] if is_dense else rows)
    elif pa.types.is_map(array.type):
        pairs = array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()]
        yield from (pairs.field(0), pairs.field(1))
    else:
        yield array.flatten()


def _rows_by_variant(union: Any) -> list[Any]:
    codes = _buffer(union, 1, np.int8)
    return [np.flatnonzero(codes == code) for code in union.type.type_codes]


def _buffer(array: Any, number: int, dtype: Any, more: int = 0) -> Any:
    """Return the part of a buffer that belongs to an array's rows, and `more` elements after them."""
    if not len(array):
        return np.zeros(more, dtype)
    return np.frombuffer(array.buffers()[number], dtype, array.offset + len(array) + more)[array.offset :]


def _categorical(array: Any, values: Any) -> Column:
    own, indices = _without_views(array.dictionary), array.indices
    if not values.equals(own):
        indices = pc.index_in(own, values).take(indices)
    codes = indices.fill_null(0).to_numpy().astype(np.min_scalar_type(-max(1, len(values))))
    column = Categorical(codes, collect(column_of(values, {})), array.type.ordered)
    if not indices.null_count:
        return column
    return Nullable(indices.is_null().to_numpy(zero_copy_only=False).astype(np.uint8), column)


def _scalars(array: Any) -> Column:
    kind, types = array.type, pa.types
    if types.is_string(kind) or types.is_large_string(kind):
        return _text(array.cast(pa.large_string()), "string")
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
        return _text(array.cast(pa.large_binary()), "bytes")
    if types.is_decimal(kind):
        return _text(array.cast(pa.large_string()), "bigfloat" if kind.scale else "bigint")
    if types.is_time(kind):
        return Dense(array.cast(pa.time64("ns")).view(pa.int64()).to_numpy().view("m8[ns]"), meaning="time")
    if types.is_interval(kind):
        raise UnreadableError(f"its type, {kind}, has no array form", hint="cast it to a duration")
    numbers = Dense(array.to_numpy(zero_copy_only=False))
    if not (types.is_timestamp(kind) and kind.tz):
        return numbers
    zone = f"UTC{kind.tz}" if kind.tz[0] in "+-" else kind.tz
    return numbers.evolve(source_type=zoned_type(kind.unit, zone))


def _text(array: Any, kind: TextKind) -> Text:
    offsets = _buffer(array, 1, np.int64, more=1)
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    return Text(offsets - offsets[0], Dense(data), kind=kind)
