"""Find the messages in many object headers, old or new, by stepping through all of them at once.

Unlike matching against a model, this does not slow down where headers differ, as those of the HDF5 library
do: in their attributes, their times, the data that they hold, and where they are continued.
"""

from dataclasses import dataclass

import numpy as np

from reshape_store.kernels.ranges import Bytes, Indices, Ranges, offsets_of
from reshape_store.sources.h5.block import Block, rows_by_key
from reshape_store.sources.h5.btrees import v2_records
from reshape_store.sources.h5.cursor import Cursor, MalformedError
from reshape_store.sources.h5.fields import MAX_PREFIX, SHARED, MessageType, header_prefix
from reshape_store.sources.h5.file import H5File, verify
from reshape_store.sources.h5.fractal import FractalHeap

_NEW, _CONTINUED = (int.from_bytes(each, "little") for each in (b"OHDR\x02", b"OCHK"))
# What starts a message in an old header. In a new one it is 4 or 6 bytes.
_OLD_HEAD = 8
# Few headers are continued more often, so only then is it worth looking for a cycle.
_USUAL_ROUNDS = 4


@dataclass(frozen=True)
class MessageBodies:
    """Some messages: the index of each one's object, and the offset and size of its body in the block."""

    owners: Indices
    at: Indices
    sizes: Indices

    def __len__(self) -> int:
        return len(self.at)


class Messages:
    """The messages of many headers. That includes shared ones, and those that are kept in a heap."""

    def __init__(self, h5file: H5File, addresses: Indices) -> None:
        self.h5file = h5file
        self.count = len(addresses)
        # The address of each object's datatype, where that is an object of its own.
        self.committed = np.zeros(self.count, np.int64)
        self._buffers: list[Bytes] = []
        self._used = 0
        self._has_old_second_names = False
        self._parts: list[tuple[Indices, ...]] = []  # Owners, types, flags, offsets and sizes.
        self._origins: list[tuple[Indices, Indices]] = []  # Where chunks lie in the block and in the file.
        self._read_headers(addresses)
        self.header_bytes = self._used
        self._join()
        self._read_heaps(MessageType.LINK_INFO, MessageType.LINK)
        self._read_heaps(MessageType.ATTRIBUTE_INFO, MessageType.ATTRIBUTE)
        self._read_shared()

    def all(self, message_type: int) -> MessageBodies:
        rows = np.flatnonzero(self._types == message_type)
        return MessageBodies(self._owners[rows], self._at[rows], self._sizes[rows])

    def one(self, message_type: MessageType) -> MessageBodies:
        """Each object's message of this type. Its size is 0 where the object has none."""
        found, at, sizes = (
            self.all(message_type),
            np.zeros(self.count, np.int64),
            np.zeros(self.count, np.int64),
        )
        at[found.owners], sizes[found.owners] = found.at, found.sizes
        return MessageBodies(np.arange(self.count), at, sizes)

    def has_second_names(self) -> bool:
        """Whether some object has several hard links. A new header has a message for that."""
        return self._has_old_second_names or bool((self._types == MessageType.REFERENCE_COUNT).any())

    def in_file(self, at: Indices) -> Indices:
        """Convert offsets in the block to offsets in the file."""
        offsets, starts = map(np.concatenate, zip(*self._origins))
        return np.asarray(at + (starts - offsets)[np.searchsorted(offsets, at, "right") - 1])

    def _read_headers(self, addresses: Indices) -> None:
        h5file, owners = self.h5file, np.arange(self.count)
        chunks, skips, heads = self._first_chunks(addresses)
        seen: set[tuple[int, int]] = set()
        while len(owners):
            data = h5file.cache.gather(chunks)
            block, at, is_new = Block(data), chunks.offsets[:-1], heads[owners] != _OLD_HEAD
            verify(block, at[is_new], chunks.lengths[is_new])
            if self._origins and (block.number(at[is_new], 4) != _CONTINUED).any():
                raise MalformedError("a continuation of its header is out of place")
            starts, stops = at + skips, at + chunks.lengths - 4 * is_new
            steps = [
                step
                for rows in rows_by_key(heads[owners])
                for step in _steps(
                    block, owners[rows], starts[rows], stops[rows], int(heads[owners[rows[0]]])
                )
            ]
            self._origins.append((at + self._used, chunks.starts))
            owners, message_types, flags, at, sizes = map(np.concatenate, zip(*steps))
            self._parts.append((owners, message_types, flags, at + self._add(data), sizes))

            more = np.flatnonzero(message_types == MessageType.CONTINUATION)
            owners, at = owners[more], at[more]
            lengths = block.number(at + h5file.address_width, h5file.length_width)
            chunks = h5file.ranges(block.address(at, h5file.address_width), lengths)
            skips = 4 * (heads[owners] != _OLD_HEAD)
            if len(self._origins) > _USUAL_ROUNDS:
                expected = len(seen) + len(owners)
                seen.update(zip(owners.tolist(), chunks.starts.tolist()))
                if len(seen) < expected:
                    raise MalformedError("a continuation of its header is out of place")

    def _first_chunks(self, addresses: Indices) -> tuple[Ranges, Indices, Indices]:
        """Each header's first chunk, the bytes before its first message, and the size of a message's head."""
        cache, starts = self.h5file.cache, self.h5file.ranges(addresses, 0).starts
        prefixes = Ranges(starts, np.clip(cache.size - starts, 1, MAX_PREFIX))
        # The last object is about as long as the others, and its data is wanted next.
        typical = (int(starts.max()) - int(starts.min())) // len(starts)
        cache.view(prefixes, 4096 + (2 * typical if typical <= self.h5file.session.budget.gap else 0))
        block, at = Block(cache.gather(prefixes)), prefixes.offsets[:-1]
        is_new, flags = block.number(at, 5) == _NEW, block.number(at + 5, 1)
        if (wrong := ~is_new & (block.number(at, 2) != 1)).any():
            raise MalformedError(f"no header starts at byte {starts[wrong][0]:,}, so the file is damaged")
        self._has_old_second_names = bool((block.number(at[~is_new] + 4, 4) > 1).any())
        size_at, width, head = header_prefix(flags)
        size_at, width = np.where(is_new, size_at, 8), np.where(is_new, width, 4)
        skips = np.where(is_new, size_at + width, 16)
        chunks = Ranges(starts, skips + block.number(at + size_at, width) + 4 * is_new)
        return chunks, skips, np.where(is_new, head, _OLD_HEAD)

    def _add(self, data: Bytes) -> int:
        """Append bytes to the block, and return their offset in it."""
        self._buffers.append(data)
        self._used += len(data)
        return self._used - len(data)

    def _join(self) -> None:
        self.block = Block(*self._buffers)
        self._parts = [tuple(map(np.concatenate, zip(*self._parts)))]
        self._owners, self._types, self._flags, self._at, self._sizes = self._parts[0]

    def _read_heaps(self, info: MessageType, message_type: MessageType) -> None:
        h5file, block, found = self.h5file, self.block, self.all(info)
        if not len(found):
            return
        at = (
            found.at
            + 2
            + (block.number(found.at + 1, 1) & 1) * (8 if message_type == MessageType.LINK else 2)
        )
        heaps, trees = (block.address(each, h5file.address_width) for each in (at, at + h5file.address_width))
        for row in np.flatnonzero(heaps != -1).tolist():
            records, at, _ = v2_records(h5file, int(trees[row]))
            flags = np.zeros_like(at) if message_type == MessageType.LINK else records.number(at + 8, 1)
            own, shared = np.flatnonzero(flags & SHARED == 0), at[flags & SHARED != 0]
            ids = at[own] + (4 if message_type == MessageType.LINK else 0)
            data, sizes = FractalHeap(h5file, int(heaps[row])).objects(records, ids)
            self._append(int(found.owners[row]), message_type, data, sizes)
            if len(shared):
                self._append(
                    int(found.owners[row]),
                    message_type,
                    *_shared_heap(h5file, message_type).objects(records, shared),
                )
        if len(self._parts) > 1:
            self._join()

    def _append(self, owner: int, message_type: MessageType, data: Bytes, sizes: Indices) -> None:
        same = (np.full(len(sizes), each, np.int64) for each in (owner, message_type, 0))
        self._parts.append((*same, offsets_of(sizes)[:-1] + self._add(data), sizes))

    def _read_shared(self) -> None:
        shared = np.flatnonzero(self._flags & SHARED)
        if not len(shared):
            return
        pointers, codes = self.block.distinct(self._at[shared], self._sizes[shared])
        for own in rows_by_key(codes, self._types[shared]):
            rows, message_type = shared[own], int(self._types[shared[own[0]]])
            body, address = shared_message(self.h5file, message_type, pointers[codes[own[0]]])
            self._at[rows], self._sizes[rows] = self._add(np.frombuffer(body, np.uint8)), len(body)
            if message_type == MessageType.DATATYPE:
                self.committed[self._owners[rows]] = address
        self._join()


