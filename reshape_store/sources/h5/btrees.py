"""HDF5's two versions of B-tree, each read a level at a time."""

import numpy as np

from reshape_store.kernels.ranges import Bytes, Indices, Ranges, gather_bytes
from reshape_store.sources.h5.block import Block
from reshape_store.sources.h5.cursor import MalformedError
from reshape_store.sources.h5.file import H5File, verify

_MAX_LEVELS = 32
# The bytes of a version 2 node's signature, version and type; and the same plus its checksum.
_HEAD, _FRAME = 6, 10


def entry_offsets(starts: Indices, counts: Indices, size: int) -> Indices:
    """Where each entry lies, in runs of entries of one size."""
    return np.repeat(starts, counts) + size * Ranges(np.zeros_like(counts), counts).indices()


def v1_entries(h5file: H5File, roots: Indices, key_size: int) -> tuple[Indices, Bytes]:
    """The entries in the leaves of many trees: each one's tree, and its key and address. In order."""
    head, size = 8 + 2 * h5file.address_width, key_size + h5file.address_width
    owners = np.flatnonzero(roots != -1)
    nodes, above = roots[owners], np.full(len(owners), _MAX_LEVELS)
    found = [(owners[:0], np.empty((0, size), np.uint8))]
    while len(nodes):
        block, at = h5file.block(nodes, 8, b"TREE")
        levels, counts = block.number(at + 5, 1), block.number(at + 6, 2)
        if (levels >= above).any():
            raise MalformedError("its index leads in a circle, so the file is damaged")
        h5file.session.spend(int(counts.sum()) * size)
        block, at = h5file.block(nodes, head + counts * size, b"TREE")
        at, owners, levels = (
            entry_offsets(at + head, counts, size),
            owners.repeat(counts),
            levels.repeat(counts),
        )
        is_leaf = levels == 0
        found.append((owners[is_leaf], block.rows(at[is_leaf], size)))
        nodes = block.address(at[~is_leaf] + key_size, h5file.address_width)
        owners, above = owners[~is_leaf], levels[~is_leaf]
    owners, entries = map(np.concatenate, zip(*found))
    order = np.argsort(owners, kind="stable")
    return owners[order], entries[order]


def v2_records(h5file: H5File, address: int) -> tuple[Block, Indices, int]:
    """All records of one tree, in no order: where each lies in a block, and their size."""
    width = h5file.address_width
    header = h5file.checked(address, 18 + width + h5file.length_width, b"BTHD")
    header.take(2)
    node_size, size, depth = header.number(4), header.number(2), header.number(2)
    header.take(2)
    nodes, counts = np.array([h5file.address(header)]), np.array([header.number(2)])
    if not size or depth > _MAX_LEVELS:
        raise MalformedError("its index is damaged")

    # A pointer has the child's address and count, and above the lowest level the count of all below it.
    below = (node_size - _FRAME) // size
    count_width, pointers = width_of(below), [0]
    for level in range(depth):
        pointers.append(width + count_width + (width_of(below) if level else 0))
        maximum = (node_size - _FRAME - pointers[-1]) // (size + pointers[-1])
        below = (maximum + 1) * below + maximum

    found = []
    for pointer in reversed(pointers if nodes[0] != -1 else []):
        lengths = _FRAME + counts * size + (counts + 1) * pointer
        h5file.session.spend(int(lengths.sum()))
        block, at = h5file.block(nodes, lengths, b"BTIN" if pointer else b"BTLF")
        verify(block, at, lengths)
        found.append(gather_bytes(block.data, Ranges(at + _HEAD, counts * size)))
        if pointer:
            at = entry_offsets(at + _HEAD + counts * size, counts + 1, pointer)
            nodes, counts = block.address(at, width), block.number(at + width, count_width)
    return Block(*found), np.arange(0, sum(map(len, found)), size), size


def width_of(maximum: int) -> int:
    """The bytes that HDF5 gives to a number with this limit."""
    return max(1, (maximum.bit_length() + 7) // 8)
