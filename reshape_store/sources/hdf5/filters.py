"""Undo the common filters here, where that can run on threads. The others are left to the HDF5 library."""

import zlib

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.sources.h5.headers import Filter

Data = bytes | memoryview

_DEFLATE, _SHUFFLE, _FLETCHER = 1, 2, 3


def applied(filters: tuple[Filter, ...], mask: int) -> tuple[Filter, ...]:
    return tuple(each for bit, each in enumerate(filters) if not mask >> bit & 1) if mask else filters


def are_common(filters: tuple[Filter, ...]) -> bool:
    return all(each.number in (_DEFLATE, _SHUFFLE, _FLETCHER) for each in filters)


def unpack(data: Data, filters: tuple[Filter, ...], size: int) -> Data:
    for each in reversed(filters):
        if each.number == _DEFLATE:
            # The bound keeps a damaged chunk from filling the memory, and leaves room for an inner filter.
            inflater = zlib.decompressobj()
            try:
                data = inflater.decompress(data, size + size // 8 + 64)
            except zlib.error as error:
                raise _damaged(str(error)) from None
            if not inflater.eof:
                raise _damaged("it does not end where it should")
        elif each.number == _SHUFFLE:
            data = _unshuffled(data, max(1, each.options[0] if each.options else 1))
        else:
            data = _checked(data)
    if len(data) != size:
        raise _damaged("it has the wrong size")
    return data


def _unshuffled(data: Data, width: int) -> Data:
    shuffled, count = np.frombuffer(data, np.uint8), len(data) // width
    plain = shuffled.copy()
    if count < 256 or width > 32:
        plain[: count * width].reshape(count, width)[:] = shuffled[: count * width].reshape(width, count).T
    else:
        for byte in range(width):  # NumPy is slow to copy along a short axis.
            plain[byte : count * width : width] = shuffled[byte * count :][:count]
    return plain.data


def _checked(data: Data) -> Data:
    from numcodecs import Fletcher32

    if len(data) <= 4:
        raise _damaged("it has the wrong size")
    try:
        return memoryview(Fletcher32().decode(data))
    except RuntimeError:
        raise _damaged("it does not match its checksum") from None


def _damaged(cause: str) -> UnreadableError:
    return UnreadableError(f"one of its chunks is damaged: {cause}")
