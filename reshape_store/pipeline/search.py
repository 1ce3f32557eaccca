"""Find the patterns that match nothing in a source, so that a mistyped path is reported before the work."""

from collections.abc import Collection, Iterable
from typing import Literal

from reshape_store.columns.column import Column
from reshape_store.errors import Error, ObjectError, suggestion
from reshape_store.io.location import Location
from reshape_store.pipeline.selection import Selection, may_have_fields
from reshape_store.sources.base import Entry, Group

# What to do with a pattern that leads into a variable: take it to match a field, read the first rows to
# see, or take it to match nothing.
Fields = Literal["assume", "read", "none"]

_MAX_SUGGESTED = 10_000


class Search:
    def __init__(self, file: Location) -> None:
        self._file = file
        self._seen: list[str] = []

    def unmatched(self, root: Group, patterns: Collection[str], fields: Fields) -> list[str]:
        """The patterns that name nothing. Only the groups that a pattern leads into are opened."""
        found: set[str] = set()

        def search(group: Group, prefix: str, selection: Selection) -> None:
            self._seen += [prefix + name for name in group.names[: _MAX_SUGGESTED - len(self._seen)]]
            selection = selection.among(group.names)
            for index, name in enumerate(group.names):
                if all(each.given in found for each in selection.select):
                    return
                below = selection.below(name, found)
                if below and (pending := {each.given for each in below.select} - found):
                    path = f"{prefix}{name}/"
                    try:
                        enter(group.open(index), path, below, pending)
                    except (ObjectError, RecursionError):
                        # The walk reports the fault. A wildcard that only reaches it may still be mistyped.
                        found.update(
                            each for each in pending if fields != "read" or each.lstrip("/").startswith(path)
                        )

        def enter(entry: Entry, prefix: str, selection: Selection, pending: set[str]) -> None:
            if isinstance(entry, Group):
                search(entry, prefix, selection)
            elif fields == "assume":
                found.update(pending)
            elif fields == "read" and isinstance(entry, Column) and entry.source_shape != ():
                may_have_fields(selection.of_fields(entry, found))

        if patterns:
            search(root, "", Selection.matching(patterns))
        return [each for each in patterns if each not in found]

    def refuse(self, unmatched: Iterable[str], wanted: str) -> None:
        """Raise for the first of these patterns. `wanted` starts the message, as in "nothing to select"."""
        for pattern in unmatched:
            raise Error(f"{wanted} matches {pattern!r}. {suggestion(pattern, self._seen)}", file=self._file)
