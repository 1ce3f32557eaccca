"""Run Julia on the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT, need

PACKAGE = ROOT / "julia"
BIN = Path(sys.executable).with_name("reshape-store")
# Most of the time of most tests would go to compiling code that runs once.
INTERPRETED = "--compile=min"


def need_julia():
    need(shutil.which("julia"), "julia on the PATH")


def julia(*arguments, project=PACKAGE, env=(), **options):
    """Returns what it printed, and fails the test with that if Julia fails."""
    done = subprocess.run(
        ["julia", "--startup-file=no", f"--project={project}", *map(str, arguments)],
        env=os.environ | {"RESHAPE_STORE_BIN": str(BIN)} | dict(env),
        capture_output=True,
        text=True,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_tests(option, folder, *parts):
    """Run parts of julia/test on the stores in a folder."""
    assert "Pass" in julia(option, PACKAGE / "test" / "runtests.jl", folder, *parts)
