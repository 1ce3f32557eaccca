"""`convert --each`, which converts every new or changed file of a tree."""

import gc
import sys
import time
from pathlib import Path
from typing import Any

import click

from reshape_store.cli.output import echo, print_json, progress_bar, say
from reshape_store.io.location import Location

_OUTCOMES = {"fresh": "up to date", "ignored": "of no known format"}


def outcome_counts(result: dict[str, Any], *done: str) -> str:
    """How many files had each outcome. `done` are the keys of those that were read."""
    keys = [key for key in (*done, "fresh", "failed", "ignored") if result[key] or key == done[0]]
    counts = ", ".join(f"{len(result[key]):,} {_OUTCOMES.get(key, key)}" for key in keys)
    return f"{counts}, in {result['seconds']:.2f} s"


def exit_if_failed(result: dict[str, Any]) -> None:
    for each in result["failed"]:
        say(f"Error: {each['error']}")
    if result["failed"]:
        sys.exit(1)


def convert_each(
    source: Location, destination: Path | None, part: tuple[int, int], as_json: bool, options: dict[str, Any]
) -> None:
    if destination is None:
        raise click.UsageError("--each needs a DESTINATION, which may be the source's own folder")
    from reshape_store.api import converting

    next_collection = 0.0

    def progress(done: int, total: int) -> None:
        nonlocal next_collection
        # Closed sources lie in reference cycles, and gc.set_threshold in __init__.py makes collections rare.
        # Collecting takes at most a fiftieth of the time.
        if (started := time.monotonic()) >= next_collection:
            gc.collect()
            next_collection = started + 50 * (time.monotonic() - started)
        if show_progress:
            show_progress(done, total)

    with progress_bar(source.name, unit="file") as show_progress:
        result = converting.convert_each(source, destination, part=part, progress=progress, **options)
    for warning in result["warnings"]:
        say(f"Warning: {warning}")
    for each in result["orphaned"]:
        say(f"Warning: {each['store']} is kept, but not updated: its source {each['source']} {each['cause']}")
    if as_json:
        print_json(result)
    else:
        for each in result["converted"]:
            for skipped in each["skipped"]:
                echo(f"{each['source']}: left out {skipped['path']}: {skipped['cause']}")
        echo(outcome_counts(result, "converted"))
    exit_if_failed(result)
