"""Compare a source with a store of version 1, which has copies or descriptions in place of references."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.arrays import BLOCK, pick
from reshape_store.columns.choices import Nullable, Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.ragged import Ragged, Text, first_shape
from reshape_store.columns.records import RESERVED, Keyed, Link, Names, Record, Table, member_at
from reshape_store.columns.references import Reference, unpack
from reshape_store.columns.source_type import SourceType
from reshape_store.columns.streams import take_apart
from reshape_store.external.repeats import repeats
from reshape_store.kernels.ranges import Indices, Ranges
from reshape_store.pipeline.comparison import Comparison, TypeCheck, require
from reshape_store.sources.session import Session


class Version1Comparison(Comparison):
    """Compares values alone, and lists the identity and the types that the store lacks."""

    def __init__(self, store: Record | Keyed, session: Session, on_batch: Callable[[], None]) -> None:
        super().__init__(store, session, on_batch)
        self._tables: dict[int, Column] = {}
        # References, each with the stored rows or the record that must equal what they point to.
        self._waiting: list[tuple[Indices, Node, Ranges]] = []
        # The source's whole types by their text, which is all that version 1 tells them apart by.
        self._types: dict[str, set[str]] = defaultdict(set)
        self._has_cycles = False

    def visit(self, path: Names, entry: Column | Keyed) -> Node:
        stored = member_at(self._store, path)
        if stored is None and path[0] == RESERVED and isinstance(entry, Column):
            self._tables[int(path[1])] = collect(entry)
        elif stored is not None and isinstance(entry, Reference) and entry.source_shape == ():
            self._waiting.append((np.asarray(entry.codes), stored, Ranges.span(0, 1)))
        elif not _is_description(stored):
            super().visit(path, entry)
        return entry

    def finish(self, tree: Record | Keyed) -> list[str]:
        self._structure(tree, self._store, ())
        referred = []
        while self._waiting:
            codes, stored, rows = self._waiting.pop()
            referred.append(codes)
            self._follow(codes, stored, rows)
        shares = self._has_cycles or any(
            next(repeats(ids, self._session), None) for ids in (referred, self._ids(0))
        )
        merges = any(len(types) > 1 for types in self._types.values())
        lacking = {"which of its values are one object": shares, "which type each value has": merges}
        return [f"{what}: a store of version 1 does not record it" for what, does in lacking.items() if does]

    def _follow(self, codes: Indices, stored: Node, rows: Ranges) -> None:
        numbers, targets = unpack(codes)
        indices = rows.indices()
        for number in np.unique(numbers).tolist():
            table, own = self._tables[number], np.flatnonzero(numbers == number)
            step = max(1, BLOCK * len(table) // max(1, table.nbytes))
            for part in np.split(own, range(step, len(own), step)):
                batch = table.gather(Ranges.each(targets[part]))
                if isinstance(stored, Column) and stored.source_shape != ():
                    self._rows(batch, stored, Ranges.each(indices[part]).joined())
                else:
                    self._single(batch, stored)

    def _single(self, row: Column, stored: Node) -> None:
        """Compare a batch of one row with a node that is that whole value."""
        row = next((part for _, part in take_apart(row)[1]), row)
        if isinstance(stored, Column) and stored.source_shape == ():
            self._rows(row, stored.evolve(source_shape=None), Ranges.span(0, 1))
        elif isinstance(row, Reference):
            self._waiting.append((np.asarray(row.codes), stored, Ranges.span(0, 1)))
        elif isinstance(row, Table) and isinstance(stored, Record):
            require(row.fields.keys() == stored.fields.keys(), "the members of a struct")
            for name, field in row.fields.items():
                self._single(field, stored.fields[name])
        else:
            require(isinstance(row, Ragged) and not row.role and isinstance(stored, Column), "what it is")
            assert isinstance(row, Ragged) and isinstance(stored, Column)
            self._variable(row.items.evolve(source_shape=first_shape(row)), stored)

    def _rows(self, batch: Column, stored: Column, rows: Ranges, check: TypeCheck | None = None) -> None:
        if _is_description(stored):
            self._has_cycles |= isinstance(batch, Reference)
        elif not isinstance(batch, Reference) or isinstance(stored, Nullable):
            super()._rows(batch, stored, rows, check)
        elif isinstance(stored, Union):
            tags, index = pick(stored.tags, rows), pick(stored.index, rows)
            for tag in np.unique(tags).tolist():
                require(0 <= tag < len(stored.variants), "a row's type")
                own = Reference(np.asarray(batch.codes)[tags == tag])
                self._rows(own, stored.variants[tag], Ranges.each(index[tags == tag]))
        elif len(batch):
            self._waiting.append((np.asarray(batch.codes), stored.evolve(source_shape=None), rows))

    def _plain(self, batch: Column, stored: Column, rows: Ranges, check: TypeCheck) -> None:
        if isinstance(batch.source_type, SourceType):
            self._types[str(batch.source_type)].add(batch.source_type)
        super()._plain(batch, stored, rows, check)

    def _check_type(self, check: TypeCheck) -> None:
        pass

    def _structure(self, tree: Node, stored: Node, path: Names) -> None:
        if isinstance(tree, Link):
            self._has_cycles = True
            require(_is_description(stored), f"what {'/'.join(path)} is")
        elif not (isinstance(tree, Reference) or _is_description(stored)):
            super()._structure(tree, stored, path)


def _is_description(node: Node | None) -> bool:
    """Whether version 1 kept only a description, which is reported as left out."""
    return isinstance(node, Text) and node.kind == "description"
