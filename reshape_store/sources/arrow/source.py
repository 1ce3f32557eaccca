"""Parquet and Arrow files as sources. Each holds one table, which becomes the variable `data`."""

from collections.abc import Iterator
from typing import Any

from reshape_store.io.files import File, Seekable
from reshape_store.sources.arrow.arrays import pa
from reshape_store.sources.arrow.chunks import arrow_errors, spooled, table_entry
from reshape_store.sources.base import Group
from reshape_store.sources.session import Session

# The most rows of a Parquet column to decode at once. Its encodings can hide how large they are.
_MAX_ROWS = 1 << 16


class _TableSource:
    def __init__(self, file: File, session: Session) -> None:
        self._file = file
        self._session = session
        self._opened: Group | None = None

    def root(self) -> Group:
        return Group("group", ["data"], self._open)

    def _open(self, index: int) -> Group:
        if self._opened is None:
            with arrow_errors():
                self._opened = self._table()
        return self._opened

    def _table(self) -> Group:
        raise NotImplementedError


class ParquetSource(_TableSource):
    format = "parquet"

    def _table(self) -> Group:
        import pyarrow.parquet as pq

        whole, batch = pq.ParquetFile(Seekable(self._file)), self._session.budget.batch
        metadata, schema = whole.metadata, whole.schema_arrow
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]

        def read(column: int, chunk: int) -> Iterator[Any]:
            file = pq.ParquetFile(
                Seekable(self._file),
                metadata=metadata,
                buffer_size=batch,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            name, group = schema.names[column], groups[chunk]
            rows = min(_MAX_ROWS, max(1, batch * group.num_rows // max(1, group.total_byte_size)))
            for each in file.iter_batches(rows, [chunk], [name], use_threads=False):
                yield each.column(name)

        return table_entry(schema, [each.num_rows for each in groups], read, self._session)


class ArrowSource(_TableSource):
    """Arrow's IPC file format, also called Feather 2, and its streaming format."""

    format = "arrow"

    def _table(self) -> Group:
        if self._file.read(0, 6) != b"ARROW1":
            return spooled(pa.ipc.open_stream(Seekable(self._file)), self._session)

        def one_column(index: int) -> Any:
            options = pa.ipc.IpcReadOptions(included_fields=[index], use_threads=False)
            return pa.ipc.open_file(Seekable(self._file), options=options)

        def read(column: int, chunk: int) -> Iterator[Any]:
            batch = one_column(column).get_batch(chunk)
            batch.validate(full=True)
            yield batch.column(0)

        schema = pa.ipc.open_file(Seekable(self._file)).schema
        # The file's footer does not list the lengths of its batches.
        first = one_column(0) if len(schema) else None
        lengths = [len(first.get_batch(at)) for at in range(first.num_record_batches)] if first else []
        return table_entry(schema, lengths, read, self._session)
