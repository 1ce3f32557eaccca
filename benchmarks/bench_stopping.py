"""How soon a command ends after Ctrl-C."""

import signal
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import COMMAND, Bench, at_most, evict, remove, run
from benchmarks.jld2_writer import write_rows
from benchmarks.slow_mount import slow_mount

SHARES = (0.3, 0.5, 0.7, 0.85, 0.95)


def measure(bench: Bench) -> None:
    backing, out = bench.work / "backing", bench.work / "out"
    backing.mkdir()
    large = write_rows(backing / "large.jld2", 2000 + np.arange(125_000) % 600)
    _interrupt("converting 2.3 GB", large, out, "convert", large, out / "a.zarr")
    _interrupt("converting it to a zip", large, out, "convert", large, out / "a.zarr.zip")
    large.unlink()
    (backing / "mid.jld2").hardlink_to(bench.workload("mid"))
    run(*COMMAND, "convert", backing / "mid.jld2")
    with slow_mount(backing, bench.work / "mount", 10, "--mbps", 100) as mount:
        source, store = mount / "mid.jld2", mount / "mid.zarr"
        _interrupt("converting mid from slowfs", source, out, "convert", source, out / "a.zarr")
        _interrupt("staging its store", store, out, "stage", store, "--scratch", out)


def _interrupt(what: str, source: Path, out: Path, *arguments: object) -> None:
    def start() -> subprocess.Popen[bytes]:
        remove(out)
        out.mkdir()
        evict(source)
        return subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    started = time.perf_counter()
    start().wait()
    whole, waits = time.perf_counter() - started, []
    for share in SHARES:
        with start() as process:
            time.sleep(share * whole)
            started = time.perf_counter()
            process.send_signal(signal.SIGINT)
        if process.returncode == 128 + signal.SIGINT:
            waits.append(time.perf_counter() - started)
            left = sum(each.stat().st_size for each in out.rglob("*") if each.is_file())
            assert left < 10_000, f"{what} left {left:,} bytes"
    at_most(f"Ctrl-C while {what}: the worst of {len(waits)}, against a second", max(waits), 1, 1)
