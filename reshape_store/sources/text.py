"""What the text formats share: a file, plain or gzipped, in blocks of whole lines, and their tokens."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import TypeVar

import numpy as np

from reshape_store.errors import Error
from reshape_store.io.files import File, Seekable
from reshape_store.kernels.numerals import MAX_LENGTH, Flags
from reshape_store.kernels.ranges import Bytes, Indices
from reshape_store.sources.session import Session
from reshape_store.system.threads import prefetch

_GZIP = b"\x1f\x8b"
# The memory that parsing takes for each byte of text, at worst.
_PARSING_COST = 40
# Larger blocks are slower: their arrays leave the processor's cache.
_BLOCK = 512 << 10
_SHOWN = 40

T = TypeVar("T")


class BadTokenError(Exception):
    """A token is not valid in its format. `line` counts from 0 within the block."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(line, cause)
        self.line = line
        self.cause = cause

    def describe(self, first_line: int) -> str:
        """The cause with the line's number in the file, given that of the block's first line."""
        return f"line {first_line + self.line}: {self.cause}"


class TextFile:
    """A file of text, plain or gzipped."""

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

    def blocks(self, session: Session) -> Iterator[tuple[int, bytes]]:
        """Yield blocks of whole lines, each after its offset. A long line makes a larger block."""
        if self.read(0, 2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise Error("it is UTF-16 or UTF-32 text", file=self.path, hint="save it as UTF-8")
        waiting: list[bytes] = []
        offset = done = 0
        while chunk := self.read(done, max(_block_size(session), len(codecs.BOM_UTF8))):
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


def _block_size(session: Session) -> int:
    return min(_BLOCK, session.budget.batch)


def in_order(jobs: Iterable[tuple[int, Callable[[], T]]], session: Session) -> Iterator[T]:
    """Run (block size, job) pairs and yield the results. Long lines are parsed singly, to fit in memory."""
    for is_long, alike in groupby(jobs, lambda job: job[0] > 2 * _block_size(session)):
        yield from prefetch((job for _, job in alike), 0 if is_long else session.budget.threads)


def with_line_feeds(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


def with_margins(block: bytes) -> Bytes:
    """A block as an array, with a last line feed and the spaces that parsing numbers needs around it."""
    return np.frombuffer(b"".join([b" " * MAX_LENGTH, block, b"\n    "]), np.uint8)


def tokens_between(is_gap: Flags) -> tuple[Indices, Indices]:
    """The starts and stops of the runs that are not gaps. The text starts and ends with a gap."""
    edges = np.flatnonzero(is_gap[1:] != is_gap[:-1])
    return edges[0::2] + 1, edges[1::2] + 1


def bad_token(text: Bytes, start: int, stop: int, cause: str) -> BadTokenError:
    """An error that quotes a token of a block."""
    word = text[start : min(stop, start + _SHOWN)].tobytes().decode(errors="backslashreplace")
    if stop - start > MAX_LENGTH:
        cause += f" (a number has at most {MAX_LENGTH} characters)"
    shown = f"{word!r}..." if stop - start > _SHOWN else repr(word)
    return BadTokenError(int(np.count_nonzero(text[:start] == ord("\n"))), f"{shown} {cause}")
