"""Walk a source from its root, and hand each selected variable to a function.

Converting, loading, analysing and verifying all go this way, so they agree on what a source becomes.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

import numpy as np

from reshape_store import display
from reshape_store.build.buffers import DiscardingSink
from reshape_store.build.builders import Building, build
from reshape_store.columns.column import Column, Node
from reshape_store.columns.numbering import name_order
from reshape_store.columns.ragged import text_column
from reshape_store.columns.records import Keyed, Record, Table
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import sliced
from reshape_store.columns.summary import descendants
from reshape_store.errors import Error, ExpansionError, ObjectError, UnreadableError
from reshape_store.io.location import Location
from reshape_store.kernels.ranges import Indices
from reshape_store.pipeline.keying import MIN_NUMBERED, keyed_places
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.patterns import patterns_of
from reshape_store.pipeline.selection import OptionalPattern, Selection, has_fields, no_match
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.session import MAX_DEPTH

Names = tuple[str, ...]
# Takes a variable's path and its batches, and gives what is to stand in the tree.
Visit = Callable[[Names, Column | Keyed], Node]


class Walk:
    def __init__(self, file: Location, options: Options, left_out: Collection[str] = ()) -> None:
        """`left_out` has the paths that an earlier walk could not read."""
        self.skipped: list[dict[str, str]] = []
        # The paths that were met and not taken, for the selection or for being in `left_out`.
        self.passed_over: set[str] = set()
        self.warnings: list[str] = []
        self.seen: list[str] = []  # For suggestions.
        self._file = file
        self._options = options
        self._left_out = set(left_out)
        self._matched = {"/"}

    def tree(self, root: Group, visit: Visit) -> Record | Keyed:
        options = self._options
        required = [each for each in options.exclude if not isinstance(each, OptionalPattern)]
        # A mistyped path is found before the work, as far as that needs no rows.
        missing = self.unmatched(root, [each for each in options.select if each != "/"])
        self._require(set(options.select).difference(missing))
        self._require_exclusions(self.unmatched(root, required))
        with self._at(()):
            selection, aliases = Selection.of(options.select, options.exclude).through_links(root)
            tree = self._members(root, (), selection, visit)
        self._require(self._matched)
        self._check_exclusions(root, required)
        if aliases:
            self.warnings.append(
                f"{self._file}: {display.counted(len(aliases), 'other link')} to excluded data "
                f"left out too, such as {aliases[0]!r}"
            )
        return Record({"data": tree}) if isinstance(tree, Table) else tree

    def unmatched(self, root: Group, patterns: Collection[str], in_rows: bool = False) -> list[str]:
        """The patterns that name nothing in the source, whatever is selected.

        One that leads into a variable is taken to match, unless `in_rows` has its first rows read to see.
        """
        found: set[str] = set()

        def search(members: Group, path: Names, selection: Selection) -> None:
            self.seen += ["/".join((*path, name)) for name in members.names[: 10_000 - len(self.seen)]]
            selection = selection.among(members.names)
            for place, name in enumerate(members.names):
                if all(each.given in found for each in selection.select):
                    return
                below = selection.below(name, found)
                if below and (pending := {each.given for each in below.select} - found):
                    try:
                        with self._at((*path, name), only_errors=True):
                            enter(members.open(place), (*path, name), below, pending)
                    except (UnreadableError, ExpansionError):
                        # Nothing is written of it, but a wildcard that reaches it may still be mistyped.
                        prefix = "/".join((*path, name, ""))
                        found.update(
                            each for each in pending if not in_rows or each.lstrip("/").startswith(prefix)
                        )

        def enter(entry: Entry, path: Names, selection: Selection, pending: set[str]) -> None:
            if isinstance(entry, Group):
                search(entry, path, selection)
            elif not in_rows:
                found.update(pending)
            elif isinstance(entry, Column) and entry.source_shape != () and not isinstance(entry, Sparse):
                _first_rows(selection.of_fields(entry, found))

        if patterns:
            search(root, (), Selection(False, patterns_of(patterns), frozenset()))
        return [each for each in patterns if each not in found]

    def _require(self, matched: set[str]) -> None:
        for pattern in self._options.select:
            if pattern not in matched and not self.skipped and not self._left_out:
                raise no_match(self._file, pattern, self.seen)

    def _check_exclusions(self, root: Group, required: list[str]) -> None:
        """One that the walk did not meet may name something in a part that was not taken."""
        unmet = [each for each in required if each not in self._matched]
        self._require_exclusions(self.unmatched(root, unmet, in_rows=True))

    def _require_exclusions(self, unmatched: list[str]) -> None:
        if unmatched:
            raise no_match(self._file, unmatched[0], self.seen, "exclude")

    def _narrowed(self, column: Column, path: Names, selection: Selection) -> Column:
        return selection.of_fields(
            column, self._matched, lambda field: self.passed_over.add("/".join((*path, field)))
        )

    @contextmanager
    def _at(self, path: Names, only_errors: bool = False) -> Iterator[None]:
        """Name the file and the object in a refusal; or note it and go on, if that was asked for."""
        name = "/".join(path)
        try:
            try:
                yield
            except RecursionError:
                raise UnreadableError(
                    f"its types are nested too deeply; the limit is about {MAX_DEPTH} levels"
                ) from None
        except (UnreadableError, ExpansionError) as error:
            if only_errors or (isinstance(error, ExpansionError) and len(path) > 1):
                raise
            if not (self._options.skip_unreadable and path):
                advice = "; --skip-unreadable leaves it out" if path else ""
                raise Error(f"{self._file}: {_shown(path)}: {error.args[0]}{advice}") from error
            self.skipped.append({"path": name, "cause": error.args[0]})
        except ObjectError as error:
            raise Error(f"{self._file}: {_shown(path)}: {error.args[0]}") from error

    def _entry(self, entry: Entry, path: Names, selection: Selection, visit: Visit) -> Node | None:
        if isinstance(entry, Group):
            node = self._members(entry, path, selection, visit)
            return node if selection.is_selected or isinstance(node, Keyed) or node.fields else None
        if isinstance(entry, Column) and entry.source_shape != ():
            entry = self._narrowed(entry, path, selection)
        return visit(path, entry) if selection.is_selected or _may_have_fields(entry) else None

    def _members(
        self, members: Group, path: Names, selection: Selection, visit: Visit
    ) -> Record | Table | Keyed:
        names = members.names
        chosen = dict.fromkeys(range(len(names)), selection)
        if not selection.takes_all or self._left_out:
            selection = selection.among(names)
            below = ((place, selection.below(names[place], self._matched)) for place in chosen)
            chosen = {
                at: each for at, each in below if each and "/".join((*path, names[at])) not in self._left_out
            }
            self.passed_over.update(
                "/".join((*path, name)) for at, name in enumerate(names) if at not in chosen
            )
        common = {"source_type": members.source_type, "attrs": members.attrs}
        keyed = self._keyed(members, path, chosen, visit)
        places = list(chosen)
        if members.role in ("dict", "symbol_dict") and not members.ordered:
            places.sort(key=lambda place: name_order(names[place]))
        fields = {}
        for place in places:
            with self._at((*path, names[place])):
                node = self._entry(members.open(place), (*path, names[place]), chosen[place], visit)
                if node is not None:
                    fields[names[place]] = node
                else:
                    self.passed_over.add("/".join((*path, names[place])))
        if keyed is not None:
            return keyed.evolve(rest=Record(fields, members.role) if fields else None, **common)
        if members.role == "frame" and (table := _as_table(fields)) is not None:
            return table.evolve(**common)
        is_plain = members.role == "frame" or (members.role == "tuple" and len(fields) < len(names))
        return Record(fields, "struct" if is_plain else members.role).evolve(**common)

    def _keyed(self, members: Group, path: Names, chosen: dict[int, Selection], visit: Visit) -> Keyed | None:
        """Visit the like members as one column, and take them out of `chosen`."""
        while members.bulk and len(chosen) >= MIN_NUMBERED:
            places = np.array(list(chosen))
            try:
                return self._visit_keyed(members, path, chosen, visit)
            except UnreadableError:
                if not (faults := list(_faults(members, places))):
                    raise
            for place, fault in faults:
                with self._at((*path, members.names[place])):
                    del chosen[place]
                    raise fault
        return None

    def _visit_keyed(
        self, members: Group, path: Names, chosen: dict[int, Selection], visit: Visit
    ) -> Keyed | None:
        assert members.bulk
        places, names = list(chosen), [members.names[place] for place in chosen]
        signature = members.bulk.signature(np.array(places))
        # Members of which other fields are chosen than of most, are not alike.
        selection = chosen[places[0]]
        if any(each is not selection for each in chosen.values()):
            selection = Counter(chosen.values()).most_common(1)[0][0]
            signature = [
                like if each == selection else None for like, each in zip(signature, chosen.values())
            ]
        order = keyed_places(names, signature, members.ordered)
        if not order:
            return None
        kept = [places[at] for at in order]
        keys = text_column(
            [names[at] for at in order], "symbol" if members.role == "symbol_dict" else "string"
        )
        rows = members.bulk.column(np.array(kept))
        # Dictionaries as rows have no columns to choose among, so then each member is opened.
        if not selection.takes_all and _has_dictionaries(rows, selection):
            return None
        rows = self._narrowed(rows, (*path, "*"), selection)
        # The attributes of objects inside the rows are named by their paths, as in `signal/unit`.
        attrs = {
            name: each for name, each in rows.attrs.items() if not selection.excludes(name.split("/")[:-1])
        }
        rows = rows.evolve(attrs=attrs)
        if not selection.is_selected and not _may_have_fields(rows):
            return None
        node = visit(path, Keyed(keys, rows, "group" if members.role == "group" else "dict"))
        assert isinstance(node, Keyed)
        for place in kept:
            del chosen[place]
        return node


def built(entry: Column | Keyed, how: Building) -> Node:
    """A variable, read to its end."""
    if isinstance(entry, Column):
        return build(entry, how)
    keys = build(entry.key_column, dataclasses.replace(how, layout="auto"))
    return entry.evolve(key_column=keys, rows=None if entry.rows is None else build(entry.rows, how))


def _shown(path: Names) -> str:
    return "/".join(path if len(path) <= 12 else (*path[:6], "...", *path[-3:])) or "/"


def _faults(members: Group, places: Indices) -> Iterator[tuple[int, UnreadableError]]:
    """The members that cannot be read, found by halving."""
    assert members.bulk
    try:
        signature = members.bulk.signature(places)
        readable = places[[like is not None for like in signature]]
        build(members.bulk.column(readable), Building(DiscardingSink(), "flat"))
    except UnreadableError as error:
        if len(places) == 1:
            yield int(places[0]), error
            return
        for half in np.array_split(places, 2):
            yield from _faults(members, half)


def _may_have_fields(entry: Column | Keyed) -> bool:
    """Whether a path can lead into a variable's rows, going by the first few."""
    if isinstance(entry, Keyed) or entry.source_shape == () or isinstance(entry, Sparse):
        return False
    return has_fields(_first_rows(entry))


def _has_dictionaries(rows: Column, selection: Selection) -> bool:
    """Whether the first few rows are dictionaries, or hold some that an exclusion may lead into."""
    first = _first_rows(rows)
    parts = descendants(first) if selection.exclude or selection.aliases else [first]
    return any(getattr(part, "role", None) == "dict" for part in parts)


def _first_rows(entry: Column) -> Column:
    return build(sliced(entry, 0, min(len(entry), 64)), Building(DiscardingSink(), "flat"))


def _as_table(fields: dict[str, Node]) -> Table | None:
    """A frame with a column of some unknown array type stays a record."""
    columns = {
        name: each
        for name, each in fields.items()
        if isinstance(each, Column) and not isinstance(each, Sparse) and each.source_shape is None
    }
    lengths = set(map(len, columns.values()))
    return (
        Table(columns, max(lengths, default=0), "frame")
        if len(columns) == len(fields) and len(lengths) < 2
        else None
    )
