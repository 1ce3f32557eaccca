"""Placeholders for values that are still in a file, or that it would be unsafe to build from one.

Nothing here is hashed or compared, and all of it is freed without recursion, however it is nested.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NoReturn, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Shape
from reshape_store.columns.column import Column
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, Ranges


class Pairs(list[Any]):
    """A dictionary, as each key followed by its value."""

    __slots__ = ()


class Fields(Pairs):
    """A struct, as each name followed by its value."""

    __slots__ = ()


class FileGroup(Pairs):
    """The files of a folder or an archive, whose order means nothing."""

    __slots__ = ()


class SetItems(list[Any]):
    """A set."""

    __slots__ = ()


class Missing:
    """A masked element, or pandas' NA."""


@dataclass(eq=False, repr=False)
class Objects:
    """An array of other values, flat in C order."""

    shape: Shape
    items: Sequence[Any]


@dataclass(eq=False, repr=False)
class Structs:
    """A structured array of which some field holds objects, as an array for each field."""

    shape: Shape
    fields: dict[str, Any]


@dataclass(eq=False, repr=False)
class Masked:
    data: Any
    mask: Any


@dataclass(eq=False, repr=False)
class SparseParts:
    """A SciPy array, by the names that `scipy.sparse.save_npz` uses. Nothing has been checked."""

    format: str
    shape: Any
    parts: dict[str, Any]
    source_type: str


@dataclass(eq=False, repr=False)
class Series:
    """A column of a data frame."""

    length: int
    # Makes the column, given the function that makes one of an array's elements.
    column: Callable[[Callable[[Any], Column]], Column]
    # Gives its values, if they are Python objects.
    objects: Callable[[], Sequence[Any]] | None = None


@dataclass(eq=False, repr=False)
class Frame:
    """A data frame. Its columns start with the levels of its index."""

    length: int
    width: int
    columns: Callable[[], dict[str, Series]]
    source_type: str = "DataFrame"
    attrs: Mapping[str, Any] = field(default_factory=dict)


class Deferred(ABC):
    """A value that is read when it is needed."""

    __slots__ = ()

    @abstractmethod
    def load(self) -> Any: ...

    @classmethod
    def load_all(cls, values: Sequence[Self]) -> list[Any]:
        return [each.load() for each in values]

    @property
    def pickled_objects(self) -> int:
        """How many objects were unpickled to load it."""
        return 0

    @property
    def shares_objects(self) -> bool:
        """Whether its pickle refers to some container or array more than once."""
        return False


class Loaded(Deferred):
    """A deferred value that has been loaded, and gives the same objects each time without reading."""

    __slots__ = ("_origin", "_value")

    def __init__(self, value: Any, origin: Deferred) -> None:
        self._value = value
        self._origin = origin

    def load(self) -> Any:
        return self._value

    @property
    def pickled_objects(self) -> int:
        return self._origin.pickled_objects

    @property
    def shares_objects(self) -> bool:
        return self._origin.shares_objects


class Call(Deferred):
    """A record of a call that a pickle asks for. It is never made: `read` works out the value that it means.

    If the result of a call is called in turn, the arguments of both are listed together.
    """

    __slots__ = ("_value", "arguments", "name", "read", "state")

    def __init__(self, name: str, arguments: tuple[Any, ...], read: Callable[["Call"], Any]) -> None:
        self.name = name
        self.arguments = arguments
        self.read = read
        self.state: Any = None  # What `__setstate__` would get.
        self._value: Any = None

    def load(self) -> Any:
        if self._value is None:
            self._value = self.read(self)
        return self._value

    def refuse(self) -> NoReturn:
        raise not_plain_data(self.name)


class Global(Call):
    """A class, function or constant that a pickle names, but has not called."""

    __slots__ = ()


def not_plain_data(name: str) -> UnreadableError:
    return UnreadableError(
        f"its pickle holds {name[:200]}, which is not plain data; no code from a file is run"
    )


class FileArray(ABC):
    """An array with no objects in it, whose elements are still in a file."""

    __slots__ = ("dtype", "shape")

    dtype: np.dtype[Any]
    shape: Shape

    @property
    @abstractmethod
    def splittable(self) -> bool:
        """Whether a range of the elements can be read without the others."""

    @abstractmethod
    def elements(self, start: int, stop: int) -> Iterable[NDArray[Any]]:
        """Yield the flat elements in C order, in batches of a bounded size."""

    @classmethod
    @abstractmethod
    def read_all(cls, arrays: Sequence[Self]) -> list[NDArray[Any]]:
        """Read several small arrays whole and flat, with few reads."""


class ArrayTable(Protocol):
    """Many arrays of one dtype and rank, known by their numbers."""

    dtype: np.dtype[Any]
    rank: int

    def shapes(self, numbers: Indices) -> Indices: ...
    def gather(self, numbers: Indices, elements: Ranges) -> NDArray[Any]: ...
    def array(self, number: int) -> FileArray: ...


class ArrayRef(int):
    """An array as its number in an ArrayTable, which saves an object. Each table has a subclass."""

    __slots__ = ()

    table: ClassVar[ArrayTable]
