"""Private folders that are removed however the measuring ends, and the clock that it runs against."""

import gc
import os
import signal
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from reshape_store.errors import os_errors
from reshape_store.io import removing

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PAUSES = (0, 0.05, 0.5, 2)


class _Signalled(BaseException):
    """Unwinds to the clean-up. The signal then takes its usual course."""


class Workspace:
    def __init__(self, progress: Callable[[float], None]) -> None:
        self._started = time.monotonic()
        self._progress = progress
        self._folders: list[Path] = []
        self._signal: int | None = None
        self._is_ending = False

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def folder_in(self, parent: Path) -> Path:
        self._folders.append(parent / f".reshape-store-bench-{os.urandom(6).hex()}")
        with os_errors(parent, "write in it"):
            self._folders[-1].mkdir(0o700)
        return self._folders[-1]

    def reached(self, share: float) -> None:
        """Note progress. Python drops an exception that is raised in a finaliser, and h5py has many."""
        if self._signal:
            raise _Signalled
        self._progress(share)

    def _on_signal(self, number: int, frame: object) -> None:
        self._signal = self._signal or number
        if not self._is_ending:
            raise _Signalled


@contextmanager
def workspace(progress: Callable[[float], None]) -> Iterator[Workspace]:
    space = Workspace(progress)
    numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    usual = {
        number: handler
        for number in numbers
        if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
    }
    try:
        for number in usual:
            signal.signal(number, space._on_signal)
        yield space
    except BaseException as error:
        space._is_ending = True
        _release(error)
        if not space._signal:
            raise
    finally:
        space._is_ending = True
        gc.collect()
        for folder in space._folders:
            remove(folder)
        for number, handler in usual.items():
            signal.signal(number, handler)
    if space._signal:
        signal.raise_signal(space._signal)
        raise KeyboardInterrupt  # A handler has let it pass, but the measuring is over.


def remove(path: Path) -> None:
    """On NFS and FUSE, a file that was open a moment ago lingers under another name."""
    for pause in _PAUSES:
        time.sleep(pause)
        removing.remove(path)
        if not os.path.lexists(path):
            return
        gc.collect()
    warnings.warn(f"{str(path)!r} could not be removed", stacklevel=1)


def _release(error: BaseException | None) -> None:
    """The frames of a traceback would keep our files open, so only its text is kept."""
    while error:
        error.add_note("".join(["It was raised at:\n", *traceback.format_tb(error.__traceback__)]).rstrip())
        link, error.__traceback__ = error.__traceback__, None
        while link:
            link.tb_next, link = None, link.tb_next
        error = error.__context__
