"""Time contenders side by side, and print each ratio beside its target."""

import functools
import lzma
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
COMMAND = [sys.executable, "-m", "reshape_store"]
JULIA = ["julia", "--startup-file=no", f"--project={ROOT / 'julia'}"]

_COPY = "import numpy, os, shutil, sys; shutil.copyfile(*sys.argv[1:]); os.fsync(os.open(sys.argv[2], 0))"
# A child's peak starts at its parent's size, so a small process stands between.
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Unavailable(Exception):
    """A benchmark lacks a file or a program."""


@dataclass
class Bench:
    data: Path  # Inputs, kept between runs.
    work: Path  # Emptied afterwards.
    repeats: int

    def workload(self, name: str, scale: int = 1) -> Path:
        """One of the files that jld2_writing.jl writes, at `scale` times its usual size."""
        path = self.data / (f"{name}.jld2" if scale == 1 else f"{name}_x{scale}.jld2")
        if not path.exists():
            unfinished = self.work / path.name
            if packed := next(SHARED.glob(f"*/{path.name}.xz"), None):
                with lzma.open(packed) as source, unfinished.open("wb") as target:
                    shutil.copyfileobj(source, target)
            else:
                require_jld2()
                run(*JULIA, ROOT / "benchmarks" / "jld2_writing.jl", unfinished, name, scale)
            unfinished.rename(path)
        return path

    def race(
        self, *contenders: Callable[[], object], before: Callable[[], object] | None = None, repeats: int = 0
    ) -> list[float]:
        """Each contender's median seconds. They take turns, so that a slow spell hits them all."""
        times: list[list[float]] = [[] for _ in contenders]
        for _ in range(repeats or self.repeats):
            for contender, own in zip(contenders, times):
                if before:
                    before()
                started = time.perf_counter()
                contender()
                own.append(time.perf_counter() - started)
        return [statistics.median(own) for own in times]


def run(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


@functools.cache
def require_jld2() -> None:
    probe = [*JULIA, "-e", "using DataFrames, JLD2"]
    if not shutil.which("julia") or subprocess.run(probe, capture_output=True).returncode:
        raise Unavailable("needs a julia on the PATH that has JLD2.jl and DataFrames.jl")


def plain_copy(source: Path, target: Path) -> None:
    """A Python process that imports NumPy, copies the file and syncs it."""
    run(sys.executable, "-c", _COPY, source, target)


def peak_memory(*command: object) -> int:
    return int(run(sys.executable, "-S", "-c", _PEAK, *command)) * 1024


def remove(*paths: Path) -> None:
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    os.sync()


def evict(path: Path) -> None:
    """Drop a file, or all files of a folder, from the page cache."""
    for each in filter(Path.is_file, [path, *path.rglob("*")]):
        with each.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def at_most(what: str, ours: float, peer: float, target: float, unit: str = "s") -> None:
    _line(what, ours, peer, unit, f"{ours / peer:.2f}x", f"at most {target:g}x", ours / peer <= target)


def faster(what: str, ours: float, peer: float, target: float) -> None:
    _line(what, ours, peer, "s", f"{peer / ours:,.1f}x faster", f"{target:g}x", peer / ours >= target)


def _line(what: str, ours: float, peer: float, unit: str, ratio: str, target: str, met: bool) -> None:
    figures = f"{_figure(ours, unit)} against {_figure(peer, unit)}"
    print(f"  {what}: {figures}: {ratio} (target {target}{'' if met else ', MISSED'})", flush=True)


def _figure(value: float, unit: str) -> str:
    scales = {"s": ((1, "s"), (1e-3, "ms"), (1e-6, "µs")), "B": ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"))}
    scale, name = next((each for each in scales.get(unit, ()) if value >= each[0]), (1, unit))
    return f"{value / scale:.3g} {name}" if value / scale < 1000 else f"{value / scale:,.0f} {name}"
