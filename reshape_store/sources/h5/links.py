"""The members of many groups at once, from old symbol tables or new link messages."""

from dataclasses import dataclass

import numpy as np

from reshape_store.kernels.ranges import Indices, Ranges, gather_bytes
from reshape_store.sources.h5.block import Block
from reshape_store.sources.h5.btrees import entry_offsets, v1_entries
from reshape_store.sources.h5.cursor import Cursor, MalformedError, text
from reshape_store.sources.h5.fields import MessageType, Symbolic, link_fields, parse_symbolic
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.h5.messages import Messages


@dataclass(frozen=True)
class Links:
    """Sorted by group; then by the order of creation where that was kept, or else by name."""

    owners: Indices
    names: list[str]
    addresses: Indices  # For a symbolic link, -1 minus its index in `symbolic`.
    symbolic: list[Symbolic]


def read_links(messages: Messages) -> Links:
    symbolic: list[Symbolic] = []
    old, new = _old_links(messages, symbolic), _new_links(messages, symbolic)
    owners, addresses = (np.concatenate([old[at], new[at]]) for at in (0, 2))
    names = old[1] + new[1]
    if (owners[1:] >= owners[:-1]).all():
        return Links(owners, names, addresses, symbolic)
    order = np.argsort(owners, kind="stable")
    return Links(owners[order], [names[at] for at in order.tolist()], addresses[order], symbolic)


def local_heaps(h5file: H5File, addresses: Indices) -> tuple[Block, Indices, Indices]:
    """The text of each heap: where it starts in a block, and its length."""
    lengths = h5file.length_width
    heads, at = h5file.block(addresses, 8 + 2 * lengths + h5file.address_width, b"HEAP")
    sizes = heads.number(at + 8, lengths)
    return *h5file.block(heads.address(at + 8 + 2 * lengths, h5file.address_width), sizes, b""), sizes


def terminated_names(block: Block, at: Indices) -> list[str]:
    """The NUL-terminated names that start at these offsets."""
    ends = np.flatnonzero(block.data == 0)
    if ((at < 0) | (at > ends[-1])).any():
        raise MalformedError("a name lies outside its heap, so the file is damaged")
    return _names(block, at, ends[np.searchsorted(ends, at)] - at)


def external_files(h5file: H5File, message: bytes) -> tuple[list[str], Ranges]:
    """The files that an external data message lists, and the range of each that holds data."""
    cursor = Cursor(message, 6)
    count, heap = cursor.number(2), h5file.address(cursor)
    fields = [min(h5file.length(cursor), 1 << 60) for _ in range(3 * count)]
    names, starts, lengths = np.array(fields, np.int64).reshape(-1, 3).T
    block, at, _ = local_heaps(h5file, np.array([heap]))
    return terminated_names(block, at + names), Ranges(starts, lengths)


def _names(block: Block, at: Indices, lengths: Indices) -> list[str]:
    """Decode many names in one call, by joining them with NULs and splitting the result."""
    ranges = Ranges(at, lengths + 1)
    joined = gather_bytes(block.data, ranges).copy()
    joined[ranges.offsets[1:] - 1] = 0
    if len(names := text(joined.tobytes()).split("\0")[:-1]) > len(at):
        raise MalformedError("a name has a NUL in it, so the file is damaged")
    return names


def _old_links(messages: Messages, symbolic: list[Symbolic]) -> tuple[Indices, list[str], Indices]:
    h5file, tables = messages.h5file, messages.all(MessageType.SYMBOL_TABLE)
    if not len(tables):
        return tables.owners, [], tables.owners
    width, key = h5file.address_width, h5file.length_width
    owners, entries = v1_entries(h5file, messages.block.address(tables.at, width), key)
    nodes = Block(entries.reshape(-1)).address(np.arange(len(entries)) * (key + width) + key, width)
    block, at = h5file.block(nodes, 8, b"SNOD")
    counts, size = block.number(at + 6, 2), key + width + 24
    block, at = h5file.block(nodes, 8 + counts * size, b"SNOD")
    at, owners = entry_offsets(at + 8, counts, size), owners.repeat(counts)
    heaps, starts, sizes = local_heaps(h5file, messages.block.address(tables.at + width, width))

    def texts(offsets: Indices, owners: Indices) -> list[str]:
        if ((offsets < 0) | (offsets >= sizes[owners])).any():
            raise MalformedError("a name lies outside its heap, so the file is damaged")
        return terminated_names(heaps, starts[owners] + offsets)

    addresses = _hard(block.address(at + key, width))
    if len(soft := np.flatnonzero(block.number(at + key + width, 4) == 2)):
        addresses[soft] = -1 - len(symbolic) - np.arange(len(soft))
        symbolic += map(Symbolic, texts(block.number(at[soft] + key + width + 8, 4), owners[soft]))
    return tables.owners[owners], texts(block.number(at, key), owners), addresses


def _new_links(messages: Messages, symbolic: list[Symbolic]) -> tuple[Indices, list[str], Indices]:
    block, found = messages.block, messages.all(MessageType.LINK)
    if not len(found):
        return found.owners, [], found.owners
    link_types, created, at, lengths = link_fields(block.number, found.at)
    stops = found.at + found.sizes
    if ((lengths < 0) | (lengths > stops - at)).any():
        raise MalformedError("a name runs past the end of its message, so the file is damaged")
    names, at = _names(block, at, lengths), at + lengths
    addresses = _hard(block.address(at, messages.h5file.address_width))
    for row in np.flatnonzero(link_types).tolist():
        body = Cursor(block.text(at[row], stops[row] - at[row]))
        symbolic.append(parse_symbolic(link_types[row], body))
        addresses[row] = -len(symbolic)
    order = np.array(sorted(range(len(names)), key=names.__getitem__))
    order = order[np.lexsort([created[order], found.owners[order]])]
    return found.owners[order], [names[row] for row in order.tolist()], addresses[order]


def _hard(addresses: Indices) -> Indices:
    """Move damaged addresses past the file's end, so that none passes for a symbolic link or a null."""
    return np.where(addresses > 0, addresses, 1 << 61)
