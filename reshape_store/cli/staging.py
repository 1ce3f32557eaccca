"""The commands that put data on node-local scratch."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from reshape_store import display
from reshape_store.cli.output import (
    LOCATION,
    echo,
    json_option,
    print_json,
    progress_bar,
    say,
    scratch_option,
)
from reshape_store.io.location import Location

if TYPE_CHECKING:
    from reshape_store.staging.requests import Listener

Command = Callable[..., None]

_this_node = click.option("--this-node", is_flag=True, help="Leave out the job's other nodes.")
_keep = click.option(
    "--keep", is_flag=True, help="Leave the copies for the next job, until their space is needed."
)


def content_options(command: Command) -> Command:
    """The options that decide what a copy holds."""
    for option in (
        click.option(
            "--select", metavar="PATH", multiple=True, help="Take only this variable; * and ? are wildcards."
        ),
        click.option("--convert", is_flag=True, help="Stage an uncompressed store, converting if need be."),
    ):
        command = option(command)
    return command


def staging_options(command: Command) -> Command:
    require = click.option("--require", is_flag=True, help="Fail, rather than fall back on a shared path.")
    return scratch_option(content_options(require(command)))


@contextmanager
def listening() -> Iterator["Listener"]:
    """Yield a listener that shows warnings and a progress bar on standard error."""
    from reshape_store.staging.requests import Listener

    bars: list[Callable[[int, int], None] | None] = []
    with ExitStack() as stack:

        def progress(done: int, total: int) -> None:
            # A copy that is there already should not wait for the bar's library to load.
            if not bars:
                bars.append(stack.enter_context(progress_bar("Staging")))
            if bars[0]:
                bars[0](done, total)

        yield Listener(lambda message: say(f"Warning: {message}"), say, progress)


@click.command()
@click.argument("paths", metavar="PATH...", type=LOCATION, nargs=-1, required=True)
@staging_options
@_this_node
@click.option(
    "--format",
    "form",
    type=click.Choice(["path", "sh", "task-prolog", "json"]),
    default="path",
    help="sh and task-prolog export STAGED, and STAGED_1, STAGED_2, ...",
)
def stage(paths: tuple[Location, ...], form: str, **options: Any) -> None:
    """Copy files or stores to node-local scratch, and print where they are.

    A node has one copy for all your jobs. It is held until this job ends, or outside a job until the
    calling process does. With no space or no local disk, the original path is printed, with a warning.
    """
    from reshape_store.staging.leases import Holder
    from reshape_store.staging.requests import StageOptions
    from reshape_store.staging.stage import stage_for_holder

    with listening() as listener:
        results = stage_for_holder(paths, StageOptions(**options), listener, Holder.of_command(readers=True))
    if form == "json":
        print_json(
            [
                {
                    "source": str(each.source),
                    "path": str(each.path),
                    "staged": each.copy is not None,
                    "reused": each.copy is not None and not each.copy.is_new,
                }
                for each in results
            ]
        )
    elif form == "path":
        print_exactly("".join(f"{each.path}\n" for each in results))
    else:
        from reshape_store.staging import scripts

        exports = scripts.shell_exports if form == "sh" else scripts.task_exports
        print_exactly("".join(f"{line}\n" for line in exports([each.path for each in results])))


@click.command()
@scratch_option
@json_option
def staged(scratch: Path | None, as_json: bool) -> None:
    """List your copies on this node, and who holds them."""
    from reshape_store.staging.copies import list_copies, list_rescued

    copies = list_copies(scratch)
    for folder in list_rescued(scratch):
        say(f"Warning: {folder} holds files that a job wrote into a copy. Move or delete them")
    if as_json:
        print_json(copies)
        return
    for each in copies:
        flags = " --convert" if each["convert"] else ""
        flags += "".join(f" --select {display.shell_word(pattern)}" for pattern in each["select"])
        echo(each["source"] + flags)
        echo(f"  {each['path']}")
        echo(f"  {display.size(each['bytes'])}{'' if each['whole'] else ', unfinished'}, {_holders(each)}")
    if not copies:
        say("Nothing is staged on this node.")


@click.command()
@click.argument("paths", metavar="[PATH]...", type=LOCATION, nargs=-1)
@scratch_option
@click.option("--all", "unused", is_flag=True, help="Also remove every copy that nobody holds.")
@_keep
@_this_node
def release(paths: tuple[Location, ...], scratch: Path | None, **options: bool) -> None:
    """End your leases on copies, and remove those that nobody else holds.

    PATH is a source or a copy. The default is all that this job or shell has staged.
    """
    from reshape_store.staging import stage as staging

    if options["unused"] and (paths or options["keep"]):
        raise click.UsageError("--all takes neither a PATH nor --keep")
    results = staging.release(paths, scratch, **options)
    for each in results:
        if each["removed"]:
            say(f"Removed the copy of {each['source']} ({display.size(each['bytes'])})")
        else:
            say(f"Left the copy of {each['source']}: {_holders(each)}")
        if each["rescued"]:
            say(f"Warning: {staging.rescue_warning(each['path'], each['rescued'])}")
    if not results:
        say("Nothing to release. `reshape-store staged` lists the copies on this node.")


class _WithCommand(click.Command):
    """Takes the arguments after `--` as `command`. Click itself would take them as more paths."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["command"] = args[end + 1 :]
        return rest


