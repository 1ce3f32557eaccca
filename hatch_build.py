"""Compile the kernels in C while the package is built. `python hatch_build.py` does so in a checkout."""

import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "reshape_store/kernels/c/kernels.so"
# The nodes of a cluster may be older than the machine that installs, so no newer instructions are used.
FLAGS = ["-O2", "-mcpu=baseline", "-std=c11", "-Wall", "-Wextra", "-shared", "-fPIC", "-s"]


def compile_kernels() -> None:
    library = Path(__file__).parent / LIBRARY
    # A rename leaves the old library whole for any process that has it loaded.
    with tempfile.TemporaryDirectory(dir=library.parent, prefix=".") as folder:
        built = Path(folder) / library.name
        sources = sorted(library.parent.glob("*.c"))
        # The compiler is a package that pip fetches for the build, so users need none of their own.
        subprocess.run([sys.executable, "-m", "ziglang", "cc", *FLAGS, *sources, "-o", built], check=True)
        built.replace(library)


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        compile_kernels()
        build_data["artifacts"].append(LIBRARY)
        build_data["pure_python"] = False
        # The library does not use Python's C API, so one wheel serves every version of Python.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")


if __name__ == "__main__":
    compile_kernels()
