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

from reshape_store.distributed.pieces import unique_name
from reshape_store.distributed.tasks import attempt, own_release
from reshape_store.errors import Error, os_errors

try:
    import dask
    import distributed
except ImportError:
    raise Error("a Dask cluster needs dask.distributed; install it with pip install '.[dask]'") from None

_ADDRESS = re.compile(r"\w+://.*|[^/]*:\d+")
_LARGEST_FILE = 16 << 20


@contextmanager
def connected(scheduler: str, say: Callable[[str], None]) -> Iterator[Any]:
    """A client of the scheduler at an address, or of the one that wrote a scheduler file."""
    # Dask logs a lost connection with a traceback, and we report it ourselves.
    logging.disable(logging.ERROR)
    address = scheduler if _ADDRESS.fullmatch(scheduler) else _address_in(Path(scheduler))
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise Error(f"{scheduler}: cannot reach a Dask scheduler there: {error}") from error
    with client:
        if not client.nthreads():
            say(f"{scheduler} has no workers yet; waiting for some")
        yield client


def _address_in(file: Path) -> str:
    """A job script may have started the scheduler a moment ago. Dask would wait for its file for ever."""
    patience = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    deadline = time.monotonic() + patience
    while not (file.exists() and file.stat().st_size) and time.monotonic() < deadline:
        time.sleep(0.1)
    if not file.is_file():
        raise Error(f"{file}: it is neither an address such as tcp://node:8786 nor a scheduler file")
    try:
        with os_errors(file, "read it"), file.open("rb") as stream:
            return str(json.loads(stream.read(_LARGEST_FILE))["address"])
    except (ValueError, LookupError, TypeError):
        raise Error(f"{file}: it is not a Dask scheduler file") from None


def check_client(client: Any) -> None:
    if not isinstance(client, distributed.Client) or client.asynchronous:
        raise Error(f"client must be a dask.distributed.Client that is not asynchronous, not {client!r}")
    if client.status != "running":
        raise Error(f"the Dask client is {client.status}")


@contextmanager
def _asking(client: Any) -> Iterator[None]:
    """A client that has lost its scheduler closes, and from then on fails in any number of ways."""
    try:
        yield
    except distributed.KilledWorker:
        raise Error(
            "several Dask workers died on the same task; see their logs, and give them more memory"
        ) from None
    except Exception as error:
        if client.status == "running" and not isinstance(error, OSError | CancelledError):
            raise
        raise Error("the Dask scheduler was lost, or it cancelled the work; see its log") from error


def threads_of(client: Any) -> int:
    """Workers may still be waiting in a queue, and so may tasks."""
    with _asking(client):
        return max(1, sum(client.nthreads().values()))


class Tasks:
    """Tasks that are under way. Use it as a context manager, which withdraws those that are left."""

    def __init__(self, client: Any, folder: Path) -> None:
        self._client = client
        self._first = (own_release(), folder)
        self._waiting = distributed.as_completed(loop=client.loop)
        self._notes: dict[Any, Any] = {}

    def __enter__(self) -> "Tasks":
        return self

    def __exit__(self, *details: object) -> None:
        for future in self._notes:
            future.release()

    def submit(self, note: Any, task: Callable[..., Any], *arguments: Any) -> None:
        # Dask would search plain arguments for keys and nested tasks.
        call = functools.partial(attempt, *self._first, task, *arguments)
        with _asking(self._client):
            future = self._client.submit(call, key=f"reshape-store-{task.__name__}-{unique_name()}")
            self._notes[future] = note
            self._waiting.add(future)

    def results(self) -> Iterator[tuple[Any, Any]]:
        """Each task's note and result, as it ends. More may be submitted meanwhile."""
        for future in self._waiting:
            with _asking(self._client):
                result = future.result()
            if isinstance(result, Exception):
                raise result
            note = self._notes.pop(future)
            # Else Dask would run it again if its worker died.
            future.release()
            yield note, result
