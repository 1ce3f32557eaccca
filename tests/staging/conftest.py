import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from benchmarks.harness import Unavailable
from benchmarks.slow_mount import slow_mount
from tests.support import CORPUS, need

_INHERITED = (
    "SLURM",
    "PBS_",
    "LSB_",
    "SGE_",
    "PMI",
    "OMPI_",
    "RESHAPE_STORE_CACHE",
    "LOCAL_SCRATCH",
    "L_SCRATCH",
)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Each test has scratch of its own, and is outside any job."""
    for name in [name for name in os.environ if name.startswith(_INHERITED)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RESHAPE_STORE_SCRATCH", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.fixture
def source(tmp_path):
    """Ten variables, named for their types."""
    (tmp_path / "shared").mkdir(exist_ok=True)
    return shutil.copyfile(CORPUS / "eltypes_numeric.jld2", tmp_path / "shared" / "data.jld2")


@pytest.fixture
def small_scratch(monkeypatch):
    """Scratch in memory, for a job of 20 MiB: there is room for 10."""
    need(Path("/dev/shm").is_mount(), "a tmpfs at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        monkeypatch.setenv("RESHAPE_STORE_SCRATCH", folder)
        monkeypatch.setenv("SLURM_MEM_PER_NODE", "20")
        yield Path(folder)


@pytest.fixture
def mount(tmp_path):
    """A function that shows the folder `shared` as a network mount, with slowfs's options."""
    (tmp_path / "shared").mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:

        def start(*options):
            try:
                return stack.enter_context(slow_mount(tmp_path / "shared", tmp_path / "mount", 0.2, *options))
            except Unavailable as reason:
                need(False, f"a slow mount: {reason}")

        yield start


@pytest.fixture
def spawn():
    """Starts processes, and ends those that a failed test leaves."""
    started = []

    def start(*command, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(list(map(str, command)), text=True, **pipes | options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
