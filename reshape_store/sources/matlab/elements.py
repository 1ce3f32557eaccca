"""Parse the data elements of a MAT file of v5 to v7, many at a time.

An element is a tag, with a type and a size, and then its data. A matrix is an element that holds others: its
flags, dimensions and name, and then its numbers, or a matrix for each cell or field. Each element is checked
to lie inside the one that holds it, so no damage can lead to a cycle.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.sources.h5.block import Block, rows_by_key
from reshape_store.sources.matlab.values import MAX_RANK, check_dims
from reshape_store.sources.matlab.variables import MATRIX, OPAQUE, Variables
from reshape_store.sources.read_cache import ReadCache
from reshape_store.sources.session import Session

UTF8 = 16
_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_TYPES |= {UTF8: "u1", 17: "u2", 18: "u4"}
_CLASSES = {1: "cell", 2: "struct", 3: "struct", 4: "char", 5: "double", 6: "double", 7: "single"}
_CLASSES |= {8 + at: f"{'u' * (at % 2)}int{8 << at // 2}" for at in range(8)} | {16: "function_handle"}
_FORMS: dict[int, "Form"] = {1: "cell", 2: "struct", 3: "struct", 4: "char", 5: "sparse", 16: "opaque"}
_OBJECT = 3
_LOGICAL, _COMPLEX = 0x200, 0x800
_MAX_CLASS_NAME = 300
# From this many matrices on, a step through all of them at once beats a loop over each one's children.
_MIN_VECTORIZED = 256

# "void" is a matrix with nothing in it, which MATLAB writes for a cell or field that was never assigned.
Form = Literal["numbers", "char", "sparse", "cell", "struct", "opaque", "void"]


def damaged(what: str) -> UnreadableError:
    return UnreadableError(f"{what}, so the file is damaged")


class Tags(NamedTuple):
    types: Indices
    data: Ranges
    following: Indices  # Where the next elements start.


@dataclass(frozen=True)
class Matrices:
    """Matrices that differ only in their dimensions and their data."""

    form: Form
    name: str  # Of their class.
    is_complex: bool
    fields: tuple[str, ...]
    rows: Indices  # Their indices among the addresses that were scanned, ascending.
    addresses: Indices
    dims: Indices  # Reversed.
    # Where their data elements start and stop.
    starts: Indices
    stops: Indices

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Indices) -> "Matrices":
        if len(which) == len(self):
            return self
        arrays = {name: each[which] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    @property
    def counts(self) -> Indices:
        return np.asarray(self.dims.prod(axis=1))

    @property
    def width(self) -> int:
        """How many matrices each of their elements holds."""
        return 1 if self.form == "cell" else len(self.fields)

    @property
    def type_name(self) -> str:
        return f"complex {self.name}" if self.is_complex else self.name


class Elements:
    def __init__(self, variables: Variables, session: Session) -> None:
        self._order, self._session = variables.order, session
        self._cache = ReadCache(variables, session)

    def dtype(self, kind: int) -> np.dtype[Any]:
        """The NumPy type of the numbers in an element of this type."""
        if kind not in _TYPES:
            raise damaged(f"its numbers have the unknown type {kind}")
        return np.dtype(self._order + _TYPES[kind])

    def numbers(self, ranges: Ranges, dtype: np.dtype[Any]) -> NDArray[Any]:
        return self._cache.gather(ranges).view(dtype)

    def tags(self, at: Indices, stops: Indices) -> Tags:
        """The elements at these addresses, each of which must end by its stop."""
        if (at + 8 > stops).any():
            raise damaged("a part of it is missing")
        kinds, sizes = self._pairs(at)
        # Up to four bytes of data may share the eight bytes of their tag.
        is_small = kinds >> 16 > 0
        data = Ranges(at + np.where(is_small, 4, 8), np.where(is_small, kinds >> 16, sizes))
        if (data.stops > np.where(is_small, at + 8, stops)).any():
            raise damaged("a part of it is larger than the whole")
        return Tags(kinds & 0xFFFF, data, at + (data.stops - at + 7 & ~7))

    def sizes(self, addresses: Indices) -> Indices:
        """The bytes of the matrices at these addresses, with all that they hold."""
        self._cache.view(Ranges.each(addresses, 8), 128 + self._session.budget.gap // len(addresses))
        kinds, sizes = self._pairs(addresses)
        if (kinds != MATRIX).any():
            raise damaged("it has other data where it must have an array")
        return np.asarray(8 + sizes)

    def scan(self, addresses: Indices) -> list[Matrices]:
        """Parse the headers of some matrices, and group those that can be decoded as one column."""
        stops, found = addresses + self.sizes(addresses), list[Matrices]()
        void, full = np.flatnonzero(stops == addresses + 8), np.flatnonzero(stops > addresses + 8)
        if len(void):
            dims, ends = np.zeros((len(void), 2), np.int64), stops[void]
            found.append(Matrices("void", "double", False, (), void, addresses[void], dims, ends, ends))
        if (addresses[full] + 24 > stops[full]).any():
            raise damaged("a part of it is missing")
        flags = self._pairs(addresses[full] + 16)[0] & (0xFF | _LOGICAL | _COMPLEX)
        for own in rows_by_key(flags):
            rows = full[own]
            found += self._headers(int(flags[own[0]]), rows, addresses[rows], stops[rows])
        return found

    def _headers(self, flags: int, rows: Indices, addresses: Indices, stops: Indices) -> Iterator[Matrices]:
        code, first = flags & 0xFF, self.tags(addresses + 24, stops)
        after = self.tags(first.following, stops).following
        dims = np.ones((len(rows), 2), np.int64)
        if code == OPAQUE:  # It has no dimensions, but a name, a type system and then its class.
            yield from self._named(Matrices("opaque", "", False, (), rows, addresses, dims, after, stops))
            return
        if code not in _CLASSES:
            raise damaged(f"it has the unknown class {code}")
        form = _FORMS.get(code, "numbers")
        is_numeric = form in ("numbers", "sparse")
        name = "logical" if flags & _LOGICAL and is_numeric else _CLASSES[code]
        is_complex = bool(flags & _COMPLEX) and is_numeric and name != "logical"
        alike = Matrices(form, name, is_complex, (), rows, addresses, dims, after, stops)
        for own in rows_by_key(first.data.lengths):
            rank, rest = divmod(int(first.data.lengths[own[0]]), 4)
            if rest or not 1 <= rank <= MAX_RANK:
                raise UnreadableError(f"it does not have between 1 and {MAX_RANK} dimensions")
            dims = np.ones((len(own), max(rank, 2)), np.int64)
            dims[:, :rank] = self.numbers(first.data[own], np.dtype(f"{self._order}i4")).reshape(-1, rank)
            matrices = replace(alike[own], dims=check_dims(dims[:, ::-1]))
            for each in self._named(matrices) if code == _OBJECT else [matrices]:
                yield from self._with_fields(each) if form == "struct" else [each]

    def _named(self, matrices: Matrices) -> Iterator[Matrices]:
        """Read the class names of objects."""
        tags = self.tags(matrices.starts, matrices.stops)
        names, codes = self._texts(tags.data)
        for own in rows_by_key(codes):
            name = names[codes[own[0]]].decode(errors="surrogateescape")[:_MAX_CLASS_NAME]
            yield replace(matrices[own], name=name, starts=tags.following[own])

    def _with_fields(self, matrices: Matrices) -> Iterator[Matrices]:
        """Read the field names of structs, which are all padded to one length."""
        first = self.tags(matrices.starts, matrices.stops)
        tags = self.tags(first.following, matrices.stops)
        widths = self.numbers(Ranges.each(first.data.starts, 4), np.dtype(f"{self._order}u4"))
        texts, codes = self._texts(tags.data)
        for own in rows_by_key(codes, widths):
            text, width = texts[codes[own[0]]], int(widths[own[0]])
            if text and (not width or len(text) % width):
                raise damaged("the names of its fields have the wrong size")
            names = [text[at : at + width].partition(b"\0")[0] for at in range(0, len(text), width or 1)]
            yield replace(matrices[own], fields=_distinct(names), starts=tags.following[own])

    def _texts(self, ranges: Ranges) -> tuple[list[bytes], Indices]:
        self._session.require(4 * ranges.total, "its names")
        return Block(self._cache.gather(ranges)).distinct(ranges.offsets[:-1], ranges.lengths)

    def _pairs(self, at: Indices) -> Indices:
        words = self.numbers(Ranges.each(at, 8), np.dtype(f"{self._order}u4"))
        return words.reshape(-1, 2).T.astype(np.int64, order="C")

    def children(self, matrices: Matrices) -> Indices:
        """The addresses of what cells or structs hold, with a row for each of their elements."""
        counts, at, stops = self.child_counts(matrices), matrices.starts.copy(), matrices.stops
        self._session.require(24 * int(counts.sum()), "the list of its elements")
        offsets, waiting, step = offsets_of(counts), np.flatnonzero(counts), 0
        found = np.empty(offsets[-1], np.int64)
        while len(waiting) >= _MIN_VECTORIZED:
            found[offsets[waiting] + step] = at[waiting]
            at[waiting], step = self.tags(at[waiting], stops[waiting]).following, step + 1
            waiting = waiting[counts[waiting] > step]
        for row in waiting.tolist():
            rest = self.walk(int(at[row]), int(stops[row]), int(counts[row]) - step)
            found[offsets[row] + step : offsets[row + 1]] = rest[:-1]
        return found.reshape(-1, max(1, matrices.width))

    def child_counts(self, matrices: Matrices) -> Indices:
        if (8.0 * matrices.width * matrices.counts > np.maximum(matrices.stops - matrices.starts, 0)).any():
            raise damaged("it is too small for its elements")
        return matrices.counts * matrices.width

    def walk(self, at: int, stop: int, count: int) -> Indices:
        """The addresses of `count` matrices that follow each other, and then the address after them."""
        found, unpack, budget = [at], struct.Struct(f"{self._order}4xI").unpack_from, self._session.budget
        data, start, last = b"", at, -1
        for _ in range(count):
            if at > last:
                if at + 8 > stop:
                    raise damaged("a part of it is missing")
                # After a large matrix, more is likely to be skipped than parsed.
                is_large = len(found) > 1 and at - found[-2] > budget.gap
                data, start = self._cache.read(at, 8 if is_large else min(stop - at, budget.gap + 8)), at
                last = start + len(data) - 8
            at += unpack(data, at - start)[0] + 15 & ~7
            found.append(at)
        # The last one may lack its padding.
        if at > stop + 7:
            raise damaged("a part of it is larger than the whole")
        return np.array(found, np.int64)


def _distinct(names: list[bytes]) -> tuple[str, ...]:
    """Old releases cut long field names short, so that some repeat. Those are renamed as SciPy does."""
    seen: Counter[str] = Counter()
    found: dict[str, None] = {}
    for name in (each.decode(errors="surrogateescape") for each in names):
        found[f"_{seen[name]}_{name}" if seen[name] else name] = None
        seen[name] += 1
    if len(found) < len(names):
        raise damaged("two of its fields have one name")
    return tuple(found)
