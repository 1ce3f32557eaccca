"""How the client's walk came to a variable, so that a worker can go straight there."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from reshape_store.columns.arrays import Array
from reshape_store.columns.column import Column
from reshape_store.columns.records import Keyed
from reshape_store.kernels.ranges import Indices
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.selection import Selection
from reshape_store.sources.base import Bulk, Entry, Group

Places = tuple[int, ...]


class Route(NamedTuple):
    # The member to open at each level.
    places: Places
    # For a keyed column, its members' places in the last of those.
    members: Array | None
    # Of a dictionary or a set: "key_column" or "rows".
    side: str


class Tracker:
    """Notes what a walk opened last, which is what it visits next."""

    def __init__(self) -> None:
        self.places: Places = ()
        self.members: Indices | None = None

    def watched(self, members: Group, above: Places = ()) -> Group:
        def open_member(place: int) -> Entry:
            entry = members.open(place)
            self.places, self.members = (*above, place), None
            return self.watched(entry, self.places) if isinstance(entry, Group) else entry

        bulk = _WatchedBulk(members.bulk, self, above) if members.bulk else None
        return dataclasses.replace(members, open=open_member, bulk=bulk)


@dataclasses.dataclass
class _WatchedBulk:
    bulk: Bulk
    tracker: Tracker
    places: Places

    def signature(self, places: Indices) -> Sequence[Hashable]:
        return self.bulk.signature(places)

    def column(self, places: Indices) -> Column:
        self.tracker.places, self.tracker.members = self.places, places
        return self.bulk.column(places)


class Follower:
    """Opens the columns at routes, and each group on the way only once."""

    def __init__(self, root: Group, options: Options) -> None:
        # The patterns that turned out to name a field of some row.
        self.matched: set[str] = set()
        self._groups: dict[Places, tuple[Group, Selection]] = {
            (): (root, Selection.of(options.select, options.exclude).through_links(root)[0])
        }

    def column(self, route: Route) -> Column:
        entry, selection = self._entry(route.places)
        if isinstance(entry, Group):
            assert entry.bulk and route.members is not None
            places = np.array(route.members)
            selection = self._below(selection, entry, places[0])
            return selection.of_fields(entry.bulk.column(places), self.matched)
        if isinstance(entry, Keyed):
            column: Column = getattr(entry, route.side)
            return column
        return entry if entry.source_shape == () else selection.of_fields(entry, self.matched)

    def _entry(self, places: Places) -> tuple[Entry, Selection]:
        if places in self._groups:
            return self._groups[places]
        group, selection = self._entry(places[:-1])
        assert isinstance(group, Group)
        entry, selection = group.open(places[-1]), self._below(selection, group, places[-1])
        if isinstance(entry, Group):
            self._groups[places] = entry, selection
        return entry, selection

    def _below(self, selection: Selection, group: Group, place: int) -> Selection:
        below = selection.among(group.names).below(group.names[place], self.matched)
        assert below
        return below
