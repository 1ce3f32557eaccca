"""An array with any strides in a storage that other arrays may share, as a tensor is."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Shape
from reshape_store.errors import UnreadableError
from reshape_store.sources.numpy.regions import Region, read_ranges
from reshape_store.sources.numpy.stored import Stored
from reshape_store.sources.python.placeholders import FileArray
from reshape_store.sources.session import Session

# Small views are read together if each spans at most this many times its own size.
_MAX_SPREAD = 2


@dataclass(eq=False, slots=True)
class Storage:
    """Some bytes of a region."""

    region: Region
    offset: int
    size: int


class View(FileArray):
    __slots__ = ("_convert", "_strides", "extent", "session", "start", "storage", "stored_as")

    def __init__(
        self,
        storage: Storage,
        stored_as: np.dtype[Any],
        offset: int,
        shape: Shape,
        strides: Shape,
        session: Session,
        convert: Callable[[NDArray[Any]], NDArray[Any]] | None = None,
    ) -> None:
        """The offset and the strides count elements, and none is negative. `convert` decodes the elements."""
        self.dtype = convert(np.empty(0, stored_as)).dtype if convert else stored_as
        self.shape = shape
        self.extent = _extent(shape, strides) * stored_as.itemsize
        if self.extent and offset * stored_as.itemsize + self.extent > storage.size:
            raise UnreadableError("it reaches past the end of its storage, so the file is damaged")
        self.start = storage.offset + (offset * stored_as.itemsize if self.extent else 0)
        self.storage, self.stored_as, self._strides = storage, stored_as, strides
        self.session, self._convert = session, convert

    @property
    def splittable(self) -> bool:
        return False

    def elements(self, start: int, stop: int) -> Iterable[NDArray[Any]]:
        is_fortran = not _is_contiguous(self.shape, self._strides)
        if is_fortran and not _is_contiguous(self.shape[::-1], self._strides[::-1]):
            return map(self._converted, self._scattered(start, stop))
        stored = Stored(self.storage.region, self.start, self.stored_as, self.shape, is_fortran, self.session)
        return map(self._converted, stored.elements(start, stop))

    @classmethod
    def read_all(cls, arrays: Sequence[Self]) -> list[NDArray[Any]]:
        session, found = arrays[0].session, {}
        compact: list[Self] = []
        spread: dict[Storage, list[Self]] = defaultdict(list)
        for each in arrays:
            is_compact = each.extent <= _MAX_SPREAD * math.prod(each.shape) * each.stored_as.itemsize
            (compact if is_compact else spread[each.storage]).append(each)
        wanted = [(each.storage.region, each.start, each.extent) for each in compact]
        for each, data in zip(compact, read_ranges(wanted, session)):
            found[each] = each.from_bytes(data, 0)
        # The columns of a matrix each span nearly all of it, which is then read once for them all.
        for storage, views in spread.items():
            first = min(each.start for each in views)
            size = max(each.start + each.extent for each in views) - first
            if size <= min(session.budget.external_memory // 2, sum(each.extent for each in views)):
                whole = storage.region.read(first, size)
                found |= {each: each.from_bytes(whole, each.start - first) for each in views}
            else:
                found |= {
                    each: np.concatenate(list(each.elements(0, math.prod(each.shape)))) for each in views
                }
        if not session.planning:
            for region in {each.storage.region for each in arrays}:
                region.check()
        return [found[each] for each in arrays]

    def _converted(self, values: NDArray[Any]) -> NDArray[Any]:
        return self._convert(values) if self._convert else values

    def from_bytes(self, data: Any, offset: int) -> NDArray[Any]:
        return self._converted(self._strided(data, offset, self.shape).flatten())

    def _strided(self, data: Any, offset: int, shape: Shape) -> NDArray[Any]:
        if 0 in shape:
            return np.empty(shape, self.stored_as)
        size = self.stored_as.itemsize
        strides = [stride * size * (length > 1) for stride, length in zip(self._strides, shape)]
        return np.ndarray(shape, self.stored_as, data, offset, strides)

    def _scattered(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        """Yield elements from large blocks of the output, since each may take a pass over the storage."""
        budget, size = self.session.budget, self.stored_as.itemsize
        limit = max(1, min(stop - start, budget.external_memory // 2 // size))
        step = max(1, budget.batch // size)
        # A block has one index on each axis before this one, and all indices on those after it.
        axis = next(at for at in range(len(self.shape)) if math.prod(self.shape[at + 1 :]) <= limit)
        inner = self.shape[axis + 1 :]
        width = math.prod(inner)
        while start < stop:
            row, skipped = divmod(start, width)
            index = list(map(int, np.unravel_index(row, self.shape[: axis + 1])))
            block = np.empty(
                (1,) * axis + (min(limit // width, self.shape[axis] - index[-1]), *inner), self.stored_as
            )
            self._fill(block, self.start + size * sum(at * each for at, each in zip(index, self._strides)))
            flat = block.reshape(-1)[skipped : skipped + stop - start]
            for at in range(0, len(flat), step):
                yield flat[at : at + step].copy()  # A view would keep the block alive in the writer's queue.
            start += len(flat)
        if not self.session.planning:
            self.storage.region.check()

    def _fill(self, block: NDArray[Any], position: int) -> None:
        """Read the block that starts at this byte, in halves if it spans much of the file."""
        budget, size = self.session.budget, self.stored_as.itemsize
        extent = _extent(block.shape, self._strides) * size
        if block.size == 1 or extent <= min(budget.batch, block.size * max(size, budget.gap)):
            self.session.spend(extent)
            block[...] = self._strided(self.storage.region.read(position, extent), 0, block.shape)
            return
        axis = max((at for at in range(block.ndim) if block.shape[at] > 1), key=self._strides.__getitem__)
        half = block.shape[axis] // 2
        first, second = np.split(block, [half], axis)
        self._fill(first, position)
        self._fill(second, position + half * self._strides[axis] * size)


def _extent(shape: Shape, strides: Shape) -> int:
    """How many elements lie from an array's first to its last."""
    return 0 if 0 in shape else 1 + sum((length - 1) * stride for length, stride in zip(shape, strides))


def _is_contiguous(shape: Shape, strides: Shape) -> bool:
    return 0 in shape or all(
        length == 1 or stride == math.prod(shape[at + 1 :])
        for at, (length, stride) in enumerate(zip(shape, strides))
    )
