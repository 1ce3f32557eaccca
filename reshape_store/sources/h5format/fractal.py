"""Fractal heaps, which hold the links of a large group, numerous attributes, and shared messages."""

from collections.abc import Iterator

import numpy as np

from reshape_store.columns.ranges import Bytes, Indices, Ranges, gather_bytes
from reshape_store.sources.h5format.block import Block
from reshape_store.sources.h5format.cursor import Malformed
from reshape_store.sources.h5format.trees import new_records, width_of
from reshape_store.sources.h5format.volume import Volume, lookup3

_MANAGED, _HUGE = 0, 1
# Far above any real heap, and low enough for sums to fit in 64 bits.
_LARGEST = 1 << 56


class FractalHeap:
    def __init__(self, volume: Volume, address: int) -> None:
        self._volume = volume
        addresses, lengths = volume.address_width, volume.length_width
        if any(volume.windows.read(volume.base + address + 7, 2)):
            raise Malformed("its names are in a compressed heap, which is not read")
        header = volume.checked(address, 22 + 3 * addresses + 12 * lengths, b"FRHP")
        header.take(1)
        self._id_size, _, flags, longest = (header.number(width) for width in (2, 2, 1, 4))
        self._has_checksums = bool(flags & 2)
        header.take(lengths)
        self._huge_index = volume.address(header)
        header.take(addresses + 9 * lengths)
        self._columns, self._least, self._most = (header.number(width) for width in (2, lengths, lengths))
        if max(self._least, self._most) >= _LARGEST:
            raise _damaged()
        self._offset_width = (header.number(2) + 7) // 8
        header.take(2)
        self._root, self._rows = volume.address(header), header.number(2)
        self._length_width = min((self._most.bit_length() + 6) // 8, width_of(longest))
        self._head = 5 + addresses + self._offset_width

    def objects(self, ids: Block, at: Indices) -> tuple[Bytes, Indices]:
        """The objects with these identifiers end to end, and their lengths."""
        kinds = ids.number(at, 1) >> 4
        pieces, starts, lengths = [np.empty(0, np.uint8)], np.empty_like(at), np.empty_like(at)
        for kind, read in ((_MANAGED, self._managed), (_HUGE, self._huge), (2, _tiny)):
            if len(rows := np.flatnonzero(kinds == kind)):
                data, ranges = read(ids, at[rows])
                starts[rows], lengths[rows] = ranges.starts + sum(map(len, pieces)), ranges.lengths
                pieces.append(data)
        if (kinds > 2).any():
            raise _damaged()
        return gather_bytes(np.concatenate(pieces), Ranges(starts, lengths)), lengths

    def _managed(self, ids: Block, at: Indices) -> tuple[Bytes, Ranges]:
        offsets = ids.number(at + 1, self._offset_width)
        lengths = ids.number(at + 1 + self._offset_width, self._length_width)
        blocks = (
            list(self._blocks(self._root, 0, self._rows)) if self._rows else [(0, self._root, self._least)]
        )
        firsts, addresses, sizes = np.array(blocks, np.int64).reshape(-1, 3).T.copy()
        which = np.searchsorted(firsts, offsets, "right") - 1
        if (which < 0).any() or (offsets + lengths > (firsts + sizes)[which]).any():
            raise _damaged()
        block, starts = self._volume.block(addresses, sizes, b"FHDB")
        for text in block.texts(starts, sizes) if self._has_checksums else ():
            stored = int.from_bytes(text[self._head : self._head + 4], "little")
            if lookup3(text[: self._head] + bytes(4) + text[self._head + 4 :]) != stored:
                raise _damaged()
        return block.data, Ranges((starts - firsts)[which] + offsets, lengths)

    def _blocks(self, address: int, offset: int, rows: int) -> Iterator[tuple[int, int, int]]:
        """Each block of objects under a table: its offset in the heap, its address and its size."""
        volume = self._volume
        table = volume.checked(address, self._head + rows * self._columns * volume.address_width, b"FHIB")
        table.take(self._head - 4)
        volume.reading.spend(0, steps=1)
        for row in range(rows):
            size = self._least << max(0, row - 1)
            for _ in range(self._columns):
                child = volume.address(table)
                if child != -1 and offset >= _LARGEST:
                    raise _damaged()
                if child != -1 and size <= self._most:
                    yield offset, child, size
                elif child != -1:
                    yield from self._blocks(
                        child, offset, (size // self._least // self._columns).bit_length()
                    )
                offset += size

    def _huge(self, ids: Block, at: Indices) -> tuple[Bytes, Ranges]:
        """These lie outside the heap. An identifier that is too short for their place is a key to it."""
        volume, at = self._volume, at + 1
        addresses, lengths = volume.address_width, volume.length_width
        if self._id_size <= addresses + lengths:
            wanted = ids.number(at, self._id_size - 1).tolist()
            ids, records, _ = new_records(volume, self._huge_index)
            known = dict(zip(ids.number(records + addresses + lengths, lengths).tolist(), records.tolist()))
            if not known.keys() >= set(wanted):
                raise _damaged()
            at = np.array([known[key] for key in wanted])
        ranges = volume.ranges(ids.address(at, addresses), ids.number(at + addresses, lengths))
        return volume.windows.gather(ranges), Ranges(ranges.offsets[:-1], ranges.lengths)


def _tiny(ids: Block, at: Indices) -> tuple[Bytes, Ranges]:
    """These lie in their identifiers."""
    return ids.data, Ranges(at + 1, (ids.number(at, 1) & 15) + 1)


def _damaged() -> Malformed:
    return Malformed("the heap with its names or attributes is damaged")
