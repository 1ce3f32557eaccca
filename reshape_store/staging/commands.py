"""Run a user's command on the copies, passing on signals, descriptors and the exit status."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from reshape_store.io.location import Location
from reshape_store.io.urls import Url, located

_FORWARDED_SIGNALS = (
    "SIGTERM",
    "SIGINT",
    "SIGHUP",
    "SIGQUIT",
    "SIGUSR1",
    "SIGUSR2",
    "SIGALRM",
    "SIGXCPU",
    "SIGURG",
)


def swap_arguments(arguments: Sequence[str], copies: Mapping[Location, Path]) -> list[str]:
    """Replace each argument that names a source, alone or after an equals sign, with the path of its copy."""
    by_source = {_canonical(source): str(copy) for source, copy in copies.items()}

    def swap(argument: str) -> str:
        option, equals, value = argument.partition("=")
        for before, path in (("", argument), (option + equals, value)):
            if path and (copy := by_source.get(_canonical(located(os.path.expanduser(path))))):  # noqa: PTH111
                return before + copy + ("/" if path.endswith("/") else "")
        return argument

    return list(map(swap, arguments))


def _canonical(path: Location) -> str:
    return path.text.rstrip("/") if isinstance(path, Url) else str(path.resolve())


def run_command(command: Sequence[str], variables: Mapping[str, str], leases: Iterable[int]) -> int:
    """Run a command, and return its exit status as a shell would. It inherits the descriptors `leases`.

    The signal handlers stay afterwards, so that a late signal does not cut the cleaning up short.
    """
    children: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def forward(number: int, frame: object) -> None:
        if not children:
            early.append(number)
        elif not (number in (signal.SIGINT, signal.SIGQUIT) and _is_in_foreground()):
            children[0].send_signal(number)

    for name in _FORWARDED_SIGNALS:
        # A signal that is ignored, as under nohup, must stay ignored for the command.
        if signal.getsignal(signal.Signals[name]) != signal.SIG_IGN:
            signal.signal(signal.Signals[name], forward)
    # If we are killed, the command still holds the leases.
    for descriptor in leases:
        os.set_inheritable(descriptor, True)
    # MPI launchers and shells pass on more descriptors than the usual three.
    children.append(subprocess.Popen(command, env={**os.environ, **variables}, close_fds=False))
    for number in early:
        children[0].send_signal(number)
    status = children[0].wait()
    return status if status >= 0 else 128 - status


def _is_in_foreground() -> bool:
    """Whether we are in a terminal's foreground, so that Ctrl-C has reached the command already.

    Many programs abort without cleaning up if it comes a second time.
    """
    with contextlib.suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