def _steps(
    block: Block, owners: Indices, at: Indices, stops: Indices, head: int
) -> list[tuple[Indices, ...]]:
    """The first message of every chunk, then the second, and so on."""
    steps: list[tuple[Indices, ...]] = [(owners[:0],) * 5]
    shift = 16 if head == _OLD_HEAD else 8
    while True:
        if not (fits := at + head <= stops).all():
            if (at > stops).any():
                raise MalformedError("a message runs past the end of its header, so the file is damaged")
            owners, at, stops = owners[fits], at[fits], stops[fits]
        if not len(at):
            return steps
        word, at = block.number(at, 8), at + head
        message_types, sizes = word & (1 << shift) - 1, word >> shift & 0xFFFF
        if message_types.any():
            steps.append((owners, message_types, word >> shift + 16 & 0xFF, at, sizes))
        at = at + sizes


def shared_message(h5file: H5File, message_type: int, pointer: bytes) -> tuple[bytes, int]:
    """The message that a pointer stands for, and the address of the header that has it, or 0."""
    cursor = Cursor(pointer)
    version, location = cursor.take(2)
    if version == 3 and location == 1:
        identifier = Block(np.frombuffer(cursor.take(8), np.uint8))
        return _shared_heap(h5file, message_type).objects(identifier, np.zeros(1, np.int64))[0].tobytes(), 0
    cursor.take(6 + h5file.length_width if version == 1 else 0)
    address = h5file.address(cursor)
    return _only(h5file, address, message_type), address


def _only(h5file: H5File, address: int, message_type: int) -> bytes:
    messages = Messages(h5file, np.array([address]))
    if not len(found := messages.all(message_type)):
        raise MalformedError("a message that it shares is missing, so the file is damaged")
    return messages.block.text(found.at[0], found.sizes[0])


def _shared_heap(h5file: H5File, message_type: int) -> FractalHeap:
    pointer = Cursor(_only(h5file, h5file.extension, MessageType.SHARED_TABLE), 1)
    address, count = h5file.address(pointer), pointer.number(1)
    table = h5file.checked(address, 4 + count * (14 + 2 * h5file.address_width), b"SMTB")
    while True:
        message_types = table.number(4) >> 16
        table.take(10 + h5file.address_width)
        heap = h5file.address(table)
        if message_types >> message_type & 1:
            return FractalHeap(h5file, heap)
