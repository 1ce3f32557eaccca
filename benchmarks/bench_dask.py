"""Converting one ragged variable on Dask workers that each have a slow link of their own."""

import importlib.util
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.dask_cluster import dask_cluster
from benchmarks.harness import Bench, Unavailable, at_most, evict, faster, remove
from benchmarks.jld2_writer import write_rows
from benchmarks.slow_mount import slow_mount
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.session import Session
from reshape_store.store.geometry import Sizes

# The store has 16 shards of values, as one of 4 GiB does with the usual sizes.
_SIZES = Sizes(shard=6 << 20)
_LENGTHS = 500 + np.arange(12_500) % 1000
_WORKERS = 4


def measure(bench: Bench) -> None:
    if not importlib.util.find_spec("distributed"):
        raise Unavailable("needs the dask extra")
    from distributed import Client

    from reshape_store.distributed.conversion import Cluster

    shared = bench.work / "shared"
    shared.mkdir()
    source = write_rows(shared / "rows.jld2", _LENGTHS)
    with ExitStack() as stack:
        points = [
            stack.enter_context(slow_mount(shared, bench.work / f"mount{at}", 2, "--mbps", 25))
            for at in range(_WORKERS)
        ]
        # Each worker sees its own mount at the shared folder's path.
        bind = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"']
        file, workers = stack.enter_context(
            dask_cluster(bench.work, [[*bind, each, shared] for each in points])
        )
        client = stack.enter_context(Client(scheduler_file=str(file), set_as_default=False))
        client.run(importlib.import_module, "reshape_store.distributed.tasks")

        def timed(folder: Path, cluster: Cluster | None) -> tuple[float, int]:
            remove(shared / "out.zarr")
            for point in points:
                evict(point / source.name)
            started = time.perf_counter()
            summary = convert_source(
                folder / source.name, folder / "out.zarr", Options(), Session(), sizes=_SIZES, cluster=cluster
            )
            return time.perf_counter() - started, summary["bytes_read"]

        four, read = timed(shared, Cluster(client, Session, None))
        at_most("source bytes read by all workers", read, source.stat().st_size, 2.2, "B")
        local, _ = timed(points[0], None)
        faster("four workers, against a run without Dask", four, local, 1.5)
        for worker in workers[1:]:
            worker.kill()
        while len(client.nthreads()) > 1:
            time.sleep(0.05)
        faster("four workers, against one", four, timed(shared, Cluster(client, Session, None))[0], 3)
