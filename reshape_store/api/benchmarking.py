"""Measure a shared filesystem against local scratch."""

import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reshape_store.api.arguments import PathLike, as_path
from reshape_store.benchmark.plot import check_plot, write_plot
from reshape_store.benchmark.results import to_json
from reshape_store.benchmark.running import ROOM, measure
from reshape_store.benchmark.synthetic import MAX_ROWS
from reshape_store.benchmark.workspace import workspace
from reshape_store.errors import Error, os_errors
from reshape_store.staging.scratch import choose_scratch

_STEPS = 100


def bench(
    fs: PathLike,
    *,
    local: PathLike | None = None,
    source: PathLike | None = None,
    select: str | None = None,
    rows: int | None = None,
    with_julia: bool = False,
    plot: PathLike | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Time reads in the folder `fs` and on local scratch, and return what `bench --json` prints.

    `source` is measured on one variable, which `select` may name, and on at most `rows` rows of it.
    With no source, a file of that many rows is made up. `plot` is a PNG or SVG file to write.
    `with_julia` also times JLD2.jl's own `load` of a JLD2 source.
    `progress` is called with the steps done and the steps in all.
    """
    if sys.platform != "linux":
        raise Error("bench needs Linux, to drop files from the page cache")
    if select is not None and source is None:
        raise Error("select names a variable of a source, and there is no source")
    if rows is not None and rows < 1:
        raise Error(f"rows is {rows:,}, and must be at least 1")
    if rows is not None and rows > MAX_ROWS and source is None:
        raise Error(f"rows is {rows:,}, and a made-up file has at most {MAX_ROWS:,}")
    shared, scratch = _folder(fs), choose_scratch(needed=ROOM) if local is None else _folder(local)
    file, picture = (None if each is None else as_path(each).absolute() for each in (source, plot))
    if file and os.path.isdir(file):  # noqa: PTH112 - Path.is_dir raises where it may not look.
        raise Error(f"{file}: it is a folder, and the source to measure must be one file")
    if picture:
        check_plot(picture)
        if file and os.path.realpath(picture) == os.path.realpath(file):
            raise Error(f"{picture}: it is the source, which is never replaced; name another plot")
    with workspace(lambda share: progress(round(share * _STEPS), _STEPS) if progress else None) as space:
        report = to_json(measure(space, shared, scratch, file, select, rows, with_julia))
    if picture:
        write_plot(report, picture)
    return report


def _folder(given: PathLike) -> Path:
    path = as_path(given).absolute()
    with os_errors(path, "measure it"):
        if not stat.S_ISDIR(path.stat().st_mode):
            raise Error(f"{path}: it is not a folder; a file goes after --source")
    return path
