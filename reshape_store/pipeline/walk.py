"""Walk a source from its root, and pass each selected variable to a function.

Converting, saving, loading, staging, analysing and verifying all use this walk, so they agree on what a
source becomes.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from reshape_store import display
from reshape_store.build.buffers import DiscardingSink, Sink
from reshape_store.build.builders import Building, build
from reshape_store.columns.column import Column, Node
from reshape_store.columns.numbering import name_order
from reshape_store.columns.ragged import text_column
from reshape_store.columns.records import RESERVED, Keyed, Link, Names, Record, Table
from reshape_store.columns.references import Reference
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.summary import descendants
from reshape_store.errors import NESTED_TOO_DEEPLY, Error, ExpansionError, ObjectError, UnreadableError
from reshape_store.io.location import Location
from reshape_store.kernels.ranges import Indices
from reshape_store.pipeline.keying import MIN_NUMBERED, keyed_indices
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.pooling import ObjectTable, Pooling, Restarts, Visit
from reshape_store.pipeline.search import Search
from reshape_store.pipeline.selection import OptionalPattern, Selection, first_rows, may_have_fields
from reshape_store.sources.base import AlreadyKeyed, Bulk, Entry, Group
from reshape_store.sources.graph.reading import NotATreeError
from reshape_store.spelling import option


class Walk:
    def __init__(
        self,
        file: Location,
        options: Options,
        left_out: Collection[str] = (),
        *,
        can_skip: bool = True,
        links_only_cycles: bool = False,
    ) -> None:
        """`left_out` has the paths that an earlier walk could not read.

        `can_skip` is whether the caller has the option `skip_unreadable`, which errors then suggest.
        With `links_only_cycles`, an object is visited under each of its names, as version 1 stored it.
        """
        self.file = file
        self.options = options
        # The patterns that have matched so far.
        self.matched = {"/"}
        # The path and the cause of each unreadable object that was skipped.
        self.skipped: list[dict[str, str]] = []
        # The paths that were not taken, because of the selection or because they are in `left_out`.
        self.passed_over: set[str] = set()
        self.warnings: list[str] = []
        self._left_out = set(left_out)
        self._can_skip = can_skip
        self._links_only_cycles = links_only_cycles
        # Where each object was first met. With another selection in it, it is stored again.
        self._first_paths: dict[tuple[int, Selection], Names] = {}
        # The paths of the selected groups that the walk is in, by their ids.
        self._ancestors: dict[int, Names] = {}
        self.pooling = Pooling(self._mark)

    def tree(
        self,
        root: Group,
        visit: Visit,
        *,
        sink: Sink | None = None,
        restarts: Restarts | None = None,
        require_matches: bool = True,
        takes_census: bool = True,
    ) -> Record | Keyed:
        """Visit the selected variables in order, and return the results in the shape of the source.

        A pattern that matches nothing is an error. Without `require_matches`, one that may yet match a
        field of some row is not, for a caller whose `visit` reads no rows.

        A variable that turns out to be a graph is visited again, so give the `sink` and the `restarts` that
        `visit` builds with. Without `takes_census` it is passed over. The object tables are visited last,
        each at the path (RESERVED, its number).
        """
        self.pooling = Pooling(self._mark, sink, restarts, takes_census)
        search, select = Search(self.file), [each for each in self.options.select if each != "/"]
        exclude = [each for each in self.options.exclude if not isinstance(each, OptionalPattern)]
        if not self._left_out:
            search.refuse(search.unmatched(root, select, "assume"), "nothing to select")
        search.refuse(search.unmatched(root, exclude, "assume"), "nothing to exclude")
        with self.reporting(()):
            selection, aliases = Selection.of(self.options.select, self.options.exclude).through_links(root)
            self._first_paths = {} if root.object_id is None else {(root.object_id, selection): ()}
            with self._inside(root, (), selection):
                tree = self._group(root, (), selection, visit)
            tree = tree.evolve(object_id=root.object_id if selection.is_whole else None)
        if tables := self.pooling.tables(functools.partial(self._object_table, visit)):
            tree = tree.evolve(objects=tables)
        if require_matches and not (self.skipped or self._left_out):
            search.refuse((each for each in select if each not in self.matched), "nothing to select")
        # An exclusion that the walk did not meet may name something in a part that was not selected.
        unmet = [each for each in exclude if each not in self.matched]
        search.refuse(search.unmatched(root, unmet, "read"), "nothing to exclude")
        if aliases:
            self.warnings.append(
                f"{self.file}: {display.counted(len(aliases), 'other link')} to excluded data "
                f"left out too, such as {aliases[0]!r}"
            )
        return Record({"data": tree}) if isinstance(tree, Table) else tree

    @contextmanager
    def reporting(self, path: Names) -> Iterator[None]:
        """Add the file and the object to an error in the block, or record it as skipped if allowed."""
        try:
            try:
                yield
            except RecursionError:
                raise UnreadableError(NESTED_TOO_DEEPLY) from None
        except ObjectError as error:
            if isinstance(error, NotATreeError) and self.pooling.attempts:
                raise
            # No single object is at fault for an expansion, so it is charged to the top-level variable.
            if isinstance(error, ExpansionError) and len(path) > 1:
                raise
            is_skippable = bool(path) and isinstance(error, UnreadableError | ExpansionError)
            if is_skippable and self.options.skip_unreadable:
                self.skipped.append({"path": "/".join(path), "cause": error.message})
                return
            hints = [error.hint] if error.hint else []
            if is_skippable and self._can_skip:
                hints.append(f"{option('skip_unreadable', True)} leaves it out")
            cause = ": ".join(filter(None, (error.file, error.object, error.cause)))
            raise Error(cause, file=self.file, object=_shown(path), hint="; ".join(hints) or None) from error

    def _mark(self) -> Callable[[], None]:
        """Return a function that makes the walk forget what it meets from now on."""
        skipped, known = len(self.skipped), len(self._first_paths)

        def undo() -> None:
            del self.skipped[skipped:]
            while len(self._first_paths) > known:
                self._first_paths.popitem()

        return undo

    def _object_table(self, visit: Visit, table: ObjectTable, rows: Callable[[], Column]) -> Node:
        left_out: set[str] = set()
        try:
            node = visit(
                (RESERVED, str(table.number)), table.selection.of_fields(rows(), self.matched, left_out.add)
            )
        except ObjectError as error:
            # It cannot be skipped, since variables that are written already refer to it.
            cause = f"in the objects of the type {table.name}: {error.cause}"
            raise Error(cause, file=self.file, object=_shown(table.path), hint=error.hint) from error
        self.passed_over.update("/".join((*table.path, each)) for each in left_out)
        if left_out and table.selection.is_selected:
            self.warnings.append(
                f"{self.file}: {_shown(table.path)}: {', '.join(sorted(left_out))} left out of every "
                f"{table.name} in it, since they are rows of one table"
            )
        return node

    def _selected_fields(self, column: Column, path: Names, selection: Selection) -> Column:
        if selection.takes_all:
            return column
        return selection.of_fields(
            column, self.matched, lambda field: self.passed_over.add("/".join((*path, field)))
        )

    def _member(
        self, group: Group, index: int, path: Names, selection: Selection, visit: Visit
    ) -> Node | None:
        """Visit a member, or link to the place where its object was first met."""
        entry = group.open(index)
        node, known = None, len(self._first_paths)
        if entry.object_id is not None:
            # A cycle must not lead to a second copy that has what was excluded from the first.
            first = self._ancestors.get(entry.object_id) if selection.takes_all else None
            if first is None:
                first = self._first_paths.setdefault((entry.object_id, selection), path)
            if self._links_only_cycles and first != path[: len(first)]:
                first = path
            # A link cannot be a column of a table.
            if first != path and not (group.role == "frame" and isinstance(entry, Column)):
                return Link(first)
        try:
            node = self._entry(entry, path, selection, visit)
        finally:
            # Nothing may link into a member that was dropped.
            while node is None and len(self._first_paths) > known:
                self._first_paths.popitem()
        object_id = entry.object_id if selection.is_whole else None
        return node if node is None or node.object_id == object_id else node.evolve(object_id=object_id)

    @contextmanager
    def _inside(self, group: Group, path: Names, selection: Selection) -> Iterator[None]:
        outer = self._ancestors
        if group.object_id is not None and selection.is_selected:
            self._ancestors = outer | {group.object_id: path}
        try:
            yield
        finally:
            self._ancestors = outer

    def _entry(self, entry: Entry, path: Names, selection: Selection, visit: Visit) -> Node | None:
        if isinstance(entry, Group):
            with self._inside(entry, path, selection):
                node = self._group(entry, path, selection, visit)
            return node if selection.is_selected or isinstance(node, Keyed) or node.fields else None
        if isinstance(entry, Reference) or (isinstance(entry, Column) and entry.source_shape != ()):
            entry = self._selected_fields(entry, path, selection)
        return visit(path, entry) if selection.is_selected or may_have_fields(entry) else None

    def _group(self, group: Group, path: Names, selection: Selection, visit: Visit) -> Record | Table | Keyed:
        common = {"source_type": group.source_type, "attrs": group.attrs}
        if isinstance(stored := group.bulk, AlreadyKeyed) and selection.takes_all and not self._left_out:
            # A store has grouped these members already, so their names need not be read.
            whole = self.pooling.variable(
                group,
                range(stored.row_count),
                (*path, "*"),
                selection,
                lambda own: own(path, stored.whole()),
                visit,
            )
            rest = stored.rest and self._group(stored.rest, path, selection, visit)
            assert isinstance(whole, Keyed | None)
            return Record({}) if whole is None else whole.evolve(rest=rest, **common)
        names, chosen = group.names, self._chosen(group, path, selection)
        keyed = self._keyed(group, path, chosen, visit)
        indices = list(chosen)
        if group.role in ("dict", "symbol_dict") and not group.ordered:
            indices.sort(key=lambda index: name_order(names[index]))
        fields = {}
        for index in indices:
            member = (*path, names[index])
            with self.reporting(member):
                read = functools.partial(self._member, group, index, member, chosen[index])
                node = self.pooling.variable(group, [index], member, chosen[index], read, visit)
                if node is None:
                    self.passed_over.add("/".join(member))
                else:
                    fields[names[index]] = node
        if keyed is not None:
            return keyed.evolve(rest=Record(fields, group.role) if fields else None, **common)
        if group.role == "frame" and (table := _as_table(fields)) is not None:
            return table.evolve(**common)
        is_struct = group.role == "frame" or (group.role == "tuple" and len(fields) < len(names))
        return Record(fields, "struct" if is_struct else group.role).evolve(**common)

    def _chosen(self, group: Group, path: Names, selection: Selection) -> dict[int, Selection]:
        """The selection within each member that is not left out, by the member's index."""
        if selection.takes_all and not self._left_out:
            return dict.fromkeys(range(len(group.names)), selection)
        chosen, selection = {}, selection.among(group.names)
        for index, name in enumerate(group.names):
            below, member = selection.below(name, self.matched), "/".join((*path, name))
            if below and member not in self._left_out:
                chosen[index] = below
            else:
                self.passed_over.add(member)
        return chosen

    def _keyed(self, group: Group, path: Names, chosen: dict[int, Selection], visit: Visit) -> Keyed | None:
        """Visit the members that are alike as one column, and remove them from `chosen`."""
        while group.bulk and len(chosen) >= self._fewest_to_key(group, path):
            indices = np.array(list(chosen))
            try:
                return self._visit_keyed(group, path, chosen, visit)
            except UnreadableError:
                if not (faults := list(_unreadable_members(group.bulk, indices))):
                    raise
            for index, fault in faults:
                with self.reporting((*path, group.names[index])):
                    del chosen[index]
                    raise fault
        return None

    def _visit_keyed(
        self, group: Group, path: Names, chosen: dict[int, Selection], visit: Visit
    ) -> Keyed | None:
        assert group.bulk
        indices, names = list(chosen), list(map(group.names.__getitem__, chosen))
        signatures = group.bulk.signature(np.array(indices))
        # A column has the same fields in every row, so members with an unusual selection stay apart.
        selection = chosen[indices[0]]
        if len(set(map(id, chosen.values()))) > 1:
            selection = Counter(chosen.values()).most_common(1)[0][0]
            signatures = [
                signature if own == selection else None for signature, own in zip(signatures, chosen.values())
            ]
        if not (order := self._members_to_key(group, path, names, signatures)):
            return None
        kept, names = list(map(indices.__getitem__, order)), list(map(names.__getitem__, order))
        keys = text_column(names, "symbol" if group.role == "symbol_dict" else "string")
        read = functools.partial(self._keyed_rows, group, kept, keys, path, selection)
        node = self.pooling.variable(group, kept, (*path, "*"), selection, read, visit)
        if node is not None:
            for index in kept:
                del chosen[index]
        return node

    def _fewest_to_key(self, group: Group, path: Names) -> int:
        return 1 if _stays_keyed(group) else MIN_NUMBERED

    def _members_to_key(
        self, group: Group, path: Names, names: list[str], signatures: Sequence[Hashable]
    ) -> list[int]:
        """The positions among `names` of the members that become rows, in the order of the rows."""
        if _stays_keyed(group):
            return [at for at, signature in enumerate(signatures) if signature is not None]
        return keyed_indices(names, signatures, group.ordered)

    def _keyed_rows(
        self, group: Group, kept: list[int], keys: Column, path: Names, selection: Selection, visit: Visit
    ) -> Keyed | None:
        assert group.bulk
        rows = group.bulk.column(np.array(kept))
        # Dictionaries as rows have no columns to choose among, so then each member is opened.
        if not selection.takes_all and _has_dictionaries(rows, selection):
            return None
        rows = self._selected_fields(rows, (*path, "*"), selection)
        # The attributes of objects inside the rows are named by their paths, as in `signal/unit`.
        attrs = {
            name: each for name, each in rows.attrs.items() if not selection.excludes(name.split("/")[:-1])
        }
        rows = rows.evolve(attrs=attrs)
        if not selection.is_selected and not may_have_fields(rows):
            return None
        node = visit(path, Keyed(keys, rows, "group" if group.role == "group" else "dict"))
        assert isinstance(node, Keyed)
        return node


