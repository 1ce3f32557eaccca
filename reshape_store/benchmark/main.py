"""Run `bench` from start to finish: check the paths, measure, and write the report."""

import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reshape_store.benchmark.plot import check_plot, write_plot
from reshape_store.benchmark.results import to_json
from reshape_store.benchmark.running import SCRATCH_BYTES, measure
from reshape_store.benchmark.workspace import Workspace
from reshape_store.errors import Error, os_errors
from reshape_store.spelling import option
from reshape_store.staging.scratch import choose_scratch


def run_bench(
    shared: Path,
    local: Path | None,
    source: Path | None,
    plot: Path | None,
    *,
    select: str | None,
    rows: int | None,
    with_julia: bool,
    progress: Callable[[int, int], None] | None,
) -> dict[str, Any]:
    if sys.platform != "linux":
        raise Error("bench needs Linux, to drop files from the page cache")
    for folder in filter(None, (shared, local)):
        with os_errors(folder, "measure it"):
            if not stat.S_ISDIR(folder.stat().st_mode):
                raise Error("it is not a folder", file=folder, hint=f"pass a file as {option('source')}")
    if source and os.path.isdir(source):  # noqa: PTH112 - Path.is_dir raises if permission is denied.
        raise Error("it is a folder, and the source to measure must be one file", file=source)
    if plot:
        check_plot(plot)
        if source and os.path.realpath(plot) == os.path.realpath(source):
            raise Error("it is the source, which is never replaced", file=plot, hint="name another plot")
    local = local or choose_scratch(needed=SCRATCH_BYTES)
    with Workspace(progress).entered() as workspace:
        report = to_json(measure(workspace, shared, local, source, select, rows, with_julia))
    if plot:
        write_plot(report, plot)
    return report
