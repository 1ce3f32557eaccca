"""A file's text, plain or gzipped, in blocks of whole lines."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator

from reshape_store.errors import Error
from reshape_store.io.files import File, Seekable
from reshape_store.sources.session import Session

_GZIP = b"\x1f\x8b"
# The memory that parsing takes for each byte of text, at worst.
_PARSING_COST = 40


class Text:
    def __init__(self, file: File, buffer_size: int) -> None:
        self.path = file.path
        self._file = file
        self._buffer_size = buffer_size
        self._is_gzipped = file.read(0, 2) == _GZIP
        self._gzip: gzip.GzipFile | None = None

    def read(self, offset: int, count: int) -> bytes:
        """Read some of the text. If it is gzipped, use one thread, and go forwards to be quick."""
        if not self._is_gzipped:
            return self._file.read(offset, count)
        try:
            if self._gzip is None or offset < self._gzip.tell():
                compressed = io.BufferedReader(Seekable(self._file), self._buffer_size)
                self._gzip = gzip.GzipFile(fileobj=compressed)
            self._gzip.seek(offset)
            return self._gzip.read(count)
        except EOFError:
            raise Error("it is cut short: its gzip stream has no end", file=self.path) from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise Error(f"its gzip stream is damaged: {error}", file=self.path) from None

    def blocks(self, size: int, session: Session) -> Iterator[tuple[int, bytes]]:
        """Yield blocks of whole lines, each after its offset. A long line makes a block exceed `size`."""
        waiting: list[bytes] = []
        offset = done = 0
        while chunk := self.read(done, max(size, len(codecs.BOM_UTF8))):
            done += len(chunk)
            if done == len(chunk) and chunk.startswith(codecs.BOM_UTF8):
                chunk, offset = chunk[len(codecs.BOM_UTF8) :], len(codecs.BOM_UTF8)
            # A carriage return at the very end may be half of a line end.
            if end := (chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1):
                block, waiting = b"".join([*waiting, chunk[:end]]), []
                yield offset, block
                offset += len(block)
            waiting.append(chunk[end:])
            session.require(
                (done - offset) * _PARSING_COST, f"the line at byte {offset:,}, which is read whole,"
            )
        if done > offset:
            yield offset, b"".join(waiting)
