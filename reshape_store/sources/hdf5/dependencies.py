"""List the other files that an HDF5 file needs, by reading its metadata alone."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from reshape_store.io.files import File
from reshape_store.sources.batching import address_batches
from reshape_store.sources.h5.fields import MessageType
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.h5.links import external_files, read_links
from reshape_store.sources.h5.messages import Messages
from reshape_store.sources.hdf5.library import Library
from reshape_store.sources.hdf5.objects import Storage
from reshape_store.sources.session import Session


class Dependency(NamedTuple):
    """The target of an external link, a source of a virtual dataset, or a file of external raw data."""

    # The file's name as it is recorded, split wherever a virtual dataset's pattern has a block number (%b).
    pieces: tuple[str, ...]

    def numbered(self, block: int) -> str:
        return str(block).join(self.pieces)


def dependencies(file: File, base: int) -> set[Dependency]:
    """The files that the named objects of a file need. Raises Error if its metadata cannot be read."""
    found = set[Dependency]()
    with Session() as session:
        h5file = H5File(file, b"", base, session)
        library, level, seen = Library(h5file), {h5file.root}, set[int]()
        while level:
            seen |= level
            addresses, level = np.array(sorted(level)), set()
            for start, stop in address_batches(addresses, session):
                messages = Messages(h5file, addresses[start:stop])
                links = read_links(messages)
                found.update(Dependency((link.file,)) for link in links.symbolic if link.file)
                found.update(Dependency((name,)) for name in _external_files(messages))
                for address in addresses[start:stop][_virtual_rows(messages)].tolist():
                    names = {name for name, _, _ in library.virtual_sources(address)}
                    found.update(map(_from_pattern, names - {"."}))
                level.update(links.addresses[links.addresses > 0].tolist())
            level -= seen
    return found


def _external_files(messages: Messages) -> Iterator[str]:
    h5file, found = messages.h5file, messages.all(MessageType.EXTERNAL)
    for message in messages.block.texts(found.at, found.sizes):
        yield from external_files(h5file, message)[0]


def _virtual_rows(messages: Messages) -> list[int]:
    """The indices of the virtual datasets. A layout message starts with its version and its class."""
    layouts = messages.all(MessageType.LAYOUT)
    versions, layout_classes = (messages.block.number(layouts.at + offset, 1) for offset in (0, 1))
    return list(layouts.owners[(versions >= 4) & (layout_classes == Storage.VIRTUAL)])


def _from_pattern(pattern: str) -> Dependency:
    pieces = [""]
    for token in re.split(r"(%[%b])", pattern):
        if token == "%b":
            pieces.append("")
        else:
            pieces[-1] += "%" if token == "%%" else token
    return Dependency(tuple(pieces))
