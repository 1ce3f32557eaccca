"""Which processes a command works for, and whether they still run."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_PROC = Path("/proc")
# The kernel's flag for a process that was forked and has run no new program, such as a subshell.
_FORKED = 0x40


class Process(NamedTuple):
    pid: int
    started: int  # Tells it from a later process with the same id.


class _Status(NamedTuple):
    process: Process
    parent: int
    is_forked: bool


def own() -> Process:
    status = _status(os.getpid())
    assert status
    return status.process


def is_running(process: Process) -> bool:
    status = _status(process.pid)
    return status is not None and status.process == process


def callers(*, readers: bool) -> list[Process]:
    """This process, then its ancestors up to the first that is not a subshell or a wrapper.

    Subshells and wrappers such as `timeout` end with us, and the shell above them uses our answer.
    With `readers`, a process that only passes our output on through a pipe counts as a wrapper too.
    """
    found: list[Process] = []
    status, output = _status(os.getpid()), _link("self/fd/1")
    is_piped = readers and output.startswith(("pipe:", "socket:"))
    arguments = os.fsencode(" ".join(sys.argv[1:]))
    while status:
        found.append(status.process)
        pid = status.process.pid
        is_wrapper = _read(f"{pid}/cmdline").replace(b"\0", b" ").rstrip().endswith(arguments)
        if len(found) > 1 and not (
            status.is_forked or is_wrapper or (is_piped and _link(f"{pid}/fd/1") == output)
        ):
            break
        status = _status(os.getppid() if len(found) == 1 else status.parent)
    return found


def lineage() -> Iterator[tuple[int, str]]:
    """The id and the command line of this process, then of each ancestor that can be seen."""
    status = _status(os.getpid())
    while status:
        yield status.process.pid, os.fsdecode(_read(f"{status.process.pid}/cmdline"))
        status = _status(status.parent) if status.parent else None


def environment(pid: int) -> dict[str, str]:
    """The variables that a process was started with."""
    settings = (each.partition("=") for each in os.fsdecode(_read(f"{pid}/environ")).split("\0"))
    return {name: value for name, _, value in settings}


def environments(names: tuple[str, ...]) -> set[tuple[str, str]]:
    """The values that these variables have in the user's processes."""
    return {(name, found[name]) for _, found in _environments() for name in names if name in found}


def started_with(settings: Mapping[str, str], arguments: Sequence[str]) -> list[Process]:
    """The user's processes that have these variables, and these arguments in a row."""
    wanted = os.fsencode("\0".join(["", *arguments, ""]))
    return [
        status.process
        for pid, found in _environments()
        if settings.items() <= found.items()
        and wanted in _read(f"{pid}/cmdline")
        and (status := _status(pid))
    ]


def _environments() -> Iterator[tuple[int, dict[str, str]]]:
    """The id and the variables of each of the user's processes."""
    for pid in filter(str.isdecimal, os.listdir(_PROC) if _PROC.exists() else ()):  # noqa: PTH208
        with contextlib.suppress(OSError):
            if (_PROC / pid).stat().st_uid == os.geteuid():
                yield int(pid), environment(int(pid))


@functools.cache
def boot() -> str:
    return _read("sys/kernel/random/boot_id").decode().strip()


def namespace() -> str:
    """Process ids mean something only inside this. A container may have its own."""
    return _link("self/ns/pid")


def _status(pid: int) -> _Status | None:
    if not _PROC.exists():
        try:
            os.kill(pid, 0)
        except OSError:
            return None
        return _Status(Process(pid, 0), 0, False)
    # The fields of proc_pid_stat(5) from the third on. The second is a name, which may hold anything.
    fields = _read(f"{pid}/stat").rpartition(b")")[2].split()
    if not fields or fields[0] in (b"Z", b"X"):
        return None
    return _Status(Process(pid, int(fields[19])), int(fields[1]), bool(int(fields[6]) & _FORKED))


def _read(name: str) -> bytes:
    try:
        return (_PROC / name).read_bytes()
    except OSError:
        return b""


def _link(name: str) -> str:
    try:
        return str((_PROC / name).readlink())
    except OSError:
        return ""
