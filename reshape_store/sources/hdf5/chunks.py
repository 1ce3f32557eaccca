"""Chunked datasets as bytes in C order. Each chunk is read and decompressed once, whatever its shape."""

import functools
import math
import threading
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store import display
from reshape_store.columns.arrays import Shape
from reshape_store.errors import UnreadableError
from reshape_store.external.spill import Spill
from reshape_store.kernels.ranges import Bytes, Indices, Ranges
from reshape_store.sources.expansion import fill_cost
from reshape_store.sources.following import ReadJob, cut_by_size
from reshape_store.sources.h5.cursor import Cursor
from reshape_store.sources.h5.fields import MessageType
from reshape_store.sources.h5.filters import Data, FilterError, applied, decode_chunk, parse_filters
from reshape_store.sources.h5.layouts import (
    ADDRESS,
    GRID,
    MASK,
    OWNER,
    SIZE,
    chunk_table,
    parse_chunking,
)
from reshape_store.sources.hdf5.elements import POINTERS
from reshape_store.sources.hdf5.library import Library
from reshape_store.sources.hdf5.objects import Objects
from reshape_store.sources.hdf5.storage import Assembled, fill_values, part
from reshape_store.sources.session import Session
from reshape_store.system.threads import prefetch

# Part of a dataset that is contiguous in C order: the first corner, and the shape (1, ..., 1, k, all, ...).
Box = tuple[Shape, Shape]

# A band is all the chunks that share some rows. With fewer, workers would mostly decompress the same ones.
_MIN_BANDS = 8


