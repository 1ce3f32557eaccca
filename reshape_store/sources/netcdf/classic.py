"""Classic netCDF files, in the formats CDF-1, CDF-2 (64-bit offsets) and CDF-5 (64-bit data)."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.streams import Stream
from reshape_store.errors import Error, UnreadableError
from reshape_store.io.files import File
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.base import Group
from reshape_store.sources.diagnostics import Strided
from reshape_store.sources.netcdf.variables import SCALING, variable
from reshape_store.sources.python.dtypes import elements_column
from reshape_store.sources.read_cache import ReadCache
from reshape_store.sources.session import Session
from reshape_store.system.threads import prefetch

_TYPES = dict(enumerate(map(np.dtype, "i1 S1 >i2 >i4 >f4 >f8 u1 >u2 >u4 >i8 >u8".split()), 1))  # noqa: SIM905
_DIMENSION, _VARIABLE, _ATTRIBUTE = 10, 11, 12
_MAX_RANK = 32
_FIRST_READ = 1 << 16


class _Variable(NamedTuple):
    name: str
    # Names and lengths. The record dimension has the length 0.
    dimensions: list[tuple[str, int]]
    attrs: dict[str, Any]
    dtype: np.dtype[Any]
    begin: int

    @property
    def has_records(self) -> bool:
        return bool(self.dimensions) and not self.dimensions[0][1]

    @property
    def size(self) -> int:
        """Its bytes, or those of one of its records."""
        return math.prod(length for _, length in self.dimensions[self.has_records :]) * self.dtype.itemsize


class _Header:
    def __init__(self, file: File, session: Session) -> None:
        self._file, self._session, self._data, self._at = file, session, b"", 0
        version = self._take(4)[3]
        self._width = 8 if version == 5 else 4
        records = self._number()
        # A writer that streams leaves the count to the file's size.
        self.records = None if records == 256**self._width - 1 else records
        dimensions = [(self._name(), self._number()) for _ in self._list(_DIMENSION)]
        self.attrs = self._attributes()
        self.variables = [self._variable(dimensions, 4 if version == 1 else 8) for _ in self._list(_VARIABLE)]
        self._require(len({each.name for each in self.variables}) == len(self.variables))

    def _variable(self, known: list[tuple[str, int]], offset_width: int) -> _Variable:
        name, rank = self._name(), self._number()
        self._require(rank <= _MAX_RANK)
        numbers = [self._number() for _ in range(rank)]
        self._require(all(each < len(known) for each in numbers))
        dimensions = [known[each] for each in numbers]
        self._require(all(length for _, length in dimensions[1:]))
        attrs, dtype = self._attributes(), self._type()
        self._number()  # Its size, which overflows for a large variable.
        found = _Variable(name, dimensions, attrs, dtype, int.from_bytes(self._take(offset_width)))
        self._require(found.size < 1 << 55)
        return found

    def _attributes(self) -> dict[str, Any]:
        found = {}
        for _ in self._list(_ATTRIBUTE):
            name, dtype = self._name(), self._type()
            found[name] = np.frombuffer(self._take(self._number() * dtype.itemsize), dtype)
        return found

    def _list(self, tag: int) -> range:
        found, count = int.from_bytes(self._take(4)), self._number()
        self._require(found == tag or not (found or count))
        return range(count)

    def _type(self) -> np.dtype[Any]:
        self._require((code := int.from_bytes(self._take(4))) in _TYPES)
        return _TYPES[code]

    def _name(self) -> str:
        self._require(name := self._take(self._number()))
        return name.decode(errors="surrogateescape")

    def _number(self) -> int:
        return int.from_bytes(self._take(self._width))

    def _take(self, count: int) -> bytes:
        """The next bytes. They are followed by padding, up to a multiple of 4."""
        start, stop = self._at, self._at + count
        if stop > self._file.size:
            raise Error("its netCDF header is cut short or damaged", file=self._file.path)
        if stop > len(self._data):
            self._session.require(10 * stop, "its netCDF header")
            self._data = self._file.read(0, min(self._file.size, max(_FIRST_READ, 2 * stop)))
        self._at = stop + -count % 4
        return self._data[start:stop]

    def _require(self, condition: object) -> None:
        if not condition:
            raise Error(f"its netCDF header is damaged near byte {self._at:,}", file=self._file.path)


class ClassicSource:
    format = "netcdf"

    def __init__(self, file: File, session: Session) -> None:
        self._session, self._cache = session, ReadCache(file, session)
        self._header = header = _Header(file, session)
        growing = [each for each in header.variables if each.has_records]
        # A record has a part of each variable. The parts are padded, unless there is only one.
        self._stride = sum(each.size + (-each.size % 4 if len(growing) > 1 else 0) for each in growing)
        self._records = header.records or 0
        if header.records is None and growing:
            self._records = max(0, file.size - growing[0].begin) // self._stride

    def root(self) -> Group:
        names = [each.name for each in self._header.variables]
        return Group("group", names, self._open, ordered=True, attrs=_plain(self._header.attrs))

    def _open(self, index: int) -> Column:
        found, session = self._header.variables[index], self._session
        count, size = self._records if found.has_records else 1, found.size
        stride, itemsize = self._stride if count > 1 else size, found.dtype.itemsize
        if count and (end := found.begin + (count - 1) * stride + size) > self._cache.size:
            raise UnreadableError(f"the file is cut short: it has {self._cache.size:,} of {end:,} bytes")
        session.spend(count * size)
        if stride > size and size < _FIRST_READ:
            session.diagnostics.record_slowdown(Strided("structured", stride, stride / size))

        def batch(start: int, stop: int) -> Column:
            if start == stop:
                return elements_column(np.empty(0, found.dtype))
            low, high = start * itemsize, stop * itemsize
            records = np.arange(low // size, -(-high // size))
            skipped = int(records[0]) * size
            ranges = Ranges(found.begin + records * stride, np.full(len(records), size))
            data = self._cache.gather(ranges.cut(low - skipped, high - skipped)[1].joined())
            return elements_column(data.view(found.dtype))

        # Short parts are read with what lies between them, so that counts towards a batch.
        useful = session.budget.batch * size // stride if size < _FIRST_READ else session.budget.batch
        step = max(1, useful // max(8, itemsize) if size < 8 else useful // itemsize)

        def read(start: int, stop: int) -> Iterator[Column]:
            starts = range(start, max(stop, start + 1), step)
            return prefetch(
                (partial(batch, at, min(at + step, stop)) for at in starts), session.budget.threads
            )

        if found.has_records:
            session.unlimited_dimensions.add(found.dimensions[0][0])
        return variable(
            Stream(count * size // itemsize, read),
            found.dtype,
            [(name, length or self._records) for name, length in found.dimensions],
            _plain(found.attrs),
            [found.attrs[name].dtype for name in SCALING if name in found.attrs],
            session,
        )


def _plain(attrs: dict[str, Any]) -> dict[str, Any]:
    return {
        name: each.tobytes().rstrip(b"\0").decode(errors="surrogateescape")
        if each.dtype.kind == "S"
        else each.item()
        if len(each) == 1
        else each.tolist()
        for name, each in attrs.items()
    }
