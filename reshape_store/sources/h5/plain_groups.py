"""Read the headers of many JLD2 groups at once, where their names differ and so no model matches them."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

import numpy as np

from reshape_store.kernels.hdf5 import are_intact
from reshape_store.kernels.links import MESSAGE_HEAD, hard_links
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.sources.h5.block import Block
from reshape_store.sources.h5.fields import MAX_PREFIX, header_prefix
from reshape_store.sources.h5.headers import Header
from reshape_store.sources.read_cache import ReadCache

_SIGNATURE = int.from_bytes(b"OHDR\x02", "little")
_CHECKSUM = 4


def plain_groups(
    cache: ReadCache, base: int, addresses: Indices, max_bytes: int
) -> Iterator[tuple[Header, Indices, Indices]]:
    """Find the intact groups that have hard links and nothing else, unless their headers exceed `max_bytes`.

    For each list of names, yields one group's header, the indices of all, and their `links[group, name]`.
    """
    starts = addresses + base
    prefixes = Ranges(starts, np.minimum(cache.size - starts, MAX_PREFIX))
    block, at = Block(cache.gather(prefixes)), prefixes.offsets[:-1]
    size_at, width, head = header_prefix(block.number(at + 5, 1))
    sizes, skips = block.number(at + size_at, width), size_at + width
    fits = (sizes >= 0) & (sizes <= cache.size - starts - skips - _CHECKSUM)
    rows = np.flatnonzero(fits & (block.number(at, 5) == _SIGNATURE) & (head == MESSAGE_HEAD))
    chunks = Ranges(starts[rows], (skips + sizes + _CHECKSUM)[rows])
    if chunks.total > max_bytes:
        return
    block, at = Block(cache.gather(chunks)), chunks.offsets[:-1]
    if not are_intact(block.data, Ranges(at, chunks.lengths)):
        return
    counts, names, targets_at = hard_links(block.data, Ranges(at + skips[rows], sizes[rows]))
    targets, firsts = block.number(targets_at, 8), offsets_of(np.maximum(counts, 0))
    alike: dict[tuple[int, tuple[str, ...]], list[int]] = defaultdict(list)
    bounds, lengths = firsts.tolist(), chunks.lengths.tolist()
    for index in np.flatnonzero(counts >= 0).tolist():
        alike[lengths[index], tuple(names[bounds[index] : bounds[index + 1]])].append(index)
    # Once like groups are next to each other, each list of names takes slices, which are cheap.
    order = np.fromiter(chain.from_iterable(alike.values()), np.int64)
    rows, targets = rows[order], targets[Ranges(firsts[order], counts[order]).indices()]
    row = link = 0
    for (length, own), indices in alike.items():
        count = len(indices)
        links = targets[link : link + count * len(own)].reshape(count, len(own))
        by_name = dict(zip(own, links[0].tolist()))
        if len(by_name) == len(own):
            header = Header(addresses.item(rows[row]), block.text(at.item(indices[0]), length), links=by_name)
            yield header, rows[row : row + count], links
        row, link = row + count, link + links.size
