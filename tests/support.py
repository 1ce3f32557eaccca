"""What tests of several packages share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CORPUS = ROOT / "tests" / "corpus"
TOOLS = ROOT / "tests" / "tools"
# Files that others wrote, and large ones. They are not part of the project.
SHARED = ROOT.parent / "shared"

COMMAND = [sys.executable, "-m", "reshape_store"]


def run(*arguments, **options):
    """The command line, as a user runs it."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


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
