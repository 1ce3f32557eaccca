"""Hand a variable over as a stream of Arrow batches, in types that Polars and DuckDB accept."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from reshape_store.columns.arrays import BLOCK, blocks, mapped
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Table
from reshape_store.integrations.arrow import FlatUnion, arrow_column, as_array, is_table, nested, pa
from reshape_store.integrations.columns import row_count, row_width
from reshape_store.integrations.partition import batches

# The source types that are nothing but numbers. An enum is stored as integers too, and means something else.
_NUMBER_TYPE = re.compile(r"((u?int|float)\d*)?", re.IGNORECASE)


def stream_column(variable: Any) -> Column:
    """Convert an argument to a column whose batches all have one Arrow type, which holds no union."""
    return _without_unions(arrow_column(variable))


def record_batches(variable: Any, batch_size: int = BLOCK, name: str = "values") -> Any:
    """Return a `pyarrow.RecordBatchReader` that reads about `batch_size` bytes of a variable at a time.

    A variable that is not a table becomes the one column `name`. The types are those of `to_arrow`, except
    that there are no unions, that ordered categories have the metadata of a Polars enum, and that a type
    which DuckDB or Polars refuses becomes a wider one.
    """
    column = stream_column(variable)
    schema = empty_batch(column, name).schema
    parts = (_batch(column, each, schema) for each in _arrays(column, batch_size))
    return pa.RecordBatchReader.from_batches(schema, parts)


def empty_batch(column: Column, name: str = "values") -> Any:
    """Return a batch of no rows, which has the schema and the categories of `record_batches`."""
    array = _rows(column, 0, 0)
    field = _field(name, array)
    return _batch(column, array, pa.schema(list(field.type) if is_table(column) else [field]))


def c_stream(variable: Any, requested_schema: object) -> object:
    """Implement `__arrow_c_stream__`."""
    column = stream_column(variable)
    if is_table(column):
        return record_batches(column).__arrow_c_stream__(requested_schema)
    from reshape_store.integrations.arrow_column_stream import only_column  # cffi is slow to load.

    # The interface lets a producer ignore the requested schema. The consumer then casts.
    return only_column(record_batches(column, name="").__arrow_c_stream__())


def c_array(variable: Any, requested_schema: object) -> tuple[object, object]:
    """Implement `__arrow_c_array__`."""
    column = stream_column(variable)
    array = _rows(column, 0, row_count(column))
    field = _field("", array)
    schema, values = _cast(array, field.type).__arrow_c_array__(requested_schema)
    return field.__arrow_c_schema__() if requested_schema is None else schema, values


def c_schema(variable: Any) -> object:
    """Implement `__arrow_c_schema__`. Of the libraries that take the rows, only DuckDB calls it."""
    array = _rows(stream_column(variable), 0, 0)
    warn_of_lost_order("", array)
    return _field("", array).__arrow_c_schema__()


def warn_of_lost_order(path: str, array: Any) -> None:
    """Warn of ordered categories that DuckDB would compare wrongly, since it goes by their values."""
    if pa.types.is_struct(array.type):
        for at, field in enumerate(array.type):
            warn_of_lost_order(f"{path}.{field.name}" if path else field.name, array.field(at))
    elif pa.types.is_large_list(array.type) or pa.types.is_fixed_size_list(array.type):
        warn_of_lost_order(path, array.values)
    elif pa.types.is_dictionary(array.type) and array.type.ordered:
        labels = array.dictionary.drop_null()
        if pa.types.is_nested(labels.type) or not labels.equals(labels.sort()):
            is_text = pa.types.is_large_string(labels.type)
            warnings.warn(
                f"DuckDB compares and sorts the ordered categories of {path or 'the column'!r} by their "
                f"values, not in their order; {'query rs.to_duckdb(...)' if is_text else 'use their codes'}",
                stacklevel=2,
            )


def _batch(column: Column, array: Any, schema: Any) -> Any:
    parts = array.flatten() if is_table(column) else [array]
    return pa.RecordBatch.from_arrays(list(map(_cast, parts, schema.types)), schema=schema)


def _arrays(column: Column, batch_size: int) -> Iterator[Any]:
    for rows in batches(column, batch_size):
        yield _rows(column, rows.start, rows.stop)


def _rows(column: Column, start: int, stop: int) -> Any:
    width = row_width(column)
    array = as_array(column, start * width, stop * width)
    return nested(array, (stop - start, *column.source_shape[1:])) if column.source_shape else array


def _cast(array: Any, arrow_type: Any) -> Any:
    return array if array.type == arrow_type else array.cast(arrow_type)


def _field(name: str, array: Any) -> Any:
    """Describe an array. A type that DuckDB or Polars refuses becomes a wider one."""
    arrow_type, metadata = array.type, None
    if pa.types.is_struct(arrow_type):
        arrow_type = pa.struct([_field(each.name, array.field(at)) for at, each in enumerate(arrow_type)])
    elif pa.types.is_large_list(arrow_type) or getattr(arrow_type, "list_size", None) == 0:
        # Polars cannot read a list whose fixed size is 0 from a file.
        arrow_type = pa.large_list(_field("item", array.values))
    elif pa.types.is_fixed_size_list(arrow_type):
        arrow_type = pa.list_(_field("item", array.values), arrow_type.list_size)
    elif pa.types.is_dictionary(arrow_type):
        metadata = _polars_enum(array.dictionary) if arrow_type.ordered else None
        values = _field("", array.dictionary).type
        arrow_type = pa.dictionary(arrow_type.index_type, values, arrow_type.ordered)
    elif pa.types.is_float16(arrow_type):
        arrow_type = pa.float32()
    elif pa.types.is_decimal256(arrow_type):
        arrow_type = pa.large_string()
    return pa.field(name, arrow_type, metadata=metadata)


def _polars_enum(categories: Any) -> dict[bytes, bytes] | None:
    """Return the metadata that makes Polars keep the order of categories. It ignores Arrow's own flag."""
    if not pa.types.is_large_string(categories.type):
        return None
    names = [each.encode() for each in categories.drop_null().unique().to_pylist()]
    return {b"_PL_ENUM_VALUES2": b"".join(b"%d;%b" % (len(each), each) for each in names)}


