"""Analyse files, stores and folders of files, for `analyze`."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from reshape_store.analysis.findings import command, findings_of
from reshape_store.analysis.folders import rolled_up, sample_of
from reshape_store.analysis.planning import as_json, plan_of
from reshape_store.errors import Error, UnknownFormatError
from reshape_store.io.location import Location, as_location
from reshape_store.pipeline.exclusions import shared_exclusions
from reshape_store.pipeline.options import Options
from reshape_store.sources.listing import sources_in
from reshape_store.sources.session import Session
from reshape_store.store.foreign import foreign_root
from reshape_store.store.manifest import is_store

_MAX_PLANNED = 20_000


def survey(
    paths: list[Location], options: Options, real: Session, progress: Callable[[int, int], None] | None
) -> dict[str, Any]:
    """The findings and plans for conversions that would run with the budget of the session `real`."""
    listed = {
        path: sources_in(path.local)
        for path in paths
        if path.local and path.is_dir() and not (is_store(path) or foreign_root(path))
    }
    examined = {
        path: list(map(as_location, sample_of(listed[path]))) if path in listed else [path] for path in paths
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
                # The zipped stores in a folder are what `convert --each` leaves alone.
                if not (path in listed and is_store(file)):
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
            folder = rolled_up(path.local, len(listed[path]), len(files), sources) | _filesystem(path)
            if all(each.suffix == ".npy" for each in listed[path]):
                _plan_as_one_source(folder, path, options, real)
            result["folders"].append(folder)
            if own := [each for each in folder["findings"] if each["code"] == "many-files"]:
                sources.insert(0, folder | {"findings": own})
        result["sources"] += sources
    return result


def _plan_as_one_source(folder: dict[str, Any], path: Location, options: Options, real: Session) -> None:
    """A folder of one array for each sample becomes a single store. Its plan opens every file."""
    for finding in folder["findings"]:
        if finding["code"] == "many-files":
            finding["command"] = command("convert", path)
            if folder["files"] <= _MAX_PLANNED:
                with contextlib.suppress(Error):
                    folder["plan"] = as_json(plan_of(path, options, real))


def _examine(path: Location, options: Options, real: Session) -> dict[str, Any]:
    plan = plan_of(path, options, real)
    sizes = {"bytes": plan.source_bytes, "bytes_read": plan.bytes_read}
    found = {"findings": findings_of(plan, path), "plan": as_json(plan)}
    return {"path": str(path), "format": plan.format} | sizes | _filesystem(path) | found


def _filesystem(path: Location) -> dict[str, Any]:
    mount = path.mount()
    return {"filesystem": mount.type, "network": mount.kind == "network"}
