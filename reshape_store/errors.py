"""The errors that users see."""

import copyreg
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from reshape_store.display import printable, size

CHANGED = "it changed while it was being read; try again once it is finished"
NESTED_TOO_DEEPLY = "its types are nested too deeply"


class Error(Exception):
    """Anything that reshape-store refuses or cannot do. Its text is "file: object: cause; hint".

    `file` is the path or URL concerned, and `object` the path of a variable in it. `cause` says what went
    wrong, and `hint` what to do about it. All but the cause may be None.
    """

    def __init__(
        self, cause: str, *, file: object = None, object: str | None = None, hint: str | None = None
    ) -> None:
        self.cause = cause
        self.file = None if file is None else str(file)
        self.object = object
        self.hint = hint
        super().__init__(self.message)

    @property
    def message(self) -> str:
        """The whole text, with any control characters left as they are. `str` escapes them."""
        text = ": ".join(part for part in (self.file, self.object, self.cause) if part)
        return f"{text}; {self.hint}" if self.hint else text

    def __str__(self) -> str:
        return printable(self.message)

    def __reduce__(self) -> tuple[Any, ...]:
        # The default would call __init__ with `args`, which a subclass with other parameters cannot take.
        return copyreg.__newobj__, (type(self), *self.args), self.__dict__  # type: ignore[attr-defined]

    def with_context(self, *, file: Any = None, object: str | None = None, hint: str | None = None) -> Self:
        """A copy of this error in which the given values fill the fields that are still empty."""
        error = type(self).__new__(type(self))
        vars(error).update(vars(self))
        Error.__init__(
            error, self.cause, file=self.file or file, object=self.object or object, hint=self.hint or hint
        )
        return error


class UnknownNameError(Error, KeyError):
    """A name or key that was looked up does not exist."""


class UnknownFormatError(Error):
    """A file that is of no known format."""


class ObjectError(Error):
    """One object of a source cannot be converted. The code that walks the source adds `file` and `object`."""


class ExpansionError(ObjectError):
    """A variable is many times larger than its source. No one object in it is at fault."""


class UnreadableError(ObjectError):
    """One object of a source cannot be decoded. Only this error can be skipped, with `skip_unreadable`."""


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


def failed(path: object, action: str, error: OSError) -> Error:
    """The error for a failed system call: "PATH: cannot ACTION: cause"."""
    return Error(f"cannot {action}: {error.strerror or error}", file=path)


@contextmanager
def os_errors(path: object, action: str) -> Iterator[None]:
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
        raise Error(str(error.strerror), file=error.filename) from error


@contextmanager
def file_errors(file: object) -> Iterator[None]:
    """Report a fault in an object as one of the whole file, which cannot be skipped."""
    try:
        yield
    except ObjectError as error:
        raise Error(error.cause, file=file, object=error.object, hint=error.hint) from error
    except RecursionError:
        raise Error(NESTED_TOO_DEEPLY, file=file) from None


def too_large(needed: float, available: float, hint: str) -> ObjectError:
    """The error for data that does not fit in memory. Both numbers are bytes."""
    cause = f"loading needs {size(needed)} of memory or more, and {size(max(0, available))} are left"
    return ObjectError(cause, hint=hint)
