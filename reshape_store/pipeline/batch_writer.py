"""Write batches of Python values to a store, and commit them."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from reshape_store.errors import Error, os_errors
from reshape_store.io.location import as_location
from reshape_store.io.publish import locked
from reshape_store.pipeline.appending import AppendingWalk, appended_files, require_same_storage
from reshape_store.pipeline.committing import NextVersion, last_version
from reshape_store.pipeline.growth import Growth
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.writing import check_destination
from reshape_store.sources.python.entries import root_of_values
from reshape_store.sources.session import Session
from reshape_store.store.manifest import Json

# A batch with more rows or bytes than this is worth building by itself.
_SMALL_ROWS = 256
_SMALL_BYTES = 256 << 10
_MAX_HELD_BYTES = 8 << 20
# What a held row takes in memory beside its values.
_ROW_COST = 128
_NUMBERS = "biufc"
_SCALARS = {type(None), bool, int, float, complex, str, bytes} | {
    each for each in np.sctypeDict.values() if np.dtype(each).kind in _NUMBERS
}


class BatchWriter:
    """Holds the store's lock until it is closed. Any error closes it, and discards what was not committed."""

    def __init__(self, store: Path, options: Options, *, append: bool, overwrite: bool) -> None:
        self._store, self._given, self._continues = store.absolute(), options, append
        self._held = _HeldRows()
        self._version: NextVersion | None = None
        self._facts: Json = {}
        self._summary: dict[str, Any] = {}
        self._closing = ExitStack()
        self.is_closed = self.has_failed = False
        with self._closing_on_error():
            check_destination(None, store, overwrite or append)
            self._lock = self._closing.enter_context(locked(store))
            # Another writer may have finished it since.
            check_destination(None, store, overwrite or append)
            self._begin()

    def append(self, variables: Mapping[str, Any]) -> None:
        if not self.is_closed and self._held.take(variables) and self._held.size < _MAX_HELD_BYTES:
            return
        with self._closing_on_error():
            was_taken = self._held.size >= _MAX_HELD_BYTES
            self._write(self._held.release())
            if not was_taken:
                self._write(variables)
                self._held.allow(variables)

    def commit(self) -> dict[str, Any]:
        """Publish what was appended, and return the store's summary."""
        with self._closing_on_error():
            self._write(self._held.release())
            if self._version and self._has_changes:
                with self._walk().reporting(()):
                    tree = self._growth.finish()
                self._summary = self._version.commit(tree, self._facts).summary(self._store)
                self._version, self._continues = None, True
        return self._summary

    def close(self) -> None:
        self.is_closed = True
        if self._version:
            self._version.close()
        self._version = None
        self._closing.close()

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        if self.is_closed:
            raise Error(
                "the writer is closed, and the store is as it was at the last commit",
                file=self._store,
                hint="an error closes a writer; open another with append=True",
            )
        try:
            with os_errors(self._store, "write it"):
                yield
        except BaseException:
            self.has_failed = True
            self.close()
            raise

    def _begin(self) -> NextVersion:
        base = last_version(self._store) if self._continues else None
        options = Options.from_json(base.root["options"]) if base else self._given
        require_same_storage(options, self._given, self._store)
        self._facts = {"appended": files} if base and (files := appended_files(base)) else {}
        self._version = NextVersion(self._store, self._lock, base, options)
        self._version.sink.copies_values = True
        self._growth = Growth(self._version.stored, self._version.how)
        self._has_changes = base is None
        return self._version

    def _walk(self) -> AppendingWalk:
        return AppendingWalk(as_location(self._store), Options(), self._growth, from_values=True)

    def _write(self, variables: Mapping[str, Any]) -> None:
        if not isinstance(variables, Mapping) or not all(isinstance(name, str) for name in variables):
            raise Error("a batch is a mapping from names to rows, as in {'t': [0.5], 'u': [u]}")
        if not variables:
            return
        sink, self._has_changes = (self._version or self._begin()).sink, True
        with Session(scratch=sink.folder) as session:
            self._walk().append(root_of_values(variables, session, may_share=False), session)


def save_batches(
    batches: Iterator[Mapping[str, Any]], store: Path, options: Options, overwrite: bool
) -> dict[str, Any]:
    """Write all the batches as a new store, and return its summary."""
    with closing(BatchWriter(store, options, append=False, overwrite=overwrite)) as writer:
        for batch in batches:
            writer.append(batch)
        return writer.commit()


class _HeldRows:
    """Copies of small batches, which are built together because building has a cost for each batch.

    Only rows of a type that the variable has accepted are held, so that a wrong type fails at once.
    """

    def __init__(self) -> None:
        self.size = 0
        self._rows: dict[str, list[Any]] = {}
        # For a variable whose batches are lists, the types of their rows. For arrays, the type of a slice.
        self._row_types: dict[str, set[Any]] = {}
        self._slice_types: dict[str, Hashable] = {}

    def allow(self, variables: Mapping[str, Any]) -> None:
        """Note the types in a batch that was accepted. Nothing may be held."""
        for name, rows in variables.items():
            known = self._row_types.pop(name, set())
            self._slice_types.pop(name, None)
            if type(rows) is np.ndarray and rows.ndim and len(rows) and rows.dtype.kind in _NUMBERS:
                self._slice_types[name] = rows.dtype, rows.shape[1:]
            elif type(rows) is list:
                for row in rows[:_SMALL_ROWS]:
                    if type(row) is np.ndarray and row.dtype.kind in _NUMBERS:
                        known.add((row.dtype, row.ndim))
                    elif type(row) in _SCALARS:
                        known.add(type(row))
                self._row_types[name] = known

    def take(self, variables: Mapping[str, Any]) -> bool:
        """Hold the whole batch, or nothing of it."""
        if type(variables) is not dict:
            return False
        copies, size = [], 0
        for name, rows in variables.items():
            if type(rows) is list and len(rows) <= _SMALL_ROWS and (known := self._row_types.get(name)):
                own = []
                for row in rows:
                    if type(row) is np.ndarray:
                        size += row.nbytes
                        if size > _SMALL_BYTES or (row.dtype, row.ndim) not in known:
                            return False
                        row = row.copy()
                    elif type(row) not in known:
                        return False
                    elif type(row) in (str, bytes):
                        size += len(row)
                    own.append(row)
            elif type(rows) is np.ndarray and rows.ndim and rows.nbytes <= _SMALL_BYTES:
                if self._slice_types.get(name) != (rows.dtype, rows.shape[1:]):
                    return False
                own, size = [rows.copy()], size + rows.nbytes
            else:
                return False
            copies.append((name, own))
            size += _ROW_COST * len(own)
        for name, own in copies:
            self._rows.setdefault(name, []).extend(own)
        self.size += size
        return True

    def release(self) -> dict[str, Any]:
        """The held rows as one batch."""
        held, self._rows, self.size = self._rows, {}, 0
        return {
            name: np.concatenate(rows) if name in self._slice_types else rows for name, rows in held.items()
        }
