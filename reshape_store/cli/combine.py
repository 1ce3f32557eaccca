"""The command that makes one table of many files."""

import sys
import warnings
from pathlib import Path
from typing import Any

import click

from reshape_store import display
from reshape_store.cli.headerless import headerless_options
from reshape_store.cli.output import (
    LOCATION,
    PATH,
    SIZE,
    echo,
    json_option,
    print_json,
    progress_bar,
    say,
    selection_options,
)
from reshape_store.cli.stores import dask_client, show_contents, size_and_files, storage_options
from reshape_store.cli.sweeps import parse_part
from reshape_store.io.location import Location

_MAX_LISTED = 20
_OUTCOMES = {
    "added": "added",
    "replaced": "replaced",
    "fresh": "up to date",
    "failed": "failed",
    "ignored": "of no known format",
}


@click.command()
@click.argument("sources", metavar="SOURCE...", type=PATH, nargs=-1, required=True)
@click.argument("destination", type=LOCATION)
@click.option("--concat", is_flag=True, help="Join the files' rows end to end, for data saved in pieces.")
@selection_options
@headerless_options
@storage_options
@click.option("--memory", type=SIZE, help="The most memory to use, such as 512MB.")
@click.option("--overwrite", is_flag=True, help="Start afresh, and drop the rows of files that are gone.")
@click.option("--part", metavar="I/N", callback=parse_part, help="Take one of N shares, for a job array.")
@click.option("--scheduler", metavar="ADDRESS", help="Read on a Dask cluster: its address or scheduler file.")
@click.option("--skip-unreadable", is_flag=True, help="Leave out and list objects that cannot be read.")
@json_option
def combine(
    sources: tuple[Path, ...],
    destination: Location,
    as_json: bool,
    part: tuple[int, int] | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Make one table of many files, with a row for each.

    A SOURCE is a folder, a file, a pattern or a combined store. Run again, it reads only the files that are
    new or changed, and keeps the rows of those that are gone.
    """
    from reshape_store.api import combining

    with dask_client(scheduler) as client, progress_bar(destination.name, unit="file") as progress:
        # Every failure is listed below.
        warnings.filterwarnings("ignore", r"\S+ files? could not be combined")
        result = combining.combine(
            sources, destination, part=part or (0, 1), progress=progress, client=client, **options
        )
    for warning in result["warnings"]:
        say(f"Warning: {warning}")
    if as_json:
        print_json(result)
    else:
        _show(result)
    for each in result["failed"]:
        say(f"Error: {each['error']}")
    if result["failed"]:
        sys.exit(1)


def _show(result: dict[str, Any]) -> None:
    if result["files"]:
        show_contents(result)
    notes = [
        [f"The variable {name} is stored as {stored}" for name, stored in result["renamed"].items()],
        [
            f"{name} is lacking in {display.counted(count, 'file')}"
            for name, count in result["lacking"].items()
        ],
        [f"{name} has values of several types, and is a union" for name in result["unions"]],
        [f"Replaced the rows of {name}, which has changed" for name in result["replaced"]],
    ]
    for lines in notes:
        for line in lines[:_MAX_LISTED]:
            echo(line)
        if len(lines) > _MAX_LISTED:
            echo(f"... and {len(lines) - _MAX_LISTED:,} more; --json lists them all")
    counts = [
        f"{len(result[key]):,} {word}" for key, word in _OUTCOMES.items() if result[key] or key == "added"
    ]
    echo(f"Files: {', '.join(counts)}, in {result['seconds']:.2f} s")
    if result["files"]:
        echo(f"{result['store']} holds {display.counted(result['rows'], 'file')}: {size_and_files(result)}")
