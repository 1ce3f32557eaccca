"""Read a store's data files: the bytes that its root describes, or an error.

Nothing is mapped. `cp` truncates a file before it overwrites it, which kills a process that has it mapped
with SIGBUS, and afterwards changes the rows that the process already holds.
"""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NoReturn, TypeVar

import google_crc32c
import numpy as np

from reshape_store.errors import Error
from reshape_store.io.files import File, Version, keep_open, open_file
from reshape_store.io.location import Location
from reshape_store.kernels.crc32c import extend_crc32c
from reshape_store.kernels.ranges import Bytes, Indices, Ranges
from reshape_store.store.footer import Footer, max_footer_size, parse_footer
from reshape_store.store.manifest import DataFile
from reshape_store.system.threads import parallel_for

_READ_SIZE = 4 << 20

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
        return self.path.mount().is_local

    def file(self, name: str, listed: DataFile, slots: int) -> "StoredFile":
        """`slots` is the number of chunks that a shard can hold, or 0 if the file is not a shard."""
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
        """Read less than a chunk. Such a range has no checksum, so only the version is checked."""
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
        """Read many small ranges of a local file, and concatenate them."""
        return self._unchanged(lambda file: file.read_each(offsets, counts))

    def read_into(self, offset: int, buffer: Bytes, chunks: range = range(0)) -> None:
        """Fill a buffer, and check these chunks. Any part of them that lies outside it is read too."""
        if not self._slots and len(buffer) == self.size:
            file = self._open()
            self._blaming_replacement(lambda: file.read_into(0, buffer.data))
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
                    self._raise_damaged("it lacks a chunk")
                start, stop = int(bounds[checked.start]), int(bounds[checked.stop])
                found = _extend_checksum(int(sums[checked.start]), file, start, stop, [(offset, buffer)])
                if found != sums[checked.stop]:
                    self._raise_damaged("a chunk does not match its checksum")

        self._unchanged(read)

    def read_run(self, first: int, stop: int) -> bytes:
        """Read the chunks in a range of slots as they are stored, and verify their checksum."""
        bounds, sums = self._footer_up_to(stop)
        offset, end = bounds.item(first), bounds.item(stop)
        if (file := self._file) and self._matched and sums is not None:
            # Bytes that match the root's checksum are right, whatever has happened to the file.
            try:
                data = file.read(offset, end - offset)
                if google_crc32c.extend(sums.item(first), data) == sums.item(stop):
                    return data
            except Error:
                pass  # The slower way below finds the cause.
        buffer = np.empty(end - offset, np.uint8)
        self.read_into(offset, buffer, range(first, stop))
        return buffer.tobytes()

    def read_chunks(self, slots: Indices, is_local: bool) -> tuple[bytes, Indices]:
        """Read and verify the chunks in sorted slots, which may repeat. Also returns where each starts."""
        bounds, sums = self._footer_up_to(slots.item(-1) + 1)
        is_edge = np.concatenate([[True], slots[1:] > slots[:-1] + 1, [True]])
        firsts, stops = slots[is_edge[:-1]], slots[is_edge[1:]] + 1
        runs = Ranges(bounds[firsts], bounds[stops] - bounds[firsts])
        starts = bounds[slots] + (runs.offsets[:-1] - runs.starts)[is_edge[:-1].cumsum() - 1]
        if is_local and sums is not None:  # Threads would cost more than the reads.
            data = self.read_each(runs.starts.tolist(), runs.lengths.tolist())
            stored = [data[a:b] for a, b in pairwise(runs.offsets.tolist())]
            if list(map(google_crc32c.extend, sums[firsts].tolist(), stored)) == sums[stops].tolist():
                return data, starts
        found = dict.fromkeys(zip(firsts.tolist(), stops.tolist()), b"")
        parallel_for(lambda run: found.update({run: self.read_run(*run)}), found)
        return b"".join(found.values()), starts

    def check_whole(self, runs: Sequence[Run]) -> None:
        """Check the file against the root. `runs` are parts of it that were already read, in order."""
        self._check_file(self._open(), runs)

    def _known_footer(self) -> Footer:
        if self._slots and not self._matched:
            self._match(self._open())
        return self._footer

    def _footer_up_to(self, stop: int) -> Footer:
        footer = self._known_footer()
        if stop >= len(footer.bounds):
            self._raise_damaged("it lacks a chunk")
        return footer

    def _unchanged(self, read: Callable[[File], T]) -> T:
        """Repeat a read until the file has stayed the one that the root describes throughout."""
        file = self._open()
        matched = self._matched or self._match(file)
        while True:
            result = self._blaming_replacement(lambda: read(file))
            if self._blaming_replacement(file.version) == matched:
                return result
            matched = self._match(file)

    def _open(self) -> File:
        file = self._file
        if file:
            return file
        with self._lock():
            file = self._file
            if not file:
                file = self._blaming_replacement(lambda: open_file(self.path))
                self._check_size(file.size)
                self._file = file
                keep_open(self)
            return file

    def _match(self, file: File) -> Version:
        """Raise unless the file, as it is now, is the root's. Most often its footer can tell."""
        with self._lock():
            version, before = self._blaming_replacement(file.version), self._matched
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
        count = min(self.size, max_footer_size(self._slots))
        tail = self._blaming_replacement(lambda: file.read(self.size - count, count))
        footer = parse_footer(tail, self._slots, self.size, self._checksum)
        return footer or self._raise_damaged("its index does not match its checksum")

    def _check_size(self, size: int) -> None:
        if size != self.size:
            self._raise_damaged(f"it has {size:,} bytes, not {self.size:,}")

    def _check_file(self, file: File, runs: Sequence[Run]) -> None:
        if self._blaming_replacement(lambda: _extend_checksum(0, file, 0, self.size, runs)) != self._checksum:
            self._raise_damaged("it does not match its checksum")

    def _blaming_replacement(self, action: Callable[[], T]) -> T:
        """Call `action`. If it fails and the store has been replaced, report the replacement."""
        try:
            return action()
        except Error:
            self._check_root()
            raise

    def _raise_damaged(self, cause: str) -> NoReturn:
        self._check_root()
        raise Error(f"{cause}, so the store is damaged or partly overwritten", file=self.path)

    def _lock(self) -> threading.RLock:
        """This process's lock. Each has its own, since a forked child may inherit a lock that is held."""
        return self._locks.setdefault(os.getpid(), threading.RLock())


def _extend_checksum(checksum: int, file: File, start: int, stop: int, runs: Sequence[Run]) -> int:
    """Continue a checksum over a range of a file, reading only the bytes that `runs` lack."""
    for offset, data in (*runs, (stop, np.empty(0, np.uint8))):
        while start < min(offset, stop):
            gap = np.empty(min(_READ_SIZE, min(offset, stop) - start), np.uint8)
            file.read_into(start, gap.data)
            checksum, start = extend_crc32c(checksum, gap), start + len(gap)
        available = data[start - offset : stop - offset] if start < stop else data[:0]
        checksum, start = extend_crc32c(checksum, available), start + len(available)
    return checksum
