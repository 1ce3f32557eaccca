"""A file's text, plain or gzipped, in blocks of whole lines."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import Any

from reshape_store.errors import Error
from reshape_store.io.files import File
from reshape_store.sources.session import Session

_GZIP = b"\x1f\x8b"
# The memory that parsing takes for each byte of text, at worst.
_PARSING_COST = 40


class _Sequential(io.RawIOBase):
    """A File as the standard library reads one."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._at = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(self._at, len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


class Text:
    def __init__(self, file: File, session: Session) -> None:
        self.path = file.path
        self._file = file
        self._session = session
        self._is_packed = file.read(0, 2) == _GZIP
        self._unpacked: gzip.GzipFile | None = None

    def read(self, offset: int, count: int) -> bytes:
        """Gzipped text is quick to read only in rising order, and from one thread."""
        if not self._is_packed:
            return self._file.read(offset, count)
        try:
            if self._unpacked is None or offset < self._unpacked.tell():
                packed = io.BufferedReader(_Sequential(self._file), self._session.budget.batch)
                self._unpacked = gzip.GzipFile(fileobj=packed)
            self._unpacked.seek(offset)
            return self._unpacked.read(count)
        except EOFError:
            raise Error(f"{self.path}: it is cut short: its gzip stream has no end") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise Error(f"{self.path}: its gzip stream is damaged: {error}") from None

    def blocks(self, size: int) -> Iterator[tuple[int, bytes]]:
        """Each with its offset. A block is longer than `size` where a line is."""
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
            self._session.require(
                (done - offset) * _PARSING_COST, f"the line at byte {offset:,}, which is read whole,"
            )
        if done > offset:
            yield offset, b"".join(waiting)
