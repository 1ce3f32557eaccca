"""From names to objects, through soft and external links; and from objects back to their names."""

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from reshape_store.columns.ragged import Text, text_column
from reshape_store.errors import Error, UnreadableError
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.batching import address_batches
from reshape_store.sources.h5.block import classes
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.h5.links import Links, Symbolic
from reshape_store.sources.hdf5.objects import Scan, damage
from reshape_store.sources.hdf5.searching import Search, link_target

if TYPE_CHECKING:
    from reshape_store.sources.hdf5.decoder import Decoder

# As in the HDF5 library.
_MAX_LINKS = 16


class Target(NamedTuple):
    decoder: "Decoder"
    address: int


# Where a link leads; its description if that is nowhere; or the fault to raise if its target is wanted.
Outcome = Target | str | UnreadableError


def by_outcome(links: Indices, others: list[Outcome]) -> Iterator[tuple[Indices, Outcome | None]]:
    """The places of resolved links, in classes. Those that stay in their file are one, with no outcome."""
    for rows in classes(np.minimum(links, 0)):
        yield rows, others[-1 - links[rows[0]]] if links[rows[0]] < 0 else None


class BrokenLinkError(Exception):
    """Says why, as the end of a sentence about a file or a link."""


class Paths:
    def __init__(self, decoder: "Decoder") -> None:
        self._decoder = decoder
        self._groups: dict[int, dict[str, int | Symbolic]] = {}
        self._names = {decoder.h5file.root: "/"}
        self._search = self._name_all()
        self._lock = threading.RLock()

    def resolve(self, group: int, link: Symbolic) -> Outcome:
        if link.path is None:
            return "a link of a kind that its writer defined"
        try:
            with damage():
                return self.follow(group, link, [0])
        except Error as error:
            return UnreadableError(f"it is a link that cannot be followed: {error.args[0]}")
        except BrokenLinkError as cause:
            return f"a link to {link.file}{':' if link.file else ''}{link.path}, which {cause}"

    def follow(self, group: int, link: Symbolic, followed: list[int], search: Search = link_target) -> Target:
        followed[0] += 1
        if followed[0] > _MAX_LINKS:
            raise BrokenLinkError(f"leads through more than {_MAX_LINKS} other links")
        if link.path is None:
            raise BrokenLinkError("leads to a link of a kind that its writer defined")
        decoder = self._decoder.files.linked(self._decoder, link.file, search) if link.file else self._decoder
        at = Target(decoder, decoder.h5file.root if link.file or link.path.startswith("/") else group)
        for name in link.path.split("/"):
            if name not in ("", "."):
                member = at.decoder.paths._members(at.address).get(name)
                if member is None:
                    raise BrokenLinkError("is missing")
                if isinstance(member, Symbolic):
                    at = at.decoder.paths.follow(at.address, member, followed)
                else:
                    at = Target(at.decoder, member)
        return at

    def _members(self, group: int) -> dict[str, int | Symbolic]:
        if group not in self._groups:
            links = Scan(self._decoder.h5file, np.array([group])).links
            targets = (each if each > 0 else links.symbolic[-1 - each] for each in links.addresses.tolist())
            self._groups[group] = dict(zip(links.names, targets))
        return self._groups[group]

    def column(self, addresses: Indices) -> Text:
        """The paths of objects. One that has none is told by its address."""
        wanted = addresses.tolist()
        with self._lock:
            missing = set(wanted) - self._names.keys()
            while len(missing) and next(self._search, False):
                missing = {each for each in missing if each not in self._names}
        return text_column([self._names.get(each) or f"@{each}" for each in wanted], "string", "reference")

    def _name_all(self) -> Iterator[bool]:
        """Breadth first, so that an object gets its shortest name, and only as far as is asked for."""
        h5file = self._decoder.h5file
        found = [h5file.root]
        while found:
            level, found = np.unique(found), []
            for start, stop in address_batches(level, h5file.session):
                for addresses, links in _readable_links(h5file, level[start:stop]):
                    owners = addresses[links.owners].tolist()
                    for owner, name, address in zip(owners, links.names, links.addresses.tolist()):
                        if address > 0 and address not in self._names:
                            self._names[address] = f"{self._names[owner].rstrip('/')}/{name}"
                            found.append(address)
                yield True


def _readable_links(h5file: H5File, addresses: Indices) -> Iterator[tuple[Indices, Links]]:
    """Damage elsewhere in the file must not stop the search for a name. It is reported where it is met."""
    try:
        with damage():
            links = Scan(h5file, addresses).links
    except UnreadableError:
        for half in np.array_split(addresses, 2) if len(addresses) > 1 else ():
            yield from _readable_links(h5file, half)
    else:
        yield addresses, links
