"""Make entries of Python objects that have Arrow's PyCapsule interface."""

from typing import Any

from reshape_store.sources.arrow.arrays import pa
from reshape_store.sources.arrow.chunks import arrow_errors, column_entry, spooled, table_entry
from reshape_store.sources.base import Entry
from reshape_store.sources.session import Session


@arrow_errors()
def arrow_entry(value: Any, session: Session) -> Entry:
    """Return a table or a column. pyarrow's own tables and arrays are read in place."""
    if isinstance(value, pa.Table | pa.RecordBatch):
        table = pa.table(value)
        parts = table.to_batches()
        return table_entry(table.schema, list(map(len, parts)), lambda at, chunk: [parts[chunk][at]], session)
    if not hasattr(value, "__arrow_c_stream__"):
        value = pa.chunked_array([pa.array(value)])
    elif not isinstance(value, pa.ChunkedArray):
        try:
            reader = pa.RecordBatchReader.from_stream(value)
        except pa.ArrowInvalid:
            # It is a stream of one column, which pyarrow can only take whole.
            value = pa.chunked_array(value)
        else:
            with reader:
                return spooled(reader, session)
    chunks = value.chunks
    return column_entry(pa.field("", value.type), list(map(len, chunks)), lambda at: [chunks[at]], session)
