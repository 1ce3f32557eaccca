"""Measure a shared filesystem against local scratch."""

from collections.abc import Callable
from typing import Any

from reshape_store.api.arguments import PathLike, as_path
from reshape_store.benchmark.main import run_bench
from reshape_store.benchmark.synthetic import MAX_ROWS
from reshape_store.errors import Error
from reshape_store.spelling import option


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
    With no source, a synthetic file of that many rows is used. `plot` is a PNG or SVG file to write.
    `with_julia` also times JLD2.jl's own `load` of a JLD2 source.
    `progress` is called with the steps done and the total.
    """
    if select is not None and source is None:
        raise Error(f"{option('select')} names a variable of a source, and there is no source")
    if rows is not None and rows < 1:
        raise Error(f"{option('rows', rows)} is too few: it must be at least 1")
    if rows is not None and rows > MAX_ROWS and source is None:
        raise Error(f"{option('rows', rows)} is too many: a synthetic file has at most {MAX_ROWS:,} rows")
    local, source, plot = (
        None if each is None else as_path(each).absolute() for each in (local, source, plot)
    )
    return run_bench(
        as_path(fs).absolute(),
        local,
        source,
        plot,
        select=select,
        rows=rows,
        with_julia=with_julia,
        progress=progress,
    )
