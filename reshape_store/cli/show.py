"""The command that prints values."""

import shutil

import click

from reshape_store.cli.output import LOCATION, echo
from reshape_store.io.location import Location


@click.command()
@click.argument("store", type=LOCATION)
@click.argument("path", default="")
@click.option("--rows", "-n", type=click.IntRange(min=1), default=5, show_default=True, help="How many rows.")
def show(store: Location, path: str, rows: int) -> None:
    """Print the first rows of each variable in STORE, or of those at PATH.

    STORE may also be a source.
    """
    from reshape_store.columns import preview
    from reshape_store.columns.column import Column
    from reshape_store.columns.records import Keyed
    from reshape_store.errors import system_errors
    from reshape_store.pipeline.head import variables_at

    with system_errors():
        # One row more tells whether any are left out.
        for name, node in variables_at(store, path, rows + 1):
            if isinstance(node, Column) and node.source_shape == ():
                echo(f"{name} = {preview.first_values(node)}")
            elif isinstance(node, Column | Keyed):
                echo(f"{name or '/'}:")
                table = preview.text_rows(node, rows, shutil.get_terminal_size().columns - 2)
                for line in table.splitlines() or ["no rows"]:
                    echo(f"  {line}")
            else:
                echo(f"{name}: {node.type_name}")
