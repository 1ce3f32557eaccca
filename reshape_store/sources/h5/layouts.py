"""Where the chunks of a dataset lie: the layout message, and each type of index that it can name."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from reshape_store.columns.arrays import Shape
from reshape_store.kernels.ranges import Indices, Ranges
from reshape_store.sources.h5.block import Block
from reshape_store.sources.h5.btrees import v1_entries, v2_records
from reshape_store.sources.h5.cursor import Cursor, MalformedError
from reshape_store.sources.h5.file import H5File

_BTREE_V1, _SINGLE, _IMPLICIT, _FIXED, _EXTENSIBLE, _BTREE_V2 = range(6)
_PARAMETERS = {_FIXED: 1, _EXTENSIBLE: 5, _BTREE_V2: 6}

# A table of chunks has these columns, and then each chunk's position in the grid of chunks.
# A bit of MASK is set for each filter that the chunk did not go through.
OWNER, ADDRESS, SIZE, MASK, GRID = range(5)
UNFILTERED = 0xFFFFFFFF


class Chunking(NamedTuple):
    edges: Shape
    nbytes: int  # Of one chunk, decompressed.
    index_type: int
    address: int
    filters_edges: bool = True  # Whether chunks that cross the dataset's edge are filtered too.
    single: tuple[int, int] | None = None  # The size and mask, if there is one filtered chunk.


def parse_chunking(h5file: H5File, body: Cursor) -> Chunking:
    version, flags, index_type, single = body.number(1), 0, _BTREE_V1, None
    if version < 4:
        rank = body.take(7)[0] if version < 3 else body.take(2)[1]
        address = h5file.address(body)
        edges = [body.number(4) for _ in range(rank)]
    else:
        _, flags, rank, width = body.take(4)
        edges, index_type = [body.number(width) for _ in range(rank)], body.number(1)
        if index_type == _SINGLE and flags & 2:
            single = h5file.length(body), body.number(4)
        body.take(_PARAMETERS.get(index_type, 0))
        address = h5file.address(body)
    if rank < 2 or not 0 < math.prod(edges) < 1 << 48 or index_type > _BTREE_V2:
        raise MalformedError("the description of its chunks is damaged")
    return Chunking(tuple(edges[:-1]), math.prod(edges), index_type, address, not flags & 1, single)


def chunk_table(h5file: H5File, chunkings: list[Chunking], dims: Indices, limits: Indices) -> Indices:
    """The chunks of datasets of one rank, in C order. `limits` are the maximum dims, or -1."""
    rank = dims.shape[1]
    edges = np.array([each.edges for each in chunkings])
    roots = np.array([each.address if each.index_type == _BTREE_V1 else -1 for each in chunkings])
    owners, entries = v1_entries(h5file, roots, 16 + 8 * rank)
    block, at = Block(entries.reshape(-1)), np.arange(len(entries)) * entries.shape[1]
    corners = block.number(at[:, None] + 8 + 8 * np.arange(rank), 8)
    fields = (
        block.address(at + 16 + 8 * rank, h5file.address_width),
        block.number(at, 4),
        block.number(at + 4, 4),
    )
    tables, singles = [np.column_stack([owners, *fields, corners // edges[owners]])], []
    for owner, each in enumerate(chunkings):
        if each.index_type == _SINGLE:
            singles.append([owner, each.address, *(each.single or (each.nbytes, UNFILTERED)), *[0] * rank])
        elif each.index_type != _BTREE_V1 and each.address != -1:
            columns = _new_index(h5file, each, limits[owner].tolist())
            tables.append(np.column_stack([np.full(len(columns[0]), owner), *columns]))
    table = np.concatenate([*tables, np.array(singles, np.int64).reshape(-1, GRID + rank)])

    # A dataset that was shrunk may keep chunks beyond its edge.
    grids, positions = -(-dims // edges), table[:, GRID:]
    table = table[
        (table[:, ADDRESS] != -1) & ((positions >= 0) & (positions < grids[table[:, OWNER]])).all(axis=1)
    ]
    owners = table[:, OWNER]
    crosses = ((table[:, GRID:] + 1) * edges[owners] > dims[owners]).any(axis=1)
    table[crosses & ~np.array([each.filters_edges for each in chunkings])[owners], MASK] = UNFILTERED
    return np.asarray(table[np.lexsort([*table[:, GRID:].T[::-1], owners])])


def _new_index(h5file: H5File, chunking: Chunking, limits: list[int]) -> list[Indices]:
    rank = len(limits)
    if chunking.index_type == _BTREE_V2:
        block, at, size = v2_records(h5file, chunking.address)
        grid = [block.number(at + size - 8 * (rank - axis), 8) for axis in range(rank)]
        return _entries(h5file, chunking, block, at, size - 8 * rank) + grid

    # Chunks are numbered in C order in the largest grid that may come, with an unlimited axis first.
    axes = sorted(range(rank), key=lambda axis: limits[axis] != -1)
    counts = [max(1, -(-limits[axis] // chunking.edges[axis])) for axis in axes]
    if chunking.index_type == _IMPLICIT:
        if math.prod(counts) * chunking.nbytes > h5file.file.size:
            raise MalformedError("its chunks are larger than the file")
        numbers = np.arange(math.prod(counts))
        same = (np.full(len(numbers), each) for each in (chunking.nbytes, UNFILTERED))
        columns = [chunking.address + numbers * chunking.nbytes, *same]
    else:
        size, pages = (_fixed if chunking.index_type == _FIXED else _extensible)(h5file, chunking.address)
        if not size or any(first >> 62 for first, _ in pages):
            raise MalformedError("the index of its chunks is damaged")
        spans = np.array([(first, len(data) // size) for first, data in pages], np.int64).reshape(-1, 2)
        numbers = Ranges(*spans.T).indices()
        block = Block(*(np.frombuffer(data, np.uint8) for _, data in pages))
        columns = _entries(h5file, chunking, block, np.arange(len(numbers)) * size, size)
    grid = [numbers] * rank
    for axis, count in zip(axes[:0:-1], counts[:0:-1]):
        numbers, grid[axis] = np.divmod(numbers, count)
    grid[axes[0]] = numbers
    return columns + grid


def _entries(h5file: H5File, chunking: Chunking, block: Block, at: Indices, size: int) -> list[Indices]:
    """Addresses, sizes and masks. Without filters, an entry is only an address."""
    width = h5file.address_width
    addresses = block.address(at, width)
    if size <= width + 4:
        return [addresses, np.full(len(at), chunking.nbytes), np.full(len(at), UNFILTERED)]
    return [addresses, block.number(at + width, size - width - 4), block.number(at + size - 4, 4)]


# Entries end to end, with the number of the first.
Page = tuple[int, bytes]


def _fixed(h5file: H5File, address: int) -> tuple[int, list[Page]]:
    header = h5file.checked(address, 8 + h5file.length_width + h5file.address_width, b"FAHD")
    _, _, size, page_bits = header.take(4)
    count, address, head = h5file.length(header), h5file.address(header), 6 + h5file.address_width
    if address == -1:
        return size, []
    if count <= 1 << page_bits:
        return size, [(0, h5file.checked(address, head + count * size, b"FADB").data[head:-4])]
    length = head + (-(-count >> page_bits) + 7) // 8
    used = _bits(h5file.checked(address, length, b"FADB").data[head:-4])
    return size, list(_pages(h5file, address + length + 4, 0, count, size, 1 << page_bits, used))


def _extensible(h5file: H5File, address: int) -> tuple[int, list[Page]]:
    """Read an extensible array: some entries in its index block, the rest in tiers that double in size."""
    width = h5file.address_width
    header = h5file.checked(address, 12 + 6 * h5file.length_width + width, b"EAHD")
    _, _, size, bits, first, min_entries, min_blocks, page_bits = header.take(8)
    header.take(6 * h5file.length_width)
    if (address := h5file.address(header)) == -1:
        return size, []
    tiers, direct = 2 + bits - min_entries.bit_length(), 2 * (min_blocks.bit_length() - 1)
    pointers, head = 2 * (min_blocks - 1) + tiers - direct, 6 + width + (bits + 7) // 8
    index = h5file.checked(address, 6 + width + first * size + pointers * width, b"EAIB")
    index.take(2 + width)
    found, page = [(0, index.take(first * size))], 1 << page_bits
    for tier in range(tiers):
        blocks, count = 1 << tier // 2, min_entries << (tier + 1) // 2
        pages, table = count // page if count > page else 0, index
        used = [True] * pages * blocks if tier < direct else []
        if tier >= direct:
            if (address := h5file.address(index)) == -1:
                first += blocks * count
                continue
            bitmap = blocks * ((pages + 7) // 8)
            table = h5file.checked(address, head + bitmap + blocks * width, b"EASB")
            table.take(head - 4)
            used = _bits(table.take(bitmap))
        for block in range(blocks):
            address = h5file.address(table)
            if address != -1 and pages:
                found += _pages(h5file, address + head + 4, first, count, size, page, used[block * pages :])
            elif address != -1:
                found.append((first, h5file.checked(address, head + count * size, b"EADB").data[head:-4]))
            first += count
    return size, found


def _bits(data: bytes) -> list[bool]:
    return list(np.unpackbits(np.frombuffer(data, np.uint8)).view(bool))


def _pages(
    h5file: H5File, address: int, first: int, count: int, size: int, page: int, used: list[bool]
) -> Iterator[Page]:
    for start, is_used in zip(range(0, count, page), used):
        if is_used:
            yield first + start, h5file.checked(address, min(page, count - start) * size).data[:-4]
        address += page * size + 4
