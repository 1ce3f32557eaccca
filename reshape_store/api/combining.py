"""Combine many files into one store."""

import os
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Literal

from reshape_store import display
from reshape_store.api.arguments import PathLike, as_options, as_path, as_size, parse_location, path_to_write
from reshape_store.errors import Error, system_errors
from reshape_store.io.location import Location
from reshape_store.pipeline.combining.combine import combine_files
from reshape_store.sources.format_options import FormatOptions


@system_errors()
def combine(
    sources: PathLike | Iterable[PathLike],
    destination: PathLike,
    *,
    concat: bool = False,
    layout: Literal["auto", "csr", "padded"] = "auto",
    fill: complex | None = None,
    select: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    transpose: str | Iterable[str] = (),
    compress: Literal["none", "zstd"] = "none",
    format: Literal["raw", "edges", "libsvm", "hdf5"] | None = None,
    dtype: Any = None,
    columns: int | None = None,
    nodes: int | None = None,
    one_based: bool = False,
    weighted: bool = False,
    overwrite: bool = False,
    skip_unreadable: bool = False,
    part: tuple[int, int] = (0, 1),
    memory: int | str | None = None,
    progress: Callable[[int, int], None] | None = None,
    client: Any = None,
) -> dict[str, Any]:
    """Write a store whose table `data` has a row for each file, and return what `combine --json` prints.

    `sources` are folders, files, patterns or combined stores. With `concat`, each variable has the rows of
    all the files, end to end. If the store exists, only new and changed files are read, and the rows of
    files that are gone stay; `overwrite` starts afresh.
    Files that cannot be read are left out with a warning, and are listed under "failed".
    `part` is (I, N), and takes one of N shares of the files. `progress` is called with the files done and
    the files to read. The other options are those of `convert`, and apply to each file.
    """
    started, store = time.perf_counter(), parse_location(destination)
    paths = list(map(as_path, [sources] if isinstance(sources, str | os.PathLike | Location) else sources))
    if not paths:
        raise Error("there are no sources to combine")
    if not 0 <= part[0] <= part[1] or part[1] < 1:
        raise Error(f"part is {part}, and must be (I, N), with I from 1 to N or from 0 to N-1")
    headerless = FormatOptions(format, dtype, columns, nodes, one_based, weighted)
    options = as_options(layout, fill, select, exclude, transpose, headerless, compress, skip_unreadable)
    with path_to_write(store, overwrite) as target:
        summary = combine_files(
            paths,
            target,
            options,
            concat=concat,
            overwrite=overwrite,
            part=part,
            memory=as_size(memory),
            client=client,
            progress=progress,
        )
    if failed := summary["failed"]:
        count = display.counted(len(failed), "file")
        warnings.warn(f"{count} could not be combined, such as {failed[0]['error']}", stacklevel=3)
    seconds = round(time.perf_counter() - started, 3)
    return {"sources": list(map(str, paths)), "store": str(store), "seconds": seconds} | summary
