"""The bytes of one NumPy file, wherever they lie: in a file of their own, in an archive, or on scratch."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from reshape_store.errors import CHANGED, Error, UnreadableError
from reshape_store.external.spill import Spill
from reshape_store.io.files import PIECE, File, parallel_for, pieces
from reshape_store.kernels.ranges import Bytes
from reshape_store.sources.batching import Allowance
from reshape_store.sources.session import Session

# A region, an offset in it and a count.
Piece = tuple["Region", int, int]

# A file up to this size is read whole with its header, and kept if there is room, to save opening it twice.
SMALL = 256 << 10


class Region(ABC):
    __slots__ = ("size",)

    size: int

    @abstractmethod
    def read(self, offset: int, count: int) -> Bytes:
        """The caller has checked that these bytes lie inside."""

    def small_read(self, offset: int, count: int) -> bytes:
        """The same, but it starts no other threads."""
        return self.read(offset, count).tobytes()

    # Whether `check` tests a checksum of all the bytes.
    has_checksum = False

    @property
    def is_seekable(self) -> bool:
        return True

    def seekable(self) -> "Region":
        """The same bytes, checked, and cheap to read in any order."""
        return self

    def check(self) -> None:  # noqa: B027
        """Compare the bytes with their checksum, if they have one."""

    def packing(self) -> Piece | None:
        """Where the bytes lie from which `unpack` gives all of this region, if that is the way to read it."""
        return None

    def unpack(self, packed: bytes) -> bytes:
        return packed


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


class InFolder(Region):
    """It is open only during a read, since a folder has more files than a process may have open."""

    __slots__ = ("_folder", "_kept", "_name", "_room", "_session")

    def __init__(self, folder: Path, name: str, size: int, session: Session, room: Allowance) -> None:
        self._folder, self._name = folder, name
        self.size = size
        self._session = session
        self._room = room
        self._kept: bytes | None = None

    def read(self, offset: int, count: int) -> Bytes:
        if count <= PIECE:
            return np.frombuffer(self.small_read(offset, count), np.uint8)
        file = self._open()
        try:
            return InFile(file).read(offset, count)
        finally:
            self._close(file)

    def small_read(self, offset: int, count: int) -> bytes:
        if self._kept is None:
            file = self._open()
            try:
                if self.size > SMALL or not self._room.take(self.size):
                    return file.read(offset, count)
                self._kept = file.read(0, self.size)
            finally:
                self._close(file)
        return self._kept[offset : offset + count]

    def _open(self) -> File:
        try:
            file = File(self._folder / self._name)
        except Error as error:
            raise UnreadableError(error.args[0]) from None
        if file.size != self.size:
            raise Error(f"{file.path}: {CHANGED}")
        return file

    def _close(self, file: File) -> None:
        file.close()
        self._session.count_read(file.bytes_read)


class OnScratch(Region):
    __slots__ = ("_spill",)

    def __init__(self, region: Region, session: Session) -> None:
        self._spill = Spill(session)
        self.size = region.size
        for at in range(0, self.size, session.budget.batch):
            self._spill.write(at, region.read(at, min(session.budget.batch, self.size - at)))

    def read(self, offset: int, count: int) -> Bytes:
        return self._spill.read(offset, count, np.dtype(np.uint8))


def read_pieces(wanted: Sequence[Piece], session: Session) -> list[bytes]:
    """Many small pieces. Neighbours are read as one, and the reads overlap."""
    found = [b""] * len(wanted)
    by_region: dict[Region, list[int]] = defaultdict(list)
    for place, (region, _, _) in enumerate(wanted):
        by_region[region].append(place)

    def deal(data: bytes, start: int, places: list[int]) -> None:
        for place in places:
            _, offset, count = wanted[place]
            found[place] = data[offset - start : offset - start + count]

    packed = [(region, packing) for region in by_region if (packing := region.packing())]
    for batch in _batches(packed, session.budget.batch):
        for (region, _), data in zip(batch, read_pieces([packing for _, packing in batch], session)):
            deal(region.unpack(data), 0, by_region.pop(region))

    def fetch(job: tuple[Region, int, int, list[int]]) -> None:
        region, start, stop, places = job
        deal(region.small_read(start, stop - start), start, places)

    parallel_for(
        fetch, (job for each in by_region.values() for job in _merged(wanted, each, session.budget.gap))
    )
    return found


def _batches(packed: list[tuple[Region, Piece]], most: int) -> Iterator[list[tuple[Region, Piece]]]:
    start = size = 0
    for stop, (_, packing) in enumerate(packed, 1):
        size += packing[2]
        if size >= most or stop == len(packed):
            yield packed[start:stop]
            start, size = stop, 0


def _merged(
    wanted: Sequence[Piece], places: list[int], gap: int
) -> Iterator[tuple[Region, int, int, list[int]]]:
    places.sort(key=lambda place: wanted[place][1])
    region, start, _ = wanted[places[0]]
    stop, first = start, 0
    for at, place in enumerate(places):
        _, offset, count = wanted[place]
        if offset > stop + gap or offset > start + PIECE:
            yield region, start, stop, places[first:at]
            start, stop, first = offset, offset, at
        stop = max(stop, offset + count)
    yield region, start, stop, places[first:]
