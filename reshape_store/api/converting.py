"""Write a store."""

import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, Literal

from reshape_store.api.arguments import PathLike, as_path, as_patterns, as_size, parse_location, store_beside
from reshape_store.api.reading import info
from reshape_store.errors import Error, system_errors
from reshape_store.io.location import Location
from reshape_store.io.modes import Access
from reshape_store.pipeline.convert import Approve, Progress, check_destination, convert_source
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.preflight import require_room
from reshape_store.pipeline.updating import existing_store
from reshape_store.sources.format_options import FormatOptions
from reshape_store.sources.session import Session
from reshape_store.staging.source_copy import SourceCopy
from reshape_store.system.budget import Budget


@system_errors()
def convert(
    source: PathLike,
    destination: PathLike | None = None,
    *,
    layout: Literal["auto", "csr", "padded"] = "auto",
    fill: complex | None = None,
    select: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    transpose: str | Iterable[str] = (),
    compress: Literal["none", "zstd"] = "none",
    format: Literal["raw", "edges", "libsvm"] | None = None,
    dtype: Any = None,
    columns: int | None = None,
    nodes: int | None = None,
    one_based: bool = False,
    weighted: bool = False,
    overwrite: bool = False,
    resume: bool = False,
    skip_unreadable: bool = False,
    memory: int | str | None = None,
    stage: Literal["auto", "always", "never"] = "auto",
    scratch: PathLike | None = None,
    progress: Callable[[int, int], None] | None = None,
    client: Any = None,
) -> dict[str, Any]:
    """Rewrite a source as a Zarr store, and return the summary that `convert --json` prints.

    The store appears whole or not at all. By default it lies beside the source, with the suffix `.zarr`.
    `select` and `exclude` take paths in the source, with * and ? as wildcards.
    `transpose` takes the paths of matrices whose axes are to be swapped.
    With `resume`, it goes on from where a run with the same options was killed, and accepts a store that
    such a run has finished.
    `format` (the command's `--from`), `dtype`, `columns`, `nodes`, `one_based` and `weighted` describe a
    headerless file.
    `memory` bounds the process, in bytes or as text such as "512MB".
    `stage` says whether to read from a copy on `scratch`; "auto" does where that saves network reads.
    `progress` is called with the bytes done and the bytes in all.
    With `client`, a dask.distributed.Client, its workers do the work, and `memory` bounds each task.
    """
    started, path = time.perf_counter(), parse_location(source)
    store = store_beside(path) if destination is None else as_path(destination)
    options = Options(
        layout,
        fill,
        as_patterns(select),
        as_patterns(exclude),
        compress,
        skip_unreadable,
        as_patterns(transpose),
        format_options=FormatOptions(format, dtype, columns, nodes, one_based, weighted),
    )
    if client is not None and (resume or stage == "always"):
        raise Error(f"a run on Dask cannot be {'resumed' if resume else 'staged'}; run it without Dask")
    if resume and not overwrite and (found := existing_store(path, store, options)) and found.is_up_to_date:
        summary = _finished(store)
    else:
        summary = convert_file(
            path,
            store,
            options,
            overwrite=overwrite,
            resume=resume,
            memory=as_size(memory),
            stage=stage,
            scratch=scratch,
            progress=progress,
            client=client,
        )
    return {
        "source": str(path),
        "store": str(store),
        "seconds": round(time.perf_counter() - started, 3),
    } | summary


def convert_file(
    path: Location,
    store: Path,
    options: Options,
    *,
    overwrite: bool,
    resume: bool,
    memory: int | None,
    stage: str,
    scratch: PathLike | None,
    progress: Progress | None,
    client: Any = None,
    approve: Approve | None = None,
    limits: Collection[Access] = (),
) -> dict[str, Any]:
    """One conversion, with its check for room and its staging."""
    session, cluster = Session(Budget.within(memory)), None
    if client is not None:
        from reshape_store.distributed.conversion import Cluster, check_format

        check_format(path, options.format_options.format)
        cluster = Cluster(client, lambda: Session(Budget.within(memory)), progress)
    # Before the plan and the copy, which take time.
    check_destination(path, store, overwrite)
    if not resume:
        require_room(path, store, options, session)
    with SourceCopy(path, stage, None if scratch is None else as_path(scratch), session, progress) as copy:
        copy.spill_locally(store)
        summary = convert_source(
            path,
            store,
            options,
            session,
            overwrite=overwrite,
            resume=resume,
            progress=copy.on_progress,
            cluster=cluster,
            approve=approve,
            limits=limits,
        )
    return copy.added_to(summary)


def _finished(store: Path) -> dict[str, Any]:
    """The summary of a conversion that found its work done."""
    facts = info(store)
    return {
        "format": facts["source"]["format"],
        "source_bytes": facts["source"]["size"],
        "bytes_read": 0,
        **{key: facts[key] for key in ("bytes", "files", "variables", "described", "skipped")},
        "warnings": [f"{store}: an earlier run has finished it, so nothing was written"],
        "staging": {"staged": False, "network": False, "reason": "the store is up to date"},
    }
