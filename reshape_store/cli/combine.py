"""The command that makes one table of many files."""

import warnings
from pathlib import Path
from typing import Any

import click

from reshape_store import display
from reshape_store.cli.output import (
    LOCATION,
    PATH,
    echo,
    echo_some,
    json_option,
    print_json,
    progress_bar,
    say,
)
from reshape_store.cli.stores import (
    conversion_options,
    dask_client,
    parse_part,
    show_contents,
    size_and_files,
)
from reshape_store.cli.sweeps import exit_if_failed, outcome_counts
from reshape_store.io.location import Location


@click.command()
@click.argument("sources", metavar="SOURCE...", type=PATH, nargs=-1, required=True)
@click.argument("destination", type=LOCATION)
@click.option("--concat", is_flag=True, help="Join the files' rows end to end, for data saved in pieces.")
@conversion_options
@click.option("--overwrite", is_flag=True, help="Start afresh, and drop the rows of files that are gone.")
@click.option("--part", metavar="I/N", callback=parse_part, help="Take one of N shares, for a job array.")
@click.option("--scheduler", metavar="ADDRESS", help="Read on a Dask cluster: its address or scheduler file.")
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
    exit_if_failed(result)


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
        echo_some(lines)
    echo(f"Files: {outcome_counts(result, 'added', 'replaced')}")
    if result["files"]:
        echo(f"{result['store']} holds {display.counted(result['rows'], 'file')}: {size_and_files(result)}")
