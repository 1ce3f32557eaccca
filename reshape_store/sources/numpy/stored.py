"""An array whose elements lie in a region as they would in memory, in C or Fortran order."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Shape
from reshape_store.external.dense import Reversed
from reshape_store.sources.diagnostics import Strided
from reshape_store.sources.numpy.regions import Region, read_ranges
from reshape_store.sources.python.placeholders import FileArray
from reshape_store.sources.session import Session

# The least that a system reads.
_PAGE = 4096


class Stored(FileArray):
    __slots__ = ("_is_fortran", "_reversed", "offset", "region", "session")

    def __init__(
        self, region: Region, offset: int, dtype: np.dtype[Any], shape: Shape, fortran: bool, session: Session
    ) -> None:
        self.dtype = dtype
        self.shape = shape
        self.region = region
        self.offset = offset
        # With one long axis, both orders are the same.
        self._is_fortran = fortran and sum(size > 1 for size in shape) > 1 and 0 not in shape
        self.session = session
        self._reversed: Reversed | None = None

    @property
    def splittable(self) -> bool:
        # Only a reader of the whole can test a checksum.
        return not self.region.has_checksum and (not self._is_fortran or self._new_reversed().splittable)

    def elements(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        self._record_stride()
        if self._is_fortran:
            self._reversed = self._reversed or self._new_reversed()
            yield from self._reversed.elements(start, stop)
        else:
            yield from self._as_stored(start, stop)
        if stop == math.prod(self.shape):
            self._reversed = None
            # Skip this for a sample, since it may mean reading all the rest.
            if not start or (stop - start) * self.dtype.itemsize > self.session.budget.batch:
                self.region.check()

    @classmethod
    def read_all(cls, arrays: Sequence[Self]) -> list[NDArray[Any]]:
        wanted = [(each.region, each.offset, math.prod(each.shape) * each.dtype.itemsize) for each in arrays]
        return [each.from_bytes(data) for each, data in zip(arrays, read_ranges(wanted, arrays[0].session))]

    def _new_reversed(self) -> Reversed:
        seekable = self.region.is_seekable
        return Reversed(self._as_stored, self.shape[::-1], self.dtype, self.session, seekable=seekable)

    def from_bytes(self, data: bytes) -> NDArray[Any]:
        if not data:
            return np.zeros(math.prod(self.shape), self.dtype)
        flat = np.frombuffer(data, self.dtype)
        return flat.reshape(self.shape[::-1]).T.ravel() if self._is_fortran else flat

    def _as_stored(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        size = self.dtype.itemsize
        self.session.require(3 * size, "one element")
        step = max(1, self.session.budget.batch // max(size, 8 if self.dtype.kind in "SUV" else 1))
        for at in range(start, stop, step):
            count = min(step, stop - at)
            if size:
                yield np.frombuffer(self.region.read(self.offset + at * size, count * size), self.dtype)
            else:
                yield np.zeros(count, self.dtype)

    def _record_stride(self) -> None:
        size, fields = self.dtype.itemsize, len(self.dtype.names or ())
        if self._is_fortran and size:
            stride = size * next(edge for edge in self.shape if edge > 1)
            cause, waste = "fortran", max(1, min(stride, _PAGE) / size)
        elif fields > 1 and size and math.prod(self.shape) > 1:
            cause, stride, waste = "structured", size, fields
        else:
            return
        self.session.diagnostics.record_slowdown(Strided(cause, stride, waste))