def built(entry: Column | Keyed, how: Building) -> Node:
    """Read a variable to its end, and return it as finished columns."""
    if isinstance(entry, Column):
        return build(entry, how)
    keys = build(entry.key_column, dataclasses.replace(how, layout="auto"))
    return entry.evolve(key_column=keys, rows=None if entry.rows is None else build(entry.rows, how))


def _shown(path: Names) -> str:
    return "/".join(path if len(path) <= 12 else (*path[:6], "...", *path[-3:])) or "/"


def _stays_keyed(group: Group) -> bool:
    return isinstance(group.bulk, AlreadyKeyed) and group.bulk.stays_keyed


def _unreadable_members(bulk: Bulk, indices: Indices) -> Iterator[tuple[int, UnreadableError]]:
    """The members that cannot be read, found by bisection."""
    try:
        alike = indices[[signature is not None for signature in bulk.signature(indices)]]
        build(bulk.column(alike), Building(DiscardingSink(), "flat"))
    except NotATreeError:
        return
    except UnreadableError as error:
        if len(indices) == 1:
            yield int(indices[0]), error
            return
        for half in np.array_split(indices, 2):
            yield from _unreadable_members(bulk, half)


def _has_dictionaries(rows: Column, selection: Selection) -> bool:
    """Whether the first few rows are dictionaries, or hold some that an exclusion may lead into."""
    first = first_rows(rows)
    parts = descendants(first) if selection.exclude or selection.aliases else [first]
    return any(getattr(part, "role", None) == "dict" for part in parts)


def _as_table(fields: dict[str, Node]) -> Table | None:
    """The columns of a data frame as a table, or None if they are not all vectors of one length."""
    columns = {
        name: each
        for name, each in fields.items()
        if isinstance(each, Column) and not isinstance(each, Sparse) and each.source_shape is None
    }
    lengths = set(map(len, columns.values()))
    if len(columns) < len(fields) or len(lengths) > 1:
        return None
    return Table(columns, max(lengths, default=0), "frame")
