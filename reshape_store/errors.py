"""The errors that users see."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from reshape_store.display import printable, size

CHANGED = "it changed while it was being read; try again once it is finished"


class Error(Exception):
    """Anything that reshape-store refuses or cannot do. The message names the file and the cause."""

    def __str__(self) -> str:
        return printable(str(self.args[0]))


class UnknownName(Error, KeyError):
    """A lookup that found nothing."""


class Foreign(Error):
    """A file that is of no known format."""


class Refused(Error):
    """Something about one object stops the work. Whoever walks the source adds the file and the path."""


class Expanding(Refused):
    """A variable is many times larger than its source. No one object in it is at fault."""


class Unreadable(Refused):
    """One object of a source cannot be decoded. This alone may be skipped."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to a wrong one."""
    import difflib
    import itertools

    names = list(itertools.islice(known, 10_000))
    if near := difflib.get_close_matches(name, names):
        return f"Did you mean {' or '.join(map(repr, near))}?"
    if not names:
        return "There is nothing in it."
    return f"It has {', '.join(map(repr, names[:8]))}{', ...' if len(names) > 8 else '.'}"


def failed(path: str | os.PathLike[str], action: str, error: OSError) -> Error:
    return Error(f"{os.fspath(path)}: cannot {action}: {error.strerror or error}")


@contextmanager
def os_errors(path: str | os.PathLike[str], action: str) -> Iterator[None]:
    """Report a failed system call as "PATH: cannot ACTION: cause"."""
    try:
        yield
    except OSError as error:
        raise failed(path, action, error) from error


@contextmanager
def system_errors() -> Iterator[None]:
    """For public functions: report any system call that fails on a file as "PATH: cause"."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        raise Error(f"{error.filename}: {error.strerror}") from error


def too_large(needed: float, room: float, advice: str) -> Refused:
    return Refused(
        f"loading needs {size(needed)} of memory or more, and {size(max(0, room))} are left; {advice}"
    )
