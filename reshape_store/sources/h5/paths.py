"""Resolve soft and external links, find the path of an object, and list all the links of a file."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from reshape_store.columns.ragged import Text, text_column
from reshape_store.errors import Error, UnreadableError
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.base import LinkEdge, LinkGraph
from reshape_store.sources.batching import address_batches
from reshape_store.sources.h5.block import rows_by_key
from reshape_store.sources.h5.fields import Symbolic
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.h5.links import read_links
from reshape_store.sources.h5.messages import Messages

# How many links may be followed to resolve one, as in the HDF5 library.
_MAX_LINKS = 16

# A group's address, the name of one of its members, and that member's address or link.
_Member = tuple[int, str, int | Symbolic]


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
            self._groups[group] = {name: member for _, name, member in self._read_members(np.array([group]))}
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

    def link_graph(self) -> LinkGraph:
        """Every link that leads somewhere, here and in linked files. An external link counts as hard."""
        graph: LinkGraph = {}
        numbers = {Target(self, self.h5file.root): 0}
        # For each file, the addresses that are yet to be read, with their numbers in the graph.
        found: dict[Paths, dict[int, list[int]]] = {self: {self.h5file.root: [0]}}
        while found:
            level, found = found, defaultdict(lambda: defaultdict(list))
            for paths, objects in level.items():
                for group, name, member in itertools.chain.from_iterable(paths.scan(list(objects))):
                    if group == paths.h5file.root and name in paths.hidden:
                        continue
                    try:
                        target = paths.target(group, name, member, itertools.count(1))
                    except (Error, BrokenLinkError):
                        continue  # It is reported later, if this link is selected.
                    if target not in numbers:
                        numbers[target] = len(numbers)
                        found[target.paths][target.address].append(numbers[target])
                    is_soft = isinstance(member, Symbolic) and (not member.file or target.paths is paths)
                    for number in objects[group]:
                        graph.setdefault(number, {})[name] = LinkEdge(numbers[target], is_soft)
        return graph

    def scan(self, addresses: list[int]) -> Iterator[list[_Member]]:
        """The members of those objects that are groups, in batches. Damaged objects are passed over."""
        ordered = np.unique(addresses)
        for start, stop in address_batches(ordered, self.h5file.session):
            yield self._readable_members(ordered[start:stop])

    def _name_all(self) -> Iterator[bool]:
        """Name a batch of objects at each step. Going breadth first gives each object its shortest path."""
        found = [self.h5file.root]
        while found:
            level, found = found, []
            for members in self.scan(level):
                for group, name, member in members:
                    if isinstance(member, int) and member not in self._names:
                        self._names[member] = f"{self._names[group].rstrip('/')}/{name}"
                        found.append(member)
                yield True

    def _read_members(self, addresses: Indices) -> list[_Member]:
        links = read_links(Messages(self.h5file, addresses))
        members = (each if each > 0 else links.symbolic[-1 - each] for each in links.addresses.tolist())
        return list(zip(addresses[links.owners].tolist(), links.names, members))

    def _readable_members(self, addresses: Indices) -> list[_Member]:
        """Bisect around damaged objects. They are reported when they are read for their own sake."""
        try:
            return self._read_members(addresses)
        except UnreadableError:
            halves = np.array_split(addresses, 2) if len(addresses) > 1 else []
            return [each for half in halves for each in self._readable_members(half)]
