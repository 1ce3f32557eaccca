"""Add a source's object tables to a store's, so that the rows of a graph can be appended."""

from collections.abc import Hashable, Mapping

import numpy as np

from reshape_store.build.builders import Builder, batches, finished
from reshape_store.build.continuing import Continuing
from reshape_store.columns.column import Column
from reshape_store.columns.records import Table
from reshape_store.columns.references import Reference, pack, unpack
from reshape_store.columns.source_type import SourceType


class GrowingObjects:
    """A store's object tables as they grow. A source's objects go after the stored ones of their type."""

    def __init__(self, stored: Mapping[int, Column], how: Continuing) -> None:
        self._how = how
        self._tables = dict(stored)
        self._builders: dict[int, Builder] = {}
        self._numbers = {_type_of(table): number for number, table in stored.items()}
        # For each table of the source that is being added: its number in the store, and its first row there.
        self._places = np.zeros((0, 2), np.int64)

    def moved(self, references: Reference) -> Reference:
        """References into the tables that were last given to `add`, as they are in the store."""
        tables, rows = unpack(np.asarray(references.as_batch().codes))
        return Reference(pack(self._places[tables, 0], self._places[tables, 1] + rows))

    def add(self, tables: Mapping[int, tuple[Column, Column]]) -> None:
        """Append tables, each given as a finished column and as a stream whose references are `moved`."""
        self._places = np.zeros((max(tables, default=-1) + 1, 2), np.int64)
        lengths: dict[int, int] = {}
        for own, (table, _) in tables.items():
            number = self._numbers.setdefault(_type_of(table), len(self._tables))
            if number not in self._builders:
                builder = self._builders[number] = self._how.builder()
                if number in self._tables:
                    builder.continue_from(self._tables[number])
                self._tables[number] = Table({}, 0, source_type=table.source_type)
            start = lengths.get(number, self._builders[number].length)
            self._places[own], lengths[number] = (number, start), start + len(table)
        for own, (_, rows) in tables.items():
            for batch in batches(rows, self._how):
                self._builders[int(self._places[own, 0])].append(batch)

    def finish(self) -> dict[int, Column]:
        return {
            number: finished(self._builders[number], table, self._how) if number in self._builders else table
            for number, table in self._tables.items()
        }


def _type_of(table: Column) -> Hashable:
    """What tables must share to be joined. That includes the fields, since all Python dicts have one type."""
    name = table.source_type
    fields = frozenset(table.fields) if isinstance(table, Table) else None
    return name.declared if isinstance(name, SourceType) else name, fields
