"""Search Python values for a cycle, or for sharing within sharing, before either can multiply."""

from typing import Any

from reshape_store.errors import UnreadableError
from reshape_store.sources.expansion import nested_sharing_error
from reshape_store.sources.python.placeholders import Objects
from reshape_store.sources.session import MAX_DEPTH

# Few values lie deeper than this, so only those that do are searched.
SUSPECT_DEPTH = 6
TOO_DEEP = f"it holds itself, or is nested more than {MAX_DEPTH} levels deep, which is the limit"
_FREE_USES = 100_000


def check_nesting(values: Any, limits_sharing: bool) -> None:
    known: dict[int, int] = {}
    stored = 0

    def uses(values: Any, depth: int) -> int:
        """How many values these stand for, with a shared one counted each time."""
        nonlocal stored
        if depth >= MAX_DEPTH:
            raise UnreadableError(TOO_DEEP)
        total = len(values)
        stored += total
        for each in values:
            if isinstance(each, list | tuple | dict | Objects):
                if id(each) not in known:
                    known[id(each)] = uses(_members(each), depth + 1)
                total += known[id(each)]
        return total

    # One level of sharing can at most square the number of values.
    if uses(values, SUSPECT_DEPTH) > max(_FREE_USES, stored**2) and limits_sharing:
        raise nested_sharing_error()


def _members(container: Any) -> Any:
    if isinstance(container, Objects):
        return container.items
    return container.values() if isinstance(container, dict) else container
