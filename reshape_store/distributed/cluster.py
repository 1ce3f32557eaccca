"""Connect to a Dask scheduler, and run tasks there."""

import functools
import json
import logging
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reshape_store.distributed.tasks import attempt, own_release
from reshape_store.distributed.temporary import unique_name
from reshape_store.errors import Error, os_errors
from reshape_store.extras import extra
from reshape_store.spelling import is_command_line

with extra("dask", "a Dask cluster"):
    import dask
    import distributed

_ADDRESS = re.compile(r"\w+://.*|[^/]*:\d+")
_MAX_FILE_SIZE = 16 << 20


@contextmanager
def connected(scheduler: str, say: Callable[[str], None]) -> Iterator[Any]:
    """A client of the scheduler at an address, or of the one that wrote a scheduler file."""
    # Dask logs a lost connection with a traceback, and we report it ourselves.
    logging.disable(logging.ERROR)
    address = scheduler if _ADDRESS.fullmatch(scheduler) else _address_in(Path(scheduler))
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise Error(f"cannot reach a Dask scheduler there: {error}", file=scheduler) from error
    with client:
        if not client.nthreads():
            say(f"{scheduler} has no workers yet; waiting for some")
        yield client


def _address_in(file: Path) -> str:
    """Read the address from a scheduler file, waiting a limited time for it. Dask would wait for ever."""
    timeout = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    deadline = time.monotonic() + timeout
    while not (file.exists() and file.stat().st_size) and time.monotonic() < deadline:
        time.sleep(0.1)
    if not file.is_file():
        raise Error("it is neither an address such as tcp://node:8786 nor a scheduler file", file=file)
    try:
        with os_errors(file, "read it"), file.open("rb") as stream:
            return str(json.loads(stream.read(_MAX_FILE_SIZE))["address"])
    except (ValueError, LookupError, TypeError):
        raise Error("it is not a Dask scheduler file", file=file) from None


def check_client(client: Any) -> None:
    if not isinstance(client, distributed.Client) or client.asynchronous:
        raise Error(f"client must be a dask.distributed.Client that is not asynchronous, not {client!r}")
    if client.status != "running":
        raise Error(f"the Dask client is {client.status}")


@contextmanager
def _cluster_errors(client: Any) -> Iterator[None]:
    """Report dead workers and a lost scheduler. A client that has lost it fails in many different ways."""
    try:
        yield
    except distributed.KilledWorker:
        raise Error(
            "several Dask workers died on the same task", hint="see their logs, and give them more memory"
        ) from None
    except Exception as error:
        if client.status == "running" and not isinstance(error, OSError | CancelledError):
            raise
        raise Error("the Dask scheduler was lost, or it cancelled the work", hint="see its log") from error


def threads_of(client: Any) -> int:
    """The number of worker threads, or 1 while the workers have yet to start."""
    with _cluster_errors(client):
        return max(1, sum(client.nthreads().values()))


class Tasks:
    """A set of running tasks. Use it as a context manager, which cancels the unfinished ones."""

    def __init__(self, client: Any, folder: Path) -> None:
        self._client = client
        self._context = (own_release(), is_command_line(), folder)
        self._waiting = distributed.as_completed(loop=client.loop)
        self._labels: dict[Any, Any] = {}

    def __enter__(self) -> "Tasks":
        return self

    def __exit__(self, *details: object) -> None:
        for future in self._labels:
            future.release()

    def submit(self, label: Any, task: Callable[..., Any], *arguments: Any) -> None:
        # Dask would search plain arguments for keys and nested tasks.
        call = functools.partial(attempt, *self._context, task, *arguments)
        with _cluster_errors(self._client):
            future = self._client.submit(call, key=f"reshape-store-{task.__name__}-{unique_name()}")
            self._labels[future] = label
            self._waiting.add(future)

    def results(self) -> Iterator[tuple[Any, Any]]:
        """Each task's label and result, as it ends. More may be submitted meanwhile."""
        for future in self._waiting:
            with _cluster_errors(self._client):
                result = future.result()
            if isinstance(result, Exception):
                raise result
            label = self._labels.pop(future)
            # Otherwise Dask would run it again if its worker died.
            future.release()
            yield label, result
