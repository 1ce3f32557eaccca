"""Sources that are larger than the memory given. It needs about 10 GB of disk."""

import json
import signal
import subprocess
import time

import numpy as np

import reshape_store as rs
from benchmarks.harness import COMMAND, Bench, at_most, peak_memory, remove, run
from benchmarks.jld2_writer import row_values, write_rows
from reshape_store.io.locks import work_folder

MEMORY = ("--memory", "512MB")


def measure(bench: Bench) -> None:
    source, store = bench.work / "in.jld2", bench.work / "out.zarr"
    convert = [*COMMAND, "convert", source, store, *MEMORY]

    def converted(
        what: str, lengths: np.ndarray, order: np.ndarray | None = None, dtype: str = "f8"
    ) -> tuple[float, int]:
        write_rows(source, lengths, order, dtype)
        remove(store)
        started = time.perf_counter()
        peak = peak_memory(*convert)
        seconds = time.perf_counter() - started
        _check(rs.open(store)["vecs"], lengths, order, dtype)
        at_most(f"{what}, every value right; peak memory against the limit", peak, 512e6, 1, "B")
        return seconds, peak

    few, many = (converted(f"{n:,} rows", np.arange(n) * 7919 % 21) for n in (1_000_000, 10_000_000))
    at_most("10 million rows against 1 million", many[0], few[0], 11)
    at_most("and their memory", many[1], few[1], 1.2, "B")
    converted("one row of 1 GB", np.array([5, 125_000_000, 0]))
    converted("2^31 values and more", 2000 + np.arange(1_000_000) % 400, dtype="u1")

    full, _ = converted("4.6 GB", 2000 + np.arange(250_000) % 600)
    size = sum(path.stat().st_size for path in store.rglob("*"))
    remove(store)
    with subprocess.Popen(list(map(str, convert)), stdout=subprocess.DEVNULL) as process:
        while sum(path.stat().st_size for path in work_folder(store).glob("new.*/__parts/*")) < 0.9 * size:
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    started = time.perf_counter()
    run(*convert, "--resume")
    at_most("resuming it at 90%, against a full run", time.perf_counter() - started, full, 0.25)
    rs.verify(store)

    lengths, order = 200 + np.arange(1_000_000) % 101, np.random.default_rng(0).permutation(1_000_000)
    write_rows(source, lengths, order)
    result = json.loads(run(*convert, "--overwrite", "--json"))
    _check(rs.open(store)["vecs"], lengths, order, "f8")
    at_most("bytes read of 2 GB of shuffled rows", result["bytes_read"], result["source_bytes"], 1.1, "B")


def _check(rows, lengths: np.ndarray, order: np.ndarray | None, dtype: str) -> None:
    numbers = np.arange(len(lengths)) if order is None else order
    assert np.array_equal(rows.lengths, lengths[numbers])
    offsets = np.asarray(rows.offsets)
    for start in range(0, offsets[-1], step := 1 << 20):
        stop = min(start + step, offsets[-1])
        first, last = np.searchsorted(offsets, [start, stop - 1], "right")
        counts = np.diff(np.clip(offsets[first - 1 : last + 1], start, stop))
        places = np.arange(start, stop) - np.repeat(offsets[first - 1 : last], counts)
        assert np.array_equal(
            rows.values[start:stop], row_values(np.repeat(numbers[first - 1 : last], counts), places, dtype)
        )
