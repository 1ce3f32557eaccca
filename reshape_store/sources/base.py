"""What a format must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from reshape_store.columns.column import Column
from reshape_store.columns.records import Keyed, Role
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.graph.protocol import Graph


class Bulk(Protocol):
    """Reads many members at once, so that similar ones can become one keyed column."""

    def signature(self, indices: Indices) -> Sequence[Hashable]:
        """A key for each member: equal for one type and rank. A group's key is the frozenset of its names.

        A member whose key is None is never joined with others.
        """

    def column(self, indices: Indices) -> Column:
        """Read these members as the rows of a column, in this order."""


class AlreadyKeyed(ABC):
    """A `Bulk` whose source holds the members as one keyed column, so their names need not be read."""

    row_count: int
    # The members that are not rows of the column.
    rest: "Group | None"
    # Whether even a few selected members remain a keyed column.
    stays_keyed: bool

    @abstractmethod
    def whole(self) -> Keyed:
        """All the keyed members, without the `rest`."""


class LinkEdge(NamedTuple):
    """Where a name in a group leads, in a `LinkGraph`."""

    target: int
    # A soft link only points at an object that belongs to another group.
    is_soft: bool


# The links of each group, by the number of the group. The root is 0. It may lack a link that leads to no
# object with several names, unless the link's own name has wildcards.
LinkGraph = dict[int, dict[str, LinkEdge]]


def has_wildcards(name: str) -> bool:
    return "*" in name or "?" in name or "[" in name


@dataclass(frozen=True, eq=False, repr=False)
class Group:
    """A group, a struct, a data frame or a dictionary with text keys. A member is read when it is opened."""

    role: Role
    names: Sequence[str]
    open: Callable[[int], "Entry"]
    bulk: Bulk | None = None
    # Whether the order of the names means something, so that it must be kept.
    ordered: bool = False
    source_type: str = ""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    # As for a node. The walk stores a group once, even one that is among its own members.
    object_id: int | None = None
    # On the root of a format in which one object may have several names: reads its links. A store
    # that was made from several files has a graph for each.
    link_graphs: Callable[[], Sequence[LinkGraph]] | None = None
    # On a group whose members are variables that may be graphs: the source's objects, and a function that
    # gives the addresses of the members at some indices, with 0 for a member that is no object.
    graph: Graph | None = None
    addresses: Callable[[Indices], Indices] | None = None


# What opening a member gives. A column may hold streams, as may the keys and rows of a dictionary or set.
# A column's `source_shape` marks an N-d array or a single value.
Entry = Column | Keyed | Group


class Source(Protocol):
    """An open file. A fault in one object raises UnreadableError, and any other fault raises Error."""

    format: str

    def root(self) -> Group: ...
