"""Run a user's command on the copies, as if we were not in between."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from reshape_store.io.location import Location
from reshape_store.io.urls import Url, located

_PASSED_ON = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU", "SIGURG")


def swapped(arguments: Sequence[str], copies: Mapping[Location, Path]) -> list[str]:
    """Each argument that names a source, alone or after an equals sign, names its copy instead."""
    by_place = {_place(source): str(copy) for source, copy in copies.items()}

    def swap(argument: str) -> str:
        option, equals, value = argument.partition("=")
        for before, path in (("", argument), (option + equals, value)):
            if path and (copy := by_place.get(_place(located(os.path.expanduser(path))))):  # noqa: PTH111
                return before + copy + "/" * path.endswith("/")
        return argument

    return list(map(swap, arguments))


def _place(path: Location) -> str:
    return path.text.rstrip("/") if isinstance(path, Url) else str(path.resolve())


def run_command(command: Sequence[str], variables: Mapping[str, str], leases: Iterable[int]) -> int:
    """Returns the exit status as a shell would give it.

    The signal handlers stay afterwards, so that a late signal does not cut the cleaning up short.
    """
    children: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        if not children:
            early.append(number)
        elif not (number in (signal.SIGINT, signal.SIGQUIT) and _has_terminal()):
            children[0].send_signal(number)

    for name in _PASSED_ON:
        # One that nohup has turned off must stay off for the command.
        if signal.getsignal(signal.Signals[name]) != signal.SIG_IGN:
            signal.signal(signal.Signals[name], pass_on)
    # If we are killed, the command still holds the leases.
    for descriptor in leases:
        os.set_inheritable(descriptor, True)
    # MPI launchers and shells hand over more descriptors than the usual three.
    children.append(subprocess.Popen(command, env={**os.environ, **variables}, close_fds=False))
    for number in early:
        children[0].send_signal(number)
    status = children[0].wait()
    return status if status >= 0 else 128 - status


def _has_terminal() -> bool:
    """If so, Ctrl-C has reached the command already, and many take a second one as an order to abort."""
    with contextlib.suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
