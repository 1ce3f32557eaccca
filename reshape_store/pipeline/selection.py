"""What `select` and `exclude` leave of a source."""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from reshape_store.build.buffers import DiscardingSink
from reshape_store.build.builders import Building, build, collect
from reshape_store.columns.choices import Nullable, Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Keyed, Table
from reshape_store.columns.references import Reference
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import Mixed, Stream, identified, sliced, transformed
from reshape_store.columns.summary import descendants
from reshape_store.errors import ObjectError
from reshape_store.pipeline.patterns import Patterns, among, patterns_of, step
from reshape_store.sources.base import Group

if TYPE_CHECKING:
    from reshape_store.pipeline.aliases import Aliases


class OptionalPattern(str):
    """An exclusion that need not match in this source, since it is known not to be mistyped."""


@dataclass(frozen=True)
class Selection:
    """The patterns that still apply at one object of the source."""

    is_selected: bool
    select: Patterns
    exclude: Patterns
    aliases: "Aliases | None" = None

    @classmethod
    def of(cls, select: Iterable[str], exclude: Iterable[str]) -> "Selection":
        chosen = patterns_of(each for each in select if each != "/")
        return cls(not chosen or "/" in select, chosen, patterns_of(exclude))

    @classmethod
    def matching(cls, patterns: Iterable[str]) -> "Selection":
        """Only what the patterns name, and so nothing if there are none."""
        return cls(False, patterns_of(patterns), frozenset())

    def through_links(self, root: Group) -> tuple["Selection", list[str]]:
        """Extend the exclusions to every name of the excluded objects. Also returns the added names."""
        if not (self.exclude and root.link_graphs):
            return self, []
        from reshape_store.pipeline.aliases import find_aliases

        aliases, others = find_aliases(root.link_graphs(), (each.given for each in self.exclude))
        return dataclasses.replace(self, aliases=aliases), others

    @property
    def takes_all(self) -> bool:
        return self.is_selected and not self.select and not self.exclude and not self.aliases

    @property
    def is_whole(self) -> bool:
        """Whether nothing below can be left out, so that the result is still the source's object."""
        return self.is_selected and not self.exclude and not self.aliases

    def joined(self, other: "Selection") -> "Selection":
        """What either selects, without what either excludes."""
        return Selection(
            self.is_selected or other.is_selected,
            self.select | other.select,
            self.exclude | other.exclude,
            self.aliases or other.aliases,
        )

    def among(self, names: Collection[str]) -> "Selection":
        """Prepare for `below` on these members, so that an exact name is not taken as a wildcard."""
        return Selection(
            self.is_selected, among(self.select, names), among(self.exclude, names), self.aliases
        )

    def below(self, name: str, matched: set[str]) -> "Selection | None":
        """The selection in a member, or None if it is left out. Patterns that end at it go into `matched`."""
        if self.takes_all:
            return self
        (selecting, select), (excluding, exclude) = step(self.select, name), step(self.exclude, name)
        matched |= selecting | excluding
        is_selected = self.is_selected or bool(selecting)
        if excluding or not (is_selected or select) or (self.aliases and name in self.aliases.excluded):
            return None
        if aliases := self.aliases and self.aliases.below.get(name):
            exclude |= aliases.patterns
            # Without it, a row with a second name has the same selection as the rows beside it.
            aliases = aliases if aliases.excluded or aliases.below else None
        return Selection(is_selected, select, exclude, aliases)

    def of_fields(
        self, column: Column, matched: set[str], on_left_out: Callable[[str], None] = lambda path: None
    ) -> Column:
        """A batch of structs with only the chosen fields. `on_left_out` is told the paths of the others."""

        def narrowed(part: Column) -> Column:
            part = part if self.is_whole else identified(part, None)
            if type(part) is Ragged and not part.role:
                return part.evolve(items=self.of_fields(part.items, matched, on_left_out))
            if type(part) is Ragged and part.role == "dict":
                self._refuse_excluded_keys(part.items)
            if isinstance(part, Reference) and part.tables is None:
                return NarrowedReference(part.codes, source_shape=part.source_shape, selection=self)
            if isinstance(part, Nullable):
                return part.evolve(slots=narrowed(part.slots))
            if isinstance(part, Union):
                return part.evolve(variants=tuple(map(narrowed, part.variants)))
            if not isinstance(part, Table) or part.role == "sparse":
                return part
            here = self.among(part.fields)
            fields = {name: each for name in part.fields if (each := field(here, part, name)) is not None}
            # A tuple with gaps no longer has its positions.
            role = "struct" if part.role == "tuple" and len(fields) < len(part.fields) else part.role
            return part.evolve(fields=fields, role=role)

        def field(here: Selection, table: Table, name: str) -> Column | None:
            if below := here.below(name, matched):
                return below.of_fields(
                    table.fields[name], matched, lambda path: on_left_out(f"{name}/{path}")
                )
            on_left_out(name)
            return None

        return column if self.takes_all else transformed(column, narrowed)

    def excludes(self, path: Iterable[str]) -> bool:
        """Whether the object at this path below here is excluded, whatever is selected."""
        state: Selection | None = Selection(True, frozenset(), self.exclude, self.aliases)
        for name in path:
            state = state and state.below(name, set())
        return state is None

    def _refuse_excluded_keys(self, entries: Column) -> None:
        """The entries of dictionaries that are rows have no column of their own that could be dropped."""
        if not (self.exclude or self.aliases):
            return
        if isinstance(entries, Stream):
            for batch in entries.read(0, len(entries)):
                self._refuse_excluded_keys(batch)
        elif isinstance(entries, Table) and isinstance(keys := collect(entries.fields["keys"]), Text):
            names = {key for key in keys if isinstance(key, str)}
            here = Selection(True, frozenset(), self.exclude, self.aliases).among(names)
            for name in sorted(names):
                below = here.below(name, set())
                if not below or (not below.takes_all and has_fields(collect(entries.fields["values"]))):
                    raise ObjectError(
                        f"{name!r} is a key of dictionaries that are rows, from which nothing can be "
                        "excluded",
                        hint="exclude the dictionaries whole",
                    )


EVERYTHING = Selection(True, frozenset(), frozenset())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NarrowedReference(Reference):
    """A batch of references that a selection leads through. It is applied to their object tables."""

    selection: Selection


def has_fields(node: Node) -> bool:
    """Whether a built column has a field at any depth, or refers to objects that may have."""
    return any(
        isinstance(part, Reference) or (isinstance(part, Table) and part.fields) for part in descendants(node)
    )


def may_have_fields(entry: Column | Keyed) -> bool:
    """Whether a path can lead into a variable's rows, going by the first few."""
    if isinstance(entry, Keyed | Sparse) or entry.source_shape == ():
        return isinstance(entry, Reference)
    return has_fields(first_rows(entry))


def first_rows(column: Column) -> Column:
    """A column with the structure of the first few rows. Its values cannot be read."""
    if is_built(column):
        return column
    return build(sliced(column, 0, min(len(column), 64)), Building(DiscardingSink(), "flat"))


def is_built(node: Node) -> bool:
    """Whether it holds only finished columns, and no batches that a builder must read first."""
    if isinstance(node, Stream | Mixed) or (isinstance(node, Reference) and node.tables is None):
        return False
    return all(is_built(child) for child in node.children().values() if isinstance(child, Node))
