"""The command line: arguments and display only.

Only the module of the command that runs is imported. Commands import the API inside their functions, so that
`--help` loads no NumPy.
"""

import errno
import gc
import importlib
import os
import signal
import sys
from typing import Any, NoReturn

import click

from reshape_store import spelling
from reshape_store.cli.verbose import verbose_option
from reshape_store.display import printable
from reshape_store.errors import Error
from reshape_store.io.ending import end
from reshape_store.system.collector import RARE_THRESHOLD
from reshape_store.system.limits import tune_allocation

_RECURSION_LIMIT = 2500
# The module of each command. Its function there has the command's name, with _ for -.
_MODULES = {
    "analyze": "analyze",
    "bench": "bench",
    "combine": "combine",
    "convert": "stores",
    "export": "export",
    "info": "stores",
    "julia-path": "julia",
    "on-node": "staging",
    "on-request": "prologue",
    "prologue": "prologue",
    "release": "staging",
    "run": "staging",
    "show": "show",
    "stage": "staging",
    "staged": "staging",
    "verify": "stores",
}
_WITHOUT_VERBOSE = ("julia-path", "on-request", "prologue")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For an unknown name all are added, since click suggests the nearest one of those.
        for name in ({cmd_name} if cmd_name in _MODULES else _MODULES.keys()) - self.commands.keys():
            module = importlib.import_module(f"{__name__}.{_MODULES[name]}")
            command = getattr(module, name.replace("-", "_"))
            self.add_command(command if name in _WITHOUT_VERBOSE else verbose_option(command))
        return self.commands.get(cmd_name)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Report a failed system call that has no message of its own, such as a print to a full disk."""
        try:
            with spelling.spelled_for(command_line=True):
                return super().main(*args, **kwargs)
        except OSError as error:
            if "--traceback" in sys.argv[1:3]:
                raise
            try:
                sys.stdout.flush()
            except OSError:
                # Python would try the unwritten output again as it exits.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            where = error.filename or ("cannot write the output" if is_full else "a system call failed")
            click.ClickException(printable(f"{where}: {error.strerror or error}")).show()
            sys.exit(1)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (Error, MemoryError, KeyboardInterrupt) as error:
            if ctx.params["traceback"]:
                raise
            if isinstance(error, KeyboardInterrupt):
                sys.exit(128 + signal.SIGINT)
            raise click.ClickException(str(error) or "out of memory") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--traceback", is_flag=True, help="Show Python's traceback with an error.")
@verbose_option
@click.version_option(package_name="reshape-store")
@click.pass_context
def commands(context: click.Context, traceback: bool) -> None:
    """Rewrite vectors of vectors and other pointer-heavy data as contiguous Zarr arrays."""
    # We do no linear algebra, and a thread for each core of a node costs start-up time and address space.
    # `run` is left alone, since it passes its environment on to the user's own program.
    if context.invoked_subcommand != "run":
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _terminate(number: int, frame: object) -> NoReturn:
    end(KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number))


def main() -> None:
    # A scheduler ends a job with SIGTERM. Exiting through Python lets partial output be removed.
    signal.signal(signal.SIGTERM, _terminate)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _terminate)
    # Imports make many objects and no garbage; collecting among them is a tenth of a short run.
    gc.set_threshold(RARE_THRESHOLD)
    # A source may be nested 100 references deep, and each level takes up to 25 frames to decode.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    tune_allocation()
    try:
        commands(prog_name="reshape-store")
    finally:
        gc.freeze()  # This spares a last collection as Python exits.
