"""Decide whether an existing store may be kept or replaced, when the user has not said `--overwrite`.

A store may be the only copy of its data. So it is replaced only by a store from the same path, with the same
selection, that has all of its variables.
"""

import os
from collections.abc import Callable
from pathlib import Path

from reshape_store.errors import Error
from reshape_store.io.location import Location
from reshape_store.io.publish import recover
from reshape_store.pipeline.freshness import Relation, relation_of
from reshape_store.pipeline.losses import first_lost
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.writing import Approve
from reshape_store.spelling import option
from reshape_store.store.contents import is_complete
from reshape_store.store.manifest import is_store, read_manifest
from reshape_store.store.provenance import provenance_of


class Existing:
    """The store at a destination, and how it relates to the source that is to be converted there."""

    def __init__(self, source: Location, store: Path, options: Options, on_batch: Callable[[], None]) -> None:
        self._source = source
        self._store = store
        self._options = options
        try:
            self.manifest = read_manifest(store)
        except Error as error:
            hint = "; ".join(filter(None, (error.hint, f"{option('overwrite', True)} replaces the store")))
            raise Error(error.cause, file=error.file, object=error.object, hint=hint) from error
        self._recorded = Options.from_json(self.manifest.root["options"])
        self._relation = relation_of(source, self.manifest, on_batch)

    @property
    def is_up_to_date(self) -> bool:
        """Whether converting would give the store that is there."""
        return (
            self._relation is Relation.SAME
            and self._recorded.to_json() == self._options.to_json()
            and is_complete(self.manifest)
        )

    def replacing(self) -> Approve:
        """Raise if the store must be kept. Otherwise return the check of the store that is to replace it."""
        if self._relation is Relation.OTHER:
            recorded = provenance_of(self.manifest)
            raise self._refusal(
                f"it was made from {recorded.path}" if recorded else "it was not made from a file"
            )
        if _selection(self._recorded) != _selection(self._options):
            raise self._refusal(f"it was made with another {option('select')} or {option('exclude')}")
        return self._approve

    def _approve(self, new: Path) -> None:
        if read_manifest(self._store).root["checksum"] != self.manifest.root["checksum"]:
            raise self._refusal("another run has replaced it in the meantime")
        # A damaged store may not open, and can lose nothing to one from the very same source.
        if self._relation is Relation.SAME and provenance_of(self.manifest) == provenance_of(
            read_manifest(new)
        ):
            return
        if lost := first_lost(self._store, new):
            raise self._refusal(f"it holds {lost!r}, which the new store would lack or have empty")

    def _refusal(self, reason: str) -> Error:
        return Error(
            f"it is not replaced from {self._source}, since {reason}",
            file=self._store,
            hint=f"move it away, or replace it with {option('overwrite', True)}",
        )


def existing_store(
    source: Location, store: Path, options: Options, on_batch: Callable[[], None] = lambda: None
) -> Existing | None:
    """Examine the store at a destination. Returns None if no store of ours is there."""
    recover(store)
    return Existing(source, store, options, on_batch) if os.path.lexists(store) and is_store(store) else None


def _selection(options: Options) -> tuple[set[str], set[str]]:
    return set(options.select), set(options.exclude)
