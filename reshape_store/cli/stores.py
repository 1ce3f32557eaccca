"""The commands that write, show and check a store."""

import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import click

from reshape_store import display
from reshape_store.api.arguments import as_path
from reshape_store.cli.headerless import headerless_options
from reshape_store.cli.output import (
    LOCATION,
    echo,
    echo_some,
    json_option,
    memory_option,
    print_json,
    progress_bar,
    say,
    scratch_option,
    selection_options,
)
from reshape_store.io.location import Location

_MAX_LISTED = 5


def _parse_number(context: click.Context, parameter: click.Parameter, text: str | None) -> complex | None:
    for number_type in (int, float, complex):
        try:
            return None if text is None else number_type(text)
        except ValueError:
            continue
    raise click.BadParameter(f"{text!r} is not a number")


def parse_part(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> tuple[int, int] | None:
    """Parse I/N. Job arrays count from 0 or from 1, so I may be from 0 to N, and N means the same as 0."""
    if text is None:
        return None
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not found or int(found[2]) == 0 or int(found[1]) > int(found[2]):
        raise click.BadParameter(f"{text!r} is not I/N, with I from 1 to N or from 0 to N-1")
    return int(found[1]), int(found[2])


def conversion_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that `convert` and `combine` share."""
    options = (
        selection_options,
        headerless_options,
        click.option(
            "--fill",
            metavar="VALUE",
            callback=_parse_number,
            help="What pads rows.  [default: NaN for floats, else 0]",
        ),
        click.option(
            "--transpose", metavar="PATH", multiple=True, help="Swap this matrix's axes. May be repeated."
        ),
        click.option(
            "--compress",
            type=click.Choice(["none", "zstd"]),
            default="none",
            help="zstd is smaller, but slower to read.",
        ),
        click.option("--skip-unreadable", is_flag=True, help="Leave out and list what cannot be read."),
        memory_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.argument("source", type=LOCATION)
@click.argument("destination", type=LOCATION, required=False)
@conversion_options
@click.option(
    "--stage",
    type=click.Choice(["auto", "always", "never"]),
    default="auto",
    help="Read from a copy on local scratch. auto does where that saves network reads.",
)
@scratch_option
@click.option("--overwrite", is_flag=True, help="Replace a store, once the new one is whole.")
@click.option("--append", is_flag=True, help="Add the rows of SOURCE to the store DESTINATION.")
@click.option("--resume", is_flag=True, help="Continue from where the same command was killed.")
@click.option("--each", is_flag=True, help="SOURCE is a tree: make one store for each new or changed file.")
@click.option(
    "--part", metavar="I/N", callback=parse_part, help="With --each, take one of N shares, for a job array."
)
@click.option("--scheduler", metavar="ADDRESS", help="Work on a Dask cluster: its address or scheduler file.")
@json_option
def convert(
    source: Location,
    destination: Location | None,
    as_json: bool,
    append: bool,
    each: bool,
    part: tuple[int, int] | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Rewrite SOURCE as a Zarr store.

    DESTINATION defaults to the source's name with .zarr, beside it.
    """
    if options["fill"] is not None and options["layout"] != "padded":
        raise click.UsageError("--fill needs --layout padded")
    if scheduler is not None and (each or options["resume"]):
        raise click.UsageError(f"--scheduler cannot be used with --{'each' if each else 'resume'}")
    if each and append:
        raise click.UsageError("--each cannot be used with --append")
    if each:
        from reshape_store.cli.sweeps import convert_each

        convert_each(source, as_path(destination) if destination else None, part or (0, 1), as_json, options)
        return
    if part:
        raise click.UsageError("--part needs --each")
    from reshape_store.api import converting

    with dask_client(scheduler) as client, progress_bar(source.name) as progress:
        result = converting.convert(
            source, destination, append=append, progress=progress, client=client, **options
        )
    if (choice := result["staging"])["staged"] or choice["network"]:
        where = "from a copy on scratch" if choice["staged"] else "in place"
        say(f"Read {source} {where}: {choice['reason']}")
    for warning in result["warnings"]:
        say(f"Warning: {warning}")
    if as_json:
        print_json(result)
        return
    show_contents(result)
    echo(f"Wrote {result['store']}: {size_and_files(result)}, in {result['seconds']:.2f} s")


@click.command()
@click.argument("store", type=LOCATION)
@json_option
def info(store: Location, as_json: bool) -> None:
    """Show what STORE holds."""
    from reshape_store.api import reading

    result = reading.info(store)
    if as_json:
        print_json(result)
        return
    compression = ", zstd" if result["options"].get("compress") == "zstd" else ""
    echo(f"{result['store']}: {size_and_files(result)}{compression}")
    if source := result["source"]:
        echo(f"From {source['path']} ({source['format']}, {display.size(source['size'])})")
    if result["source_changed"]:
        echo("The source has changed since; convert it again with --overwrite")
    show_contents(result, everything=True)


@click.command()
@click.argument("store", type=LOCATION)
@click.option("--source", type=LOCATION, help="Also compare every value with this source.")
@click.option("--partial", is_flag=True, help="Accept a store that holds only a part of the source.")
@click.option("--with-julia", is_flag=True, help="Have JLD2.jl load the source too, as an independent check.")
@json_option
def verify(store: Location, source: Location | None, partial: bool, with_julia: bool, as_json: bool) -> None:
    """Check STORE's sizes, checksums and metadata.

    With --source, the exit status is 0 only if the store holds all of the source, and 3 if what it holds is
    equal but something is left out.
    """
    if with_julia and not source:
        raise click.UsageError("--with-julia needs --source")
    from reshape_store.api import verifying

    with progress_bar(store.name) as progress:
        result = verifying.verify(store, source, partial=True, with_julia=with_julia, progress=progress)
    if as_json:
        print_json(result)
    else:
        _show_verified(result)
    if result.get("left_out") and not partial:
        say(f"{result['store']} does not hold all of {result['source']}; --partial accepts that")
        sys.exit(3)


def _show_verified(result: dict[str, Any]) -> None:
    echo(f"{result['store']} is whole: {size_and_files(result)}")
    if not result["source"]:
        return
    echo(f"Every value in it equals {result['source']}")
    if "jld2_version" in result:
        echo(f"JLD2.jl {result['jld2_version']} loads the same values")
    if not (left_out := result["left_out"]):
        echo("It holds all of the source")
        return
    chosen = [f" --{key} {display.shell_word(each)}" for key in ("select", "exclude") for each in result[key]]
    echo(f"It holds only a part of the source:{''.join(chosen)}")
    echo_some([f"Left out {line}" for line in left_out])


def dask_client(scheduler: str | None) -> AbstractContextManager[Any]:
    if scheduler is None:
        return nullcontext()
    from reshape_store.distributed.cluster import connected

    return connected(scheduler, say)


def show_contents(result: dict[str, Any], everything: bool = False) -> None:
    from reshape_store.columns.formatting import variable_table

    entries = result["variables"]
    click.echo(variable_table(entries, None) if everything else variable_table(entries))
    _show_losses(result)


def _show_losses(result: dict[str, Any]) -> None:
    if described := result["described"]:
        echo(f"Dead links or objects with no array form are only described in these {len(described):,}:")
        for path in described[:_MAX_LISTED]:
            echo(f"  {path}")
        if len(described) > _MAX_LISTED:
            echo("  ... --json lists them all")
    for each in result["skipped"]:
        echo(f"Left out {each['path']}: {each['cause']}")


def size_and_files(result: dict[str, Any]) -> str:
    return f"{display.size(result['bytes'])} in {display.counted(result['files'], 'file')}"
