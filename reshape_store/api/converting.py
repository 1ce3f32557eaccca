"""Convert sources to stores."""

import time
from collections.abc import Callable, Iterable
from typing import Any, Literal

from reshape_store.api.arguments import (
    PathLike,
    as_options,
    as_path,
    as_size,
    parse_location,
    path_to_write,
    store_beside,
)
from reshape_store.converting import RunOptions, append_or_convert, convert_folder, convert_or_finish
from reshape_store.errors import Error, system_errors
from reshape_store.io.location import LocalPath
from reshape_store.pipeline.options import Options
from reshape_store.sources.format_options import FormatOptions
from reshape_store.spelling import option


@system_errors()
def convert(
    source: PathLike,
    destination: PathLike | None = None,
    *,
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
    append: bool = False,
    resume: bool = False,
    skip_unreadable: bool = False,
    memory: int | str | None = None,
    stage: Literal["auto", "always", "never"] = "auto",
    scratch: PathLike | None = None,
    progress: Callable[[int, int], None] | None = None,
    client: Any = None,
) -> dict[str, Any]:
    """Rewrite a file, a folder or a store as a Zarr store, and return what `convert --json` prints.

    The store appears whole or not at all. By default it lies beside the source, with the suffix `.zarr`.
    `select` and `exclude` take paths in the source, with * and ? as wildcards.
    `transpose` takes the paths of matrices whose axes are to be swapped.
    With `append`, an existing store gains the source's rows, and the members of its keyed groups.
    With `resume`, it goes on from where a run with the same options was killed, and accepts a store that
    such a run has finished.
    `format` (the command's `--from`), `dtype`, `columns`, `nodes`, `one_based` and `weighted` describe a
    headerless file.
    `memory` bounds the process, in bytes or as text such as "512MB".
    `stage` says whether to read from a copy on `scratch`; "auto" does where that saves network reads.
    `progress` is called with the bytes done and the bytes in all.
    With `client`, a dask.distributed.Client, its workers do the work, and `memory` bounds each task.
    """
    started, path = time.perf_counter(), parse_location(source)
    if append:
        from reshape_store.api.appending import growing_path

        others = {"overwrite": overwrite, "resume": resume, "skip_unreadable": skip_unreadable}
        if refused := [option(name, True) for name, is_given in others.items() if is_given]:
            raise Error(f"{option('append', True)} cannot be used with {refused[0]}")
        if client is not None or stage == "always":
            raise Error(f"{option('append', True)} reads the source in place, and in this process")
        if destination is None:
            raise Error(f"{option('append', True)} needs the store to append to as the destination")
        destination = growing_path(destination)
    store = LocalPath(store_beside(path)) if destination is None else parse_location(destination)
    if resume and store.is_remote:
        raise Error(f"{option('resume', True)} needs a destination that is a path", file=store)
    headerless = FormatOptions(format, dtype, columns, nodes, one_based, weighted)
    options = as_options(layout, fill, select, exclude, transpose, headerless, compress, skip_unreadable)
    if client is not None and (resume or stage == "always"):
        raise Error(
            f"a run on Dask cannot be {'resumed' if resume else 'staged'}", hint="run it without Dask"
        )
    local = None if scratch is None else as_path(scratch)
    run = RunOptions(overwrite, resume, as_size(memory), stage, local, client)
    with path_to_write(store, overwrite, path, local) as target:
        summary = (append_or_convert if append else convert_or_finish)(path, target, options, run, progress)
    seconds = round(time.perf_counter() - started, 3)
    return {"source": str(path), "store": str(store), "seconds": seconds} | summary


def convert_each(
    source: PathLike,
    destination: PathLike,
    *,
    part: tuple[int, int],
    progress: Callable[[int, int], None] | None,
    overwrite: bool,
    resume: bool,
    memory: int | None,
    stage: str,
    scratch: PathLike | None,
    **options: Any,
) -> dict[str, Any]:
    """Convert every source below a folder, as `convert --each` does. The options are those of `convert`."""
    started, folder, target = time.perf_counter(), as_path(source), as_path(destination)
    run = RunOptions(overwrite, resume, memory, stage, None if scratch is None else as_path(scratch))
    result = convert_folder(folder, target, Options.from_json(options), run, part, progress)
    seconds = round(time.perf_counter() - started, 3)
    return {"source": str(folder), "destination": str(target), "seconds": seconds} | result
