"""Read a store's data files: the bytes that its root describes, or an error.

Nothing is mapped. `cp` truncates a file before it overwrites it, which kills a process that has it mapped
with SIGBUS, and afterwards changes the rows that the process already holds.
"""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import google_crc32c
import numpy as np

from reshape_store.errors import Error
from reshape_store.io.files import File, Version, keep_open, open_file
from reshape_store.io.location import Location
from reshape_store.kernels.ranges import Bytes
from reshape_store.store.footer import Footer, longest_footer, parse_footer
from reshape_store.store.manifest import DataFile

_PIECE = 4 << 20

# Bytes that were read, and their offset in the file.
Run = tuple[int, Bytes]
T = TypeVar("T")


class Folder:
    """The data files of one store.

    `check_root` raises if the store was replaced. `opened_ns` is the time at which its root was read.
    """

    def __init__(
        self, path: Location, check_root: Callable[[], None] | None = None, opened_ns: int | None = None
    ) -> None:
        self.path = path
        self._check_root = check_root
        self._opened_ns = opened_ns
        self._files: dict[str, StoredFile] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self.path, self._check_root, self._opened_ns)

    @functools.cached_property
    def is_local(self) -> bool:
        return self.path.mount().kind in ("local", "memory")

    def file(self, name: str, listed: DataFile, slots: int) -> "StoredFile":
        """`slots` is the number of chunks that a shard has room for, or 0 if the file is not a shard."""
        return self._files.get(name) or self._files.setdefault(
            name, StoredFile(self.path / name, listed, slots, self._check_root, self._opened_ns)
        )

    def close(self) -> None:
        for file in self._files.values():
            file.release()


