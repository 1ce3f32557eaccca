"""Choose the sample to measure: the first rows of a variable, as many as time and memory allow."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reshape_store.benchmark.caches import cache_of
from reshape_store.benchmark.copies import footprint
from reshape_store.benchmark.variables import TooLargeError, Variable, bounded
from reshape_store.build.buffers import MemorySink
from reshape_store.build.builders import Building
from reshape_store.columns.column import Column
from reshape_store.errors import Error
from reshape_store.io.files import File
from reshape_store.io.identity import identify
from reshape_store.io.location import Location
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.session import Session

_LOAD_SECONDS = 1.0
_MAX_OBJECTS = 400_000
_GROWTH = 8


@dataclass(frozen=True)
class Sample:
    file: Path
    size: int
    variable: Variable
    # What every reader must give.
    values: Column
    # The parts of the file that loading them reads.
    extents: Ranges


def take_sample(file: Path, variable: Variable, max_rows: int, max_bytes: int) -> Sample:
    size, session = identify(file).size, _WatchedSession()
    # What opening reads is left out of the budget, since it is the same for any sample.
    with variable.opened(file, session):
        opening = footprint(_ranges_read(session), size).total

    def share(count: int) -> float:
        session = _WatchedSession()
        cache.evict()
        try:
            built = variable.read(file, count, bounded(session), session)
        except TooLargeError:
            return _GROWTH
        read = footprint(_ranges_read(session), size).total - opening
        return max(read / max_bytes, built.nbytes / max_bytes, session.diagnostics.objects / _MAX_OBJECTS)

    with cache_of(file, Ranges.span(0, 0)) as cache:
        count = max_affordable_rows(min(variable.length, max_rows), _LOAD_SECONDS, share)
    session = _WatchedSession()
    values = variable.read(file, count, Building(MemorySink()), session)
    if len(session.files) > 1:
        raise Error(
            f"its data lies in {session.files[1].path}",
            file=file,
            object=variable.path,
            hint="measure that file",
        )
    return Sample(file, size, variable, values, footprint(_ranges_read(session), size))


def max_affordable_rows(limit: int, seconds: float, attempt: Callable[[int], float]) -> int:
    """Find how many rows, up to `limit`, can be read in about `seconds`, by trying growing counts.

    `attempt(count)` reads the rows, and returns the fraction that they used of any other budget.
    """

    def timed(count: int) -> tuple[float, float]:
        started = time.perf_counter()
        share = attempt(count)
        return time.perf_counter() - started, share

    # Twice, because the first attempt pays for imports, and either may stall.
    opening, share = min(timed(1), timed(1))
    count, spent, budget = 1, 0.0, max(seconds, opening)
    while True:
        share = max(share, spent / budget, 1e-9)
        if share > 0.6 or count == limit:
            return count if share < 1.3 else max(1, int(count / share))
        # All the rows may take up to 1.3 times the budget, since their time needs no extrapolation.
        fits = limit if limit * share < 1.3 * count else int(count / share)
        per_row, count = spent / count, min(limit, _GROWTH * count, max(fits, count + 1))
        taken, share = timed(count)
        if taken - opening > max(budget * max(share, 0.5), 2 * per_row * count):
            # Far slower than fewer rows were. One stall must not end the search, so try once more.
            taken, share = min((taken, share), timed(count))
        spent = max(0, taken - opening)


class WatchedFile(File):
    """A file that records the ranges read from it."""

    def __init__(self, path: Path) -> None:
        self._asked: list[tuple[int, int]] = []
        super().__init__(path)

    @property
    def ranges_read(self) -> Ranges:
        return Ranges(*np.array(self._asked, np.int64).T)

    def read(self, offset: int, count: int) -> bytes:
        self._asked.append((offset, count))
        return super().read(offset, count)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self._asked.append((offset, len(buffer)))
        super().read_into(offset, buffer)


class _WatchedSession(Session):
    def open(self, path: Location) -> File:
        assert path.local
        self.files.append(WatchedFile(path.local))
        return self.files[-1]


def _ranges_read(session: Session) -> Ranges:
    file = session.files[0]
    assert isinstance(file, WatchedFile)
    return file.ranges_read
