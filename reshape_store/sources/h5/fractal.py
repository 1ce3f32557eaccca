"""Fractal heaps, which hold the links of a large group, numerous attributes, and shared messages."""

from collections.abc import Iterator

import numpy as np

from reshape_store.kernels.hdf5 import checksum
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, gather_bytes
from reshape_store.sources.h5.block import Block
from reshape_store.sources.h5.btrees import v2_records, width_of
from reshape_store.sources.h5.cursor import MalformedError
from reshape_store.sources.h5.file import H5File

_MANAGED, _HUGE = 0, 1
# Far above any real heap, and low enough for sums to fit in 64 bits.
_MAX_OFFSET = 1 << 56


class FractalHeap:
    def __init__(self, h5file: H5File, address: int) -> None:
        self._h5file = h5file
        addresses, lengths = h5file.address_width, h5file.length_width
        if any(h5file.cache.read(h5file.base + address + 7, 2)):
            raise MalformedError("its names are in a compressed heap, which is not read")
        header = h5file.checked(address, 22 + 3 * addresses + 12 * lengths, b"FRHP")
        header.take(1)
        self._id_size, _, flags, max_object = (header.number(width) for width in (2, 2, 1, 4))
        self._has_checksums = bool(flags & 2)
        header.take(lengths)
        self._huge_index = h5file.address(header)
        header.take(addresses + 9 * lengths)
        self._columns, self._min_block, self._max_block = (
            header.number(width) for width in (2, lengths, lengths)
        )
        if max(self._min_block, self._max_block) >= _MAX_OFFSET:
            raise _damaged()
        self._offset_width = (header.number(2) + 7) // 8
        header.take(2)
        self._root, self._rows = h5file.address(header), header.number(2)
        self._length_width = min((self._max_block.bit_length() + 6) // 8, width_of(max_object))
        self._head = 5 + addresses + self._offset_width

    def objects(self, ids: Block, at: Indices) -> tuple[Bytes, Indices]:
        """The objects with these identifiers end to end, and their lengths."""
        id_types = ids.number(at, 1) >> 4
        parts, starts, lengths = [np.empty(0, np.uint8)], np.empty_like(at), np.empty_like(at)
        for id_type, read in ((_MANAGED, self._managed), (_HUGE, self._huge), (2, _tiny)):
            if len(rows := np.flatnonzero(id_types == id_type)):
                data, ranges = read(ids, at[rows])
                starts[rows], lengths[rows] = ranges.starts + sum(map(len, parts)), ranges.lengths
                parts.append(data)
        if (id_types > 2).any():
            raise _damaged()
        return gather_bytes(np.concatenate(parts), Ranges(starts, lengths)), lengths

    def _managed(self, ids: Block, at: Indices) -> tuple[Bytes, Ranges]:
        offsets = ids.number(at + 1, self._offset_width)
        lengths = ids.number(at + 1 + self._offset_width, self._length_width)
        blocks = (
            list(self._blocks(self._root, 0, self._rows))
            if self._rows
            else [(0, self._root, self._min_block)]
        )
        firsts, addresses, sizes = np.array(blocks, np.int64).reshape(-1, 3).T.copy()
        which = np.searchsorted(firsts, offsets, "right") - 1
        if (which < 0).any() or (offsets + lengths > (firsts + sizes)[which]).any():
            raise _damaged()
        block, starts = self._h5file.block(addresses, sizes, b"FHDB")
        for text in block.texts(starts, sizes) if self._has_checksums else ():
            stored = int.from_bytes(text[self._head : self._head + 4], "little")
            if checksum(text[: self._head] + bytes(4) + text[self._head + 4 :]) != stored:
                raise _damaged()
        return block.data, Ranges((starts - firsts)[which] + offsets, lengths)

    def _blocks(self, address: int, offset: int, rows: int) -> Iterator[tuple[int, int, int]]:
        """Each block of objects under a table: its offset in the heap, its address and its size."""
        h5file = self._h5file
        table = h5file.checked(address, self._head + rows * self._columns * h5file.address_width, b"FHIB")
        table.take(self._head - 4)
        h5file.session.spend(0, steps=1)
        for row in range(rows):
            size = self._min_block << max(0, row - 1)
            for _ in range(self._columns):
                child = h5file.address(table)
                if child != -1 and offset >= _MAX_OFFSET:
                    raise _damaged()
                if child != -1 and size <= self._max_block:
                    yield offset, child, size
                elif child != -1:
                    yield from self._blocks(
                        child, offset, (size // self._min_block // self._columns).bit_length()
                    )
                offset += size

    def _huge(self, ids: Block, at: Indices) -> tuple[Bytes, Ranges]:
        """Huge objects lie outside the heap. An identifier too short for an address is a B-tree key."""
        h5file, at = self._h5file, at + 1
        addresses, lengths = h5file.address_width, h5file.length_width
        if self._id_size <= addresses + lengths:
            wanted = ids.number(at, self._id_size - 1).tolist()
            ids, records, _ = v2_records(h5file, self._huge_index)
            known = dict(zip(ids.number(records + addresses + lengths, lengths).tolist(), records.tolist()))
            if not known.keys() >= set(wanted):
                raise _damaged()
            at = np.array([known[key] for key in wanted])
        ranges = h5file.ranges(ids.address(at, addresses), ids.number(at + addresses, lengths))
        return h5file.cache.gather(ranges), Ranges(ranges.offsets[:-1], ranges.lengths)


def _tiny(ids: Block, at: Indices) -> tuple[Bytes, Ranges]:
    """Tiny objects are stored in their own identifiers."""
    return ids.data, Ranges(at + 1, (ids.number(at, 1) & 15) + 1)


def _damaged() -> MalformedError:
    return MalformedError("the heap with its names or attributes is damaged")
