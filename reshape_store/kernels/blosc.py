"""The parts of Blosc's format that are loops: finding a chunk's blocks, and shuffling their bytes."""

import ctypes

import numpy as np

from reshape_store.kernels.compiled import BYTES, INDICES, INT, kernel
from reshape_store.kernels.ranges import Bytes, Indices

_frames = kernel("blosc_frames", INT, ctypes.c_char_p, INT, INDICES, INT, ctypes.c_char_p, BYTES, INDICES)
_shuffle = kernel("shuffle", ctypes.c_bool, BYTES, BYTES, INT, INDICES, INT, ctypes.c_bool)

# The length of the part of a header that all of an array's chunks share, but for the shuffle's flag.
COMMON_HEADER = 12


def find_frames(data: bytes, blocks: Indices, header: bytes) -> tuple[Bytes, Indices]:
    """The compressed bytes of some blocks, end to end, and what `unshuffle_into` needs to know of them.

    A row of `blocks` is the start of a chunk in `data`, and the number of a block in that chunk.
    """
    frames, shapes = np.empty(len(data), np.uint8), np.empty_like(blocks)
    if len(header) != COMMON_HEADER or blocks.shape[1:] != (2,):
        raise TypeError("these are not a header and blocks")
    size = _frames(data, len(data), blocks, len(blocks), header, frames, shapes)
    if size < 0:
        raise ValueError("its header does not fit it")
    return frames[:size], shapes


def shuffled(data: Bytes, shapes: Indices) -> Bytes:
    """Shuffle consecutive blocks. A row of `shapes` is the size of a block, and that of its items."""
    target = np.empty_like(data)
    _apply(target, data, shapes, undo=False)
    return target


def unshuffle_into(target: Bytes, data: Bytes, shapes: Indices) -> None:
    _apply(target, data, shapes, undo=True)


def _apply(target: Bytes, data: Bytes, shapes: Indices, undo: bool) -> None:
    if len(target) != len(data) or not _shuffle(data, target, len(data), shapes, shapes.size // 2, undo):
        raise ValueError("its blocks are not whole items, or have the wrong size")
