"""Mirror a tree of sources as a tree of stores, redoing only what is new or changed."""

import contextlib
import dataclasses
import os
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from reshape_store.errors import Error, UnknownFormatError, os_errors
from reshape_store.io.folders import access_to_source
from reshape_store.io.location import LocalPath
from reshape_store.io.modes import Access, access_to, close_to, restrict
from reshape_store.pipeline.convert import Progress
from reshape_store.pipeline.exclusions import shared_exclusions
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.sweep_parts import is_in_part
from reshape_store.pipeline.updating import existing_store
from reshape_store.pipeline.writing import Approve
from reshape_store.sources.detect import SUFFIXES
from reshape_store.sources.listing import sources_in, zarr_folders_in
from reshape_store.store.manifest import is_store, read_manifest
from reshape_store.store.provenance import provenance_of

# Converts a source to a store, calling a function as it goes, and returns the summary. It is also given the
# check of a store that is to replace another, and the limits on the store's mode.
Convert = Callable[[Path, Path, Options, Progress, Approve | None, Collection[Access]], dict[str, Any]]


def stores_for(files: list[Path], folder: Path, target: Path) -> dict[Path, Path]:
    """Each file's store. Files that differ only in their suffix keep it, as in `run.h5.zarr`."""
    names = [each.relative_to(folder) for each in files]
    stems = Counter(each.with_suffix("") for each in names if each.suffix.lower() in SUFFIXES)
    is_plain = [stems[each.with_suffix("")] == 1 and each.suffix.lower() in SUFFIXES for each in names]
    taken = set(names)
    stores = {
        folder / name: target
        / f"{name.with_suffix('') if plain and name.with_suffix('') not in taken else name}.zarr"
        for name, plain in zip(names, is_plain)
    }
    # Another tool's `a.zarr` keeps its name, unless that is its own path or another source's store.
    used = {*stores.values(), *stores}
    for name in names:
        is_zarr = name.suffix == ".zarr" and target / name not in used
        if is_zarr and target.resolve() != folder.resolve():
            stores[folder / name] = target / name
    return stores


def convert_tree(
    folder: Path,
    target: Path,
    options: Options,
    convert: Convert,
    *,
    part: tuple[int, int],
    jobs: int,
    redo: bool,
    progress: Progress | None,
) -> dict[str, Any]:
    """Convert the new and changed files below `folder`, and return them listed by their outcome.

    `part` is the share of the files to take, as (number, count).
    """
    result: dict[str, list[Any]] = {
        key: [] for key in ("converted", "fresh", "failed", "ignored", "orphaned", "warnings")
    }

    def not_searched(below: Path, error: Error) -> None:
        mirror = target / below.relative_to(folder)
        result["failed"].append({"source": str(below), "store": str(mirror), "error": str(error)})

    every_store = stores_for(sources_in(folder, not_searched), folder, target)
    exclude = shared_exclusions(LocalPath(folder), map(LocalPath, every_store), options)
    options = dataclasses.replace(options, exclude=exclude)
    stores = {
        source: store for source, store in every_store.items() if is_in_part(source.relative_to(folder), part)
    }
    fatal: list[BaseException] = []
    creating_folders = threading.Lock()

    def stop_if_failed(done: int, total: int) -> None:
        if fatal:
            raise fatal[0]

    def update(source: Path, store: Path) -> tuple[str, dict[str, Any]]:
        entry: dict[str, Any] = {"source": str(source), "store": str(store)}
        try:
            if is_store(LocalPath(source)):  # A zipped store, perhaps from an earlier run.
                return "ignored", {"source": str(source)}
            found = (
                None
                if redo
                else existing_store(LocalPath(source), store, options, lambda: stop_if_failed(0, 0))
            )
            parents = source.relative_to(folder).parents
            limits = {Access.through(folder / each) for each in parents}
            if found and found.is_up_to_date:
                # The source may have been made private since.
                with os_errors(store, "change its mode"):
                    restrict(store.resolve(), limits | access_to_source(source))
                return "fresh", entry
            approve = found.replacing() if found else None
            with creating_folders, os_errors(store.parent, "create it"):
                _mirror_folders(folder, target, parents[0])
            summary = convert(source, store, options, stop_if_failed, approve, limits)
        except (Error, OSError, MemoryError) as error:
            if isinstance(error, UnknownFormatError) and source.suffix.lower() not in SUFFIXES:
                return "ignored", {"source": str(source)}
            return "failed", entry | {"error": str(error) or f"{source}: out of memory"}
        result["warnings"] += summary["warnings"]
        return "converted", entry | {key: summary[key] for key in ("bytes", "files", "skipped", "described")}

    with ThreadPoolExecutor(jobs, "reshape-store-sweep") as pool:
        try:
            for done, job in enumerate(
                as_completed([pool.submit(update, *pair) for pair in stores.items()]), 1
            ):
                outcome, entry = job.result()
                result[outcome].append(entry)
                if progress:
                    progress(done, len(stores))
        except BaseException as error:
            fatal.append(error)
            pool.shutdown(cancel_futures=True)
            raise
    result["orphaned"] += _orphans(target, every_store, part)
    return {key: sorted(entries, key=str) for key, entries in result.items()}


def _mirror_folders(folder: Path, target: Path, name: Path) -> None:
    """Make the missing folders down to `name`. None allows more than the source's folders down to it."""
    limits = set()
    for each in (*reversed(name.parents), name):
        limits.add(access_to(folder / each))
        with contextlib.suppress(FileExistsError):
            (target / each).mkdir(parents=True)
            close_to(target / each, limits)


def _orphans(target: Path, stores: dict[Path, Path], part: tuple[int, int]) -> Iterator[dict[str, str]]:
    """The stores in the target that no run will update, since their source is gone or has another store."""
    expected = set(stores.values())
    # The names that stores had before another file with the same stem came, or have until it is gone.
    other_names = {
        store.with_name(f"{name}.zarr")
        for source, store in stores.items()
        for name in (source.name, source.stem)
    }
    for store in zarr_folders_in(target, lambda *fault: None) if os.access(target, os.R_OK) else ():
        if store in expected or not is_in_part(store.relative_to(target), part):
            continue
        with contextlib.suppress(Error, OSError):  # It is no store of ours.
            recorded = provenance_of(read_manifest(store))
            if not recorded or not (source := Path(recorded.path)).is_absolute():
                continue
            if not source.exists():
                yield {"source": str(source), "store": str(store), "cause": "is gone"}
            elif store in other_names:
                yield {"source": str(source), "store": str(store), "cause": "now has a store of another name"}
