"""Reduce consecutive segments of an array, which offsets delimit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def reduce_segments(name: str, values: NDArray[Any], offsets: NDArray[Any], ddof: float = 0) -> NDArray[Any]:
    """Return the `sum`, `mean`, `min`, `max` or `std` of each segment along axis 0, in NumPy's dtype.

    The offsets run from 0 to the end. An empty segment gives NaN for `mean` and `std`, and 0 for the others.
    """
    dtype = values.dtype
    if name in ("min", "max"):
        return _reduce(np.minimum if name == "min" else np.maximum, values, offsets, dtype)
    result = getattr(np.zeros(1, dtype), name)(keepdims=True).dtype
    # As in NumPy, half precision is summed in single precision.
    working = np.float32 if dtype == np.float16 else dtype if dtype.kind == "c" else result
    sums = _reduce(np.add, values, offsets, working)
    if name == "sum":
        return sums.astype(result, copy=False)
    lengths = np.diff(offsets)
    counts = per_segment(lengths, values)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = sums / counts
        if name == "mean":
            return np.asarray(means, result)
        squares = abs(values - np.repeat(means, lengths, axis=0)) ** 2
        variances = _reduce(np.add, squares, offsets, squares.dtype) / np.maximum(counts - ddof, 0)
        return np.asarray(np.sqrt(variances), result)


def with_nan(values: NDArray[Any], where: NDArray[np.bool_]) -> NDArray[Any]:
    """Set some rows to NaN or NaT. Integers then become floats, or objects if floats would round them."""
    if not where.any():
        return values
    if values.dtype.kind in "biu":
        is_exact = max(-int(values.min(initial=0)), int(values.max(initial=0))) <= 2**53
        values = values.astype(np.float64 if is_exact else object)
    values[where] = "NaT" if values.dtype.kind in "mM" else np.nan
    return values


def per_segment(numbers: NDArray[Any], like: NDArray[Any]) -> NDArray[Any]:
    """Add axes to a vector, so that it broadcasts along the first axis of `like`."""
    return numbers.reshape(-1, *[1] * (like.ndim - 1))


def _reduce(ufunc: np.ufunc, values: NDArray[Any], offsets: NDArray[Any], dtype: Any) -> NDArray[Any]:
    # For an empty segment, `reduceat` would give the element that follows it.
    is_filled = offsets[1:] > offsets[:-1]
    found = np.zeros((len(is_filled), *values.shape[1:]), dtype)
    own = None if found.dtype.kind in "mM" else dtype
    found[is_filled] = ufunc.reduceat(values, offsets[:-1][is_filled], axis=0, dtype=own)
    return found
