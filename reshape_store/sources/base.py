"""What a format must provide."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from reshape_store.columns.column import Column
from reshape_store.columns.records import Keyed, Role
from reshape_store.kernels.ranges import Indices


class Bulk(Protocol):
    """Reads many members at once, so that like ones can become one keyed column."""

    def signature(self, places: Indices) -> Sequence[Hashable]:
        """Equal for members of one type and rank, or groups with the same names. None keeps one apart."""

    def column(self, places: Indices) -> Column:
        """These members as rows, in this order."""


class Link(NamedTuple):
    target: int
    # A soft link only points at an object that belongs to another group.
    is_soft: bool


# The links of each group that has any, by the number of the group. The root is 0.
LinkGraph = dict[int, dict[str, Link]]


@dataclass(frozen=True)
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
    # On the root of a format in which one object may have several names: reads all the links.
    link_graph: Callable[[], LinkGraph] | None = None


# A column is a batch, and so may hold streams. Its `source_shape` marks an N-d array or a single value.
# So are the keys and rows of a dictionary or set.
Entry = Column | Keyed | Group


class Source(Protocol):
    """An open file. A fault in one object raises Unreadable, and any other Error."""

    format: str

    def root(self) -> Group: ...
