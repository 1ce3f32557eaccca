"""How an array is cut into chunks and shards, and where each of its bytes lies."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from reshape_store.columns.arrays import Shape
from reshape_store.kernels.ranges import Indices

SMALL_CHUNK = 32 << 10

Position = TypeVar("Position", int, Indices)


class Sizes(NamedTuple):
    """The largest chunk and shard, in bytes."""

    chunk: int = 1 << 20
    shard: int = 256 << 20
    # Whether a chunk takes only as many rows as fit in 32 KiB, for arrays whose chunks are read whole.
    small_chunks: bool = False


@dataclass(frozen=True)
class Geometry:
    shape: Shape
    itemsize: int
    chunk: Shape
    shard: Shape | None  # None for an array that is one exact chunk.

    @cached_property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @cached_property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk) * self.itemsize

    @cached_property
    def chunks_per_shard(self) -> int:
        return math.prod(self.shard or self.chunk) // math.prod(self.chunk)

    @cached_property
    def line_bytes(self) -> int:
        """The size of a line: a run of the array that starts a new chunk, and ends in a padded one."""
        return math.prod(self.shape[self._cut_axis(self.chunk) :]) * self.itemsize

    @cached_property
    def chunks_per_line(self) -> int:
        return -(-self.line_bytes // self.chunk_bytes)

    @cached_property
    def last_chunk_bytes(self) -> int:
        """How much of a line's last chunk is not padding."""
        return (self.line_bytes - 1) % self.chunk_bytes + 1

    @cached_property
    def is_flat(self) -> bool:
        """Whether the shards are simply the array's bytes, cut at equal steps."""
        unpadded = self._cut_axis(self.chunk) == 0 or self.line_bytes % self.chunk_bytes == 0
        return unpadded and self._shard_axis == 0

    @cached_property
    def _shard_axis(self) -> int:
        return self._cut_axis(self.shard or self.chunk)

    @cached_property
    def _chunks_per_group(self) -> int:
        """The size of a group: the chunks that share their index on the axes before the shard's."""
        return math.prod(
            -(-size // edge) for size, edge in list(zip(self.shape, self.chunk))[self._shard_axis :]
        )

    @cached_property
    def _shards_per_group(self) -> int:
        return -(-self._chunks_per_group // self.chunks_per_shard)

    @property
    def shard_count(self) -> int:
        return 0 if 0 in self.shape else math.prod(self.shape[: self._shard_axis]) * self._shards_per_group

    def _cut_axis(self, edges: Shape) -> int:
        return max((axis for axis, size in enumerate(self.shape) if edges[axis] < size), default=0)

    def locate(self, byte: Position) -> tuple[Position, Position, Position]:
        """A byte's shard, its chunk's slot in that shard, and its offset in the chunk."""
        line, rest = divmod(byte, self.line_bytes)
        chunk, within = divmod(rest, self.chunk_bytes)
        group, index = divmod(line * self.chunks_per_line + chunk, self._chunks_per_group)
        shard, slot = divmod(index, self.chunks_per_shard)
        return group * self._shards_per_group + shard, slot, within

    def key(self, shard: int) -> str:
        """A shard's file name, below its array's folder."""
        group, last = divmod(shard, self._shards_per_group)
        digits = [last, *[0] * (len(self.shape) - self._shard_axis - 1)]
        for size in reversed(self.shape[: self._shard_axis]):
            group, digit = divmod(group, size)
            digits.insert(0, digit)
        return "/".join(["c", *map(str, digits)])

    def has_files_of(self, other: "Geometry") -> bool:
        """Whether the same bytes give the same files under both, so that renaming is enough."""
        if self.is_flat and other.is_flat:
            cut = [(each.chunk_bytes, each.chunks_per_shard, each.shard is None) for each in (self, other)]
            return cut[0] == cut[1]
        return self == other


def geometry_of(shape: Shape, itemsize: int, sizes: Sizes) -> Geometry:
    """Choose chunks and shards that are contiguous in the array, and no larger than `sizes`."""
    preferred = min(sizes.chunk, SMALL_CHUNK) if sizes.small_chunks else sizes.chunk
    if math.prod(shape) * itemsize <= preferred:
        return Geometry(shape, itemsize, tuple(max(1, size) for size in shape), None)
    axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) * itemsize <= sizes.chunk)
    edge = max(1, preferred // (math.prod(shape[axis + 1 :]) * itemsize))
    if axis:
        edge = _even_edge(shape[axis], edge)
    chunk = (*[1] * axis, edge, *shape[axis + 1 :])
    grid = [-(-size // step) for size, step in zip(shape, chunk)]
    max_chunks = max(1, sizes.shard // (math.prod(chunk) * itemsize))
    axis = next(i for i in range(len(shape)) if math.prod(grid[i + 1 :]) <= max_chunks)
    counts = (*[1] * axis, min(grid[axis], max_chunks // math.prod(grid[axis + 1 :])), *grid[axis + 1 :])
    return Geometry(shape, itemsize, chunk, tuple(count * step for count, step in zip(counts, chunk)))


def recut(flat: Geometry, shape: Shape) -> Geometry | None:
    """A geometry for another shape that has the same files as a flat one, if its rows allow that."""
    rows, spare = divmod(flat.chunk_bytes, math.prod(shape[1:]) * flat.itemsize)
    if spare or not flat.is_flat or flat.shard is None:
        return None
    return Geometry(shape, flat.itemsize, (rows, *shape[1:]), (rows * flat.chunks_per_shard, *shape[1:]))


def _even_edge(size: int, max_edge: int) -> int:
    """A chunk length that divides `size`, so that nothing is padded; failing that, one that pads little."""
    min_count = -(-size // max_edge)
    count = next((count for count in range(min_count, 8 * min_count) if size % count == 0), min_count)
    return -(-size // count)
