"""Combine files into a new store, or bring a combined store up to date."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reshape_store.build.builders import Building
from reshape_store.columns import summary
from reshape_store.errors import Error
from reshape_store.io.location import LocalPath
from reshape_store.io.modes import Access, restrict
from reshape_store.io.publish import recover
from reshape_store.pipeline.combining.combination import Combination
from reshape_store.pipeline.combining.finding import find
from reshape_store.pipeline.combining.parts import Part
from reshape_store.pipeline.combining.records import Key, records_to_json
from reshape_store.pipeline.combining.stores import (
    irregular_columns,
    is_combined,
    links_as_stored,
    part_of,
    tree_of,
)
from reshape_store.pipeline.info import describe_store
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.sharing import with_identity
from reshape_store.pipeline.sweep_parts import is_in_part
from reshape_store.pipeline.writing import Contents, check_destination, write_new_store
from reshape_store.sources.session import Session
from reshape_store.spelling import option
from reshape_store.store.checking import require_undamaged
from reshape_store.store.contents import is_complete
from reshape_store.store.geometry import Sizes
from reshape_store.store.manifest import Manifest, is_store, read_manifest
from reshape_store.store.parts import StoreSink
from reshape_store.system.threads import parallel_for


class _NothingToWriteError(Exception):
    pass


def combine_files(
    sources: Sequence[Path],
    destination: Path,
    options: Options,
    *,
    concat: bool = False,
    overwrite: bool = False,
    part: tuple[int, int] = (0, 1),
    must_read_all: bool = False,
    **running: Any,
) -> dict[str, Any]:
    """Write or update a combined store, and return its summary. `running` is for `Combination`."""

    def require_outside(source: Path) -> None:
        if Path(os.path.realpath(source)).is_relative_to(os.path.realpath(destination)):
            check_destination(LocalPath(source), destination, overwrite)

    recover(destination)
    parallel_for(require_outside, sources if os.path.lexists(destination) else ())
    existing = None if overwrite else _existing_store(destination)
    check_destination(None, destination, overwrite or existing is not None)
    found = find(sources, destination)
    if not (found.files or found.stores or found.failed or existing):
        raise Error("there are no files in it", file=sources[0])
    run = Combination(sources, found, options, concat, **running)
    stores = [*filter(None, [existing]), *found.stores]
    for manifest in stores:
        run.take_rows(manifest, manifest is existing)
    has_files = run.plan([each for each in found.files if is_in_part(each.name, part)])
    facts: dict[str, Any] = {}

    def is_unchanged() -> bool:
        return bool(
            existing
            and not (run.result["added"] or run.result["replaced"] or run.has_new_records)
            and existing.root["options"] == options.to_json()
            and is_complete(existing)
        )

    def read(sink: StoreSink) -> Contents:
        for manifest in stores:
            require_undamaged(manifest)
        how, run.schedule.scratch = Building(sink, options.layout, options.fill), sink.folder
        with Session(run.budget, sink.folder) as session:
            rows = run.build(how, session)
            # A share of a job array may be empty, and its store is still expected.
            if must_read_all or not (rows.records or run.result["failed"] or part[1] > 1):
                run.require_all_read()
            if is_unchanged() or (run.result["failed"] and not rows.records):
                raise _NothingToWriteError
            tree = with_identity(tree_of(rows, how), sink, session)
        facts.update(irregular_columns(rows), rows=len(rows.records), described=summary.described(tree))
        keys: list[Key] = [*(key for key in rows.columns if isinstance(key, tuple)), *rows.tables.values()]
        skipped = [
            each | {"path": f"{record.name}/{each['path']}"}
            for record in rows.records
            for each in record.skipped
        ]
        root: dict[str, Any] = {"source": None, "combined": records_to_json(rows.records, keys, concat)}
        # Staged copies are judged by these.
        if inputs := sorted({each for record in rows.records for each in record.provenance.inputs}):
            root["inputs"] = inputs
        links = links_as_stored(run.links, rows).union(*(each.root.get("links", ()) for each in stores))
        return Contents(tree, options, root, skipped, links)

    def approve(new: Path) -> None:
        if existing and read_manifest(destination).root["checksum"] != existing.root["checksum"]:
            raise Error("another run has changed it in the meantime", file=destination, hint="run this again")

    with contextlib.suppress(_NothingToWriteError):
        if has_files or not is_unchanged():
            written = write_new_store(
                destination,
                read,
                open_sink=lambda folder: StoreSink(folder, options.compress == "zstd", Sizes()),
                overwrite=overwrite or existing is not None,
                limits=run.limits,
                approve=approve,
            )
            facts |= written.summary(destination) | {"skipped": written.contents.skipped}
    if not facts:
        facts = _summary_of_unchanged(existing, destination, run.limits)
    run.result["failed"].sort(key=str)
    return facts | run.result


def _existing_store(destination: Path) -> Manifest | None:
    if not (os.path.lexists(destination) and is_store(destination)):
        return None
    if not is_combined(manifest := read_manifest(destination)):
        raise Error(
            "it exists already, and was not made by combining files",
            file=destination,
            hint=f"{option('overwrite', True)} replaces it",
        )
    if not destination.stat().st_mode & 0o222:
        raise Error("it is read-only, as a staged copy is", file=destination, hint="name the original")
    return manifest


def _summary_of_unchanged(
    existing: Manifest | None, destination: Path, limits: set[Access]
) -> dict[str, Any]:
    if existing is None:
        empty: dict[str, Any] = {"bytes": 0, "files": 0, "variables": [], "described": [], "skipped": []}
        return empty | irregular_columns(Part([], {}, False)) | {"rows": 0}
    restrict(destination.resolve(), limits)  # The files may have been made private since.
    described, rows = describe_store(existing), part_of(existing)
    facts = {key: described[key] for key in ("bytes", "files", "variables", "described", "skipped")}
    return facts | irregular_columns(rows) | {"rows": len(rows.records)}
