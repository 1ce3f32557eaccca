"""What tests of several packages share."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.session import Session
from reshape_store.store.geometry import Sizes
from reshape_store.system.budget import Budget
from tests.fork_server import run_forked

ROOT = Path(__file__).parent.parent
CORPUS = ROOT / "tests" / "corpus"
TWINS = CORPUS / "twins"
TOOLS = ROOT / "tests" / "tools"
# Files that others wrote, and large ones. They are not part of the project.
SHARED = ROOT.parent / "shared"

COMMAND = [sys.executable, "-m", "reshape_store"]
# The other commands look at their ancestors or at what they have loaded, so they need a fresh start.
_FORKABLE = ("analyze", "convert", "info", "verify")


def run(*arguments, check=False, **options):
    """The command line, in a process of its own. Options are those of subprocess.run.

    A test of start-up or of imports must start COMMAND itself, since this may fork a warm process.
    """
    words = list(map(str, arguments))
    is_plain = options.keys() <= {"cwd"} and threading.current_thread() is threading.main_thread()
    if is_plain and words and words[0] in _FORKABLE:
        done = run_forked(words, **options)
    else:
        done = subprocess.run([*COMMAND, *words], capture_output=True, text=True, **options)
    assert not (check and done.returncode), f"status {done.returncode}: {done.stderr}"
    return done


def need(found, what):
    """Skip for want of a program or a library, unless this run must test everything."""
    if found:
        return
    if os.environ.get("RESHAPE_STORE_TEST_ALL"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}", allow_module_level=True)


def shared_files(pattern):
    """Parameters for a test: the shared files that match, or one skip where there are none."""
    found = [pytest.param(path, id=path.name) for path in sorted(SHARED.glob(pattern))]
    return found or [pytest.param(None, marks=pytest.mark.skip(f"needs ../shared/{pattern}"))]


def convert_small(source, store, sizes=(64, 256), batch=512, **options):
    """Convert with tiny chunks, shards and batches, so that a small file crosses all their ends."""
    session = Session(Budget(batch=batch, gap=batch // 2, work_memory=8 * batch))
    return convert_source(source, store, Options(**options), session, sizes=Sizes(*sizes), overwrite=True)


def data_files(store):
    files = (path for path in sorted(store.rglob("*")) if path.is_file() and path.name != "zarr.json")
    return {path.relative_to(store).as_posix(): path.read_bytes() for path in files}


def row(i, n):
    """The rows that the corpus is made of."""
    return [100 * i + j / 8 for j in range(1, n + 1)]


# Files of the corpus that have every layout between them, for tests that would be slow on all.
SAMPLES = [
    *("any_mixed", "cycle_array", "dataframe_edge", "dataframe_pooled", "dict_keys", "eltypes_wide"),
    *(
        "matrix_of_vectors",
        "shared_references",
        "sparse",
        "timeseries_groups",
        "unions",
        "vector_of_matrices",
    ),
]
