"""The errors that users see."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from reshape_store.display import printable, size

CHANGED = "it changed while it was being read; try again once it is finished"


class Error(Exception):
    """Anything that reshape-store refuses or cannot do. Its text is "file: object: cause; hint".

    `file` is the path or URL concerned, and `object` the path of a variable in it. `cause` says what went
    wrong, and `hint` what to do about it. All but the cause may be None.
    """

    def __init__(
        self, cause: str, *, file: object = None, object: str | None = None, hint: str | None = None
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.file = None if file is None else str(file)
        self.object = object
        self.hint = hint

    def __str__(self) -> str:
        text = ": ".join(part for part in (self.file, self.object, self.cause) if part)
        return printable(f"{text}; {self.hint}" if self.hint else text)


class UnknownNameError(Error, KeyError):
    """A lookup that found nothing."""


class UnknownFormatError(Error):
    """A file that is of no known format."""


class ObjectError(Error):
    """Something about one object stops the work. Whoever walks the source adds the file and the path."""


class ExpansionError(ObjectError):
    """A variable is many times larger than its source. No one object in it is at fault."""


class UnreadableError(ObjectError):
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


def too_large(needed: float, room: float, advice: str) -> ObjectError:
    return ObjectError(
        f"loading needs {size(needed)} of memory or more, and {size(max(0, room))} are left; {advice}"
    )
