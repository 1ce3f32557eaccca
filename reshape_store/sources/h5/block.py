"""Read one field of many small structures at once."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from reshape_store.kernels.ranges import Bytes, Indices
from reshape_store.sources.h5.cursor import MalformedError

H = TypeVar("H", bound=Hashable)

# Zeros after the data, since a field may be read before its structure is known to be long enough to have it.
_SLACK = np.zeros(64, np.uint8)
_FEW = 16


class Block:
    """Bytes in memory, from which fields are read at arrays of offsets."""

    def __init__(self, *buffers: Bytes) -> None:
        self.data = np.concatenate([*buffers, _SLACK])
        self._words = np.ndarray(len(self.data) - 7, "<i8", self.data, strides=(1,))

    def number(self, at: Indices, width: int | Indices) -> Indices:
        found = _take(self._words, at)
        if isinstance(width, int):
            return found if width >= 8 else found & (1 << 8 * width) - 1
        return np.where(width >= 8, found, found & (1 << 8 * width) - 1)

    def address(self, at: Indices, width: int) -> Indices:
        """The addresses at these offsets. An undefined one, which has all its bits set, becomes -1."""
        found = self.number(at, width)
        return found if width == 8 else np.where(found == (1 << 8 * width) - 1, -1, found)

    def rows(self, at: Indices, length: int) -> Bytes:
        if not length or not len(at):
            return np.empty((len(at), length), np.uint8)
        windows = np.ndarray(max(0, len(self.data) - length + 1), f"V{length}", self.data, strides=(1,))
        return _take(windows, at).view(np.uint8).reshape(-1, length)

    def text(self, at: int, length: int) -> bytes:
        return self.data[at : at + length].tobytes()

    def texts(self, at: Indices, lengths: Indices) -> list[bytes]:
        data = self.data.data
        return [bytes(data[a:b]) for a, b in zip(at.tolist(), (at + lengths).tolist())]

    def distinct(self, at: Indices, lengths: Indices) -> tuple[list[bytes], Indices]:
        """The distinct byte strings among these ranges, and each range's index in that list."""
        if len(at) < _FEW:
            return numbered(self.texts(at, lengths))
        found: list[bytes] = []
        codes = np.empty(len(at), np.int64)
        for rows in rows_by_key(lengths):
            texts = self.rows(at[rows], int(lengths[rows[0]]))
            if np.array_equal(texts[1:], texts[:-1]):
                codes[rows] = len(found)
                found.append(texts[0].tobytes())
            else:
                own, which = numbered(texts.view(f"V{texts.shape[1]}")[:, 0].tolist())
                codes[rows] = len(found) + which
                found += own
        return found, codes


def _take(array: NDArray[Any], at: Indices) -> NDArray[Any]:
    """The offsets come from the file, and NumPy's own bounds check is the quickest test of them."""
    try:
        return array[at]
    except IndexError:
        raise MalformedError("its metadata points outside itself, so the file is damaged") from None


def numbered(values: Sequence[H]) -> tuple[list[H], Indices]:
    """The distinct values, and each value's index in that list."""
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return list(numbers), np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))


def rows_by_key(*keys: NDArray[Any]) -> list[Indices]:
    """Group the row indices by equal values in every key. Each group is in ascending order."""
    count = len(keys[0])
    varying = [key for key in keys if count > 1 and (key != key[0]).any()]
    if not varying:
        return [np.arange(count)] if count else []
    order = np.lexsort(varying)
    changes = np.any([key[order[1:]] != key[order[:-1]] for key in varying], axis=0)
    return np.split(order, np.flatnonzero(changes) + 1)
