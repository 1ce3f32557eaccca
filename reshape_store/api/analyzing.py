"""Explain sources without converting them."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable
from typing import Any, Literal

from reshape_store.analysis import folders
from reshape_store.analysis.findings import command, findings_of
from reshape_store.analysis.planning import as_json, plan_of
from reshape_store.api.arguments import PathLike, as_patterns, as_size, parse_location
from reshape_store.errors import Error, UnknownFormatError, system_errors
from reshape_store.io.location import Location, as_location
from reshape_store.pipeline.exclusions import shared_exclusions
from reshape_store.pipeline.options import Options
from reshape_store.sources.format_options import FormatOptions
from reshape_store.sources.listing import files_in
from reshape_store.sources.session import Session
from reshape_store.store.manifest import is_store
from reshape_store.system.budget import Budget

_MAX_PLANNED = 20_000


@system_errors()
def analyze(
    source: PathLike | Iterable[PathLike],
    *more: PathLike,
    layout: Literal["auto", "csr", "padded"] = "auto",
    select: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    format: Literal["raw", "edges", "libsvm"] | None = None,
    dtype: Any = None,
    columns: int | None = None,
    nodes: int | None = None,
    one_based: bool = False,
    weighted: bool = False,
    memory: int | str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """What makes files or folders slow to read, and the plan for converting them with these options.

    Returns what `analyze --json` prints. It samples large variables, and writes nothing.
    Among several files, one that cannot be read gets an `error` and the others go on.
    `progress` is called with the files done and the files in all.
    """
    paths = list(
        map(
            parse_location,
            [*([source] if isinstance(source, str | os.PathLike | Location) else source), *more],
        )
    )
    format_options = FormatOptions(format, dtype, columns, nodes, one_based, weighted)
    options = Options(
        layout,
        None,
        as_patterns(select),
        as_patterns(exclude),
        skip_unreadable=True,
        format_options=format_options,
    )
    real = Session(Budget.within(as_size(memory)))
    listed = {
        path: files_in(path.local) for path in paths if path.local and path.is_dir() and not is_store(path)
    }
    examined = {
        path: list(map(as_location, folders.sample_of(listed[path]))) if path in listed else [path]
        for path in paths
    }
    if options.exclude and (listed or len(paths) > 1):
        every = (each for path in paths for each in (*map(as_location, listed.get(path, ())), path))
        options = dataclasses.replace(options, exclude=shared_exclusions(paths[0], every, options))
    result: dict[str, Any] = {"sources": [], "folders": []}
    done, total = 0, sum(map(len, examined.values()))
    for path, files in examined.items():
        sources = []
        for file in files:
            try:
                sources.append(_examine(file, options, real))
            except Error as error:
                if len(paths) == 1 and not listed:
                    raise
                if not (isinstance(error, UnknownFormatError) and path in listed):
                    sources.append(
                        {"path": str(file), "format": None, "error": str(error), "findings": [], "plan": None}
                    )
            done += 1
            if progress:
                progress(done, total)
        if path.local and path in listed:
            folder = folders.rolled_up(path.local, len(listed[path]), len(files), sources) | _place(path)
            if all(each.suffix == ".npy" for each in listed[path]):
                _as_one_source(folder, path, options, real)
            result["folders"].append(folder)
            if own := [each for each in folder["findings"] if each["code"] == "many-files"]:
                sources.insert(0, folder | {"findings": own})
        result["sources"] += sources
    return result


def _as_one_source(folder: dict[str, Any], path: Location, options: Options, real: Session) -> None:
    """A folder of one array for each sample becomes a single store. Its plan opens every file."""
    for finding in folder["findings"]:
        if finding["code"] == "many-files":
            finding["command"] = command("convert", path)
            if folder["files"] <= _MAX_PLANNED:
                with contextlib.suppress(Error):
                    folder["plan"] = as_json(plan_of(path, options, real))


def _examine(path: Location, options: Options, real: Session) -> dict[str, Any]:
    if is_store(path):
        raise Error(f"{path}: it is a store already; `info` shows what it holds")
    plan = plan_of(path, options, real)
    sizes = {"bytes": plan.source_bytes, "bytes_read": plan.bytes_read}
    found = {"findings": findings_of(plan, path), "plan": as_json(plan)}
    return {"path": str(path), "format": plan.format} | sizes | _place(path) | found


def _place(path: Location) -> dict[str, Any]:
    mount = path.mount()
    return {"filesystem": mount.type, "network": mount.kind == "network"}
