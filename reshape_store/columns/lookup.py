"""Look up a member by a name, a path with `/`, or a tuple of names."""

import itertools
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from reshape_store.errors import Error, UnknownNameError, suggestion

# None is a possible value of a member, so it cannot mark a failed lookup.
NOT_FOUND: Any = object()


class HasMembers:
    """Base of objects that can be indexed by name."""

    def member(self, name: Any) -> Any:
        """Return the direct member with exactly this name, or NOT_FOUND."""
        raise NotImplementedError

    def member_names(self) -> Iterable[Any]:
        """Return the names to suggest after a failed lookup."""
        return ()


def is_names(key: Any) -> bool:
    """Whether a key is a list of names, as in `table[["id", "time"]]`."""
    return isinstance(key, list) and bool(key) and all(isinstance(each, str) for each in key)


def chosen_members(members: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Return the members with these exact names, in this order."""
    for name, count in Counter(names).items():
        if name not in members:
            raise UnknownNameError(f"no member {name!r}. {suggestion(str(name), members)}")
        if count > 1:
            raise Error(f"{name!r} is chosen {count} times, and names must differ")
    return {name: members[name] for name in names}


def look_up(node: HasMembers, key: Any) -> Any:
    """Return `node[key]`. The exact name is tried first, then each way to split it at a slash."""
    if (found := node.member(key)) is not NOT_FOUND:
        return found
    splits: list[tuple[Any, Any]] = []
    if isinstance(key, tuple) and key:
        splits = [(key[0], key[1:] or NOT_FOUND)]
    elif isinstance(key, str):
        splits = [(key[:at], key[at + 1 :]) for at, letter in enumerate(key) if letter == "/"]
    failure = None
    for head, tail in splits:
        child = node.member(head)
        if child is NOT_FOUND and head == "" and tail is not NOT_FOUND:
            child = node  # A path may start with a slash, as in HDF5.
        if child is not NOT_FOUND and tail is NOT_FOUND:
            return child
        if isinstance(child, HasMembers):
            try:
                return look_up(child, tail)
            except UnknownNameError as error:
                failure = error
    wrong = key[0] if isinstance(key, tuple) and key and isinstance(key[0], str) else key
    known = list(itertools.islice(node.member_names(), 10_000))
    near = suggestion(str(wrong).split("/")[0], map(str, known))
    if not all(isinstance(each, str) for each in known):
        near = f"Its keys are not all text, so they cannot be in a path; the first is {known[0]!r}."
    raise failure or UnknownNameError(f"no member {key!r}. {near}")


def unused_name(name: str, taken: Container[str]) -> str:
    """Add underscores to a name until it is not among those taken."""
    while name in taken:
        name += "_"
    return name
