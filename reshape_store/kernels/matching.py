"""Compare many byte strings of one length with a model, and test their lookup3 checksums, all at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.kernels.lookup3 import checksums
from reshape_store.kernels.ranges import Bytes, Indices


def rows_at(data: Bytes, offsets: Indices, length: int) -> Bytes:
    """The bytes at each offset, as the rows of a matrix."""
    windows = np.ndarray(len(data) - length + 1, f"V{length}", data, strides=(1,))
    return windows[offsets].view(np.uint8).reshape(-1, length)


def field(texts: Bytes, at: int, dtype: str) -> NDArray[Any]:
    """A view of the number at one offset in each row."""
    return np.ndarray(len(texts), dtype, texts, at, texts.strides[:1])


def equal_rows(values: NDArray[np.uint64]) -> list[Indices]:
    """The indices of each distinct value. There are mostly one or two, for which sorting is too slow."""
    groups: list[Indices] = []
    left = np.arange(len(values))
    while len(left) and len(groups) < 4:
        same = values == values[0]
        if same.all():
            return [*groups, left]
        groups.append(left[same])
        left, values = left[~same], values[~same]
    order = np.argsort(values, kind="stable")
    return groups + np.split(left[order], np.flatnonzero(np.diff(values[order])) + 1)


def matches(
    texts: Bytes, model: bytes, varying: list[tuple[int, int]], checked: bool = True
) -> NDArray[np.bool_]:
    """Which rows equal the model outside the `varying` spans, and if `checked`, end with their checksum."""
    length = len(model) - 4
    fixed = bytearray(b"\xff" * length + bytes(8))
    for start, stop in varying:
        fixed[start:stop] = bytes(stop - start)

    mask, expected = np.frombuffer(fixed, np.uint8, length), np.frombuffer(model, np.uint8, length)
    same = np.ones(len(texts), bool)
    # Mostly all are alike, and that is much quicker to see than which.
    seen = (_reduced(np.bitwise_or, texts)[:length] ^ expected) | (
        _reduced(np.bitwise_and, texts)[:length] ^ expected
    )
    for at in np.flatnonzero(seen & mask).tolist():
        same &= texts[:, at] == expected[at]
    if not checked:
        return same

    words = []
    for at in range(0, length, 4):
        used = (1 << 8 * min(4, length - at)) - 1
        is_fixed = _number(fixed, at, 4) == used
        words.append(_number(model, at, 4) & used if is_fixed else field(texts, at, "<u4") & used)
    same &= checksums(words, length, len(texts)) == field(texts, length, "<u4")
    return same


def _reduced(operation: np.ufunc, texts: Bytes) -> Bytes:
    """Reduce over the rows. Taking 32 rows as one makes NumPy's inner loop long enough to be fast."""
    whole, length = len(texts) // 32 * 32, texts.shape[1]
    if whole:
        folded = operation.reduce(texts[:whole].reshape(-1, 32 * length)).reshape(32, length)
        texts = np.concatenate([folded, texts[whole:]])
    reduced: Bytes = operation.reduce(texts)
    return reduced


def _number(data: bytes | bytearray, at: int, width: int) -> int:
    return int.from_bytes(data[at : at + width], "little")
