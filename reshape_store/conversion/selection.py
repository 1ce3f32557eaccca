"""What `select` and `exclude` leave of a source. A pattern is a path whose names may hold * ? and [ ]."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from reshape_store.columns.choices import Nullable, Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Table
from reshape_store.columns.streams import transformed
from reshape_store.columns.summary import descendants
from reshape_store.errors import Error, suggestion

# Each pattern as it was given, and the part of it that is still to match.
Patterns = frozenset[tuple[str, str]]


@dataclass(frozen=True)
class Selection:
    """The state at one place in the source."""

    is_selected: bool
    select: Patterns
    exclude: Patterns

    @classmethod
    def of(cls, select: Iterable[str], exclude: Iterable[str]) -> "Selection":
        chosen = frozenset((each, each) for each in select if each != "/")
        return cls(not chosen or "/" in select, chosen, frozenset((each, each) for each in exclude))

    @property
    def takes_all(self) -> bool:
        return self.is_selected and not self.select and not self.exclude

    def below(self, name: str, matched: set[str]) -> "Selection | None":
        """The state at a member, or None if it is left out. Patterns that end at it go into `matched`."""
        if self.takes_all:
            return self
        (selecting, select), (excluding, exclude) = _step(self.select, name), _step(self.exclude, name)
        matched |= selecting | excluding
        is_selected = self.is_selected or bool(selecting)
        return None if excluding or not (is_selected or select) else Selection(is_selected, select, exclude)

    def of_fields(self, column: Column, matched: set[str]) -> Column:
        """A batch of structs with only the chosen fields."""

        def narrowed(part: Column) -> Column:
            if type(part) is Ragged and not part.role:
                return part._with(items=self.of_fields(part.items, matched))
            if isinstance(part, Nullable):
                return part._with(values=narrowed(part.values))
            if isinstance(part, Union):
                return part._with(variants=tuple(map(narrowed, part.variants)))
            if not isinstance(part, Table) or part.role == "sparse":
                return part
            below = {name: self.below(name, matched) for name in part.fields}
            fields = {
                name: each.of_fields(part.fields[name], matched) for name, each in below.items() if each
            }
            # A tuple with gaps no longer has its places.
            role = "struct" if part.role == "tuple" and len(fields) < len(below) else part.role
            return part._with(fields=fields, role=role)

        return column if self.takes_all else transformed(column, narrowed)


def has_fields(node: Node) -> bool:
    """Whether anything is left of a built column whose fields were chosen among."""
    return any(isinstance(part, Table) and part.fields for part in descendants(node))


def unused(file: Path, exclude: Iterable[str], matched: set[str]) -> list[str]:
    return [
        f"{file}: nothing matches {each!r}, so it excludes nothing" for each in exclude if each not in matched
    ]


def no_match(file: Path, pattern: str, known: Iterable[str]) -> Error:
    return Error(f"{file}: nothing to select matches {pattern!r}. {suggestion(pattern, known)}")


def _step(patterns: Patterns, name: str) -> tuple[set[str], Patterns]:
    """The patterns that end at this name, and those that go on below it. A name may itself hold a slash."""
    ended, going = set(), set()
    for given, rest in patterns:
        for text in {rest, rest.strip("/")}:
            head, _, tail = text.partition("/")
            if text == name or (not tail and fnmatchcase(name, head)):
                ended.add(given)
            elif text.startswith(f"{name}/"):
                going.add((given, text[len(name) + 1 :]))
            elif tail and fnmatchcase(name, head):
                going.add((given, tail))
    return ended, frozenset(going)
