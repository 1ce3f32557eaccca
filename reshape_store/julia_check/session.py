"""Start juliacall in a child process, in such a way that it downloads nothing.

Left to itself, its first import fetches Julia and packages. Given an executable and a project, it does not.
"""

import contextlib
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from reshape_store import display, spelling
from reshape_store.errors import Error, os_errors
from reshape_store.extras import how_to_install
from reshape_store.julia_check.package import package_folder
from reshape_store.sources.signatures import JLD2_SIGNATURES

_HERE = Path(__file__).parent


def julia_session(source: Path) -> contextlib.AbstractContextManager[Callable[..., str]]:
    """Start Julia, to check or to time a JLD2 file."""
    _require_jld2(source)
    return julia_process(source, _option())


@contextlib.contextmanager
def julia_process(source: Path, purpose: str) -> Iterator[Callable[..., str]]:
    """Yield a function that calls a function of check.jl by name, with strings. Errors name the `source`.

    `purpose` names what needs Julia, for the error if something is not installed.
    """
    environment = _environment(purpose)
    command = [sys.executable, "-P", *map(str, (_HERE / "child.py", _HERE / "check.jl", package_folder()))]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, stderr=log, bufsize=0) as child,
    ):

        def call(*request: str) -> str:
            assert child.stdin and child.stdout
            with contextlib.suppress(BrokenPipeError):
                child.stdin.write(f"{json.dumps(request)}\n".encode())
            if not (line := child.stdout.readline()):
                status = child.wait()
                log.seek(0)
                raise Error(f"Julia ended with status {status}: {_cause(log.read())}", file=source)
            succeeded, text = json.loads(line)
            if not succeeded:
                raise Error(text, file=source)
            return str(text)

        try:
            yield call
        finally:
            child.kill()


def _option() -> str:
    return spelling.option("with_julia", True)


def _require_jld2(source: Path) -> None:
    with os_errors(source, "open it"), source.open("rb") as file:
        if not file.read(max(map(len, JLD2_SIGNATURES))).startswith(JLD2_SIGNATURES):
            raise Error(f"{_option()} is for JLD2 files, and this is not one", file=source)


def _environment(purpose: str) -> dict[str, str]:
    try:
        version = importlib.metadata.version("juliacall")
    except importlib.metadata.PackageNotFoundError:
        raise Error(
            f"{purpose} needs juliacall, which is not installed", hint=how_to_install("julia")
        ) from None
    named = os.environ.get("PYTHON_JULIACALL_EXE") or "julia"
    if not (julia := shutil.which(named)):
        raise Error(
            f"{purpose} needs Julia 1.10 or later, and there is no program {named!r}",
            hint="install it from https://julialang.org/install, and put it on the PATH or in "
            "PYTHON_JULIACALL_EXE",
        )
    # A compressed store is read through the command line.
    command = shutil.which("reshape-store", path=sysconfig.get_path("scripts"))
    return {
        **({"RESHAPE_STORE_BIN": command} if command else {}),
        **os.environ,
        "PYTHON_JULIACALL_EXE": julia,
        "PYTHON_JULIACALL_PROJECT": _project(julia, version, purpose),
        "PYTHON_JULIACALL_STARTUP_FILE": "no",
        # Julia needs its signals, to survive a stack overflow and to run threads.
        "PYTHON_JULIACALL_HANDLE_SIGNALS": "yes",
    }


def _project(julia: str, version: str, purpose: str) -> str:
    """The Julia environment to run in, which must have JLD2 and the PythonCall that goes with juliacall."""
    chosen = os.environ.get("PYTHON_JULIACALL_PROJECT")
    command = [julia, f"--project={chosen}"] if chosen else [julia]
    with os_errors(julia, "run it"):
        probe = subprocess.run(
            [*command, "--startup-file=no", "--compile=min", _HERE / "probe.jl"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    if probe.returncode or probe.stdout.count(b"\0") != 2:
        raise Error(f"it did not run as Julia 1.10 or later: {_cause(os.fsdecode(probe.stderr))}", file=julia)
    project, python_call, jld2 = os.fsdecode(probe.stdout).split("\0")
    wanted = {} if jld2 else {"JLD2.jl": 'Pkg.add("JLD2")'}
    if python_call != version:
        found = f" (not {python_call})" if python_call else ""
        wanted[f"PythonCall.jl {version}{found}"] = f'Pkg.add(name="PythonCall", version="{version}")'
    if wanted:
        line = " ".join(map(display.shell_word, [*command, "-e", "; ".join(["using Pkg", *wanted.values()])]))
        raise Error(f"{purpose} needs {' and '.join(wanted)} in Julia's environment", hint=f"run {line}")
    # Packages may come from the load path alone, but juliacall insists on a folder.
    return project if project and Path(project).is_dir() else str(package_folder())


def _cause(log: str) -> str:
    """The line of Julia's or Python's output that says most about a failure."""
    lines = [line.strip() for line in log.splitlines() if line.strip()] or ["it gave no message"]
    return next((line for line in lines if line.startswith("ERROR") or "signal" in line), lines[-1])[:300]