def _without_unions(column: Column) -> Column:
    """Mark each union to be flattened. Its form is chosen here, so that all batches have the same."""
    match column:
        case FlatUnion():
            return column
        case Union():
            return _flattened(column, tuple(map(_without_unions, column.variants)))
        case Ragged():
            return column.evolve(items=_without_unions(column.items))
        case Table():
            return column.evolve(fields={name: _without_unions(each) for name, each in column.fields.items()})
        case Nullable():
            return column.evolve(slots=_without_unions(column.slots))
        case Categorical():
            return column.evolve(categories=_without_unions(column.categories))
    return column


def _flattened(union: Union, variants: tuple[Column, ...]) -> FlatUnion:
    names: list[str] = []
    if numbers := _as_one_dtype(variants):
        variants = numbers
    elif not all(isinstance(each, Text) and each.kind in ("string", "symbol", "char") for each in variants):
        for each in variants:
            name = str(each.type_name or each.layout)
            # DuckDB ignores the case of a field's name.
            while name.lower() in map(str.lower, names):
                name += "_"
            names.append(name)
    return FlatUnion(union.tags, union.index, variants, tuple(names), source_shape=union.source_shape)


def _as_one_dtype(variants: tuple[Column, ...]) -> tuple[Column, ...] | None:
    """Return the variants in one dtype, if all are real numbers and it holds every one of them exactly."""
    arrays = [
        each.block
        for each in variants
        if isinstance(each, Dense)
        and each.block.ndim == 1
        and each.dtype.kind in "iuf"
        and _NUMBER_TYPE.fullmatch(each.source_type)
    ]
    if len(arrays) < len(variants):
        return None
    dtype = np.result_type(*(each.dtype for each in arrays))
    for array in arrays:
        may_round = dtype.kind == "f" and array.dtype.kind in "iu" and array.dtype.itemsize == 8
        if may_round and any(max(-int(part.min()), int(part.max())) > 2**53 for part in blocks(array)):
            return None
    return tuple(Dense(mapped(each, lambda part: part.astype(dtype), dtype)) for each in arrays)