class Chunks(Assembled):
    def __init__(self, objects: Objects, library: Library) -> None:
        super().__init__(objects)
        self._objects, self._library = objects, library
        self._h5file = h5file = objects.scan.h5file
        self._session = h5file.session
        self._element = np.dtype(f"V{objects.datatype.size}")
        message = objects[np.zeros(1, np.int64)].messages(MessageType.FILTERS)[0]
        self._filters = parse_filters(Cursor(message)) if message else ()
        self._fills = fill_values(objects)
        self.chunkings = [
            parse_chunking(h5file, Cursor(each)) for each in objects.messages(MessageType.LAYOUT)
        ]
        size, rank = objects.datatype.size, objects.rank
        if any(
            len(each.edges) != rank or each.nbytes != size * math.prod(each.edges) for each in self.chunkings
        ):
            raise UnreadableError("its chunks do not fit its shape or its type, so the file is damaged")
        self._nbytes = np.array([each.nbytes for each in self.chunkings])
        self._table = chunk_table(h5file, self.chunkings, objects.dims, objects.limits)
        h5file.cache.check(self._stored(self._table))
        # Chunks are counted to see whether they cover a box, so a duplicate would leave part of it unset.
        is_same = self._table[1:] == self._table[:-1]
        if (is_same[:, OWNER] & is_same[:, GRID:].all(axis=1)).any():
            raise UnreadableError("two of its chunks are in one place, so the file is damaged")
        self._bounds = np.searchsorted(self._table[:, OWNER], np.arange(len(objects) + 1))
        if self._filters and len(self._table):
            self._session.require(
                3 * int(self._nbytes.max()), f"a chunk of {display.size(self._nbytes.max())}"
            )
        # Compression has a limit of its own, so what was written counts for little.
        written = min(self.total, int(self._nbytes[self._table[:, OWNER]].sum()))
        self.cost = fill_cost(self.total - written) + written // 64

    def is_splittable(self, batch: int) -> bool:
        """Whether a range of one dataset's rows is cheap to read. A filtered chunk is read whole."""
        bands = -(-int(self._objects.dims[0, 0]) // self.chunkings[0].edges[0])
        return not self._filters or bands >= _MIN_BANDS or self.total // bands <= batch

    def whole(self, first: int, last: int) -> Bytes:
        offsets = (self.offsets[first : last + 1] - self.offsets[first]).tolist()
        data, targets = np.empty(offsets[-1], np.uint8), {}
        counts = np.diff(self._bounds[first : last + 1]).tolist()
        for row, dims, count in zip(range(first, last), self._objects.dims[first:last].tolist(), counts):
            targets[row] = np.ndarray(dims, self._element, data, offsets[row - first])
            self._fill(row, targets[row], count, (0,) * len(dims))
        table = self._table[self._bounds[first] : self._bounds[last]]
        for group in self._groups(table):
            for entry, chunk in self._decompressed(group):
                edges = self.chunkings[entry[OWNER]].edges
                corner = tuple(position * edge for position, edge in zip(entry[GRID:], edges))
                _paste(np.ndarray(edges, self._element, chunk), corner, targets[entry[OWNER]])
        return data

    def long(self, row: int, start: int, stop: int, step: int) -> Iterator[ReadJob]:
        dims, edges = tuple(self._objects.dims[row].tolist()), self.chunkings[row].edges
        table = self._table[self._bounds[row] : self._bounds[row + 1]]
        grid = [-(-size // edge) for size, edge in zip(dims, edges)]
        numbers = np.ravel_multi_index(tuple(table[:, GRID:].T), grid)
        max_bytes = max(step, self._session.budget.chunk_band)
        axis, height, revisits = _slicing(dims, edges, self._element.itemsize, step, max_bytes)
        unit = math.prod(dims[axis + 1 :]) * self._element.itemsize
        spill, at = _BandSpill(self._session), start
        try:
            while at < stop:
                corner = tuple(map(int, np.unravel_index(at // self._element.itemsize, dims)[: axis + 1]))
                begin = at // unit * unit
                count = min(
                    dims[axis] - corner[axis], height - corner[axis] % height, -((begin - stop) // unit)
                )
                box = (*corner, *[0] * len(dims[axis + 1 :])), (*[1] * axis, count, *dims[axis + 1 :])
                ends = [[low // edge, (low + size - 1) // edge] for low, size, edge in zip(*box, edges)]
                first, last = np.searchsorted(numbers, np.ravel_multi_index(ends, grid) + np.array([0, 1]))
                end = min(stop, begin + count * unit)
                if end - begin <= 2 * step and not revisits:
                    job = functools.partial(self._box, row, box, axis, table[first:last], None, 0)
                    yield at, end, part(job, at - begin, end - begin)
                else:
                    spill.move_to(corner[0] // edges[0], keep=revisits and end < stop)
                    data = self._box(row, box, axis, table[first:last], spill, self._session.budget.threads)
                    for low in range(at, end, step):
                        high = min(low + step, end)
                        # A copy, so that the pieces that wait to be written do not hold whole boxes.
                        yield low, high, data[low - begin : high - begin].copy().view
                    del data
                at = end
        finally:
            spill.close()

    def _box(
        self, row: int, box: Box, axis: int, table: Indices, spill: "_BandSpill | None", threads: int
    ) -> Bytes:
        (origin, shape), edges = box, self.chunkings[row].edges
        target = np.empty(shape, self._element)
        self._fill(row, target, len(table), origin)
        unit = math.prod(edges[axis + 1 :]) * self._element.itemsize

        def paste(group: Indices) -> None:
            """Copy these chunks into the box. The part of each that lies in it is contiguous in the chunk."""
            corners = group[:, GRID:] * edges - origin
            skipped = np.maximum(-corners, 0)
            heights = np.minimum(edges[axis], shape[axis] - corners[:, axis]) - skipped[:, axis]
            starts = np.ravel_multi_index(tuple(skipped.T), edges) * self._element.itemsize
            parts = self._parts(group, Ranges(starts, heights * unit), spill)
            for data, corner, height in zip(parts, (corners + skipped).tolist(), heights.tolist()):
                own = (*shape[:axis], height, *edges[axis + 1 :])
                _paste(np.ndarray(own, self._element, data), corner, target)

        for _ in prefetch((functools.partial(paste, group) for group in self._groups(table)), threads):
            pass
        return target.reshape(-1).view(np.uint8)

    def _parts(self, table: Indices, wanted: Ranges, spill: "_BandSpill | None") -> Iterator[Data]:
        """One range of the bytes of each chunk."""
        bounds = zip(wanted.starts.tolist(), wanted.stops.tolist())
        addresses = table[:, ADDRESS].tolist()
        if not self._filters and wanted.total < table[:, SIZE].sum() // 2:
            if (wanted.stops > table[:, SIZE]).any():
                raise UnreadableError("one of its chunks is damaged: it has the wrong size")
            data = np.empty(wanted.total, np.uint8).data
            buffers = [data[a:b] for a, b in pairwise(wanted.offsets.tolist())]
            self._h5file.file.read_all(zip((self._stored(table).starts + wanted.starts).tolist(), buffers))
            yield from buffers
        elif spill and all(address in spill for address in addresses):
            yield from (spill.read(address, *each) for address, each in zip(addresses, bounds))
        else:
            for (entry, chunk), (start, stop) in zip(self._decompressed(table), bounds):
                if spill and self._filters:
                    spill.write(entry[ADDRESS], chunk)
                yield memoryview(chunk)[start:stop]

    def _groups(self, table: Indices) -> list[Indices]:
        sizes = self._nbytes[table[:, OWNER]]
        return [table[a:b] for a, b in cut_by_size(sizes, self._session.budget.batch)] if len(table) else []

    def _stored(self, table: Indices) -> Ranges:
        return self._h5file.ranges(table[:, ADDRESS], table[:, SIZE].copy())

    def _decompressed(self, table: Indices) -> Iterator[tuple[list[int], Data]]:
        stored = self._stored(table)
        data, starts = self._h5file.cache.view(stored)
        for entry, at in zip(table.tolist(), starts.tolist()):
            row, filters = entry[OWNER], applied(self._filters, entry[MASK])
            compressed, chunking = data.data[at : at + entry[SIZE]], self.chunkings[row]
            if all(each.is_supported for each in filters):
                try:
                    yield entry, decode_chunk(compressed, filters, chunking.nbytes)
                except FilterError as error:
                    raise UnreadableError(f"one of its chunks is damaged: {error.cause}") from None
                continue
            address, datatype = (
                int(self._objects.scan.addresses[self._objects.rows[row]]),
                self._objects.datatype,
            )
            if datatype.holds(*POINTERS):
                yield (
                    entry,
                    self._library.decompress(address, compressed, filters, chunking.edges, datatype.size),
                )
            else:
                yield entry, self._library.chunk(address, filters, entry[GRID:], chunking.edges)

    def _fill(self, row: int, target: NDArray[Any], chunks: int, origin: Shape) -> None:
        """Set `target` to the fill value, unless this many chunks are enough to cover it."""
        spans = zip(origin, target.shape, self.chunkings[row].edges)
        if chunks < math.prod((low + size - 1) // edge - low // edge + 1 for low, size, edge in spans):
            target.reshape(-1).view(np.uint8).reshape(-1, self._element.itemsize)[:] = self._fills[row]


def _paste(chunk: NDArray[Any], corner: Sequence[int], target: NDArray[Any]) -> None:
    """Copy a chunk into `target` at a corner, clipping what reaches past the far edges."""
    position = target[tuple(slice(low, low + size) for low, size in zip(corner, chunk.shape))]
    position[...] = chunk if position.shape == chunk.shape else chunk[tuple(map(slice, position.shape))]


def _slicing(dims: Shape, edges: Shape, itemsize: int, step: int, max_bytes: int) -> tuple[int, int, bool]:
    """The axis along which boxes advance, their length on it, and whether several boxes need one chunk."""
    revisits = False
    for axis, edge in enumerate(map(min, dims, edges)):
        unit = math.prod(dims[axis + 1 :]) * itemsize
        revisits = revisits or (edge * unit > max_bytes and edge > 1)
        if unit <= (max_bytes if edge > 1 or revisits else step):
            break
    return axis, max(1, max_bytes // unit) if revisits else max(1, step // (edge * unit)) * edge, revisits


class _BandSpill:
    """Spills the decompressed chunks that later boxes need, when a band of chunks does not fit in memory."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._file = Spill(session)
        self._offsets: dict[int, int] = {}
        self._band, self._keep = -1, False
        self._lock = threading.Lock()

    def move_to(self, band: int, keep: bool) -> None:
        if band != self._band:
            self.close()
        self._band, self._keep = band, keep

    def __contains__(self, address: int) -> bool:
        return address in self._offsets

    def write(self, address: int, chunk: Data) -> None:
        if self._keep and address not in self._offsets:
            with self._lock:
                self._offsets[address] = self._file.append(np.frombuffer(chunk, np.uint8))

    def read(self, address: int, start: int, stop: int) -> Data:
        return self._file.read(self._offsets[address] + start, stop - start, np.dtype(np.uint8)).data

    def close(self) -> None:
        self._file, self._offsets = Spill(self._session), {}
