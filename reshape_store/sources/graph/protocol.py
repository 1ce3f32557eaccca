"""What a format provides so that its objects can be counted and pooled.

An address is a positive int64 that stands for one object of the source for as long as the source is open.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, Protocol

from reshape_store.columns.column import Column
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.session import Session


class ObjectType(NamedTuple):
    """What objects must have in common to be rows of one object table."""

    name: str  # The table is named after it.
    key: Hashable = None  # Tells apart the types that have one name.
    # Whether its objects are structs. Arrays, dictionaries, tuples, numbers and strings are not.
    is_struct: bool = False
    # Whether it is a container with structs in its own bytes, which therefore have no addresses.
    holds_structs: bool = False
    # Whether its objects are pooled in any case, as are those that a store has in an object table.
    is_pooled: bool = False


class Edges(NamedTuple):
    """The references that some objects hold in one field, or as their elements."""

    # The names that lead to the reference, as in a path to select. It is () for elements.
    field: tuple[str, ...]
    holders: Indices  # Each reference's holder, as an index into `Described.rows`.
    targets: Indices  # Each reference's address, or 0 for none.
    # Whether the targets are decoded as parts of their holders, and so never become references.
    are_parts: bool = False


class Described(NamedTuple):
    """Some objects of one type."""

    type: ObjectType
    rows: Indices  # Their indices among the addresses that were asked for.
    sizes: Indices  # The stored bytes of each one's own data, without what it refers to.
    edges: Sequence[Edges] = ()


class Graph(Protocol):
    """The objects of a source, and the references between them."""

    @property
    def session(self) -> Session: ...

    def describe(self, addresses: Indices) -> Iterable[Described]:
        """Describe each object once. The addresses are distinct and ascending, and may be millions."""

    def nearby(self, addresses: Indices, count: int) -> Indices:
        """Guess the addresses of about `count` objects that these lead to, at any depth.

        It lets a long chain be followed many links at a time. Wrong guesses, or none, only cost time.
        """

    def rows(self, addresses: Indices) -> Column:
        """Decode pooled objects of one type, a row each. Only what they refer to becomes references."""
