"""Mirror a tree of sources as a tree of stores, redoing only what is new or changed."""

import gc
import os
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from reshape_store.conversion.options import Options
from reshape_store.conversion.running import Progress, is_fresh
from reshape_store.errors import Error, Foreign, os_errors
from reshape_store.sources.listing import files_in
from reshape_store.sources.opening import SUFFIXES

# Converts a source to a store, calling a function as it goes, and returns the summary.
Convert = Callable[[Path, Path, Progress], dict[str, Any]]


def stores_for(folder: Path, target: Path) -> dict[Path, Path]:
    """Each file's store. Files that differ only in their suffix keep it, as in `run.h5.zarr`."""
    names = [each.relative_to(folder) for each in files_in(folder)]
    stems = Counter(each.with_suffix("") for each in names if each.suffix.lower() in SUFFIXES)
    is_plain = [stems[each.with_suffix("")] == 1 and each.suffix.lower() in SUFFIXES for each in names]
    taken = set(names)
    return {
        folder / name: target
        / f"{name.with_suffix('') if plain and name.with_suffix('') not in taken else name}.zarr"
        for name, plain in zip(names, is_plain)
    }


def sweep(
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
    """A file's part follows from its name, so tasks agree even while new files appear."""
    number, parts = part
    stores = {
        source: store
        for source, store in stores_for(folder, target).items()
        if zlib.crc32(os.fsencode(source.relative_to(folder))) % parts == number % parts
    }
    result: dict[str, list[Any]] = {
        key: [] for key in ("converted", "fresh", "failed", "ignored", "warnings")
    }
    ending: list[BaseException] = []
    making, collect_at = threading.Lock(), 0.0

    def go_on(done: int, total: int) -> None:
        if ending:
            raise ending[0]

    def one(source: Path, store: Path) -> tuple[str, dict[str, Any]]:
        entry: dict[str, Any] = {"source": str(source), "store": str(store)}
        try:
            if not redo and is_fresh(store, source, options):
                return "fresh", entry
            with making, os_errors(store.parent, "create it"):
                store.parent.mkdir(parents=True, exist_ok=True)
            summary = convert(source, store, go_on)
        except (Error, MemoryError) as error:
            if isinstance(error, Foreign) and source.suffix.lower() not in SUFFIXES:
                return "ignored", {"source": str(source)}
            return "failed", entry | {"error": str(error) or f"{source}: out of memory"}
        result["warnings"] += summary["warnings"]
        return "converted", entry | {key: summary[key] for key in ("bytes", "files", "skipped", "described")}

    with ThreadPoolExecutor(jobs, "reshape-store-sweep") as pool:
        try:
            for done, job in enumerate(as_completed([pool.submit(one, *pair) for pair in stores.items()]), 1):
                outcome, entry = job.result()
                result[outcome].append(entry)
                if time.monotonic() >= collect_at:
                    collect_at = _collect()
                if progress:
                    progress(done, len(stores))
        except BaseException as error:
            ending.append(error)
            pool.shutdown(cancel_futures=True)
            raise
    return {key: sorted(entries, key=str) for key, entries in result.items()}


def _collect() -> float:
    """Free the caches of closed sources: they lie in cycles, and are too few objects to start the collector.

    Returns when to do so again, so that it takes a fiftieth of the time.
    """
    started = time.monotonic()
    gc.collect()
    return started + 50 * (time.monotonic() - started)
