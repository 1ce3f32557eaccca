"""Find the pooled objects that a selection refers to, and the fields that their tables keep.

The rows of a table have the same fields. So a table keeps a field that is selected on any path to its type,
unless it is excluded on any.
"""

from collections import defaultdict

import numpy as np

from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Text
from reshape_store.columns.records import Keyed
from reshape_store.columns.references import Reference
from reshape_store.columns.streams import Mixed, Stream
from reshape_store.pipeline.selection import EVERYTHING, NarrowedReference, Selection
from reshape_store.sources.graph.census import Census, Flags, Site, by_holder


class Reached:
    def __init__(self, census: Census, is_pooled: Flags) -> None:
        """`is_pooled` has an entry for each site."""
        self._census = census
        self._is_pooled: list[bool] = is_pooled.tolist()
        # The objects that the variable itself refers to, and the selections on the way to each type.
        self._direct = np.zeros(len(census.addresses), bool)
        self._selections: set[tuple[int, Selection]] = set()

    def visit(self, path: tuple[str, ...], entry: Column | Keyed) -> Node:
        """Read a selected variable whose references hold the numbers that the census gave their objects."""
        self._scan(entry)
        return entry

    def _scan(self, part: object) -> None:
        match part:
            case Reference():
                numbers = np.asarray(part.codes)
                self._direct[numbers] = True
                selection = part.selection if isinstance(part, NarrowedReference) else EVERYTHING
                types = np.unique(self._census.type_of[numbers]).tolist()
                self._selections.update((each, selection) for each in types)
            case Stream():
                for batch in part.read(0, len(part)):
                    self._scan(batch)
            case Mixed():
                for _, each in part.parts:
                    self._scan(each)
            case Node() if not isinstance(part, Dense | Text):
                for child in part.children().values():
                    self._scan(child)

    def pooled_objects(self) -> tuple[Flags, dict[int, Selection]]:
        """The pooled objects that are referred to, and the selection in the table of each type."""
        census, tables = self._census, self._table_selections()
        order, offsets = by_holder(census.holders, len(census.addresses))
        bounds, targets, site_of = offsets.data, census.targets[order].data, census.site_of[order].data
        # Selections are numbered, since this loop runs for each reference.
        numbers: dict[Selection, int] = {}
        selections: list[Selection] = []
        seen: list[bytearray] = []
        steps: dict[tuple[int, int], int | None] = {}

        def numbered(selection: Selection) -> int:
            if selection not in numbers:
                numbers[selection] = len(selections)
                selections.append(selection)
                seen.append(bytearray(len(census.addresses)))
            return numbers[selection]

        def step(state: int, site: int) -> int | None:
            if (below := _below(selections[state], census.sites[site])) is None:
                return None
            return numbered(tables[census.sites[site].target] if self._is_pooled[site] else below)

        found, starts = self._direct.copy(), {each: numbered(own) for each, own in tables.items()}
        for first in np.flatnonzero(self._direct).data:
            waiting = [(first, starts[int(census.type_of[first])])]
            while waiting:
                at, state = waiting.pop()
                if seen[state][at]:
                    continue
                seen[state][at] = True
                for edge in range(bounds[at], bounds[at + 1]):
                    if (key := (state, site_of[edge])) not in steps:
                        steps[key] = step(*key)
                    if (following := steps[key]) is not None:
                        waiting.append((targets[edge], following))
                        if self._is_pooled[site_of[edge]]:
                            found[targets[edge]] = True
        return found, tables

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
                if (below := _below(selection, site))
            }
        return tables


def _below(selection: Selection, site: Site) -> Selection | None:
    """The selection in the targets of a site, or None if its field is left out."""
    found: Selection | None = selection
    for name in site.field:
        found = found and found.among([name]).below(name, set())
    # Nothing can be selected within such values as dictionaries, so they are kept whole.
    return found.joined(EVERYTHING) if found and site.is_part else found
