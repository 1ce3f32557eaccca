"""Load the values that are still in a file, and bring values to their normal forms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.sources.python.arrays import read_all
from reshape_store.sources.python.normal import is_normal, normal
from reshape_store.sources.python.packed import Container, Packed, unpack_all
from reshape_store.sources.python.placeholders import Deferred, FileArray, Objects
from reshape_store.sources.session import MAX_DEPTH, Session

# Some values, and the set of their types.
Values = tuple[Sequence[Any], set[type]]


class Loader:
    """Loads the values of one variable, and notes what it learns about their pickles."""

    def __init__(self, session: Session, *, from_file: bool, may_share: bool) -> None:
        self.session = session
        self.from_file = from_file
        # Whether an object may occur twice. A pickle says so, and then only its objects need ids.
        self.may_share = may_share
        self.pickled_objects = 0

    def spend(self, count: int, steps: float = 0) -> None:
        """Count against the limit on expansion, which applies only to values that come from a file."""
        if self.from_file:
            self.session.spend(count, steps)

    def loaded(self, values: Sequence[Any]) -> Values:
        return self.normal_forms(*self.originals(values))

    def keys(self, values: Sequence[Any]) -> Values:
        """Like `loaded`, but values that can be read in bulk stay packed."""
        if isinstance(values, Packed) and (found := values.examples()):
            return values, set(map(type, found[0]))
        return self.loaded(list(values))

    def originals(self, values: Sequence[Any]) -> Values:
        """Return the objects that the values stand for. Unlike normal forms, these have stable identities.

        A deferred value stands for what it loads, and an object array with no dimensions for its element.
        """
        for _ in range(MAX_DEPTH):
            types = set(map(type, values))
            if deferred := [cls for cls in types if Deferred in cls.__mro__]:
                values = self._load(list(values), deferred)
            elif (Objects in types or np.ndarray in types) and any(map(_is_wrapper, values)):
                values = [_element(each) if _is_wrapper(each) else each for each in values]
            else:
                return values, types
        raise UnreadableError("it has an array with no dimensions whose only element is that array")

    def normal_forms(self, originals: Sequence[Any], types: set[type]) -> Values:
        if all(map(is_normal, types)):
            return originals, types
        if range in types:
            size = 40 * sum(len(each) for each in originals if type(each) is range)
            self.spend(size)
            self.session.require(size, "its ranges of numbers")
        if types == {Container}:
            values = unpack_all(originals)
        else:
            values = list(map(normal, originals)) if types == {np.ndarray} else _normal_once_each(originals)
        types = set(map(type, values))
        if not any(cls is Objects or FileArray in cls.__mro__ for cls in types):
            return values, types
        # An array with no dimensions stands for its one element.
        single = [
            at for at, each in enumerate(values) if isinstance(each, FileArray | Objects) and not each.shape
        ]
        for at, each in zip(single, self.loaded(_elements([values[at] for at in single]))[0]):
            values[at] = each
        return values, set(map(type, values))

    def _load(self, values: list[Any], classes: list[Any]) -> list[Any]:
        for cls in classes:
            indices = [at for at, each in enumerate(values) if type(each) is cls]
            for at, each in zip(indices, cls.load_all([values[at] for at in indices])):
                self.pickled_objects += values[at].pickled_objects
                self.may_share |= values[at].shares_objects
                values[at] = each
        return values


def _normal_once_each(values: Sequence[Any]) -> list[Any]:
    """Normalize each object once, since a large one that many rows share would be copied for each."""
    distinct = dict(zip(map(id, values), values))
    if len(distinct) == len(values):
        return list(map(normal, values))
    forms = dict(zip(distinct, map(normal, distinct.values())))
    return [forms[id(each)] for each in values]


def _is_wrapper(value: Any) -> bool:
    cls = type(value)
    return (cls is np.ndarray and not value.ndim and value.dtype.kind == "O") or (
        cls is Objects and not value.shape
    )


def _element(wrapper: Any) -> Any:
    return wrapper.items[0] if type(wrapper) is Objects else wrapper[()]


def _elements(singles: list[FileArray | Objects]) -> list[Any]:
    read = iter(read_all([each for each in singles if isinstance(each, FileArray)]))
    return [each.items[0] if isinstance(each, Objects) else next(read).reshape(()) for each in singles]
