"""Serve many small ranges of a file from few large reads, which are cached for the ranges that follow."""

import threading
from collections.abc import Iterator

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.io.files import PIECE, File, pieces
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, gather_bytes
from reshape_store.sources.session import Session

_PAGE = 4 << 10
# Most headers fit in this. Reading more for each of many scattered rows would read the file over again.
_HEADER = 160
_MAX_WINDOWS = 16
# From this many reads on, even a local file is read on several threads.
_MIN_PARALLEL_READS = 64


class _Window:
    """Some sorted ranges of the file, end to end in memory."""

    def __init__(self, cover: Ranges, data: Bytes) -> None:
        self.cover = cover
        self.data = data
        self.low, self.high = int(cover.starts[0]), int(cover.stops[-1])
        self.is_contiguous = len(cover) == 1

    def positions(self, ranges: Ranges) -> Indices | None:
        """Where ranges between `low` and `high` start in the data, if all are there."""
        if self.is_contiguous:
            return ranges.starts - self.low
        which = np.searchsorted(self.cover.starts, ranges.starts, "right") - 1
        if (ranges.stops > self.cover.stops[which]).any():
            return None
        return ranges.starts + (self.cover.offsets[:-1] - self.cover.starts)[which]


class ReadCache:
    def __init__(self, file: File, session: Session) -> None:
        self.size = file.size
        self._file = file
        self._session = session
        # Not a threading.local: Python 3.11 deadlocks if it collects one under Dask's profiler.
        self._by_thread: dict[int, list[_Window]] = {}
        self._large: list[_Window] = []
        self._loading = threading.Lock()
        session.on_close(self._clear)

    def read(self, offset: int, count: int) -> bytes:
        """Read one small range."""
        for window in self._around(offset, offset + count):
            if window.is_contiguous and count >= 0:
                return window.data[offset - window.low :][:count].tobytes()
        if not 0 <= offset <= offset + count <= self.size:
            raise _outside_error(offset)
        data, positions = self.view(Ranges.span(offset, offset + count), self._session.budget.gap // 2)
        return data[positions[0] :][:count].tobytes()

    def gather(self, ranges: Ranges) -> Bytes:
        """Read the ranges, and return their bytes end to end."""
        if not ranges.lengths.all():
            ranges = ranges[ranges.lengths != 0]
        if not len(ranges):
            return np.empty(0, np.uint8)
        data, positions = self.view(ranges)
        return gather_bytes(data, Ranges(positions, ranges.lengths))

    def view(self, ranges: Ranges, prefetch: int = 0) -> tuple[Bytes, Indices]:
        """Some bytes that hold all the ranges, and where each starts in them.

        If the file must be read, so are `prefetch` more bytes after each run of ranges.
        """
        self.check(ranges)
        low, high = int(ranges.starts.min()), int(ranges.stops.max())
        if found := self._find(ranges, low, high):
            return found
        session = self._session
        wide = Ranges(ranges.starts, np.minimum(ranges.lengths + prefetch, self.size - ranges.starts))
        # Gaps are bridged to save round trips, and there are hardly any if nearly all is in memory.
        known = (min(high, each.high) - max(low, each.low) for each in self._recent() if each.is_contiguous)
        cover, positions = wide.cover(
            _PAGE if max(known, default=0) > 0.95 * (high - low) else session.budget.gap
        )
        max_read = session.budget.max_gap_bytes + 2 * ranges.total
        if cover.total > max_read and high - low <= session.budget.work_memory and len(ranges) > 1:
            with self._loading:
                return self._find(ranges, low, high) or self._load_span(ranges, low, high)
        # The gaps between shuffled rows hold other batches' rows, so bridging them reads the file many times.
        is_far = high - low > session.budget.work_memory
        if cover.total > max_read or (is_far and 10 * (np.diff(ranges.starts) < 0).sum() > len(ranges)):
            close = np.minimum(ranges.lengths + min(prefetch, _HEADER), wide.lengths)
            cover, positions = Ranges(ranges.starts, close).cover(min(_PAGE, max_read // len(ranges)))
        window = self._load(cover)
        self._remember(window)
        return window.data, positions.starts

    def check(self, ranges: Ranges) -> None:
        """Raise if a range lies outside the file. Negative numbers, viewed as unsigned, are too large."""
        starts, lengths = ranges.starts.view(np.uint64), ranges.lengths.view(np.uint64)
        if len(ranges) and max(starts.max(), lengths.max(), ranges.stops.max()) > self.size:
            outside = (starts > self.size) | (lengths > self.size) | (ranges.stops > self.size)
            raise _outside_error(int(starts[outside][0]))

    def _clear(self) -> None:
        """A closed source lies in cycles, and the next one may be read long before they are collected."""
        self._by_thread, self._large = {}, []

    def _recent(self) -> list[_Window]:
        """This thread's windows, newest first. Each thread has its own, since it decodes its own batches."""
        return self._by_thread.get(threading.get_ident(), [])

    def _around(self, low: int, high: int) -> Iterator[_Window]:
        return (each for each in self._recent() + self._large if each.low <= low and high <= each.high)

    def _find(self, ranges: Ranges, low: int, high: int) -> tuple[Bytes, Indices] | None:
        for window in self._around(low, high):
            if (positions := window.positions(ranges)) is not None:
                return window.data, positions
        return None

    def _load_span(self, ranges: Ranges, low: int, high: int) -> tuple[Bytes, Indices]:
        """Read the whole span of scattered rows once, with a margin for the batches that follow."""
        margin = min((high - low) // 8, (self._session.budget.work_memory - (high - low)) // 2)
        self._large = []
        window = self._load(Ranges.span(max(0, low - margin), min(self.size, high + margin)))
        self._large = [window]
        return window.data, ranges.starts - window.low

    def _remember(self, window: _Window) -> None:
        kept, free = [], self._session.budget.read_cache
        for each in (window, *self._recent()[:_MAX_WINDOWS]):
            if free >= len(each.data) or each is window:
                kept.append(each)
                free -= min(len(each.data), 3 * self._session.budget.read_cache // 4)
        self._by_thread[threading.get_ident()] = kept

    def _load(self, cover: Ranges) -> _Window:
        """Read the cover, copying the parts that are in memory already."""
        data = np.empty(cover.total, np.uint8)
        known = sorted((each for each in self._recent() if each.is_contiguous), key=lambda each: each.low)
        known = [each for each in known if each.low < cover.stops[-1] and each.high > cover.starts[0]]
        jobs = []
        for start, stop, at in zip(cover.starts.tolist(), cover.stops.tolist(), cover.offsets.tolist()):
            shift = at - start
            for each in known:
                low, high = max(start, each.low), min(stop, each.high)
                if high > low:
                    jobs.append((start, data[start + shift : low + shift].data))
                    data[low + shift : high + shift] = each.data[low - each.low : high - each.low]
                    start = high
            jobs.append((start, data[start + shift : stop + shift].data))
        # Cutting a read up hides round trips, but only costs time where there are none.
        if self._file.is_local and len(jobs) < _MIN_PARALLEL_READS:
            for job in jobs:
                self._file.read_into(*job)
        else:
            self._file.read_all(piece for offset, buffer in jobs for piece in pieces(offset, buffer, PIECE))
        return _Window(cover, data)


def _outside_error(offset: int) -> UnreadableError:
    return UnreadableError(f"it points outside the file, at byte {offset:,}, so the file is damaged")
