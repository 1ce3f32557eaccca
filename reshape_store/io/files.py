"""Read files at any offset, from several threads, and count the reads.

Memory maps and file locks are not used, since both are unreliable on cluster filesystems.
"""

import contextlib
import functools
import io
import os
import resource
import stat
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from itertools import repeat
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

from reshape_store.errors import Error, failed, os_errors
from reshape_store.io.location import LocalPath, Location, as_location
from reshape_store.system.threads import parallel_for

# A large read is split into parallel reads of this size.
PIECE = 1 << 20
# The bytes that are written between two calls of `start_writeback`.
WRITEBACK = 8 << 20
_MAX_OPEN = 1024


def pieces(offset: int, buffer: memoryview, piece: int = PIECE) -> list[tuple[int, memoryview]]:
    """Split a read into (offset, buffer) jobs of at most `piece` bytes."""
    return [(offset + at, buffer[at : at + piece]) for at in range(0, len(buffer), piece)]


class Releasable(Protocol):
    def release(self) -> None:
        """Close the file until it is needed again."""


_kept_open: deque[weakref.ref[Releasable]] = deque()


def most_open_files() -> int:
    """How many files may be kept open for reading, and how many for writing: a quarter of `ulimit -n`."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MAX_OPEN if limit == resource.RLIM_INFINITY else min(_MAX_OPEN, limit // 4)


def keep_open(owner: Releasable) -> None:
    """Register that `owner` has opened a file. If too many are open, the earliest are released."""
    _kept_open.append(weakref.ref(owner))
    # Another thread may empty the queue. A lock could be inherited, held, by a forked child.
    with contextlib.suppress(IndexError):
        while len(_kept_open) > most_open_files():
            if earliest := _kept_open.popleft()():
                earliest.release()


class Version(NamedTuple):
    """What changes when an open file is written to or replaced."""

    size: int
    mtime_ns: int
    ctime_ns: int
    tag: int | str  # The inode, or a server's tag.


class File:
    """A regular file, open for reading from any thread."""

    # For bytes in a local file: its descriptor, and their offset in it.
    descriptor = -1
    start = 0
    # Whether a change since it was opened is certain to show, in `version` or as a failed read.
    shows_changes = True
    _closer: Callable[[], object] | None = None

    def __init__(self, path: Path) -> None:
        self._describe(LocalPath(path), 0)
        with os_errors(path, "open it"):
            # Without O_NONBLOCK, opening a pipe would wait for ever.
            self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            self._closer = weakref.finalize(self, os.close, self.descriptor)
            status = os.fstat(self.descriptor)
        if not stat.S_ISREG(status.st_mode):
            cause = "it is a folder" if stat.S_ISDIR(status.st_mode) else "it is not a regular file"
            raise Error(cause, file=path)
        os.set_blocking(self.descriptor, True)
        self.size = status.st_size

    @functools.cached_property
    def is_local(self) -> bool:
        return self.path.mount().is_local

    def _describe(self, path: Location, size: int) -> None:
        self.path = path
        self.size = size
        self.reads = 0
        self.bytes_read = 0
        self._counting = threading.Lock()

    def close(self) -> None:
        if self._closer:
            self._closer()

    def version(self) -> Version:
        """The file's current version."""
        try:
            status = os.fstat(self.descriptor)
        except OSError as error:
            raise failed(self.path, "read it", error) from error
        return Version(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)

    def read(self, offset: int, count: int) -> bytes:
        """Read up to `count` bytes; fewer only at the end of the file."""
        count = max(0, min(count, self.size - offset))
        try:
            data = os.pread(self.descriptor, count, offset)
        except OSError as error:  # A `with os_errors` would double a small read's cost.
            raise failed(self.path, "read it", error) from error
        self._count(len(data))
        if len(data) == count:
            return data
        rest = bytearray(count - len(data))
        self.read_into(offset + len(data), memoryview(rest))
        return data + rest

    def read_each(self, offsets: list[int], counts: list[int]) -> bytes:
        """Read many small ranges of a local file, and concatenate them."""
        positions = [self.start + offset for offset in offsets] if self.start else offsets
        with os_errors(self.path, "read it"):
            data = b"".join(map(os.pread, repeat(self.descriptor), counts, positions))
        self._count(len(data), len(counts))
        # A read may come back short without an error.
        return data if len(data) == sum(counts) else b"".join(map(self.read, offsets, counts))

    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill a buffer of bytes, or fail."""
        while buffer:
            try:
                count = os.preadv(self.descriptor, [buffer], offset)
            except OSError as error:
                raise failed(self.path, "read it", error) from error
            if not count:
                raise self._cut_short(offset + len(buffer))
            self._count(count)
            offset += count
            buffer = buffer[count:]

    def read_all(self, jobs: Iterable[tuple[int, memoryview]]) -> None:
        """Fill each buffer from its offset, in parallel."""
        parallel_for(lambda job: self.read_into(*job), jobs)

    def _cut_short(self, stop: int) -> Error:
        return Error(f"it ends before byte {stop:,}", file=self.path, hint="was it cut short?")

    def _count(self, count: int, reads: int = 1) -> None:
        with self._counting:
            self.reads += reads
            self.bytes_read += count


def start_writeback(file: BinaryIO, start: int, stop: int) -> None:
    """Start writing this range to the disk now, so that the final fsync is short."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)


def open_file(path: Location | Path) -> File:
    return as_location(path).open()


class Readable(Protocol):
    """Bytes that can be read at any offset, such as a `File`."""

    @property
    def size(self) -> int: ...

    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill the whole buffer, or raise."""


class Seekable(io.RawIOBase):
    """Bytes `start` to `stop` of a `Readable` as a Python file object, for libraries that need one."""

    def __init__(self, source: Readable, start: int = 0, stop: int | None = None) -> None:
        self._source = source
        self._start = start
        self._size = (source.size if stop is None else stop) - start
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        if (position := origins[whence] + offset) < 0:
            raise OSError("cannot seek to before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self._size - self._position)]
        if view:
            self._source.read_into(self._start + self._position, view)
        self._position += len(view)
        return len(view)

    def readall(self) -> bytes:
        """Read the rest with one call, where the base class would take 8 KB at a time."""
        return self.read(max(0, self._size - self._position)) or b""
