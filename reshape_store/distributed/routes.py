"""Record how the client's walk reached a variable, so that a worker can open it without walking."""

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

Positions = tuple[int, ...]


class Route(NamedTuple):
    # The member to open at each level.
    positions: Positions
    # For a keyed column, the positions of its members in the last group.
    members: Array | None
    # Which column of a dictionary or a set: "key_column" or "rows".
    side: str


class Tracker:
    """Records the member that a walk opened last, which is the one that it is about to visit."""

    def __init__(self) -> None:
        self.positions: Positions = ()
        self.members: Indices | None = None

    def watched(self, members: Group, above: Positions = ()) -> Group:
        def open_member(position: int) -> Entry:
            entry = members.open(position)
            self.positions, self.members = (*above, position), None
            return self.watched(entry, self.positions) if isinstance(entry, Group) else entry

        bulk = _WatchedBulk(members.bulk, self, above) if members.bulk else None
        return dataclasses.replace(members, open=open_member, bulk=bulk)


@dataclasses.dataclass
class _WatchedBulk:
    bulk: Bulk
    tracker: Tracker
    positions: Positions

    def signature(self, positions: Indices) -> Sequence[Hashable]:
        return self.bulk.signature(positions)

    def column(self, positions: Indices) -> Column:
        self.tracker.positions, self.tracker.members = self.positions, positions
        return self.bulk.column(positions)


class Follower:
    """Opens the columns at routes, and each group on the way only once."""

    def __init__(self, root: Group, options: Options) -> None:
        # The patterns that turned out to name a field of some row.
        self.matched: set[str] = set()
        self._groups: dict[Positions, tuple[Group, Selection]] = {
            (): (root, Selection.of(options.select, options.exclude).through_links(root)[0])
        }

    def column(self, route: Route) -> Column:
        entry, selection = self._entry(route.positions)
        if isinstance(entry, Group):
            assert entry.bulk and route.members is not None
            positions = np.array(route.members)
            selection = self._below(selection, entry, positions[0])
            return selection.of_fields(entry.bulk.column(positions), self.matched)
        if isinstance(entry, Keyed):
            column: Column = getattr(entry, route.side)
            return column
        return entry if entry.source_shape == () else selection.of_fields(entry, self.matched)

    def _entry(self, positions: Positions) -> tuple[Entry, Selection]:
        if positions in self._groups:
            return self._groups[positions]
        group, selection = self._entry(positions[:-1])
        assert isinstance(group, Group)
        entry, selection = group.open(positions[-1]), self._below(selection, group, positions[-1])
        if isinstance(entry, Group):
            self._groups[positions] = entry, selection
        return entry, selection

    def _below(self, selection: Selection, group: Group, position: int) -> Selection:
        below = selection.among(group.names).below(group.names[position], self.matched)
        assert below
        return below
