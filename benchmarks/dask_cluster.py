"""A Dask scheduler and workers on loopback, as real processes."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

_DASK = [sys.executable, "-m", "dask"]
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def _started(command: Sequence[object], log: Path) -> Iterator[subprocess.Popen]:
    with (
        log.open("ab") as file,
        subprocess.Popen(list(map(str, command)), stdout=file, stderr=file) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def dask_cluster(
    folder: Path, prefixes: Sequence[Sequence[object]]
) -> Iterator[tuple[Path, list[subprocess.Popen]]]:
    """Yield the scheduler file and the workers: one of one thread for each prefix of its command."""
    from distributed import Client

    file, log = folder / "scheduler.json", folder / "dask.log"
    file.unlink(missing_ok=True)
    common = [*_LOOPBACK, "--scheduler-file", file]
    worker = [*_DASK, "worker", *common, "--nthreads", 1, "--no-nanny", "--local-directory", folder / "dask"]
    with ExitStack() as stack:
        stack.enter_context(_started([*_DASK, "scheduler", *common, "--port", 0], log))
        workers = [stack.enter_context(_started([*prefix, *worker], log)) for prefix in prefixes]
        with Client(scheduler_file=str(file), set_as_default=False) as client:
            client.wait_for_workers(len(workers), timeout=120)
        yield file, workers
