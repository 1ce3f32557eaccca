"""The bytes of datasets that are not simply one range of the file."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.io.files import File, pieces
from reshape_store.kernels.ranges import Bytes, Ranges, offsets_of
from reshape_store.sources.expansion import fill_cost
from reshape_store.sources.following import ReadJob, cut_by_size
from reshape_store.sources.h5.cursor import Cursor
from reshape_store.sources.h5.fields import MessageType
from reshape_store.sources.h5.links import external_files
from reshape_store.sources.hdf5.objects import Objects

_NEVER = 1  # As the time at which a fill value is written.


class Assembled(ABC):
    """Small datasets are read whole, several at a time, and a long one in pieces."""

    def __init__(self, objects: Objects) -> None:
        self.sizes = objects.counts * objects.datatype.size
        self.offsets = offsets_of(self.sizes)
        self.total = self.cost = int(self.offsets[-1])

    @abstractmethod
    def whole(self, first: int, last: int) -> Bytes:
        """These datasets, end to end."""

    @abstractmethod
    def long(self, row: int, start: int, stop: int, step: int) -> Iterator[ReadJob]:
        """Split a byte range of one large dataset into reads. Bounds count from that dataset's start."""

    def read(self) -> Bytes:
        return self.whole(0, len(self.sizes))

    def read_jobs(self, start: int, stop: int, step: int) -> Iterator[ReadJob]:
        for first, last in cut_by_size(self.sizes, step):
            begin = int(self.offsets[first])
            low, high = max(start, begin), min(stop, int(self.offsets[last]))
            if low < high and self.sizes[first] > step:
                for a, b, job in self.long(first, low - begin, high - begin, step):
                    yield begin + a, begin + b, job
            elif low < high:
                yield low, high, part(functools.partial(self.whole, first, last), low - begin, high - begin)


def part(job: Callable[[], Bytes], start: int, stop: int) -> Callable[[], Bytes]:
    return lambda: job()[start:stop]


class Ranged(Assembled):
    """Datasets in which any byte range can be read directly."""

    def __init__(self, objects: Objects, read: Callable[[int, int, int], Bytes]) -> None:
        """`read` takes a dataset's index, and the bounds of the bytes."""
        super().__init__(objects)
        self._range = read

    def whole(self, first: int, last: int) -> Bytes:
        return np.concatenate([self._range(row, 0, int(self.sizes[row])) for row in range(first, last)])

    def long(self, row: int, start: int, stop: int, step: int) -> Iterator[ReadJob]:
        for at in range(start, stop, step):
            yield at, min(at + step, stop), functools.partial(self._range, row, at, min(at + step, stop))


def fill_values(objects: Objects) -> list[Bytes]:
    """Each dataset's fill value, which is the element wherever nothing was written."""

    @functools.cache
    def value(new: bytes, old: bytes) -> Bytes:
        cursor, is_defined = Cursor(new or old), bool(old)
        if new:
            is_defined = bool(cursor.take(4)[3] if new[0] < 3 else cursor.take(2)[1] & 32)
            # With a fill time of "never", HDF5 ignores the fill value.
            is_defined &= (new[2] if new[0] < 3 else new[1] >> 2 & 3) != _NEVER
        data = cursor.take(cursor.number(4) % 0xFFFFFFFF) if is_defined else b""
        if len(data) not in (0, size):
            raise UnreadableError("its fill value has the wrong size, so the file is damaged")
        return np.frombuffer(data, np.uint8) if data else np.broadcast_to(np.uint8(0), size)

    size = objects.datatype.size
    return list(map(value, objects.messages(MessageType.FILL), objects.messages(MessageType.OLD_FILL)))


def unwritten(objects: Objects) -> Ranged:
    fills = fill_values(objects)
    contents = Ranged(objects, lambda row, a, b: np.tile(fills[row], (b - a) // len(fills[row])))
    contents.cost = fill_cost(contents.total)
    return contents


def external(objects: Objects, open_file: Callable[[str], File]) -> Ranged:
    """Data in parts of other files. One that ends early is refused, where HDF5 would make up zeros."""
    h5file, listed = objects.scan.h5file, []
    for message, size in zip(objects.messages(MessageType.EXTERNAL), objects.counts * objects.datatype.size):
        names, listed_ranges = external_files(h5file, message)
        ranges = Ranges(listed_ranges.starts, np.minimum(listed_ranges.lengths, size))
        if ranges.total < size:
            raise UnreadableError("its external files hold less than its shape says")
        which, used = ranges.cut(0, size)
        files = list(map(open_file, names[: which.stop]))
        for file, stop in zip(files[which], used.stops):
            if file.size < stop:
                raise UnreadableError(
                    f"its external file {file.path.name!r} is cut short: it has {file.size:,} of {stop:,} "
                    f"bytes. If the rest is meant to be zeros, extend it with `truncate -s {stop}`"
                )
        listed.append((files, ranges))

    def read(row: int, start: int, stop: int) -> Bytes:
        (files, ranges), data = listed[row], np.zeros(stop - start, np.uint8)
        which, wanted = ranges.cut(start, stop)
        for file, begin, length, at in zip(files[which], wanted.starts, wanted.lengths, wanted.offsets):
            file.read_all(pieces(int(begin), data[at:][:length].data))
        return data

    return Ranged(objects, read)
