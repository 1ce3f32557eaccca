"""The command that writes a store as a file of another format."""

from pathlib import Path
from typing import Any

import click

from reshape_store import display
from reshape_store.cli.output import (
    LOCATION,
    PATH,
    echo,
    json_option,
    memory_option,
    print_json,
    progress_bar,
    say,
    select_option,
)
from reshape_store.io.location import Location


@click.command()
@click.argument("store", type=LOCATION)
@click.argument("file", type=PATH)
@select_option
@memory_option
@click.option("--overwrite", is_flag=True, help="Replace FILE, once the new one is whole.")
@json_option
def export(store: Location, file: Path, as_json: bool, **options: Any) -> None:
    """Write STORE in the format that FILE's suffix names.

    The suffixes are .h5, .h5ad, .mat, .parquet, .arrow, .npz and .jld2.
    """
    from reshape_store.api import exporting

    with progress_bar(file.name) as progress:
        result = exporting.export(store, file, progress=progress, **options)
    for warning in result["warnings"]:
        say(f"Warning: {warning}")
    if as_json:
        print_json(result)
    else:
        echo(f"Wrote {result['file']}: {display.size(result['bytes'])}, in {result['seconds']:.2f} s")
