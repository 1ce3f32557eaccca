"""Compress and decompress chunks, as docs/store-format.md describes them.

A chunk is in Blosc's format: blocks that are each shuffled and compressed alone. numcodecs is not
used, since it decodes only whole chunks and sets up zstd anew for each call.
"""

import struct
import threading
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from reshape_store.kernels.blosc import find_frames, shuffled, unshuffle_into
from reshape_store.kernels.ranges import Bytes, Indices
from reshape_store.store.geometry import SMALL_CHUNK, Geometry

_BLOCK = 8 << 10
# Blosc's level 2 is zstd's level 3.
_BLOSC_LEVEL, _ZSTD_LEVEL = 2, 3
# The versions of Blosc's format and of zstd's, flags, and the sizes of an item, the chunk and a block.
_HEADER = struct.Struct("<BBBBII")
_SIZE = struct.Struct("<I")
_SHUFFLED, _UNSPLIT_ZSTD = 0x01, 0x90
# Shuffled bytes decode several times faster, so they may take this many times the room.
_SHUFFLE_ALLOWANCE = 1.2
_MIN_SAMPLE = 4 << 10

_per_thread = threading.local()


class Codec(NamedTuple):
    """How an array's chunks are compressed."""

    chunk_bytes: int
    itemsize: int
    block_bytes: int
    # If not, a chunk is one zstd frame with no header, as in version 1. Such chunks are only read.
    is_blosc: bool = True

    def metadata(self) -> dict[str, Any]:
        options = {"cname": "zstd", "clevel": _BLOSC_LEVEL, "shuffle": "shuffle"}
        sizes = {"typesize": self.itemsize, "blocksize": self.block_bytes}
        return {"name": "blosc", "configuration": options | sizes}

    def compress(self, data: Bytes) -> list[bytes]:
        """Compress consecutive chunks. Each is shuffled, unless a sample of it does much better without."""
        import zstandard

        checked = zstandard.ZstdCompressor(_ZSTD_LEVEL, write_checksum=True)
        unchecked = zstandard.ZstdCompressor(_ZSTD_LEVEL)

        def frame(block: Bytes) -> bytes:
            found = checked.compress(block.data)
            # Blosc takes a block that has kept its size for one that is not compressed.
            return found if len(found) != len(block) else unchecked.compress(block.data)

        def suits_shuffle(sample: Bytes, mixed: Bytes) -> bool:
            return self.itemsize > 1 and len(frame(mixed)) <= _SHUFFLE_ALLOWANCE * len(frame(sample))

        chunks, step = data.reshape(-1, self.chunk_bytes), self.block_bytes
        samples = chunks[:, : max(_MIN_SAMPLE, self.chunk_bytes // 128 * 16)].copy()
        choices = map(suits_shuffle, samples, self._shuffled(samples, samples.shape[1]))
        compressed = []
        for is_shuffled, *forms in zip(choices, chunks, self._shuffled(chunks, step)):
            frames = [frame(forms[is_shuffled][at : at + step]) for at in range(0, self.chunk_bytes, step)]
            compressed.append(self._packed(frames, is_shuffled))
        return compressed

    def _shuffled(self, rows: Bytes, step: int) -> Bytes:
        """Shuffle each row in blocks of `step` bytes."""
        lengths = np.tile(np.minimum(step, np.arange(rows.shape[1], 0, -step)), len(rows))
        shapes = np.column_stack([lengths, np.full_like(lengths, self.itemsize)])
        return shuffled(rows.reshape(-1), shapes).reshape(rows.shape)

    def _packed(self, frames: list[bytes], is_shuffled: bool) -> bytes:
        blocks = [_SIZE.pack(len(frame)) + frame for frame in frames]
        *starts, size = accumulate(map(len, blocks), initial=_HEADER.size + _SIZE.size * (1 + len(blocks)))
        return b"".join([self._header(is_shuffled), *map(_SIZE.pack, [size, *starts]), *blocks])

    def _header(self, is_shuffled: bool) -> bytes:
        flags = _UNSPLIT_ZSTD | _SHUFFLED * is_shuffled
        return _HEADER.pack(2, 1, flags, self.itemsize, self.chunk_bytes, self.block_bytes)

    def decompress_into(self, target: Bytes, data: bytes, blocks: Indices) -> None:
        """Decode distinct blocks, and raise ValueError if they are damaged.

        `data` is the chunks that hold them. A row of `blocks` is a chunk's start, and a block's number in it.
        """
        if self.is_blosc:
            frames, shapes = find_frames(data, blocks, self._header(False))
            decoded = np.empty_like(target)
            _decode_frames(decoded, frames.data)
            unshuffle_into(target, decoded, shapes)
        else:
            _decode_frames(target, data)


def codec_for(geometry: Geometry, zstd: bool) -> Codec | None:
    """The codec of a new array. A large chunk is one row and is mostly read whole, so it is one block."""
    size = geometry.chunk_bytes
    return Codec(size, geometry.itemsize, size if size > SMALL_CHUNK else min(size, _BLOCK)) if zstd else None


def _decode_frames(target: Bytes, frames: bytes | memoryview) -> None:
    """Decode all frames in one call, which releases the GIL."""
    import zstandard

    if not hasattr(_per_thread, "decompressor"):
        _per_thread.decompressor = zstandard.ZstdDecompressor()
    stream = _per_thread.decompressor.stream_reader(frames, read_across_frames=True)
    try:
        is_exact = stream.readinto(target.data) == len(target) and not stream.read(1)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
    if not is_exact:
        raise ValueError("it has the wrong size")
