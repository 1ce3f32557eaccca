"""Every link of an HDF5 file, and of the files that it leads to."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.sources.base import Link, LinkGraph
from reshape_store.sources.batching import address_batches
from reshape_store.sources.hdf5.paths import Target, _readable_links

if TYPE_CHECKING:
    from reshape_store.sources.hdf5.decoder import Decoder


def link_graph(root: "Decoder") -> LinkGraph:
    """Read breadth first, many headers at a time. Links that lead nowhere are not in it."""
    graph: LinkGraph = {}
    numbers = {Target(root, root.h5file.root): 0}
    found = {root: [root.h5file.root]}
    while found:
        level, found = found, defaultdict(list)
        for decoder, addresses in level.items():
            for group, name, target, is_soft in _links(decoder, addresses):
                if target not in numbers:
                    numbers[target] = len(numbers)
                    found[target.decoder].append(target.address)
                graph.setdefault(numbers[Target(decoder, group)], {})[name] = Link(numbers[target], is_soft)
    return graph


def _links(decoder: "Decoder", objects: list[int]) -> Iterator[tuple[int, str, Target, bool]]:
    """Each link's group, name and target, and whether it is soft. One to another file counts as hard."""
    h5file, ordered = decoder.h5file, np.unique(objects)
    for start, stop in address_batches(ordered, h5file.session):
        for addresses, links in _readable_links(h5file, ordered[start:stop]):
            groups = addresses[links.owners].tolist()
            for group, name, address in zip(groups, links.names, links.addresses.tolist()):
                if group == h5file.root and name in decoder.hidden:
                    continue
                if address > 0:
                    yield group, name, Target(decoder, address), False
                    continue
                link = links.symbolic[-1 - address]
                try:
                    target = decoder.paths.resolve(group, link)
                except UnreadableError:
                    continue  # The walk reports it, if the link is wanted.
                if isinstance(target, Target):
                    yield group, name, target, not link.file or target.decoder is decoder
