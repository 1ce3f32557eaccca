"""Whether `bench` measures what is there, and keeps to its minute."""

import json
import os
import shutil
import time
from pathlib import Path

from benchmarks.harness import COMMAND, Bench, Unavailable, at_most, run
from benchmarks.slow_mount import slow_mount

_LIMIT = 60
_AGREEMENT = 1.5


def measure(bench: Bench) -> None:
    if not shutil.which("fio"):
        raise Unavailable("needs fio")
    _timed_bench("a local disk", bench.work, bench.work)
    for delay in (2, 10):
        _on_slowfs(bench.work, delay)


def _on_slowfs(work: Path, delay: int) -> None:
    backing = work / f"backing {delay}"
    backing.mkdir()
    with slow_mount(backing, work / "mount", delay) as mount:
        ours = _timed_bench(f"slowfs at {delay} ms", mount, work)
        peers = {"the delay": delay / 1e3, "fio": _fio(backing, mount)}
    for name, peer in peers.items():
        # It must be neither too slow nor too quick.
        (slower, high), (quicker, low) = sorted(
            {"bench": ours, name: peer}.items(), key=lambda each: -each[1]
        )
        at_most(f"small read at {delay} ms, {slower} against {quicker}", high, low, _AGREEMENT)


def _timed_bench(where: str, folder: Path, local: Path) -> float:
    """Returns the seconds of a cold small read."""
    started = time.perf_counter()
    report = json.loads(run(*COMMAND, "bench", "--fs", folder, "--local", local, "--json"))
    at_most(f"bench on {where}, against a minute", time.perf_counter() - started, _LIMIT, 1)
    return report["filesystems"]["shared"]["small_read_us"] / 1e6


def _fio(backing: Path, mount: Path) -> float:
    """fio's median for random 4 KiB reads. It evicts the file first."""
    (backing / "fio").write_bytes(os.urandom(32 << 20))
    options = "--name=small --readonly --rw=randread --bs=4k --ioengine=psync --number_ios=200"
    report = json.loads(run("fio", *options.split(), "--output-format=json", f"--filename={mount / 'fio'}"))
    return report["jobs"][0]["read"]["clat_ns"]["percentile"]["50.000000"] / 1e9
