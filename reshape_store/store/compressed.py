"""Read ranges of a compressed array: check the chunks that hold them, and decode only the blocks that do."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from reshape_store.errors import Error
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, gather_into, offsets_of
from reshape_store.store.codec import Codec
from reshape_store.store.datafiles import StoredFile
from reshape_store.store.geometry import Geometry
from reshape_store.system.threads import parallel_for

# A thread decodes about this many bytes at a time.
_JOB_BYTES = 1 << 20
# Each array keeps this many bytes of blocks that were decoded one at a time, for the rows next to them.
_KEPT_BYTES = 2 << 20

FileOfShard = Callable[[int], StoredFile]


class CompressedBlocks:
    """The blocks of one array. They are numbered in order, leaving out those that are only padding."""

    def __init__(self, geometry: Geometry, codec: Codec) -> None:
        self._geometry = geometry
        self._codec = codec
        self._per_chunk = -(-geometry.chunk_bytes // codec.block_bytes)
        in_last_chunk = -(-geometry.last_chunk_bytes // codec.block_bytes)
        self._per_line = (geometry.chunks_per_line - 1) * self._per_chunk + in_last_chunk
        self._kept: dict[tuple[int, int, int], Bytes] = {}

    def __reduce__(self) -> tuple[type["CompressedBlocks"], tuple[Geometry, Codec]]:
        return CompressedBlocks, (self._geometry, self._codec)

    def read_short(self, file_of: FileOfShard, start: int, count: int) -> bytes:
        """Read a range of a few blocks, one at a time, and keep them."""
        geometry, parts = self._geometry, []
        while count:
            shard, slot, within = geometry.locate(start)
            number, offset = divmod(within, self._codec.block_bytes)
            block = self._kept.get((shard, slot, number))
            if block is None:
                if len(self._kept) * self._codec.block_bytes >= _KEPT_BYTES:
                    self._kept = {}
                file, left = file_of(shard), geometry.chunk_bytes - (within - offset)
                block = np.empty(min(self._codec.block_bytes, left), np.uint8)
                self._decompress_into(block, file, file.read_run(slot, slot + 1), np.array([[0, number]]))
                self._kept[shard, slot, number] = block
            parts.append(block.data[offset:][: min(count, geometry.line_bytes - start % geometry.line_bytes)])
            start, count = start + len(parts[-1]), count - len(parts[-1])
        return b"".join(parts)

    def read_all(self, file_of: FileOfShard, ranges: Ranges, is_local: bool) -> Bytes:
        """Read sorted ranges of the array's bytes, and concatenate them."""
        target, step = np.empty(ranges.total, np.uint8), self._codec.block_bytes
        if not len(target):
            return target
        blocks, pieces = self._cut_at_blocks(ranges)
        shards, slots, within = self._geometry.locate(pieces.starts)
        numbers, offsets = np.divmod(within, step)
        # Several pieces may lie in one block. `heads` is the first piece of each.
        is_head = np.append(True, blocks[1:] != blocks[:-1])
        heads = np.flatnonzero(is_head)
        shards, slots, numbers = shards[heads], slots[heads], numbers[heads]
        # The bounds of the blocks, were they all decoded end to end, and the pieces' positions there.
        bounds = offsets_of(np.minimum(step, self._geometry.chunk_bytes - numbers * step))
        positions = bounds[np.cumsum(is_head) - 1] + offsets
        edges, done = np.append(heads, len(pieces)), pieces.offsets

        def decode(job: tuple[int, int]) -> None:
            first, stop = job
            file, own = file_of(shards.item(first)), slice(edges[first], edges[stop])
            data, starts = file.read_chunks(slots[first:stop], is_local)
            part, size = target[done[own.start] : done[own.stop]], bounds[stop] - bounds[first]
            decoded = part if len(part) == size else np.empty(size, np.uint8)
            self._decompress_into(decoded, file, data, np.column_stack([starts, numbers[first:stop]]))
            if decoded is not part:
                gather_into(part, decoded, Ranges(positions[own] - bounds[first], pieces.lengths[own]))

        jobs = bounds[:-1] // _JOB_BYTES + shards
        parallel_for(decode, pairwise([0, *(np.flatnonzero(np.diff(jobs)) + 1).tolist(), len(jobs)]))
        return target

    def _cut_at_blocks(self, ranges: Ranges) -> tuple[Indices, Ranges]:
        """Cut ranges into pieces that each lie in one block. Returns those blocks, and the pieces."""
        first = self._block_at(ranges.starts)
        counts = self._block_at(ranges.stops - 1) + 1 - first
        blocks = Ranges(first, counts).indices()
        starts = np.maximum(self._start_of(blocks), np.repeat(ranges.starts, counts))
        stops = np.minimum(self._start_of(blocks + 1), np.repeat(ranges.stops, counts))
        return blocks, Ranges(starts, stops - starts)

    def _block_at(self, positions: Indices) -> Indices:
        line, rest = np.divmod(positions, self._geometry.line_bytes)
        chunk, within = np.divmod(rest, self._geometry.chunk_bytes)
        return np.asarray(line * self._per_line + chunk * self._per_chunk + within // self._codec.block_bytes)

    def _start_of(self, blocks: Indices) -> Indices:
        line, rest = np.divmod(blocks, self._per_line)
        chunk, number = np.divmod(rest, self._per_chunk)
        within = chunk * self._geometry.chunk_bytes + number * self._codec.block_bytes
        return np.asarray(line * self._geometry.line_bytes + within)

    def _decompress_into(self, target: Bytes, file: StoredFile, data: bytes, blocks: Indices) -> None:
        try:
            self._codec.decompress_into(target, data, blocks)
        except ValueError as error:
            raise Error(f"a chunk is damaged: {error}", file=file.path) from None
