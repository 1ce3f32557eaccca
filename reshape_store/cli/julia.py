"""The command that finds the Julia package."""

import os

import click


@click.command("julia-path")
def julia_path() -> None:
    """Print the folder of the Julia package ReshapeStore.

    Install it with: julia -e 'using Pkg; Pkg.develop(path=ARGS[1])' "$(reshape-store julia-path)"
    """
    from reshape_store.julia_check.package import package_folder

    click.echo(os.fsencode(package_folder()))
