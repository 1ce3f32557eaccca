"""Resolve soft and external links, and find the path of an object."""

import itertools
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from reshape_store.columns.ragged import Text, text_column
from reshape_store.errors import Error, UnreadableError
from reshape_store.kernels.ranges import Indices, distinct
from reshape_store.sources.batching import address_batches
from reshape_store.sources.h5.block import rows_by_key
from reshape_store.sources.h5.fields import Symbolic
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.h5.links import Links, read_links
from reshape_store.sources.h5.messages import Messages

# How many links may be followed to resolve one, as in the HDF5 library.
_MAX_LINKS = 16


class Target(NamedTuple):
    """An object, in the file that `paths` belongs to."""

    paths: "Paths"
    address: int
    # The group and the name of its hard link, where each name counts as an object of its own.
    name: tuple[int, str] | None = None


# Where a link leads; its description if that is nowhere; or the error to raise if its target is wanted.
Outcome = Target | str | UnreadableError


def by_outcome(links: Indices, outcomes: list[Outcome]) -> Iterator[tuple[Indices, Outcome | None]]:
    """Group the indices of links. A negative link is -1 minus its index in `outcomes`; addresses get None."""
    for rows in rows_by_key(np.minimum(links, 0)):
        yield rows, outcomes[-1 - links[rows[0]]] if links[rows[0]] < 0 else None


class BrokenLinkError(Exception):
    """A link leads nowhere. The text says why, as the end of a sentence about a file or a link."""


class Paths:
    """The names in one file."""

    def __init__(
        self,
        h5file: H5File,
        hidden: tuple[str, ...],
        open_external: Callable[[str], "Paths"],
        *,
        has_aliases: bool = True,
    ) -> None:
        """`hidden` are the root's members that are not data, and `open_external` takes a linked file's name.

        Without `has_aliases`, two hard links to one object count as two variables with equal values.
        """
        self.h5file = h5file
        self.hidden = hidden
        self._open_external = open_external
        self._has_aliases = has_aliases
        self._groups: dict[int, dict[str, int | Symbolic]] = {}
        self._names = {h5file.root: "/"}
        self._search = self._name_all()
        self._lock = threading.RLock()

    def resolve(self, group: int, link: Symbolic) -> Outcome:
        """Follow a link of the group at an address, and return any failure instead of raising it."""
        if link.path is None:
            return "a link of a kind that its writer defined"
        self.h5file.session.diagnostics.record_link()
        try:
            return self.follow(group, link, itertools.count(1))
        except Error as error:
            return UnreadableError(f"it is a link that cannot be followed: {error.message}")
        except BrokenLinkError as cause:
            return f"a link to {link.file}{':' if link.file else ''}{link.path}, which {cause}"

    def follow(self, group: int, link: Symbolic, counter: Iterator[int]) -> Target:
        """The object that a link leads to. `counter` numbers the links on the way, to stop a cycle."""
        if next(counter) > _MAX_LINKS:
            raise BrokenLinkError(f"leads through more than {_MAX_LINKS} other links")
        if link.path is None:
            raise BrokenLinkError("leads to a link of a kind that its writer defined")
        paths = self._open_external(link.file) if link.file else self
        at = Target(paths, paths.h5file.root if link.file or link.path.startswith("/") else group)
        for name in link.path.split("/"):
            if name not in ("", "."):
                member = at.paths.members(at.address).get(name)
                if member is None:
                    raise BrokenLinkError("is missing")
                at = at.paths.target(at.address, name, member, counter)
        return at

    def target(self, group: int, name: str, member: int | Symbolic, counter: Iterator[int]) -> Target:
        """The object that a member of a group stands for."""
        if isinstance(member, Symbolic):
            return self.follow(group, member, counter)
        return Target(self, member, None if self._has_aliases else (group, name))

    def members(self, group: int) -> dict[str, int | Symbolic]:
        if group not in self._groups:
            links = read_links(Messages(self.h5file, np.array([group])))
            members = (each if each > 0 else links.symbolic[-1 - each] for each in links.addresses.tolist())
            self._groups[group] = dict(zip(links.names, members))
        return self._groups[group]

    def broken_links(self, description: str, count: int) -> Text:
        """The rows that stand for links which lead nowhere. This also warns of them."""
        cause = "some of its links lead to nothing that can be read, and are kept as descriptions"
        self.h5file.session.diagnostics.warn(f"{self.h5file.file.path}: {cause}")
        return text_column([description] * count, "description", "link")

    def column(self, addresses: Indices) -> Text:
        """The paths of objects. One that has no path is given as `@address`."""
        wanted = addresses.tolist()
        with self._lock:
            missing = set(wanted) - self._names.keys()
            while len(missing) and next(self._search, False):
                missing = {each for each in missing if each not in self._names}
        return text_column([self._names.get(each) or f"@{each}" for each in wanted], "string", "reference")

    def named_addresses(self, count: int) -> Indices:
        """Search for `count` more named objects, and return all the known addresses, ascending."""
        with self._lock:
            wanted = len(self._names) + count
            while len(self._names) < wanted and next(self._search, False):
                pass
            return np.sort(np.fromiter(self._names, np.int64))

    def scan(self, addresses: Indices) -> Iterator[tuple[Indices, Links]]:
        """The links of those objects that are groups, in batches, with the address of each link's group.

        Damaged objects are passed over.
        """
        ordered = distinct(addresses)
        for start, stop in address_batches(ordered, self.h5file.session):
            yield from self._readable_links(ordered[start:stop])

    def _name_all(self) -> Iterator[bool]:
        """Name a batch of objects at each step. Going breadth first gives each object its shortest path."""
        found = [self.h5file.root]
        while found:
            level, found = found, []
            for groups, links in self.scan(np.array(level)):
                for group, name, member in zip(groups.tolist(), links.names, links.addresses.tolist()):
                    if member > 0 and member not in self._names:
                        self._names[member] = f"{self._names[group].rstrip('/')}/{name}"
                        found.append(member)
                yield True

    def _readable_links(self, addresses: Indices) -> Iterator[tuple[Indices, Links]]:
        """Bisect around damaged objects. They are reported when they are read for their own sake."""
        try:
            links = read_links(Messages(self.h5file, addresses))
        except UnreadableError:
            for half in np.array_split(addresses, 2) if len(addresses) > 1 else ():
                yield from self._readable_links(half)
        else:
            yield addresses[links.owners], links
