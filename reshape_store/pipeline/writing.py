"""Write a store. Converting, saving, staging and benchmarking all do so through this module."""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reshape_store.columns import summary
from reshape_store.columns.records import Keyed, Record
from reshape_store.errors import Error, file_errors
from reshape_store.io.location import LocalPath, Location
from reshape_store.io.modes import Access
from reshape_store.io.publish import publishing, recover
from reshape_store.pipeline.options import Options
from reshape_store.spelling import option
from reshape_store.store.checkpoint import has_checkpoint
from reshape_store.store.contents import require_no_foreign_files
from reshape_store.store.foreign import foreign_root
from reshape_store.store.geometry import Sizes
from reshape_store.store.manifest import Json, is_store
from reshape_store.store.parts import StoreSink
from reshape_store.store.provenance import forget_record
from reshape_store.store.values import encode
from reshape_store.store.writer import write_store

# Is given a new store just before it replaces another, and may raise to keep the old one.
Approve = Callable[[Path], None]


class Contents(NamedTuple):
    """What a store is to hold."""

    tree: Record | Keyed
    options: Options = Options()
    # The root's keys that describe the source. Values from memory have none.
    provenance: Json | None = None
    # The path and the cause of each object that is missing.
    skipped: Sequence[dict[str, str]] = ()
    # Which names were one object in the sources, as `recorded_links` gives them.
    links: Collection[str] = ()


class Written(NamedTuple):
    contents: Contents
    data_bytes: int
    data_files: int
    nodes: int

    def summary(self, store: Path) -> dict[str, Any]:
        """The keys that the results of `convert` and `save` have in common."""
        return {
            "bytes": self.data_bytes,
            "files": 1 if store.is_file() else self.data_files + self.nodes,
            "variables": summary.variables(self.contents.tree),
        }


def write_new_store(
    destination: Path,
    read: Callable[[StoreSink], Contents],
    *,
    open_sink: Callable[[Path], StoreSink] = lambda folder: StoreSink(folder, False, Sizes()),
    source: Location | None = None,
    overwrite: bool = False,
    resume: bool = False,
    limits: Collection[Access] = (),
    approve: Approve | None = None,
) -> Written:
    """Build a store in a temporary folder, and move it to `destination` once it is complete.

    `read` builds the variables into the sink that `open_sink` makes for that folder. The store's mode allows
    no more than `limits`, to which `read` may add.
    """
    check_destination(source, destination, overwrite)
    real = Path(os.path.realpath(destination))
    with publishing(
        real, replace=overwrite, resume=resume, is_resumable=has_checkpoint, limits=limits
    ) as folder:
        written = fill_folder(open_sink(folder), read, source or destination)
        if approve:
            approve(folder)
        # The user may have put files into the old store while the new one was being written.
        if overwrite and os.path.lexists(real):
            require_no_foreign_files(real)
    forget_record(real)
    return written


def fill_folder(sink: StoreSink, read: Callable[[StoreSink], Contents], file: Location | Path) -> Written:
    """Write a store into the sink's folder, for a caller that publishes it. Errors name `file`."""
    with sink, file_errors(file):
        contents = read(sink)
        facts = (contents.provenance or {"source": None}) | {
            "options": contents.options.to_json(),
            "skipped": encode(contents.skipped),
        }
        if contents.links:
            facts["links"] = sorted(contents.links)
        nodes = write_store(contents.tree, sink, facts)
    return Written(contents, sum(each.size for each in sink.files.values()), len(sink.files), nodes)


def check_destination(source: Location | None, destination: Path, overwrite: bool) -> None:
    """Raise if writing a store there would change the source, or replace what must be kept."""
    real, another = Path(os.path.realpath(destination)), "name another destination"
    recover(real)
    if source and (local := source.resolve().local):
        if local.is_relative_to(real):
            raise Error("the source lies there, and is never replaced", file=destination, hint=another)
        if real.is_relative_to(local) and (is_store(local) or foreign_root(LocalPath(local))):
            raise Error("it is inside the store that is being read", file=destination, hint=another)
    if not os.path.lexists(real):
        return
    if not is_store(real):
        raise Error(
            "it exists and is not a store of ours, so it is left alone", file=destination, hint=another
        )
    if not overwrite:
        raise Error("it exists already", file=destination, hint=f"{option('overwrite', True)} replaces it")
    require_no_foreign_files(real)
