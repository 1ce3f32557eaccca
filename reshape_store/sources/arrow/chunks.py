"""Make entries of Arrow data that comes in chunks, such as row groups or record batches."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.records import INDEX
from reshape_store.columns.streams import Stream
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import offsets_of
from reshape_store.sources.arrow.arrays import (
    Position,
    add_categories,
    column_of,
    distinct_names,
    has_dictionaries,
    pa,
)
from reshape_store.sources.base import Group
from reshape_store.sources.session import Session

# Given the numbers of a column and of a chunk, yields consecutive arrays that hold its rows.
ReadChunk = Callable[[int, int], Iterable[Any]]


@contextmanager
def arrow_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        # pyarrow reports damage as an OSError without a number. One with a number is the system's.
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise UnreadableError(f"pyarrow cannot read it: {str(error).strip()}") from error


def table_entry(schema: Any, lengths: Sequence[int], read: ReadChunk, session: Session) -> Group:
    """Return a table whose columns are read one at a time. `lengths` has the number of rows in each chunk."""

    def open_column(index: int) -> Stream:
        field = schema.field(index)
        column = column_entry(field, lengths, functools.partial(read, index), session)
        is_text = pa.types.is_string(field.type) or pa.types.is_large_string(field.type)
        if levels != [field.name] or not is_text:
            return column
        # Nothing else tells row names from a column.
        name = INDEX if field.name == "__index_level_0__" else field.name
        return column.evolve(attrs={**column.attrs, INDEX: name})

    names, levels = distinct_names(schema.names), _pandas_index(schema)
    return Group("frame", names, open_column, ordered=True, source_type="Table", attrs=_attributes(schema))


def column_entry(
    field: Any, lengths: Sequence[int], read: Callable[[int], Iterable[Any]], session: Session
) -> Stream:
    edges = offsets_of(np.array(lengths, np.int64))

    def arrays(start: int, stop: int) -> Iterator[Any]:
        for chunk in np.flatnonzero((edges[:-1] < stop) & (edges[1:] > start)).tolist():
            at = int(edges[chunk])
            for array in read(chunk):
                first, last = max(start - at, 0), min(stop - at, len(array))
                step = max(1, session.budget.batch * len(array) // max(1, array.get_total_buffer_size()))
                for row in range(first, last, step):
                    yield array[row : min(row + step, last)]
                if (at := at + len(array)) >= stop:
                    return
            if at != edges[chunk + 1]:
                raise UnreadableError(f"its chunk {chunk} does not have the {lengths[chunk]:,} rows it lists")

    @functools.cache
    def categories() -> dict[Position, Any]:
        found: dict[Position, Any] = {}
        if has_dictionaries(field.type):
            for chunk in range(len(lengths)):
                for array in read(chunk):
                    add_categories(array, found)
            add_categories(pa.nulls(0, field.type), found)
        return found

    def batches(start: int, stop: int) -> Iterator[Column]:
        with arrow_errors():
            for array in arrays(start, stop) if start < stop else [pa.nulls(0, field.type)]:
                yield column_of(array, categories())

    return Stream(int(edges[-1]), batches, source_type=str(field.type), attrs=_attributes(field))


def spooled(reader: Any, session: Session) -> Group:
    """Copy a stream of record batches to a temporary file, and return its table.

    A stream can be read only once and does not know its length, and a variable needs both.
    """
    spill, lengths, extents = session.spill_file(), [], []
    for batch in reader:
        batch.validate(full=True)
        lengths.append(len(batch))
        # Each column is a stream of its own, so that it is read back without the others.
        for part in (batch.select([index]) for index in range(batch.num_columns)):
            start = spill.tell()
            with pa.ipc.new_stream(spill, part.schema) as writer:
                writer.write_batch(part)
            extents.append((spill.tell() - start, start))
    spill.flush()
    schema = reader.schema

    def read(column: int, chunk: int) -> Iterator[Any]:
        size, start = extents[chunk * len(schema) + column]
        data = bytearray()
        while len(data) < size:  # One call reads at most 2 GB.
            data += os.pread(spill.fileno(), size - len(data), start + len(data))
        return (batch.column(0) for batch in pa.ipc.open_stream(pa.py_buffer(data)))

    return table_entry(schema, lengths, read, session)


def _pandas_index(schema: Any) -> Any:
    """The names of the columns that pandas wrote for its index, or None."""
    try:
        return schema.pandas_metadata["index_columns"]
    except (TypeError, KeyError, ValueError, RecursionError):
        return None


def _attributes(described: Any) -> dict[str, str]:
    """Return the metadata of a schema or a field, as text."""
    pairs = (described.metadata or {}).items()
    return {
        key.decode(errors="surrogateescape"): text.decode(errors="surrogateescape") for key, text in pairs
    }
