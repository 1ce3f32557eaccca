"""Read many numbers out of text at once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store.kernels.ranges import Bytes, Indices

Flags = NDArray[np.bool_]

# The longest number that is read, and so the margin that the text needs before its first one.
MAX_LENGTH = 128
# This many digits always fit in a uint64.
_DIGITS = 19
_POWERS = np.array([float(10**power) for power in range(_DIGITS + 1)])
_ALLOWED = np.isin(np.arange(256), list(b" 0123456789+-.eEnNaAiIfFtTyY"))


class _Digits(NamedTuple):
    number: NDArray[np.uint64]  # As if there were no point.
    decimals: Bytes
    points: Bytes
    valid: Flags  # Whether the text is just digits, with at most one point.


def integers(text: Bytes, starts: Indices, stops: Indices) -> tuple[Indices, Flags]:
    """Parse unsigned whole numbers. Also return which of the texts are valid."""
    digits = _digits(text, stops, stops - starts)
    numbers = digits.number.view(np.int64)
    return numbers, digits.valid & (digits.points == 0) & (numbers >= 0)


def floats(text: Bytes, starts: Indices, stops: Indices) -> tuple[NDArray[np.float64], Flags]:
    """Parse each text to the nearest float64. Also return which are numbers within its range."""
    signs = text.take(starts)
    negative = signs == ord("-")
    digits = _digits(text, stops, stops - starts - (negative | (signs == ord("+"))))
    # Both sides are exact, so the division rounds correctly.
    values = digits.number.view(np.int64) / _POWERS.take(digits.decimals, mode="clip")
    values *= 1 - 2 * negative.view(np.int8)
    valid = digits.valid & (digits.number <= 2**53)
    if len(others := np.flatnonzero(~valid)):
        values[others], valid[others] = _any_floats(text, stops[others], stops[others] - starts[others])
    return values, valid


def _ending_at(text: Bytes, stops: Indices, width: int) -> Bytes:
    windows = np.ndarray(len(text) - width + 1, f"V{width}", text, strides=(1,))
    return windows[stops - width].view(np.uint8).reshape(-1, width)


def _digits(text: Bytes, stops: Indices, lengths: Indices) -> _Digits:
    """Parse digits by aligning all numbers at their ends, and reading one character position at a time."""
    width = int(np.clip(lengths.max(initial=0), 1, _DIGITS))
    short = np.minimum(lengths, width + 1).astype(np.uint8)
    characters = np.ascontiguousarray(_ending_at(text, stops, width).T)
    from_end = np.arange(width, dtype=np.uint8)[::-1, None]
    characters *= from_end < short
    is_point = (characters == ord(".")).view(np.uint8)
    characters -= ord("0")
    is_digit = (characters < 10).view(np.uint8)
    characters *= is_digit
    number = np.zeros(len(stops), np.uint64)
    for scale, digit in zip(is_digit * np.uint8(9) + np.uint8(1), characters):
        number *= scale
        number += digit
    count, points = is_digit.sum(axis=0, dtype=np.uint8), is_point.sum(axis=0, dtype=np.uint8)
    decimals = (is_point * from_end).sum(axis=0, dtype=np.uint8)
    return _Digits(number, decimals, points, (count + points == short) & (count > 0) & (points < 2))


def _any_floats(text: Bytes, stops: Indices, lengths: Indices) -> tuple[NDArray[Any], Flags]:
    """Parse with NumPy what `_digits` cannot: exponents, many digits, NaN and infinity."""
    width = int(np.clip(lengths.max(), 1, MAX_LENGTH))
    characters = _ending_at(text, stops, width)
    characters[np.arange(width)[::-1] >= lengths[:, None]] = ord(" ")
    valid = lengths <= MAX_LENGTH
    if not (allowed := _ALLOWED.take(characters)).all():
        valid &= allowed.all(axis=1)
    words = characters.view(f"S{width}")[:, 0]
    try:
        with np.errstate(over="ignore"):
            values = words.astype(np.float64)
    except ValueError:
        parsed = [_float(word) for word in words.tolist()]
        values = np.array(parsed, np.float64)
        valid &= [each is not None for each in parsed]
    # An infinity that was not spelled out is an overflow.
    infinite = np.flatnonzero(np.isinf(values))
    valid[infinite] &= characters[infinite, -1] > ord("9")
    return values, valid


def _float(word: bytes) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None
