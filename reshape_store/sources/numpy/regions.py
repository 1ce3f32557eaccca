"""The bytes of one NumPy file: in a file of their own, in an archive, or in a spill file."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from reshape_store.errors import CHANGED, Error, UnreadableError
from reshape_store.external.spill import Spill
from reshape_store.io.files import PIECE, File, pieces
from reshape_store.kernels.ranges import Bytes
from reshape_store.sources.batching import Allowance
from reshape_store.sources.session import Session
from reshape_store.system.threads import parallel_for

# A region, an offset in it and a count.
ByteRange = tuple["Region", int, int]

# A file up to this size is read whole with its header, and cached if possible, to save opening it twice.
SMALL = 256 << 10


class Region(ABC):
    __slots__ = ("size",)

    size: int

    @abstractmethod
    def read(self, offset: int, count: int) -> Bytes:
        """Read some bytes. The caller has checked that they lie inside the region."""

    def small_read(self, offset: int, count: int) -> bytes:
        """Like `read`, but on the calling thread only."""
        return self.read(offset, count).tobytes()

    def read_into(self, offset: int, buffer: memoryview) -> None:
        buffer[:] = self.small_read(offset, len(buffer))

    # Whether `check` tests a checksum of all the bytes.
    has_checksum = False

    @property
    def is_seekable(self) -> bool:
        return True

    def seekable(self) -> "Region":
        """Test the checksum, and return a region of the same bytes that is cheap to read in any order."""
        return self

    def check(self) -> None:  # noqa: B027
        """Compare the bytes with their checksum, if they have one."""

    def archive_range(self) -> ByteRange | None:
        """For a small zip member that is not cached: its bytes in the archive, to pass to `extract`."""
        return None

    def extract(self, archived: bytes) -> bytes:
        return archived


class InFile(Region):
    __slots__ = ("_file",)

    def __init__(self, file: File) -> None:
        self._file = file
        self.size = file.size

    def read(self, offset: int, count: int) -> Bytes:
        data = np.empty(count, np.uint8)
        self._file.read_all(pieces(offset, data.data))
        return data

    def small_read(self, offset: int, count: int) -> bytes:
        return self._file.read(offset, count)


class InRegion(Region):
    """A range of another region."""

    __slots__ = ("_start", "_whole")

    def __init__(self, whole: Region, start: int, size: int) -> None:
        self._whole, self._start = whole, start
        self.size = size

    def read(self, offset: int, count: int) -> Bytes:
        return self._whole.read(self._start + offset, count)


class InMemory(Region):
    __slots__ = ("_data",)

    def __init__(self, data: Bytes) -> None:
        self._data = data
        self.size = len(data)

    def read(self, offset: int, count: int) -> Bytes:
        return self._data[offset : offset + count]


class InFolder(Region):
    """A file of a folder. It is open only during a read, since a process may not hold that many open."""

    __slots__ = ("_allowance", "_cached", "_folder", "_name", "_session")

    def __init__(self, folder: Path, name: str, size: int, session: Session, allowance: Allowance) -> None:
        self._folder, self._name = folder, name
        self.size = size
        self._session = session
        self._allowance = allowance
        self._cached: bytes | None = None

    def read(self, offset: int, count: int) -> Bytes:
        if count <= PIECE:
            return np.frombuffer(self.small_read(offset, count), np.uint8)
        file = self._open()
        try:
            return InFile(file).read(offset, count)
        finally:
            self._close(file)

    def small_read(self, offset: int, count: int) -> bytes:
        if self._cached is None:
            file = self._open()
            try:
                if self.size > SMALL or not self._allowance.take(self.size):
                    return file.read(offset, count)
                self._cached = file.read(0, self.size)
            finally:
                self._close(file)
        return self._cached[offset : offset + count]

    def _open(self) -> File:
        try:
            file = File(self._folder / self._name)
        except Error as error:
            raise UnreadableError(error.message) from None
        if file.size != self.size:
            raise Error(CHANGED, file=file.path)
        return file

    def _close(self, file: File) -> None:
        file.close()
        self._session.count_read(file.bytes_read)


class InSpill(Region):
    __slots__ = ("_spill",)

    def __init__(self, parts: Iterable[Bytes], session: Session) -> None:
        self._spill = Spill(session)
        self.size = 0
        for part in parts:
            self._spill.append(part)
            self.size += len(part)

    def read(self, offset: int, count: int) -> Bytes:
        return self._spill.read(offset, count, np.dtype(np.uint8))


def read_ranges(wanted: Sequence[ByteRange], session: Session) -> list[bytes]:
    """Read many small byte ranges in parallel, merging those that lie close together."""
    found = [b""] * len(wanted)
    by_region: dict[Region, list[int]] = defaultdict(list)
    for index, (region, _, _) in enumerate(wanted):
        by_region[region].append(index)

    def distribute(data: bytes, start: int, indices: list[int]) -> None:
        for index in indices:
            _, offset, count = wanted[index]
            found[index] = data[offset - start : offset - start + count]

    archived = [(region, archive_range) for region in by_region if (archive_range := region.archive_range())]
    for batch in _batches(archived, session.budget.batch):
        for (region, _), data in zip(
            batch, read_ranges([archive_range for _, archive_range in batch], session)
        ):
            distribute(region.extract(data), 0, by_region.pop(region))

    def fetch(job: tuple[Region, int, int, list[int]]) -> None:
        region, start, stop, indices = job
        distribute(region.small_read(start, stop - start), start, indices)

    parallel_for(
        fetch, (job for each in by_region.values() for job in _merged(wanted, each, session.budget.gap))
    )
    return found


def _batches(
    archived: list[tuple[Region, ByteRange]], max_size: int
) -> Iterator[list[tuple[Region, ByteRange]]]:
    start = size = 0
    for stop, (_, archive_range) in enumerate(archived, 1):
        size += archive_range[2]
        if size >= max_size or stop == len(archived):
            yield archived[start:stop]
            start, size = stop, 0


def _merged(
    wanted: Sequence[ByteRange], indices: list[int], gap: int
) -> Iterator[tuple[Region, int, int, list[int]]]:
    indices.sort(key=lambda index: wanted[index][1])
    region, start, _ = wanted[indices[0]]
    stop, first = start, 0
    for at, index in enumerate(indices):
        _, offset, count = wanted[index]
        if offset > stop + gap or offset > start + PIECE:
            yield region, start, stop, indices[first:at]
            start, stop, first = offset, offset, at
        stop = max(stop, offset + count)
    yield region, start, stop, indices[first:]
