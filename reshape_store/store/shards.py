"""Read an array's data files. Uncompressed ones need no index and no decoding."""

import mmap
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Reader, as_bytes, read_only
from reshape_store.columns.ranges import Bytes, Ranges, gather_bytes
from reshape_store.errors import Error, os_errors
from reshape_store.fs.files import File, open_file, overlap
from reshape_store.fs.places import is_remote
from reshape_store.store.geometry import Geometry

# Ranges this close are read as one: on a network, skipping the gap saves less than a round trip costs.
_GAP = 16 << 10
_URL_GAP = 256 << 10
_PIECE = 8 << 20
_MANY = 16
# Well under the usual limit of 1,024 open files.
_MOST_OPEN = 128
_CHUNKS_KEPT = 4

T = TypeVar("T")


class Folder:
    """The open data files of one store."""

    def __init__(self, path: Path, mapped: bool, check: Callable[[], None] | None = None) -> None:
        self.path = path
        # A mapping is fastest, but on a network mount it can die of SIGBUS with no message.
        self.mapped = mapped
        self.gap = _URL_GAP if is_remote(path) else _GAP
        self._check = check
        self._opening: dict[tuple[int, str], threading.Lock] = {}
        self._open: dict[str, File] = {}
        self._mappings: dict[str, NDArray[Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self.path, self.mapped, self._check)

    def file(self, name: str, size: int) -> File:
        file: File | None = self._open.get(name)
        if file:
            return file
        # Threads that want one file wait for one opening. A forked child may inherit a lock that is held.
        with self._opening.setdefault((os.getpid(), name), threading.Lock()):
            return self._open.get(name) or self._keep(self._open, name, self._opened(name, size))

    def mapping(self, name: str, size: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        elements: NDArray[Any] | None = self._mappings.get(name)
        if elements is None:
            file = self._opened(name, size)
            with os_errors(file.path, "map it"):
                skip = file.start % mmap.ALLOCATIONGRANULARITY
                memory = mmap.mmap(
                    file.descriptor, skip + size, access=mmap.ACCESS_READ, offset=file.start - skip
                )
            elements = np.frombuffer(memory, dtype, size // dtype.itemsize, skip)
            self._keep(self._mappings, name, elements)
        return elements

    def close(self) -> None:
        """Each file closes once no reader or row still uses it."""
        self._open.clear()
        self._mappings.clear()

    def _keep(self, kept: dict[str, T], key: str, opened: T) -> T:
        if len(self._open) + len(self._mappings) >= _MOST_OPEN:
            self.close()
        kept[key] = opened
        return opened

    def _opened(self, name: str, size: int) -> File:
        try:
            file = open_file(self.path / name)
        finally:
            if self._check:
                self._check()
        if file.size != size:
            raise Error(f"{file.path}: it has {file.size:,} bytes, not {size:,}, so the store is damaged")
        return file


class Shards(Reader):
    def __init__(
        self,
        folder: Folder,
        files: list[tuple[str, int]],
        geometry: Geometry,
        dtype: np.dtype[Any],
        zstd: bool,
    ) -> None:
        self.folder = folder
        self.files = files  # Each shard's name and size.
        self.geometry = geometry
        self.zstd = zstd
        self._dtype = dtype
        self._is_plain = geometry.is_flat and not zstd
        self._shard_length = geometry.chunks_per_shard * geometry.chunk_bytes // dtype.itemsize
        self._indexes: dict[int, NDArray[Any]] = {}
        self._chunks: dict[tuple[int, int], Bytes] = {}

    def where(self) -> str:
        return (
            str(self.folder.path / self.files[0][0].rpartition("/c/")[0])
            if self.files
            else str(self.folder.path)
        )

    def read(self, start: int, stop: int) -> NDArray[Any]:
        shard, first = divmod(start, self._shard_length)
        last = first + stop - start
        if self._is_plain and last <= self._shard_length:
            name, size = self.files[shard]
            if self.folder.mapped:
                return self.folder.mapping(name, size, self._dtype)[first:last]
            count = (stop - start) * self._dtype.itemsize
            if count <= _GAP:
                return np.frombuffer(
                    self.folder.file(name, size).read(first * self._dtype.itemsize, count), self._dtype
                )
        return read_only(self.copy(start, stop))

    def copy(self, start: int, stop: int) -> NDArray[Any]:
        return self._read_all(Ranges.span(start, stop).scaled(self._dtype.itemsize)).view(self._dtype)

    def gather(self, ranges: Ranges) -> NDArray[Any]:
        shard = int(ranges.starts.min()) // self._shard_length
        if self._is_plain and self.folder.mapped and ranges.stops.max() <= (shard + 1) * self._shard_length:
            data = self.folder.mapping(*self.files[shard], self._dtype).view(np.uint8)
            places = Ranges(ranges.starts - shard * self._shard_length, ranges.lengths).scaled(
                self._dtype.itemsize
            )
        elif self._is_plain and self.folder.mapped and self._is_scattered(ranges):
            return self._gather_mapped(ranges)
        else:
            wanted = ranges.scaled(self._dtype.itemsize)
            cover, places = wanted.cover(self.folder.gap)
            for gap in (_GAP, 0):
                if cover.total > 2 * wanted.total + 8 * _PIECE:
                    cover, places = wanted.cover(gap)
            data = self._read_all(cover)
        return gather_bytes(data, places).view(self._dtype)

    def _is_scattered(self, ranges: Ranges) -> bool:
        """Whether reads could not be merged, and all the mappings can stay open."""
        return len(ranges) * _GAP < self.files[0][1] * len(self.files) and len(self.files) <= _MOST_OPEN // 2

    def _gather_mapped(self, ranges: Ranges) -> NDArray[Any]:
        """From several shards: a slice of a mapping costs far less than a read."""
        size, wanted = self._shard_length * self._dtype.itemsize, ranges.scaled(self._dtype.itemsize)
        shards, firsts = np.divmod(wanted.starts, size)
        lasts, numbers = firsts + wanted.lengths, shards.tolist()
        views = {}
        for at in set(numbers):
            name, file_size = self.files[at]
            views[at] = as_bytes(self.folder.mapping(name, file_size, self._dtype)).data
        parts = [views[at][a:b] for at, a, b in zip(numbers, firsts.tolist(), lasts.tolist())]
        for crossing in np.flatnonzero(lasts > size).tolist():
            parts[crossing] = self._read_all(wanted[crossing : crossing + 1]).data
        return np.frombuffer(bytearray().join(parts), self._dtype)

    def _read_all(self, ranges: Ranges) -> Bytes:
        """Sorted ranges of the array's bytes, end to end."""
        data = np.empty(ranges.total, np.uint8)
        if self._is_plain and len(ranges) >= _MANY and self._read_small(ranges, data.data):
            return data
        jobs: dict[tuple[int, int], list[tuple[int, Bytes]]] = {}
        geometry = self.geometry
        for start, stop, done in zip(ranges.starts.tolist(), ranges.stops.tolist(), ranges.offsets.tolist()):
            while start < stop:
                shard, slot, within = geometry.locate(start)
                slots = min(geometry.chunks_per_shard - slot, -(-_PIECE // geometry.chunk_bytes))
                room = (1 if self.zstd else slots) * geometry.chunk_bytes - within
                count = min(stop - start, room, geometry.line_bytes - start % geometry.line_bytes)
                # A compressed chunk is decoded once for all that it holds.
                place = (shard, slot if self.zstd else slot * geometry.chunk_bytes + within)
                jobs.setdefault(place, []).append((within, data[done : done + count]))
                start, done = start + count, done + count
        if self.folder.mapped and not self.zstd and ranges.total < _GAP * len(jobs):
            for job in jobs.items():
                self._fill(job)  # Threads cost more than small local reads do.
        else:
            overlap(self._fill, jobs.items())
        return data

    def _read_small(self, ranges: Ranges, data: memoryview) -> bool:
        """With less work for each range, if none must be cut."""
        size = self._shard_length * self._dtype.itemsize
        shards, firsts = np.divmod(ranges.starts, size)
        if ranges.lengths.max() > _PIECE or (firsts + ranges.lengths).max() > size:
            return False
        numbers, starts, bounds = shards.tolist(), firsts.tolist(), ranges.offsets.tolist()

        def read(at: int) -> None:
            self.folder.file(*self.files[numbers[at]]).read_into(
                starts[at], data[bounds[at] : bounds[at + 1]]
            )

        overlap(read, range(len(ranges)))
        return True

    def _fill(self, job: tuple[tuple[int, int], list[tuple[int, Bytes]]]) -> None:
        (shard, place), targets = job
        if not self.zstd:
            self.folder.file(*self.files[shard]).read_into(place, targets[0][1].data)
            return
        chunk = self._chunks.get((shard, place))
        if chunk is None:
            if len(self._chunks) >= _CHUNKS_KEPT:
                self._chunks = {}
            chunk = self._chunks[shard, place] = self._decoded(shard, place)
        for within, target in targets:
            target[:] = chunk[within : within + len(target)]

    def _decoded(self, shard: int, slot: int) -> Bytes:
        from numcodecs import zstd

        file = self.folder.file(*self.files[shard])
        offset, count = (
            (0, file.size) if self.geometry.shard is None else self._index(shard, file)[slot].tolist()
        )
        try:
            chunk = np.frombuffer(zstd.decompress(file.read(min(offset, file.size), count)), np.uint8)
        except (RuntimeError, ValueError) as error:
            raise Error(f"{file.path}: a chunk is damaged: {error}") from None
        if len(chunk) != self.geometry.chunk_bytes:
            raise Error(f"{file.path}: a chunk is damaged: it has the wrong size")
        return chunk

    def _index(self, shard: int, file: File) -> NDArray[Any]:
        if shard not in self._indexes:
            size = 16 * self.geometry.chunks_per_shard + 4
            data = file.read(max(0, file.size - size), size)
            if len(data) < size or google_crc32c.value(data[:-4]) != int.from_bytes(data[-4:], "little"):
                raise Error(f"{file.path}: the shard's index is damaged")
            self._indexes[shard] = np.frombuffer(data[:-4], "<u8").reshape(-1, 2)
        return self._indexes[shard]
