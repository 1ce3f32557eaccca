"""Convert columns to Arrow arrays, without copying where possible."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Shape
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Keyed, Table
from reshape_store.columns.sparse import Sparse
from reshape_store.errors import Error
from reshape_store.extras import extra
from reshape_store.integrations.columns import as_column, time_zone

with extra("arrow", "converting to Arrow"):
    import pyarrow

# Other adapters import it from here, to get the message about the extra.
pa = pyarrow

_ARROW_UNITS = ("s", "ms", "us", "ns")
_MAX_VARIANTS = 128


@dataclass(frozen=True, eq=False, repr=False)
class FlatUnion(Union):
    """A union that becomes a struct with a field for each variant, of which each row fills one.

    Without `names`, the variants have one Arrow type, and become one array of it.
    """

    names: tuple[str, ...]


def to_arrow(variable: Any) -> Any:
    """Convert a variable to a `pyarrow.Array`, or a table, record or keyed node to a `pyarrow.Table`.

    Numbers and text that are in memory are not copied if Arrow uses the same layout.
    """
    column = arrow_column(variable)
    if is_table(column):
        assert isinstance(column, Table)
        return pa.table({name: as_array(field) for name, field in column.fields.items()})
    array = as_array(column)
    return nested(array, column.source_shape) if column.source_shape else array


def arrow_column(variable: Any) -> Column:
    """Convert an argument to a column. A keyed node gives a table of its keys and values."""
    column = as_column(variable)
    if isinstance(variable, Keyed) and variable.rows is not None:
        return Table({"keys": as_column(variable.key_column, "a key"), "values": column}, len(column))
    return column


def is_table(column: Column) -> bool:
    """Whether a column becomes an Arrow table, and not an array."""
    return isinstance(column, Table) and bool(column.fields) and column.source_shape is None


def as_array(column: Column, start: int = 0, stop: int | None = None) -> Any:
    """Convert rows of a column to an Arrow array. Its type depends on the layout, never on the values."""
    try:
        array = _array(column.slice_rows(start, len(column) if stop is None else stop), None)
        array.validate(full=True)
    except (pa.ArrowInvalid, pa.ArrowIndexError, pa.ArrowNotImplementedError) as error:
        raise Error(
            f"Arrow cannot hold this {column.layout} variable: {error}", hint="use to_python"
        ) from None
    return array


def _array(column: Column, absent: NDArray[np.bool_] | None) -> Any:
    mask = None if absent is None else pa.array(absent)
    match column:
        case Dense():
            return _dense(column, absent)
        case Text():
            arrow_type = pa.large_binary() if column.kind == "bytes" else pa.large_string()
            parts = (_buffer(column.offsets), _buffer(column.items))
            return pa.Array.from_buffers(arrow_type, len(column), [_validity(absent), *parts])
        case Ragged(shapes=None):
            return pa.LargeListArray.from_arrays(column.offsets, _array(column.items, None), mask=mask)
        case Ragged(shapes=shapes) if shapes is not None:
            fields = {"shape": Dense(shapes), "values": column.evolve(shapes=None)}
            return _array(Table(fields, len(column)), absent)
        case Padded():
            return _array(column.as_ragged(), absent)
        case Sparse():
            entries = Table({"index": column.indices, "value": column.data}, len(column.data))
            return _array(Ragged(column.indptr, entries), absent)
        case Table():
            children = {name: _array(field, None) for name, field in column.fields.items()}
            arrow_type = pa.struct([(name, child.type) for name, child in children.items()])
            return pa.Array.from_buffers(
                arrow_type, len(column), [_validity(absent)], children=[*children.values()]
            )
        case Nullable(slots=Table() as values) if not values.fields:
            return (
                _array(values, _absent_rows(column, absent)) if values.source_type else pa.nulls(len(column))
            )
        case Nullable():
            return _array(column.slots, _absent_rows(column, absent))
        case Categorical():
            return _dictionary(column, absent)
        case FlatUnion():
            return _flat_union(column, absent)
        case Union():
            return _union(column, absent)
    raise TypeError(f"no layout is called {column.layout}")


def _dictionary(column: Categorical, absent: NDArray[np.bool_] | None) -> Any:
    codes, categories = pa.array(column.codes, mask=absent), as_array(column.categories)
    if 0 < categories.null_count < len(categories):
        # Parquet and pandas refuse a missing category, so its rows get a missing code.
        is_valid = np.asarray(categories.is_valid())
        renumbered = pa.array(np.cumsum(is_valid) - is_valid, codes.type, mask=~is_valid)
        codes, categories = renumbered.take(codes), categories.drop_null()
    return pa.DictionaryArray.from_arrays(codes, categories, ordered=column.ordered)


def _absent_rows(column: Nullable, outer: NDArray[np.bool_] | None) -> NDArray[np.bool_]:
    own: NDArray[np.bool_] = np.asarray(column.mask) != 0
    return own if outer is None else own | outer


def _dense(column: Dense, absent: NDArray[np.bool_] | None) -> Any:
    block, shape = np.ascontiguousarray(column), column.shape
    if block.dtype.kind == "c":
        block, shape = block.view(block.real.dtype), (*shape, 2)
    if column.meaning in ("int128", "uint128"):
        # Arrow's only integers that wide are decimals of 256 bits.
        shape, halves = shape[:-1], block.reshape(-1, 2)
        wide = np.zeros((len(halves), 4), np.uint64)
        wide[:, :2] = halves
        if column.meaning == "int128":
            wide[halves[:, 1] >= 2**63, 2:] = 2**64 - 1
        buffers = [_validity(absent if len(shape) == 1 else None), _buffer(wide)]
        flat = pa.Array.from_buffers(pa.decimal256(39, 0), len(wide), buffers)
    else:
        flat = _numbers(block.reshape(-1), column.meaning == "time", absent if len(shape) == 1 else None)
        if pa.types.is_timestamp(flat.type) and (zone := time_zone(column)):
            flat = flat.view(pa.timestamp(flat.type.unit, zone))
    return nested(flat, shape, absent)


def _numbers(values: NDArray[Any], is_time: bool, absent: NDArray[np.bool_] | None) -> Any:
    if values.dtype.kind not in "mM":
        return pa.array(values, mask=absent)
    # Given a mask, Arrow takes NaT for a number.
    mask = None if absent is None else absent | np.isnat(values)
    array = pa.array(_in_arrows_unit(values, is_time), mask=mask)
    return array.view(pa.time64("ns")) if is_time else array


def _in_arrows_unit(values: NDArray[Any], is_time: bool) -> NDArray[Any]:
    """Convert times to a unit that Arrow supports, and raise if that changes any."""
    # Arrow would ignore the 10 of `datetime64[10ms]`, and both it and NumPy overflow silently.
    kind, unit = values.dtype.kind, np.datetime_data(values.dtype)[0]
    if kind == "M" and unit in ("Y", "M", "W", "D"):
        unit = "D"
    elif unit in ("W", "D", "h", "m"):
        unit = "s"
    elif unit not in _ARROW_UNITS:
        raise pa.ArrowInvalid(f"it has no exact form for {values.dtype}")
    found = values.astype(f"{kind}8[{'ns' if is_time else unit}]", copy=False)
    is_exact = found is values or np.array_equal(found.astype(values.dtype), values, equal_nan=True)
    # Arrow's dates have 32 bits.
    if not is_exact or (unit == "D" and (abs(found[~np.isnat(found)].view(np.int64)) >= 2**31).any()):
        raise pa.ArrowInvalid(f"some of its {values.dtype} values are out of range")
    return found


def nested(flat: Any, shape: Shape, absent: NDArray[np.bool_] | None = None) -> Any:
    for axis in range(len(shape) - 1, 0, -1):
        arrow_type, validity = pa.list_(flat.type, shape[axis]), _validity(absent if axis == 1 else None)
        flat = pa.Array.from_buffers(arrow_type, math.prod(shape[:axis]), [validity], children=[flat])
    return flat


def _union(column: Union, absent: NDArray[np.bool_] | None) -> Any:
    if len(column.variants) > _MAX_VARIANTS or len(column) >= 2**31:
        raise pa.ArrowInvalid(f"its unions have at most {_MAX_VARIANTS} types and 2^31 rows")
    tags, index, children = np.asarray(column.tags), np.asarray(column.index), []
    for tag, variant in enumerate(column.variants):
        # A union has no mask of its own in Arrow. A slice has each variant's rows in order.
        children.append(_array(variant, None if absent is None else absent[tags == tag]))
    return pa.UnionArray.from_dense(pa.array(tags, pa.int8()), pa.array(index, pa.int32()), children)


def _flat_union(column: FlatUnion, absent: NDArray[np.bool_] | None) -> Any:
    tags, index = np.asarray(column.tags), np.asarray(column.index)
    children = [_array(variant, None) for variant in column.variants]
    if not column.names:
        starts = np.cumsum([0, *map(len, children)])
        return pa.concat_arrays(children).take(pa.array(starts[tags] + index, mask=absent))
    tags = tags if absent is None else np.where(absent, -1, tags)
    fields = [child.take(pa.array(index, mask=tags != tag)) for tag, child in enumerate(children)]
    return pa.StructArray.from_arrays(fields, column.names, mask=None if absent is None else pa.array(absent))


def _buffer(values: Any) -> Any:
    return pa.py_buffer(np.ascontiguousarray(values))


def _validity(absent: NDArray[np.bool_] | None) -> Any:
    return None if absent is None else _buffer(np.packbits(~absent, bitorder="little"))
