"""Call functions in other Python processes.

`multiprocessing` would either fork a process that has threads, or run the user's script again in each worker.
"""

import contextlib
import gc
import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from reshape_store.errors import Error

_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"

Submit = Callable[[Callable[[Any], Any], Any], "Future[Any]"]


@contextlib.contextmanager
def worker_processes(count: int) -> Iterator[Submit]:
    """Yield a function that starts `function(argument)` in one of `count` processes."""
    idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()

    def call(function: Callable[[Any], Any], argument: Any) -> Any:
        worker = idle.get()
        assert worker.stdin and worker.stdout
        try:
            pickle.dump((function, argument), worker.stdin)
            worker.stdin.flush()
            return pickle.load(worker.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise Error(f"a worker process ended with the status {worker.wait()}") from None
        finally:
            idle.put(worker)

    with contextlib.ExitStack() as stack:
        threads = ThreadPoolExecutor(count, "reshape-store-worker")

        workers = []
        for _ in range(count):
            worker = subprocess.Popen(
                [sys.executable, "-c", _START, str(sys.getrecursionlimit()), *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C reaches only the parent, which then ends its workers.
            )
            workers.append(worker)
            stack.callback(_close, worker)
            idle.put(worker)
        try:
            yield lambda function, argument: threads.submit(call, function, argument)
        finally:
            for worker in workers:
                worker.kill()
            threads.shutdown(cancel_futures=True)


def serve(recursion_limit: int) -> None:
    """Answer the calls on the standard input until it is closed."""
    sys.setrecursionlimit(recursion_limit)
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    gc.set_threshold(20_000)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            function, argument = pickle.load(sys.stdin.buffer)
            pickle.dump(function(argument), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()


def _close(worker: "subprocess.Popen[bytes]") -> None:
    """Close a worker's pipes and wait for it. A call that it never read is dropped."""
    with contextlib.suppress(BrokenPipeError), worker:
        pass
