"""Explain sources without converting them."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Literal

from reshape_store.analysis.survey import survey
from reshape_store.api.arguments import PathLike, as_patterns, as_size, parse_location
from reshape_store.errors import system_errors
from reshape_store.io.location import Location
from reshape_store.pipeline.options import Options
from reshape_store.sources.format_options import FormatOptions
from reshape_store.sources.session import Session
from reshape_store.system.budget import Budget


@system_errors()
def analyze(
    source: PathLike | Iterable[PathLike],
    *more: PathLike,
    layout: Literal["auto", "csr", "padded"] = "auto",
    select: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    format: Literal["raw", "edges", "libsvm", "hdf5"] | None = None,
    dtype: Any = None,
    columns: int | None = None,
    nodes: int | None = None,
    one_based: bool = False,
    weighted: bool = False,
    memory: int | str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Find what makes files, folders or stores slow to read, and plan their conversion with these options.

    Returns what `analyze --json` prints. It samples large variables, and writes nothing.
    Among several files, one that cannot be read gets an `error` and the others go on.
    `progress` is called with the files done and the files in all.
    """
    given = [source] if isinstance(source, str | os.PathLike | Location) else list(source)
    paths = [parse_location(each) for each in (*given, *more)]
    format_options = FormatOptions(format, dtype, columns, nodes, one_based, weighted)
    options = Options(
        layout,
        None,
        as_patterns(select),
        as_patterns(exclude),
        skip_unreadable=True,
        format_options=format_options,
    )
    return survey(paths, options, Session(Budget.within(as_size(memory))), progress)
