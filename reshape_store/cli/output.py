"""What the commands share: results on standard output, progress and messages on standard error."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from reshape_store.api.arguments import as_path, parse_location
from reshape_store.display import printable
from reshape_store.errors import Error
from reshape_store.system.limits import parse_size

_MAX_LINES = 20


class _Path(click.Path):
    """A local path. It is checked as text, since a Path cannot tell "" from "." or ./~ from ~."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return as_path(value)


class _Location(click.Path):
    """A path or a URL."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return parse_location(value)


PATH = _Path()
LOCATION = _Location()


def size(text: str) -> int:
    try:
        return parse_size(str(text))
    except Error as error:
        raise click.BadParameter(str(error)) from None


# Click shows the function's name in the help.
SIZE = size

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
memory_option = click.option("--memory", type=SIZE, help="The most memory to use, such as 512MB.")
select_option = click.option(
    "--select", metavar="PATH", multiple=True, help="Take only this; * and ? are wildcards."
)
scratch_option = click.option(
    "--scratch",
    type=PATH,
    metavar="DIR",
    help="A local folder.  [default: RESHAPE_STORE_SCRATCH, the scheduler's, or /tmp]",
)


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that decide a conversion's plan."""
    layouts = "auto is dense where all rows have one shape, else csr."
    for option in (
        click.option("--exclude", metavar="PATH", multiple=True, help="Leave this out. May be repeated."),
        select_option,
        click.option("--layout", type=click.Choice(["auto", "csr", "padded"]), default="auto", help=layouts),
    ):
        command = option(command)
    return command


def print_json(result: Any) -> None:
    click.echo(json.dumps(result, indent=2, allow_nan=False))


def echo(line: str) -> None:
    """Print a line of the result on standard output, with control characters escaped."""
    click.echo(printable(line))


def echo_some(lines: Sequence[str]) -> None:
    """Print the first lines of a list that may be long."""
    for line in lines[:_MAX_LINES]:
        echo(line)
    if len(lines) > _MAX_LINES:
        echo(f"... and {len(lines) - _MAX_LINES:,} more; --json lists them all")


def say(message: str) -> None:
    """Print a message on standard error, with control characters escaped."""
    click.echo(printable(message), err=True)


@contextmanager
def progress_bar(label: str, unit: str = "B") -> Iterator[Callable[[int, int], None] | None]:
    """Yield a function to call with the bytes done and the bytes in all; None without a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    with tqdm(
        desc=printable(label), unit=unit, unit_scale=unit == "B", leave=False, dynamic_ncols=True
    ) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show
