"""The command that prints scripts for job scripts and for Slurm's hooks."""

import os
import shlex
from pathlib import Path
from typing import Any

import click

from reshape_store.cli.output import LOCATION, PATH, scratch_option
from reshape_store.cli.staging import (
    content_options,
    listening,
    print_exactly,
    staging_options,
)
from reshape_store.errors import Error, os_errors
from reshape_store.io.location import Location
from reshape_store.io.urls import Url

_paths = click.argument("paths", metavar="PATH...", type=LOCATION, nargs=-1, required=True)


@click.group()
def prologue() -> None:
    """Print a script that stages data when a job starts."""


@prologue.command()
@_paths
@staging_options
def job(**options: Any) -> None:
    """To source in any job script. It exports STAGED."""
    from reshape_store.staging.scripts import job_script

    print_exactly(job_script(_arguments(**options)))


@prologue.command()
@_paths
@staging_options
def task(**options: Any) -> None:
    """For srun --task-prolog. It exports STAGED."""
    from reshape_store.staging.scripts import task_script

    print_exactly(task_script(_arguments(**options)))


@prologue.command("site-prolog")
@scratch_option
def site_prolog(scratch: Path | None) -> None:
    """A site's Prolog, which stages what a job's comment asks for."""
    from reshape_store.staging import scripts

    print_exactly(scripts.site_prolog(_arguments(scratch)))


@prologue.command("site-epilog")
@scratch_option
@click.option(
    "--keep", is_flag=True, help="Leave the copies for the user's next job, until their space is needed."
)
def site_epilog(scratch: Path | None, keep: bool) -> None:
    """A site's Epilog, which releases what a job has staged."""
    from reshape_store.staging import scripts

    print_exactly(scripts.site_epilog(_arguments(scratch, keep=keep)))


@click.command(add_help_option=False)
@_paths
@content_options
def _comment(**options: Any) -> None:
    """Only parses the arguments that a job's comment may give."""


@click.command("on-request", hidden=True)
@scratch_option
@click.argument("folder", type=PATH)
@click.argument("comment")
def on_request(scratch: Path | None, folder: Path, comment: str) -> None:
    """Stage what a job's comment asks for. A site's Prolog starts this as the job's user."""
    from reshape_store.staging.jobs import current_job
    from reshape_store.staging.leases import Holder
    from reshape_store.staging.requests import StageOptions
    from reshape_store.staging.stage import stage_for_holder

    try:
        words = shlex.split(comment)[1:]
    except ValueError as error:
        raise Error(f"the job's comment cannot be read: {error}") from None
    options = _comment.make_context("--comment", words).params
    with os_errors(folder, "enter it"):
        os.chdir(folder)
    stage_options = StageOptions(scratch, options["convert"], options["select"], require=True, this_node=True)
    with listening() as listener:
        # This runs in the background, so its parent is no part of the job.
        stage_for_holder(options["paths"], stage_options, listener, Holder(current_job(), []))


def _arguments(
    scratch: Path | None, paths: tuple[Location, ...] = (), select: tuple[str, ...] = (), **flags: bool
) -> list[str]:
    """The arguments for the command in a script. Paths are absolute, since it may run in any folder."""
    for path in paths:
        if isinstance(path, Url) and path.has_secrets:
            raise Error(
                "a script must not hold its password or query",
                file=path,
                hint="put those in fsspec's settings",
            )
    return [
        *([f"--scratch={scratch.absolute()}"] if scratch else []),
        *(f"--{name}" for name, is_set in flags.items() if is_set),
        *(f"--select={pattern}" for pattern in select),
        *(str(path.absolute()) for path in paths),
    ]
