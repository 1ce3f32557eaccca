"""Read an array from its data files, and check every chunk that is read whole."""

from collections.abc import Mapping
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Reader, read_only
from reshape_store.kernels.ranges import Bytes, Ranges, gather_bytes
from reshape_store.store.codec import Codec
from reshape_store.store.compressed import CompressedBlocks
from reshape_store.store.datafiles import Folder, StoredFile
from reshape_store.store.geometry import Geometry
from reshape_store.store.manifest import DataFile
from reshape_store.system.threads import parallel_for

# Ranges this close are read as one, because skipping the gap saves less than another read costs.
_LOCAL_GAP = 4 << 10
_GAP = 16 << 10
_URL_GAP = 256 << 10
_MAX_READ = 8 << 20
# A local read is smaller, so that its bytes are still in the processor's cache when they are checked.
_LOCAL_READ = 2 << 20
# A range of this many chunks also checks the partial ones at its ends, so reading in blocks checks all.
_LONG_RANGE = 4


class _Segment(NamedTuple):
    """Bytes of the array that are contiguous in one shard."""

    shard: int
    slot: int
    within: int  # Where they start in the chunk at `slot`.
    target: Bytes
    checked: range  # The slots of the chunks to check.


class Shards(Reader):
    def __init__(
        self,
        folder: Folder,
        files: Mapping[str, DataFile],
        geometry: Geometry,
        dtype: np.dtype[Any],
        codec: Codec | None,
    ) -> None:
        self.folder = folder
        self.files = [(name, file.size) for name, file in files.items()]
        self.geometry = geometry
        self.codec = codec
        self._checksums = [file.crc32c for file in files.values()]
        self._dtype = dtype
        self.chunk_length = geometry.chunk_bytes // dtype.itemsize
        self._is_plain = geometry.is_flat and not codec
        self._compressed = CompressedBlocks(geometry, codec) if codec else None
        self._slots = geometry.chunks_per_shard if geometry.shard else 0
        self._shard_bytes = geometry.chunks_per_shard * geometry.chunk_bytes
        # The offsets of the array's end and of its last chunk, if it is flat.
        self._end, self._last_chunk = geometry.nbytes, geometry.nbytes - geometry.last_chunk_bytes
        self._used: dict[int, StoredFile] = {}
        self._scanned = (0, 0)  # The bytes that the latest consecutive reads cover between them.

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_used": {}}

    def where(self) -> str:
        return (
            str(self.folder.path / self.files[0][0].rpartition("/c/")[0])
            if self.files
            else str(self.folder.path)
        )

    def read(self, start: int, stop: int) -> NDArray[Any]:
        itemsize, chunk_bytes = self._dtype.itemsize, self.geometry.chunk_bytes
        first, count = start * itemsize, (stop - start) * itemsize
        if self._is_plain:
            self._check_scan(first, first + count)
        # This is `_is_short`, written out because a lone row takes only a few microseconds.
        if count < chunk_bytes and (first + count < self._end or first > self._last_chunk):
            shard, offset = divmod(first, self._shard_bytes)
            if self._is_plain and offset + count <= self._shard_bytes:
                file = self._used.get(shard) or self._file(shard)
                return np.frombuffer(file.read(offset, count), self._dtype)
            if self._compressed:
                return np.frombuffer(self._compressed.read_short(self._file, first, count), self._dtype)
        return read_only(self.copy(start, stop))

    def _check_scan(self, start: int, stop: int) -> None:
        """Check the chunk that this read completes, if the reads before it took the rest piece by piece."""
        begin, end = self._scanned
        if not begin <= start <= end:
            self._scanned = start, stop
            return
        self._scanned = begin, max(end, stop)
        size = self.geometry.chunk_bytes
        low = end - end % size
        high = min(low + size, self._end)
        if begin <= low < start and end < high <= stop < start + _LONG_RANGE * size:
            self._read_all(Ranges.span(low, high))

    def read_checked(self, start: int, stop: int) -> NDArray[Any]:
        """Read a range of elements, and the rest of the chunks that hold it, so that all are checked."""
        first = start - start % self.chunk_length
        last = min(stop + -stop % self.chunk_length, self._end // self._dtype.itemsize)
        return self.read(first, last)[start - first : stop - first]

    def copy(self, start: int, stop: int) -> NDArray[Any]:
        return self._read_all(Ranges.span(start, stop).scaled(self._dtype.itemsize)).view(self._dtype)

    def gather(self, ranges: Ranges) -> NDArray[Any]:
        wanted = ranges.scaled(self._dtype.itemsize)
        widest = _LOCAL_GAP if self.folder.is_local else _URL_GAP if self.folder.path.is_remote else _GAP
        cover, within = wanted.cover(widest)
        for gap in (_GAP, 0):
            if gap < widest and cover.total > 2 * wanted.total + 8 * _MAX_READ:
                cover, within = wanted.cover(gap)
        return gather_bytes(self._read_all(cover), within).view(self._dtype)

    def _file(self, shard: int) -> StoredFile:
        file = self._used.get(shard)
        if not file:
            name, size = self.files[shard]
            listed = DataFile(size, self._checksums[shard])
            file = self._used[shard] = self.folder.file(name, listed, self._slots)
        return file

    def _is_short(self, start: Any, count: Any) -> Any:
        """Whether a range of a flat array holds no whole chunk. The last chunk may be short itself."""
        return (count < self.geometry.chunk_bytes) & (
            (start + count < self._end) | (start > self._last_chunk)
        )

    def _read_all(self, ranges: Ranges) -> Bytes:
        """Read sorted ranges of the array's bytes, and concatenate them."""
        if self._compressed:
            data = self._compressed.read_all(self._file, ranges, self.folder.is_local)
            self._check_shards(ranges, [])
            return data
        if self._is_plain and len(ranges) > 1 and self.folder.is_local:
            shards, offsets = np.divmod(ranges.starts, self._shard_bytes)
            is_inside = offsets + ranges.lengths <= self._shard_bytes
            is_short = is_inside & self._is_short(ranges.starts, ranges.lengths)
            if is_short.all():
                return self._read_short(shards, Ranges(offsets, ranges.lengths))
            if is_short.any():
                parts = np.concatenate([self._read_all(ranges[is_short]), self._read_all(ranges[~is_short])])
                order = np.argsort(~is_short, kind="stable")
                starts = np.empty_like(ranges.starts)
                starts[order] = ranges[order].offsets[:-1]
                return gather_bytes(parts, Ranges(starts, ranges.lengths))
        data = np.empty(ranges.total, np.uint8)
        segments: list[_Segment] = []
        for start, stop, done in zip(ranges.starts.tolist(), ranges.stops.tolist(), ranges.offsets.tolist()):
            segments += self._segments(start, data[done : done + stop - start])
        parallel_for(self._read_into, segments)
        self._check_shards(ranges, segments)
        return data

    def _read_short(self, shards: NDArray[Any], ranges: Ranges) -> Bytes:
        """Read short ranges from a local disk without threads, which would cost more than the reads."""
        edges = [0, *(np.flatnonzero(np.diff(shards)) + 1).tolist(), len(shards)]
        offsets, counts = ranges.starts.tolist(), ranges.lengths.tolist()
        parts = (self._file(int(shards[a])).read_each(offsets[a:b], counts[a:b]) for a, b in pairwise(edges))
        return np.frombuffer(bytearray().join(parts), np.uint8)

    def _segments(self, start: int, target: Bytes) -> list[_Segment]:
        geometry, size, segments = self.geometry, self.geometry.chunk_bytes, []
        is_long = len(target) >= _LONG_RANGE * size
        max_slots = -(-(_LOCAL_READ if self.folder.is_local else _MAX_READ) // size)
        while len(target):
            shard, slot, within = geometry.locate(start)
            slots = min(geometry.chunks_per_shard - slot, max_slots)
            left_in_line = geometry.line_bytes - start % geometry.line_bytes
            count = min(len(target), slots * size - within, left_in_line)
            first = 0 if is_long or not within else 1
            last = (
                -(-(within + count) // size) if is_long or count == left_in_line else (within + count) // size
            )
            segments.append(_Segment(shard, slot, within, target[:count], range(slot + first, slot + last)))
            start, target = start + count, target[count:]
        return segments

    def _covered(self, start: int, stop: int) -> range:
        """The shards that lie wholly in a range of the array's bytes."""
        shard, slot, within = self.geometry.locate(start)
        end = len(self.files) if stop == self.geometry.nbytes else self.geometry.locate(stop)[0]
        return range(shard + bool(slot or within), end)

    def _check_shards(self, ranges: Ranges, segments: list[_Segment]) -> None:
        """Check the shards that were read whole and have no checksums for their chunks."""
        if not self._slots:
            return
        long = ranges[ranges.lengths >= self.geometry.last_chunk_bytes]
        covered = chain.from_iterable(map(self._covered, long.starts.tolist(), long.stops.tolist()))
        runs: dict[int, list[tuple[int, Bytes]]] = {
            shard: [] for shard in covered if not self._file(shard).has_chunk_checksums
        }
        for segment in segments if runs else ():
            if segment.shard in runs:
                runs[segment.shard].append((self._offset(segment), segment.target))
        parallel_for(lambda shard: self._file(shard).check_whole(runs[shard]), runs)

    def _offset(self, segment: _Segment) -> int:
        return segment.slot * self.geometry.chunk_bytes + segment.within

    def _read_into(self, segment: _Segment) -> None:
        self._file(segment.shard).read_into(self._offset(segment), segment.target, segment.checked)