@click.command(cls=_WithCommand)
@click.argument("paths", metavar="PATH... -- COMMAND...", type=LOCATION, nargs=-1, required=True)
@staging_options
@_keep
@_this_node
def run(paths: tuple[Location, ...], command: list[str], keep: bool, **options: Any) -> None:
    """Stage data, run COMMAND on the copies, and clean up.

    Each argument that names a PATH is swapped for its copy. Signals and the exit status are passed on.
    Copies are read-only. If COMMAND succeeds but has written into one, the exit status is 1.
    """
    import shutil

    from reshape_store.staging import commands, scripts
    from reshape_store.staging import stage as staging
    from reshape_store.staging.leases import ProcessLeases
    from reshape_store.staging.requests import StageOptions

    if not command:
        raise click.UsageError("give the paths, then -- and a command")
    if not shutil.which(command[0]) and not os.path.lexists(command[0]):
        say(f"Error: {command[0]}: command not found")
        sys.exit(127)
    with ExitStack() as stack:
        leases = stack.enter_context(ProcessLeases())
        with listening() as listener:
            results = stack.enter_context(
                staging.staged(paths, StageOptions(**options), listener, leases, keep=keep)
            )
        copies = {each.source: each.path for each in results if each.path != each.source.absolute().local}
        arguments = commands.swap_arguments(command[1:], copies)
        for number, (old, new) in enumerate(zip(command[1:], arguments), 1):
            if new != old:
                say(f"Swapped argument {number}, {_without_secrets(old)}, for {display.shell_word(new)}")
        try:
            variables = scripts.variables([each.path for each in results])
            status = commands.run_command([command[0], *arguments], variables, leases.descriptors)
        except OSError as error:
            say(f"Error: {command[0]}: cannot run it: {error.strerror}")
            status = 127 if isinstance(error, FileNotFoundError) else 126
        for each in results:
            if each.copy and (written := each.copy.written_files()):
                files = f"{written[0]}{' and other files were' if len(written) > 1 else ' was'}"
                say(f"Error: {files} written to this node's scratch, so {each.source} is not updated")
                status = status or 1
    sys.exit(status)


@click.command("on-node", hidden=True)
@click.argument("message")
def on_node(message: str) -> None:
    """Handle a message from another node of the job. srun starts this on every node."""
    from reshape_store.staging.nodes import handle_message
    from reshape_store.staging.srun import REPLY_PREFIX

    click.echo(REPLY_PREFIX + json.dumps(handle_message(json.loads(message))))


def print_exactly(text: str) -> None:
    """Print text for a program to read. A path in it keeps its bytes, whatever the locale."""
    click.echo(os.fsencode(text), nl=False)


def _without_secrets(argument: str) -> str:
    """An argument as it may be shown. A URL in it may hold a password or a token."""
    return "a URL" if "://" in argument else display.shell_word(argument)


def _holders(copy: dict[str, Any]) -> str:
    names = (
        f"job {each['job']}" if each["job"] else f"process {each['pid'] or '?'}" for each in copy["leases"]
    )
    return f"held by {', '.join(dict.fromkeys(names))}" if copy["leases"] else "not held"
