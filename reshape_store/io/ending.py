"""Let threads stop waiting for a server once the process is told to end.

Only the main thread gets a signal, and it waits for the others before it cleans up.
"""

import functools
import threading
from collections.abc import Callable
from typing import NoReturn, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_POLL_SECONDS = 0.05
_reasons: list[BaseException] = []


def end(reason: BaseException) -> NoReturn:
    """For a signal's handler: raise this here, and in every thread that is in an interruptible call."""
    _reasons.append(reason)
    raise reason


def interruptible(call: Callable[P, T]) -> Callable[P, T]:
    """The call runs on a thread that the end of the process does not wait for."""

    from concurrent.futures import Future, wait

    @functools.wraps(call)
    def waiting(*arguments: P.args, **options: P.kwargs) -> T:
        if threading.current_thread() is threading.main_thread():
            return call(*arguments, **options)
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(call(*arguments, **options))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="reshape-store-request", daemon=True).start()
        while not _reasons:
            if wait([outcome], _POLL_SECONDS).done:
                return outcome.result()
        raise _reasons[0]

    return waiting
