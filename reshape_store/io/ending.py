"""Cancel requests to servers when a signal ends the process.

Only the main thread gets the signal, and it waits for the other threads before it cleans up. They would
otherwise wait for a silent server until their timeouts, which is longer than a scheduler allows.
"""

from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

# The event loops on which requests have been made.
event_loops: "set[AbstractEventLoop]" = set()
_reasons: list[BaseException] = []


def end(reason: BaseException) -> NoReturn:
    """For a signal handler: cancel the requests in progress, and raise `reason`."""
    _reasons.append(reason)
    for loop in list(event_loops):
        loop.call_soon_threadsafe(_cancel_tasks, loop)
    raise reason


def raise_if_ending() -> None:
    if _reasons:
        raise _reasons[0]


def _cancel_tasks(loop: "AbstractEventLoop") -> None:
    import asyncio

    for task in asyncio.all_tasks(loop):
        # Deferred, since fsspec would wait for ever for a task that is cancelled before it has started.
        loop.call_soon(task.cancel)
