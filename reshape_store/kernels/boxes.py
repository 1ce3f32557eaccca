"""Cut a range of an array's elements into boxes."""

import math
from collections.abc import Iterator

import numpy as np

_Shape = tuple[int, ...]


def boxes(dims: _Shape, start: int, stop: int) -> Iterator[tuple[_Shape, _Shape]]:
    """A range of elements in C order, as corners and shapes."""
    if not dims:
        yield (), ()
    while dims and start < stop:
        corner = tuple(map(int, np.unravel_index(start, dims)))
        for axis in range(len(dims)):
            unit = math.prod(dims[axis + 1 :])
            if not start % unit and (count := min(dims[axis] - corner[axis], (stop - start) // unit)):
                yield corner, (*[1] * axis, count, *dims[axis + 1 :])
                start += count * unit
                break
