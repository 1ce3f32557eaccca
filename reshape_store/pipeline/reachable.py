"""Find the pooled objects that a selection refers to, and the fields that their tables keep.

The rows of a table have the same fields. So a table keeps a field that is selected on any path to its type,
unless it is excluded on any.

References are followed in the census, which is fast. But it has no names for the parts of such a value as a
data frame, so an object is read if a selection leads into one of those.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Text
from reshape_store.columns.records import Keyed
from reshape_store.columns.references import Reference
from reshape_store.columns.streams import Mixed, Stream
from reshape_store.kernels.ranges import Indices
from reshape_store.pipeline.selection import EVERYTHING, NarrowedReference, Selection
from reshape_store.sources.graph.census import Census, Flags, Site, by_holder

# Where following a site leads, if not to a numbered selection.
_LEFT_OUT, _MUST_READ = -1, -2


class Reached:
    def __init__(self, census: Census, is_pooled: Flags, rows: Callable[[Indices], Column]) -> None:
        """`is_pooled` has an entry for each site. `rows` reads the pooled objects at some addresses."""
        self._census = census
        self._rows = rows
        self._is_pooled: list[bool] = is_pooled.tolist()
        # The objects that the variable itself refers to, and the selections on the way to each type.
        self._direct = np.zeros(len(census.addresses), bool)
        self._selections: set[tuple[int, Selection]] = set()

    def visit(self, path: tuple[str, ...], entry: Column | Keyed) -> Node:
        """Read a selected variable whose references hold the numbers that the census gave their objects."""
        self._scan(entry, self._direct)
        return entry

    def _scan(self, part: object, referred: Flags) -> None:
        """Mark the objects that it refers to, and note the selections that lead to them."""
        match part:
            case Reference():
                numbers = np.asarray(part.codes)
                referred[numbers] = True
                selection = part.selection if isinstance(part, NarrowedReference) else EVERYTHING
                types = np.unique(self._census.type_of[numbers]).tolist()
                self._selections.update((each, selection) for each in types)
            case Stream():
                for batch in part.read(0, len(part)):
                    self._scan(batch, referred)
            case Mixed():
                for _, each in part.parts:
                    self._scan(each, referred)
            case Node() if not isinstance(part, Dense | Text):
                for child in part.children().values():
                    self._scan(child, referred)

    def pooled_objects(self) -> tuple[Flags, dict[int, Selection]]:
        """The pooled objects that are referred to, and the selection in the table of each type."""
        while True:
            tables = self._table_selections()
            if (found := self._follow(tables)) is not None:
                return found, tables

    def _follow(self, tables: dict[int, Selection]) -> Flags | None:
        """The pooled objects that are referred to, or None if reading some changed a table's selection."""
        census = self._census
        order, offsets = by_holder(census.holders, len(census.addresses))
        bounds, targets, site_of = offsets.data, census.targets[order].data, census.site_of[order].data
        # Selections are numbered, since this loop runs for each reference.
        numbers: dict[Selection, int] = {}
        selections: list[Selection] = []
        seen: list[bytearray] = []
        steps: dict[tuple[int, int], int] = {}

        def numbered(selection: Selection) -> int:
            if selection not in numbers:
                numbers[selection] = len(selections)
                selections.append(selection)
                seen.append(bytearray(len(census.addresses)))
            return numbers[selection]

        def step(state: int, site: int) -> int:
            if (below := _below(selections[state], census.sites[site])) is None:
                return _LEFT_OUT
            if _must_read(below, census.sites[site]):
                return _MUST_READ
            return numbered(tables[census.sites[site].target] if self._is_pooled[site] else below)

        found, starts = self._direct.copy(), {each: numbered(own) for each, own in tables.items()}
        new = np.flatnonzero(found)
        while len(new):
            unread = set()
            for first in new.data:
                # Each object, the number of the selection in it, and the pooled object that it is written in.
                waiting = [(first, starts[int(census.type_of[first])], first)]
                while waiting:
                    at, state, owner = waiting.pop()
                    if seen[state][at]:
                        continue
                    seen[state][at] = True
                    for edge in range(bounds[at], bounds[at + 1]):
                        if (key := (state, site_of[edge])) not in steps:
                            steps[key] = step(*key)
                        if (following := steps[key]) == _MUST_READ:
                            unread.add(owner)
                        elif following != _LEFT_OUT:
                            target, is_pooled = targets[edge], self._is_pooled[site_of[edge]]
                            waiting.append((target, following, target if is_pooled else owner))
                            if is_pooled:
                                found[target] = True
            new = np.flatnonzero(self._referred_by(np.array(list(unread), np.int64), tables) & ~found)
            found[new] = True
            if self._table_selections() != tables:
                return None
        return found

    def _referred_by(self, objects: Indices, tables: dict[int, Selection]) -> Flags:
        """Read the selected fields of some pooled objects, to find what those refer to."""
        referred, types = np.zeros_like(self._direct), self._census.type_of[objects]
        for each in np.unique(types).tolist():
            rows = self._rows(np.sort(self._census.addresses[objects[types == each]]))
            self._scan(tables[each].of_fields(rows, set()), referred)
        return referred

    def _table_selections(self) -> dict[int, Selection]:
        """Pass the selections along the type graph, until no table's changes."""
        sites: dict[int, list[tuple[Site, bool]]] = defaultdict(list)
        for site, is_pooled in zip(self._census.sites, self._is_pooled):
            sites[site.holder].append((site, is_pooled))
        tables: dict[int, Selection] = {}
        seen: set[tuple[int, Selection]] = set()
        arriving = {(each, selection, True) for each, selection in self._selections}
        while arriving:
            for each, selection, is_pooled in arriving:
                if is_pooled:
                    tables[each] = tables.get(each, selection).joined(selection)
            new = {(each, tables[each] if is_pooled else own) for each, own, is_pooled in arriving} - seen
            seen |= new
            arriving = {
                (site.target, below, is_pooled)
                for each, selection in new
                for site, is_pooled in sites[each]
                if (below := _below(selection, site)) and not _must_read(below, site)
            }
        return tables


def _below(selection: Selection, site: Site) -> Selection | None:
    """The selection in the targets of a site, or None if its field is left out."""
    found: Selection | None = selection
    for name in site.field:
        found = found and found.among([name]).below(name, set())
    return found


def _must_read(selection: Selection, site: Site) -> bool:
    """Whether only reading can tell what a selection keeps of a site's targets."""
    return site.is_part and not selection.takes_all
