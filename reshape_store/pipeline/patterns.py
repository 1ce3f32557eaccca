"""Match paths a name at a time. A pattern is a path whose names may hold * ? and [ ]."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from reshape_store.sources.base import has_wildcards


class Pattern(NamedTuple):
    given: str
    # The part that is still to match.
    rest: str
    # Whether its next name is that of a member, and so has no wildcards.
    is_exact: bool = False


Patterns = frozenset[Pattern]


def patterns_of(texts: Iterable[str]) -> Patterns:
    return frozenset(Pattern(each, each) for each in texts)


def among(patterns: Patterns, names: Collection[str]) -> Patterns:
    """The patterns as they apply to one group: where it has a member `a[1]`, that does not match `a1`."""

    def is_exact(rest: str) -> bool:
        path = f"{rest.strip('/')}/"
        return has_wildcards(rest) and any(path.startswith(f"{name}/") for name in names)

    return frozenset(each._replace(is_exact=is_exact(each.rest)) for each in patterns)


def step(patterns: Patterns, name: str) -> tuple[set[str], Patterns]:
    """The patterns that end at this name, and those that go on below it. A name may itself hold a slash."""
    ended, going = set(), set()
    for given, rest, is_exact in patterns:
        for text in {rest, rest.strip("/")}:
            head, _, tail = text.partition("/")
            if text == name:
                ended.add(given)
            elif text.startswith(f"{name}/"):
                going.add(Pattern(given, text[len(name) + 1 :]))
            elif not is_exact and fnmatchcase(name, head):
                if tail:
                    going.add(Pattern(given, tail))
                else:
                    ended.add(given)
    return ended, frozenset(going)