class StoredFile:
    """One data file. It is matched with the root before it is read, and again whenever it has changed."""

    def __init__(
        self,
        path: Location,
        listed: DataFile,
        slots: int,
        check_root: Callable[[], None] | None,
        opened_ns: int | None,
    ) -> None:
        self.path = path
        self.size, self._checksum = listed
        self._slots = slots
        self._check_root = check_root or (lambda: None)
        self._opened_ns = opened_ns
        self._file: File | None = None
        self._matched: Version | None = None  # The version that was found to be the root's.
        self._footer = Footer(np.array([0, self.size]), np.array([0, self._checksum]))
        self._locks: dict[int, threading.RLock] = {}

    def release(self) -> None:
        """The file closes once no thread is reading it, and is opened again when it is needed."""
        self._file = None

    @property
    def has_chunk_checksums(self) -> bool:
        return self._known_footer().sums is not None

    def read(self, offset: int, count: int) -> bytes:
        """For less than a chunk, which has no checksum of its own."""
        file, matched = self._file, self._matched
        if file and matched and file.shows_changes:
            try:
                data = file.read(offset, count)
                if file.version() == matched and len(data) == count:
                    return data
            except Error:
                pass  # The slower way below finds the cause.
        buffer = np.empty(count, np.uint8)
        self.read_into(offset, buffer)
        return buffer.tobytes()

    def read_each(self, offsets: list[int], counts: list[int]) -> bytes:
        """Many small ranges of a local file, end to end."""
        return self._unchanged(lambda file: file.read_each(offsets, counts))

    def read_into(self, offset: int, buffer: Bytes, chunks: range = range(0)) -> None:
        """Fill a buffer, and check these chunks. Any part of them that lies outside it is read too."""
        if not self._slots and len(buffer) == self.size:
            file = self._open()
            self._explained(lambda: file.read_into(0, buffer.data))
            self._check_file(file, [(0, buffer)])
            return

        def read(file: File) -> None:
            file.read_into(offset, buffer.data)
            bounds, sums = self._footer
            checked = chunks
            if not file.shows_changes:
                # Only a checksum can tell that these bytes are not another store's.
                first, last = np.searchsorted(bounds[1:-1], [offset, offset + len(buffer) - 1], "right")
                checked = range(first, last + 1)
                if sums is None:
                    self._check_root()
            if checked and sums is not None:
                if checked.stop >= len(bounds):
                    self._refuse("it lacks a chunk")
                start, stop = int(bounds[checked.start]), int(bounds[checked.stop])
                found = _extended(int(sums[checked.start]), file, start, stop, [(offset, buffer)])
                if found != sums[checked.stop]:
                    self._refuse("a chunk does not match its checksum")

        self._unchanged(read)

    def read_chunk(self, slot: int) -> Bytes:
        """A chunk as it is stored, checked."""
        bounds = self._known_footer().bounds
        if slot + 1 >= len(bounds):
            self._refuse("it lacks a chunk")
        chunk = np.empty(bounds[slot + 1] - bounds[slot], np.uint8)
        self.read_into(int(bounds[slot]), chunk, range(slot, slot + 1))
        return chunk

    def check_whole(self, runs: Sequence[Run]) -> None:
        """Check the file against the root. `runs` are parts of it that were already read, in order."""
        self._check_file(self._open(), runs)

    def _known_footer(self) -> Footer:
        if self._slots and not self._matched:
            self._match(self._open())
        return self._footer

    def _unchanged(self, read: Callable[[File], T]) -> T:
        """The result of a read during which the file stayed the one that the root describes."""
        file = self._open()
        matched = self._matched or self._match(file)
        while True:
            result = self._explained(lambda: read(file))
            if self._explained(file.version) == matched:
                return result
            matched = self._match(file)

    def _open(self) -> File:
        file = self._file
        if file:
            return file
        with self._lock():
            file = self._file
            if not file:
                file = self._explained(lambda: open_file(self.path))
                self._check_size(file.size)
                self._file = file
                keep_open(self)
            return file

    def _match(self, file: File) -> Version:
        """Raise unless the file, as it is now, is the root's. Most often its footer can tell."""
        with self._lock():
            version, before = self._explained(file.version), self._matched
            if version == before:
                return version
            self._check_size(version.size)
            if self._slots:
                self._footer = self._read_footer(file)
            if self._footer.sums is None:
                self._check_root()
                is_suspect = before is not None or self._is_after_opening(version.ctime_ns)
            else:
                # A file that is being overwritten in place may still end in the old footer.
                is_written = before is not None and before.mtime_ns != version.mtime_ns
                is_suspect = is_written or self._is_after_opening(version.mtime_ns)
            if is_suspect or not self._slots:
                self._check_file(file, [])
            self._matched = version
            return version

    def _is_after_opening(self, time_ns: int) -> bool:
        return self._opened_ns is not None and time_ns > self._opened_ns

    def _read_footer(self, file: File) -> Footer:
        count = min(self.size, longest_footer(self._slots))
        tail = self._explained(lambda: file.read(self.size - count, count))
        footer = parse_footer(tail, self._slots, self.size, self._checksum)
        return footer or self._refuse("its index does not match its checksum")

    def _check_size(self, size: int) -> None:
        if size != self.size:
            self._refuse(f"it has {size:,} bytes, not {self.size:,}")

    def _check_file(self, file: File, runs: Sequence[Run]) -> None:
        if self._explained(lambda: _extended(0, file, 0, self.size, runs)) != self._checksum:
            self._refuse("it does not match its checksum")

    def _explained(self, action: Callable[[], T]) -> T:
        """If it fails because the store was replaced, say that."""
        try:
            return action()
        except Error:
            self._check_root()
            raise

    def _refuse(self, cause: str) -> NoReturn:
        self._check_root()
        raise Error(f"{self.path}: {cause}, so the store is damaged or partly overwritten")

    def _lock(self) -> threading.RLock:
        """One for each process, since a forked child may inherit a lock that is held."""
        return self._locks.setdefault(os.getpid(), threading.RLock())


def _extended(checksum: int, file: File, start: int, stop: int, runs: Sequence[Run]) -> int:
    """A checksum continued from `start` to `stop` of a file. Only what `runs` lack is read."""
    for offset, data in (*runs, (stop, np.empty(0, np.uint8))):
        while start < min(offset, stop):
            gap = np.empty(min(_PIECE, min(offset, stop) - start), np.uint8)
            file.read_into(start, gap.data)
            checksum, start = google_crc32c.extend(checksum, gap), start + len(gap)
        held = data[start - offset : stop - offset] if start < stop else data[:0]
        checksum, start = google_crc32c.extend(checksum, held), start + len(held)
    return checksum
