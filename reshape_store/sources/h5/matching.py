"""Read many object headers at once: parse one in full, then match the others against its bytes."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.errors import UnreadableError
from reshape_store.kernels.hdf5 import matches
from reshape_store.kernels.ranges import Indices, Ranges
from reshape_store.sources.h5.block import rows_by_key
from reshape_store.sources.h5.headers import Header, parse_header
from reshape_store.sources.h5.plain_groups import plain_groups
from reshape_store.sources.read_cache import ReadCache
from reshape_store.sources.session import Session

# A header's first 8 bytes tell its length, so only those that share them can be alike.
_PREFIX = 8
# Fewer headers than this are quicker to parse than to match.
_FEW = 6
# After this many headers that matched hardly any other, the rest are parsed one by one.
_MAX_MISSES = 16
_MAX_LENGTH = 16 << 10
# Reading this much of every object costs no more than reading its first bytes.
_USUAL_LENGTH = 160


@dataclass(frozen=True)
class Objects:
    """Objects that differ only in their shapes, their data and the targets of their links."""

    header: Header  # One of them.
    rows: Indices  # Their indices among the addresses that were asked for, ascending.
    dims: Indices  # Rows by rank.
    data: Ranges  # In the file.
    compressed: NDArray[np.bool_]  # Whether the data went through the header's filters.
    links: Indices  # Rows by names.

    @property
    def overhead(self) -> int:
        """The bytes of each one's header and of a reference to it."""
        header = self.header
        inside = header.is_dataset and header.data_address_at is None and not header.continued
        return 8 + len(header.first_chunk) - (header.data_size if inside else 0)


