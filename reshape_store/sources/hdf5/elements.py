"""Turn stored elements of any datatype into a column."""

import dataclasses
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Table
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, gather_bytes, offsets_of
from reshape_store.sources.batching import Trail
from reshape_store.sources.following import Contents, Follow, cut_by_size, elements, in_batches
from reshape_store.sources.h5.datatypes import BOOLEAN, Datatype, Family
from reshape_store.sources.h5.extents import Extents
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.hdf5 import pytables
from reshape_store.sources.hdf5.library import Library
from reshape_store.sources.hdf5.numbers import native, numbers

POINTERS: tuple[Family, ...] = ("reference", "region", "list", "long text")
MAX_TYPE_LENGTH = 300

_BYTE = Datatype("uint", 1)
_COMPLEX = (["r", "i"], ["real", "imag"], ["re", "im"])
_BOOLEAN = set(BOOLEAN.labels)
# How h5py tags the dates and durations that it keeps as opaque values.
_NUMPY_TIME = re.compile(r"NUMPY:([<>][Mm]8\[(?:[1-9]\d{0,8})?(?:[YMWDhm]|[munpfa]?s)\])")
# What each variable-length value costs in a heap, beside its items.
_HEAP_COST = 24


@dataclass(frozen=True)
class ElementDecoder:
    """Decodes stored elements. `follow` decodes references, and `paths` names the targets of regions."""

    h5file: H5File
    library: Library
    is_pytables: Callable[[], bool]
    follow: Follow
    paths: Callable[[Indices], Column]
    # The values in heaps that count as objects, and so as a cause of slowness.
    counted: tuple[Family, ...] = ("list", "long text")

    def items(self, datatype: Datatype, contents: Contents, counts: Indices, trail: Trail) -> Column:
        """The elements of some datasets or heap objects, end to end."""
        _check_size(datatype)

        def decode(raw: Bytes, trail: Trail) -> Column:
            return self.column(datatype, raw, trail)

        session, has_references = self.h5file.session, datatype.holds("reference")
        return elements(
            contents, counts, datatype.size, trail, session, decode, has_references, datatype.pointers
        )

    def column(self, datatype: Datatype, raw: Bytes, trail: Trail) -> Column:
        """Decode elements, of which `raw` has one in each row of bytes."""
        _check_size(datatype)
        match datatype.family:
            case "text":
                return self._fixed_text(datatype, raw)
            case "opaque":
                if (time := _NUMPY_TIME.fullmatch(datatype.name)) and datatype.size == 8:
                    return Dense(native(raw, time[1]))
                data = Dense(np.ascontiguousarray(raw).reshape(-1))
                name = datatype.name[:MAX_TYPE_LENGTH] or "opaque"
                return Text(np.arange(len(raw) + 1) * datatype.size, data, kind="bytes", source_type=name)
            case "time":
                times = native(raw, ">i8" if datatype.big_endian else "<i8")
                return Dense(pytables.seconds(times), source_type=datatype.name)
            case "enum":
                return _enum(raw, datatype)
            case "compound":
                return self._compound(datatype, raw, trail)
            case "array":
                return self._arrays(datatype, raw, trail)
            case "reference":
                return self.follow(self.addresses(raw), trail)
            case "region":
                return self.library.regions(raw, self.paths)
            case "list" | "long text":
                return self._lists(datatype, raw, trail)
        return numbers(datatype, raw)

    def addresses(self, raw: Bytes) -> Indices:
        """The addresses that object references hold, with 0 for a null reference."""
        # The library can write these at the wrong stride, which would pass for nulls between true references.
        if self.h5file.address_width != 8 or raw.shape[1] != 8:
            raise UnreadableError("its references are not 8 bytes wide, and such ones are not read")
        found = native(raw, "<i8")
        return np.where(found == -1, 0, found)

    def _fixed_text(self, datatype: Datatype, raw: Bytes) -> Text:
        """Fixed-length strings, without their padding."""
        width = datatype.size
        is_used = (raw != 0) & (raw != ord(" ")) if datatype.padding == "spaces" else raw != 0
        lengths = np.where(is_used.any(axis=1), width - is_used[:, ::-1].argmax(axis=1), 0)
        # C leaves anything after a terminator. PyTables names this padding too, but keeps inner NULs.
        has_inner_nul = datatype.padding == "terminator" and np.count_nonzero(is_used) < lengths.sum()
        if has_inner_nul and not self.is_pytables():
            lengths = np.where(is_used.all(axis=1), width, is_used.argmin(axis=1))
        used = Ranges(np.arange(len(raw)) * width, lengths)
        data = gather_bytes(np.ascontiguousarray(raw).reshape(-1), used)
        return Text(used.offsets, Dense(data), source_type="string")

    def _compound(self, datatype: Datatype, raw: Bytes, trail: Trail) -> Column:
        fields = {
            name: self.column(each, raw[:, offset : offset + each.size], trail)
            for name, offset, each in datatype.members
        }
        if len(fields) < len(datatype.members):
            raise UnreadableError("two of its fields have one name, so the file is damaged")
        if not is_complex(datatype):
            return Table(fields, len(raw), source_type=datatype.name)
        pairs = np.stack([np.asarray(each) for each in fields.values()], axis=1)
        return Dense(pairs.view(f"c{2 * pairs.itemsize}")[:, 0])

    def _arrays(self, datatype: Datatype, raw: Bytes, trail: Trail) -> Column:
        count, dims, size = len(raw), datatype.dims, math.prod(datatype.dims)
        flat = np.ascontiguousarray(raw).reshape(count * size, datatype.element.size)
        items = self.column(datatype.element, flat, trail.repeat(np.full(count, size)))
        if isinstance(items, Dense) and not datatype.holds("reference"):
            block = items.block.reshape((count, *dims, *items.shape[1:]))
            return dataclasses.replace(items, block=block, stacked=(len(dims), *items.stacked))
        shapes = np.tile(dims, (count, 1)) if len(dims) > 1 else None
        return Ragged(np.arange(count + 1) * size, items, shapes)

    def _lists(self, datatype: Datatype, raw: Bytes, trail: Trail) -> Column:
        """Variable-length values, in batches small enough for their heaps to stay in the read cache."""
        h5file, session = self.h5file, self.h5file.session
        element = datatype.element if datatype.members else _BYTE
        counts = native(raw[:, :4], "<u4").astype(np.int64)

        def rows(start: int, stop: int, trail: Trail) -> Column:
            ranges = h5file.locate(raw[start:stop], element.size)
            if datatype.family in self.counted:
                session.diagnostics.count_objects(stop - start)
            contents = Extents(h5file.cache, ranges, ranges.lengths)
            items, offsets = (
                self.items(element, contents, counts[start:stop], trail),
                offsets_of(counts[start:stop]),
            )
            if datatype.members:
                return Ragged(offsets, items, source_type=row_type(element))
            return Text(offsets, items, source_type="string")

        costs = counts * element.size + _HEAP_COST
        if costs.sum() <= session.budget.max_batch:
            return rows(0, len(raw), trail)
        return in_batches(
            cut_by_size(costs, session.budget.batch),
            lambda a, b: rows(a, b, trail[a:b].for_new_batch(session)),
            session.budget.threads,
        )


def _check_size(datatype: Datatype) -> None:
    if not datatype.size:
        raise UnreadableError("its datatype has no size, so the file is damaged")


def is_complex(datatype: Datatype) -> bool:
    if [each.name for each in datatype.members] not in _COMPLEX:
        return False
    real, imaginary = (each.datatype for each in datatype.members)
    return real == imaginary and real.family == "float" and real.size in (4, 8) and not real.bits


def enum_name(datatype: Datatype) -> str:
    return f"enum({', '.join(f'{name}={value}' for name, value in datatype.labels)})"


def row_type(element: Datatype) -> str:
    """The type of rows of such elements. An enum's labels go here too, for when the rows become one block."""
    while element.family in ("list", "array"):
        element = element.element
    return enum_name(element) if element.family == "enum" and set(element.labels) != _BOOLEAN else ""


def _enum(raw: Bytes, datatype: Datatype) -> Column:
    if datatype.element.family not in ("int", "uint"):
        raise UnreadableError("its enum is not based on integers")
    if set(datatype.labels) == _BOOLEAN:
        return Dense(np.asarray(raw.any(axis=1)))
    return numbers(datatype.element, raw).evolve(source_type=enum_name(datatype))
