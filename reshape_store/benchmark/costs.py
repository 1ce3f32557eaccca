"""Time converting and staging. This also writes the stores that the trials read."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

from reshape_store.benchmark.caches import cache_of
from reshape_store.benchmark.copies import BLOCK, copy_file, copy_store
from reshape_store.benchmark.readers import STORED
from reshape_store.benchmark.sample import Sample
from reshape_store.benchmark.trials import scaled
from reshape_store.benchmark.workspace import remove
from reshape_store.build.builders import Building
from reshape_store.columns.records import Record
from reshape_store.errors import os_errors
from reshape_store.kernels.ranges import Ranges
from reshape_store.pipeline.writing import Contents, write_new_store
from reshape_store.store.parts import StoreSink

STORE = "store"

# Writing is repeated only while it has taken less than this.
_SECONDS = 3


class Costs:
    def __init__(self, sample: Sample, source: Path, folders: dict[str, Path], settling: float) -> None:
        """`source` is on the shared filesystem. `folders` maps "shared" and "local" to our folders."""
        self._sample = sample
        self._source = source
        self._folders = folders
        self._settling = settling
        self._rounds: list[dict[str, float]] = []

    def run_round(self) -> None:
        if sum(sum(each.values()) for each in self._rounds) < _SECONDS:
            self._rounds.append(self._time_all(len(self._sample.values), self._sample.extents))

    def for_all_rows(self) -> dict[str, float]:
        """Estimate the seconds to "convert" all rows, to "stage store", and to "stage" the source."""
        sample, rows = self._sample, len(self._sample.values)
        growth = dict.fromkeys(("convert", "stage store"), (sample.variable.length / rows, rows))
        growth["stage"] = sample.size / sample.extents.total, -(-sample.extents.total // BLOCK)
        # Making files costs the same however large they are, so that part must not be scaled up.
        block = Ranges.span(0, min(BLOCK, sample.size))
        fixed = self._time_all(1, block) if rows < sample.variable.length else self._time_staging(block)
        return {
            name: scaled(
                fixed.get(name, 0), statistics.median(each[name] for each in self._rounds), *growth[name]
            )
            for name in self._rounds[0]
        }

    def _time_all(self, count: int, extents: Ranges) -> dict[str, float]:
        """Time staging the source, converting it on the shared filesystem, and staging that store."""
        stores = [folder / STORE for folder in self._folders.values()]
        for store in stores:
            remove(store)
        times = self._time_staging(extents)
        if stores:
            times["convert"] = self._time_cold(
                self._source, self._sample.extents, lambda: self._convert(count, stores[0])
            )
        if len(stores) > 1:
            times["stage store"] = self._time_cold(stores[0], None, lambda: copy_store(*stores))
        return times

    def _time_staging(self, extents: Ranges) -> dict[str, float]:
        if "local" not in self._folders:
            return {}
        target = self._folders["local"] / "staged"
        # `stage` does not wait for the local disk either.
        seconds = self._time_cold(
            self._source, extents, lambda: copy_file(self._source, target, extents, sync=False)
        )
        with os_errors(target, "remove it"):
            target.unlink()
        return {"stage": seconds}

    def _convert(self, count: int, store: Path) -> None:
        """Convert the first `count` rows to a store."""

        def read(sink: StoreSink) -> Contents:
            return Contents(Record({STORED: self._sample.variable.read(self._source, count, Building(sink))}))

        write_new_store(store, read)

    def _time_cold(self, path: Path, extents: Ranges | None, work: Callable[[], None]) -> float:
        with cache_of(path, extents, self._settling) as cache:
            cache.evict()
        started = time.perf_counter()
        work()
        return time.perf_counter() - started
