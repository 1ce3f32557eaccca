"""Read rows that lie shuffled over more of a file than fits in memory.

In their own order, each would take a read. So the stored values that point to them are sorted by address, the
rows are decoded in that order, and spill files put them back in their own.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import MemorySink
from reshape_store.build.builders import Building
from reshape_store.columns.choices import Nullable
from reshape_store.columns.column import Column, Node
from reshape_store.columns.records import Table
from reshape_store.external.permuting import Permuter, Run, run_bytes
from reshape_store.external.sorting import MAX_KEYS, Sorter
from reshape_store.external.spill import Spill
from reshape_store.io.files import most_open_files
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, offsets_of
from reshape_store.sources.batching import MIN_COST, addresses_at
from reshape_store.sources.session import Session
from reshape_store.sources.stored_rows import RowReader
from reshape_store.system.threads import prefetch

_log = logging.getLogger(__name__)

# Decodes some rows, given their numbers and a row of stored bytes for each.
DecodeRows = Callable[[Indices, Bytes], Column]
# Records with the fields `row` and `raw`: a row's number and its stored bytes.
_Entries = NDArray[Any]


class _RunTooLargeError(Exception):
    """Some rows take more memory than a run may."""


class Reordering:
    def __init__(self, stored: Iterable[Bytes], pointer: int, decode: DecodeRows, session: Session) -> None:
        self._pointer, self._decode, self._session = pointer, decode, session
        self._spill, self._count, self._width = Spill(session, session.budget.batch), 0, 0
        for raw in stored:
            self._spill.append(raw)
            self._count, self._width = self._count + len(raw), raw.shape[1]
        self._run_bytes = run_bytes(session.budget)
        # How much of the file the next run covers. It is small until a run has shown how the rows expand.
        self._step = self._run_bytes // 16
        # The rows that are read from the source when their turn comes. A row may be too large for a run,
        # and the first one sets the order of the members of groups.
        self._unspilled = [0]

    def batches(self) -> Iterator[Column]:
        _log.info("reading %s shuffled rows in the file's order, through spill files", f"{self._count:,}")
        runs = self._permuted()
        if runs is None:
            _log.info("reading them in their own order after all, since their members are too many or differ")
            step = max(1, self._session.budget.batch // self._width)
            for start in range(0, self._count, step):
                yield self._from_source(start, min(start + step, self._count))
            return
        # It has a session of its own, so that these reads are not counted as the source's.
        reader = RowReader(Session(self._session.budget), False, lambda references: references)
        unspilled = deque(sorted(self._unspilled))
        for run in runs:
            start = 0
            while start < len(run.places):
                while unspilled and unspilled[0] < run.places[start]:
                    yield self._from_source(unspilled[0], unspilled.popleft() + 1)
                stop = int(np.searchsorted(run.places, unspilled[0] if unspilled else self._count))
                yield reader.stream(run.rows, Ranges.span(start, stop))
                start = stop
        for row in unspilled:
            yield self._from_source(row, row + 1)

    def _permuted(self) -> Iterator[Run] | None:
        """Spill the rows, and return them in order. None if spill files cannot hold them as they are."""
        permuter = Permuter(0, self._count, self._session)
        jobs = (partial(self._attempt, entries) for entries in self._pieces())
        for attempt in prefetch(jobs, self._session.budget.threads):
            for run in self._runs(*attempt):
                permuter.add(run)
                if _has_varying_groups(run.rows) or permuter.array_count > most_open_files() // 2:
                    return None
        if len(self._unspilled) == self._count:
            return iter(())
        spilled, runs = permuter.finish()
        return None if _has_varying_groups(spilled) else runs

    def _stored(self, start: int, stop: int) -> Bytes:
        raw = self._spill.read(start * self._width, (stop - start) * self._width, np.dtype(np.uint8))
        return raw.reshape(-1, self._width)

    def _from_source(self, start: int, stop: int) -> Column:
        return self._decode(np.arange(start, stop), self._stored(start, stop))

    def _addresses(self, raw: Bytes) -> Indices:
        return addresses_at(raw, self._pointer).clip(0, self._session.expansion.source_size)

    def _by_address(self) -> Iterator[_Entries]:
        """The entries of all rows but the first."""
        fields = np.dtype([("row", np.int64), ("raw", np.uint8, (self._width,))])
        # NumPy copies plain bytes several times as fast as records.
        opaque, size = np.dtype(f"V{fields.itemsize}"), self._session.expansion.source_size
        scale = size // MAX_KEYS + 1

        def read(wanted: Iterable[int], start: int, stop: int) -> list[NDArray[Any]]:
            entries = np.empty(stop - start, fields)
            entries["row"], entries["raw"] = np.arange(start + 1, stop + 1), self._stored(start + 1, stop + 1)
            keys = self._addresses(entries["raw"]) // scale
            found = keys, entries.view(opaque), np.zeros(len(keys), np.uint8)
            return [found[field] for field in wanted]

        # Twice the true width leaves half of the work memory to the runs.
        count, width = self._count - 1, 2 * fields.itemsize
        sorter = Sorter(read, count, size // scale + 1, width, self._session, read_once=False)
        return (np.asarray(batch).view(fields) for batch in sorter.values(1, opaque, 0, count))

    def _offsets(self, entries: _Entries) -> Indices:
        """The running sum of the rows' stored bytes, taking each to end where the next starts."""
        addresses = self._addresses(entries["raw"])
        return offsets_of(np.maximum(np.diff(addresses, append=addresses[-1]), MIN_COST + self._width))

    def _pieces(self) -> Iterator[_Entries]:
        for entries in self._by_address():
            offsets, start = self._offsets(entries), 0
            while start < len(entries):
                stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + self._step, "right")) - 1)
                yield entries[start:stop]
                start = stop

    def _attempt(self, entries: _Entries) -> tuple[_Entries, Run | None]:
        """The entries and their rows, or None for the rows if they are too large for one run."""

        def check(used: int) -> None:
            if used > 2 * self._run_bytes:
                raise _RunTooLargeError

        rows, how = entries["row"].copy(), Building(MemorySink(check), "flat")
        builder = how.builder()
        try:
            builder.append(self._decode(rows, entries["raw"].copy()))
        except _RunTooLargeError:
            return entries, None
        return entries, Run.of(rows, builder.finish())

    def _runs(self, entries: _Entries, run: Run | None) -> Iterator[Run]:
        if run is not None:
            share = int(self._offsets(entries)[-1]) / int(run.sizes.sum())
            self._step = int(self._run_bytes * min(share, 2))
            yield run
        elif len(entries) == 1:
            self._unspilled.append(int(entries["row"][0]))
        else:
            for half in np.array_split(entries, 2):
                yield from self._runs(*self._attempt(half))


def _has_varying_groups(node: Node, may_vary: bool = False) -> bool:
    """Whether rows may be groups with differing members, whose fields would follow the order of the file."""
    is_group = isinstance(node, Table) and node.role == "group"
    children = [each for each in node.children().values() if isinstance(each, Node)]
    if is_group and (may_vary or any(isinstance(each, Nullable) for each in children)):
        return True
    return any(_has_varying_groups(each, may_vary or not isinstance(node, Table)) for each in children)
