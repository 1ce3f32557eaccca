"""Run conversions: check that each fits, stage its source if that pays, and use Dask if asked to."""

import dataclasses
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from reshape_store.analysis.preflight import preflight
from reshape_store.io.location import LocalPath, Location
from reshape_store.io.modes import Access
from reshape_store.pipeline.convert import Progress, convert_source
from reshape_store.pipeline.identity import is_store_source
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.writing import Approve, check_destination
from reshape_store.sources.session import Session
from reshape_store.staging.source_copy import prepare_conversion
from reshape_store.store.manifest import Manifest, read_manifest
from reshape_store.system.budget import MIN_MEMORY, Budget
from reshape_store.system.limits import cpus, memory_limit

# What one of several conversions may take when no size is given.
_USUAL_MEMORY = 400_000_000

_log = logging.getLogger(__name__)


class RunOptions(NamedTuple):
    """The arguments of `convert` that decide how it runs, and not what the store holds."""

    overwrite: bool
    resume: bool
    memory: int | None
    stage: str
    scratch: Path | None
    client: Any = None


def convert_or_finish(
    path: Location, store: Path, options: Options, run: RunOptions, progress: Progress | None
) -> dict[str, Any]:
    """Convert one source and return the summary. A resumed run accepts a store that is up to date."""
    if options.layout == "auto" and is_store_source(path) and _is_graph(read_manifest(path)):
        options = dataclasses.replace(options, layout="csr")
    finished = _finished(path, store, options) if run.resume and not run.overwrite else None
    return finished or _convert(path, store, options, run, progress)


def _finished(path: Location, store: Path, options: Options) -> dict[str, Any] | None:
    """The summary of a store that an earlier run has finished, if it is up to date."""
    from reshape_store.pipeline.info import describe_store
    from reshape_store.pipeline.updating import existing_store

    found = existing_store(path, store, options)
    if not (found and found.is_up_to_date):
        return None
    facts = describe_store(found.manifest)
    return {
        "format": facts["source"]["format"],
        "source_bytes": facts["source"]["size"],
        "bytes_read": 0,
        **{key: facts[key] for key in ("bytes", "files", "variables", "described", "skipped")},
        "warnings": [f"{store}: an earlier run has finished it, so nothing was written"],
        "staging": {"staged": False, "network": False, "reason": "the store is up to date"},
    }


def append_or_convert(
    path: Location, store: Path, options: Options, run: RunOptions, progress: Progress | None
) -> dict[str, Any]:
    """Append one source to a store, or make the store from it if there is none. Returns the summary."""
    from reshape_store.pipeline.appending import append_source
    from reshape_store.pipeline.committing import last_version

    if last_version(store) is None:
        return convert_or_finish(path, store, options, run, progress)
    summary = append_source(path, store, options, Session(Budget.within(run.memory)), progress)
    return summary | {"staging": {"staged": False, "network": False, "reason": "an append reads in place"}}


def convert_folder(
    folder: Path,
    target: Path,
    options: Options,
    run: RunOptions,
    part: tuple[int, int],
    progress: Progress | None,
) -> dict[str, Any]:
    """Convert the sources below a folder, several at a time, and return them listed by their outcome."""
    from reshape_store.pipeline.many_files import convert_tree

    affordable = run.memory // MIN_MEMORY if run.memory else memory_limit() // _USUAL_MEMORY
    # Small files mostly wait for the filesystem, so even one CPU does two at a time.
    jobs = max(1, min(max(2, cpus() // 2), 8, affordable))
    _log.info("%s: converting up to %d files at a time", folder, jobs)

    def convert(
        file: Path,
        store: Path,
        options: Options,
        on_progress: Progress,
        approve: Approve | None,
        limits: Collection[Access],
    ) -> dict[str, Any]:
        memory = run.memory and run.memory // jobs
        own = run._replace(overwrite=run.overwrite or approve is not None, memory=memory)
        return _convert(LocalPath(file), store, options, own, on_progress, approve, limits)

    return convert_tree(
        folder, target, options, convert, part=part, jobs=jobs, redo=run.overwrite, progress=progress
    )


def _convert(
    path: Location,
    store: Path,
    options: Options,
    run: RunOptions,
    progress: Progress | None,
    approve: Approve | None = None,
    limits: Collection[Access] = (),
) -> dict[str, Any]:
    memory = run.memory
    session, cluster = Session(Budget.within(memory)), None
    if run.client is not None:
        from reshape_store.distributed.conversion import Cluster, check_format

        check_format(path, options.format_options.format)
        cluster = Cluster(run.client, lambda: Session(Budget.within(memory)), progress)
    # Before the plan and the copy, which take time.
    check_destination(path, store, run.overwrite)
    scattered_objects = preflight(path, store, options, session, check_disk=not run.resume)
    if cluster:
        scattered_objects = 0  # Dask's workers could not read a staged copy.
    with prepare_conversion(
        path,
        store,
        session,
        scattered_objects,
        mode=run.stage,
        scratch=run.scratch,
        progress=progress,
    ) as staging:
        summary = convert_source(
            path,
            store,
            options,
            session,
            overwrite=run.overwrite,
            resume=run.resume,
            progress=progress,
            cluster=cluster,
            approve=approve,
            limits=limits,
            identity=staging.identity,
        )
    return staging.added_to(summary)


def _is_graph(manifest: Manifest) -> bool:
    """Whether a store holds an edge list, which stays csr even if all its nodes have one degree."""
    return bool(manifest.root["options"].get("format") == "edges")
