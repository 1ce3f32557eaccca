"""CRC32C of large buffers, without holding the GIL."""

import ctypes

import google_crc32c
import numpy as np

from reshape_store.kernels.compiled import BYTES, INT, kernel
from reshape_store.kernels.ranges import Bytes

_WORD = 64
_FOLDED = 209 * _WORD
# For less than this, the call costs more than it saves.
_MIN_TO_FOLD = 256 << 10
_ONES = 0xFFFFFFFF

_fold = kernel("fold_crc32c", ctypes.c_bool, BYTES, INT, ctypes.c_uint32, BYTES, INT)


def extend_crc32c(checksum: int, data: Bytes) -> int:
    """Continue a checksum over `data`.

    The library holds the GIL, so it gets only the few kilobytes to which a kernel has folded the data.
    """
    if len(data) >= _MIN_TO_FOLD:
        size, folded = len(data) - len(data) % _WORD, np.empty(_FOLDED, np.uint8)
        # A checksum is the complement of the register.
        if _fold(data, size, checksum ^ _ONES, folded, _FOLDED):
            checksum, data = google_crc32c.extend(_ONES, folded), data[size:]
    return int(google_crc32c.extend(checksum, data))
