"""The temporary folders, clock and progress of one benchmark. The folders are removed however it ends."""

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
_RETRY_SECONDS = (0, 0.05, 0.5, 2)
_PROGRESS_STEPS = 100


class _SignalReceivedError(BaseException):
    """Unwinds the stack for the clean-up, after which the signal is raised again."""


class Workspace:
    def __init__(self, progress: Callable[[int, int], None] | None) -> None:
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
        """Report the fraction done, and stop if a signal has arrived."""
        # The handler's own exception is lost if it is raised in a finalizer, and h5py has many.
        if self._signal:
            raise _SignalReceivedError
        if self._progress:
            self._progress(round(share * _PROGRESS_STEPS), _PROGRESS_STEPS)

    def _on_signal(self, number: int, frame: object) -> None:
        self._signal = self._signal or number
        if not self._is_ending:
            raise _SignalReceivedError

    @contextmanager
    def entered(self) -> Iterator["Workspace"]:
        """Remove the folders after the block, even if a signal ends it."""
        numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
        previous = {
            number: handler
            for number in numbers
            if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
        }
        try:
            for number in previous:
                signal.signal(number, self._on_signal)
            yield self
        except BaseException as error:
            self._is_ending = True
            _drop_frames(error)
            if not self._signal:
                raise
        finally:
            self._is_ending = True
            gc.collect()  # NFS cannot remove a folder while unreachable objects keep its files open.
            for folder in self._folders:
                remove(folder)
            for number, handler in previous.items():
                signal.signal(number, handler)
        if self._signal:
            signal.raise_signal(self._signal)
            raise KeyboardInterrupt  # The previous handler returned, but the benchmark cannot go on.


def remove(path: Path) -> None:
    """Remove a tree, with retries: on NFS and FUSE, a file just closed lingers under another name."""
    for pause in _RETRY_SECONDS:
        time.sleep(pause)
        removing.remove(path)
        if not os.path.lexists(path):
            return
        gc.collect()
    warnings.warn(f"{str(path)!r} could not be removed", stacklevel=1)


def _drop_frames(error: BaseException | None) -> None:
    """Replace an error's traceback with its text, because the frames would keep files open."""
    while error:
        error.add_note("".join(["It was raised at:\n", *traceback.format_tb(error.__traceback__)]).rstrip())
        link, error.__traceback__ = error.__traceback__, None
        while link:
            link.tb_next, link = None, link.tb_next
        error = error.__context__