class Matcher:
    def __init__(
        self, cache: ReadCache, base: int, session: Session, first_copies: Callable[[Indices], Indices]
    ) -> None:
        """`first_copies` takes the addresses of types, and gives one address for all copies of each."""
        self._first_copies = first_copies
        self._cache = cache
        self._base = base
        self._session = session

    def header(self, address: int) -> Header:
        return parse_header(self._cache, self._base, address)

    def objects(
        self,
        addresses: Indices,
        key: Callable[[Header], Hashable],
        counted: bool = True,
    ) -> list[Objects]:
        """The objects, gathered by a key that must tell apart those of different ranks or names."""
        gathered: dict[Hashable, list[Objects]] = {}
        matched = [part for each in self._matched(addresses) for part in self._by_type(each, addresses)]
        # Empty and small arrays are not compressed. They belong with the others all the same.
        usual = next((each.header.filters for each in matched if each.header.filters), ())
        for each in matched:
            gathered.setdefault((key(each.header), each.header.filters or usual), []).append(each)
        if counted:
            overhead = sum(len(each.rows) * each.overhead for each in matched)
            self._session.diagnostics.count_objects(len(addresses), overhead)
        return [_merged(parts) for parts in gathered.values()]

    def _matched(self, addresses: Indices) -> list[Objects]:
        if len(addresses) == 1:
            return [self._parse_one(addresses, 0)]
        starts = addresses + self._base
        # The last object is about as long as the others, and its data is wanted next.
        typical = (int(starts.max()) - int(starts.min())) // len(starts)
        prefetch = 1024 + (2 * typical if typical <= self._session.budget.gap else 0)
        self._cache.view(Ranges.each(starts, _PREFIX), prefetch)
        found: list[Objects] = []
        # Mostly all are like the first, or like one other. Only what remains is sorted by its first bytes.
        rest = self._match_some(addresses, starts, np.arange(len(starts)), found, 2, _USUAL_LENGTH)
        if len(rest) >= _FEW and self.header(int(addresses[rest[0]])).datatype is None:
            rest = self._take_groups(addresses, rest, found)
        for rows in self._by_prefix(starts, rest):
            unmatched = self._match_some(addresses, starts, rows, found, len(rows), _MAX_LENGTH)
            found += [self._parse_one(addresses, row) for row in unmatched.tolist()]
        return found

    def _match_some(
        self,
        addresses: Indices,
        starts: Indices,
        rows: Indices,
        found: list[Objects],
        rounds: int,
        max_length: int,
    ) -> Indices:
        """Add the objects that are like the first of the rows to `found`, repeatedly. Returns the rest."""
        misses = 0
        while rounds and len(rows) >= _FEW and misses < _MAX_MISSES:
            header = self.header(int(addresses[rows[0]]))
            if header.continued or len(header.first_chunk) > max_length:
                break
            alike, rows = self._match(header, starts, rows)
            found.append(alike)
            misses, rounds = misses + (len(alike.rows) < _FEW), rounds - 1
        return rows

    def _by_prefix(self, starts: Indices, rows: Indices) -> list[Indices]:
        if len(rows) < _FEW:
            return [rows]
        prefixes = self._cache.gather(Ranges.each(starts[rows], _PREFIX)).view(np.int64)
        return [rows[each] for each in rows_by_key(prefixes)]

    def _by_type(self, alike: Objects, addresses: Indices) -> list[Objects]:
        """Split arrays by the type of their elements, of which JLD2 may write a copy for each array."""
        header = alike.header
        if header.element_type_at is None or len(alike.rows) == 1:
            return [alike]
        fields = Ranges.each(addresses[alike.rows] + (self._base + header.element_type_at), 8)
        types = self._cache.gather(fields).view("<i8")
        if (types == types[0]).all() or len(parts := rows_by_key(self._first_copies(types))) == 1:
            return [alike]
        return [
            Objects(
                self.header(int(addresses[alike.rows[own[0]]])),
                alike.rows[own],
                alike.dims[own],
                alike.data[own],
                alike.compressed[own],
                alike.links[own],
            )
            for own in parts
        ]

    def _take_groups(self, addresses: Indices, rows: Indices, found: list[Objects]) -> Indices:
        """Add the plain groups among the rows to `found`, whatever their names. Returns the other rows."""

        @functools.cache
        def no_data(count: int) -> tuple[Indices, Ranges, NDArray[np.bool_]]:
            starts = np.full(count, self._base)
            return np.empty((count, 0), np.int64), Ranges.each(starts, 0), np.zeros(count, bool)

        is_left, max_bytes = np.ones(len(rows), bool), self._session.budget.recut_batch
        for header, own, links in plain_groups(self._cache, self._base, addresses[rows], max_bytes):
            found.append(Objects(header, rows[own], *no_data(len(own)), links))
            is_left[own] = False
        return rows[is_left]

    def _parse_one(self, addresses: Indices, row: int) -> Objects:
        header = self.header(int(addresses[row]))
        numbers = [row, header.data_address, header.data_size, *(header.dims or ()), *header.links.values()]
        array, rank = np.array(numbers, np.int64), len(header.dims or ())
        data = Ranges(array[1:2] + self._base, array[2:3])
        return Objects(
            header,
            array[:1],
            array[None, 3 : 3 + rank],
            data,
            np.array([bool(header.filters)]),
            array[None, 3 + rank :],
        )

    def _match(self, header: Header, starts: Indices, rows: Indices) -> tuple[Objects, Indices]:
        """Split the rows into those that match `header`, which is the first row's, and the rest."""
        length = len(header.first_chunk)
        wanted = starts if len(rows) == len(starts) else starts[rows]
        # What would cross the end of the file is cut off there, and so cannot match.
        cached, positions = self._cache.view(Ranges(wanted, np.minimum(self._cache.size - wanted, length)))
        dims_at = header.dims_at if header.dims else []
        data_at = [at for at in (header.data_address_at, header.data_size_at) if at is not None]
        same, fields = matches(
            cached, positions, header.first_chunk, _varying(header), [*dims_at, *header.links_at, *data_at]
        )
        if not same[0]:
            raise UnreadableError(f"the object at byte {wanted[0]:,} changed while it was being read")
        others = rows[:0]
        if fields.shape[1] < len(rows):
            others, rows, wanted = rows[~same], rows[same], wanted[same]
        dims, links, stored = np.split(fields, [len(dims_at), len(fields) - len(data_at)])
        if data_at:
            data = Ranges(stored[0] + self._base, stored[1])
        else:
            data = Ranges.each(wanted + (header.data_address - header.address), header.data_size)
        return Objects(header, rows, dims.T, data, np.full(len(rows), bool(header.filters)), links.T), others


def _varying(header: Header) -> list[tuple[int, int]]:
    """The spans of a header's bytes in which similar objects may differ."""
    fields = [*header.dims_at, *header.links_at, header.data_address_at, header.data_size_at]
    fields.append(header.element_type_at)
    return header.ignored + [(at, at + 8) for at in fields if at is not None]


def _merged(parts: list[Objects]) -> Objects:
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([part.rows for part in parts])
    order = np.argsort(rows, kind="stable")

    def joined(arrays: list[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate(arrays).take(order, axis=0)

    data = Ranges(joined([part.data.starts for part in parts]), joined([part.data.lengths for part in parts]))
    dims, links = joined([part.dims for part in parts]), joined([part.links for part in parts])
    header = next((part.header for part in parts if part.header.filters), parts[0].header)
    return Objects(header, rows[order], dims, data, joined([part.compressed for part in parts]), links)
