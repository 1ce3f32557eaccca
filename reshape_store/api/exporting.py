"""Write a store as a file of another format."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from reshape_store.api.arguments import PathLike, as_path, as_patterns, as_size, parse_location
from reshape_store.errors import system_errors
from reshape_store.exporting.running import export_store


@system_errors()
def export(
    store: PathLike,
    file: PathLike,
    *,
    select: str | Iterable[str] = (),
    overwrite: bool = False,
    memory: int | str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Write a store in the format that the file's suffix names, and return what `export --json` prints.

    The suffixes are .h5, .h5ad, .mat, .parquet, .arrow, .npz and .jld2. The file appears whole or not at all,
    and a variable that the format cannot hold is an error. The options are those of `convert`.
    """
    started, source, target = time.perf_counter(), parse_location(store), as_path(file)
    summary = export_store(source, target, as_patterns(select), overwrite, as_size(memory), progress)
    seconds = round(time.perf_counter() - started, 3)
    return {"store": str(source), "file": str(target), "seconds": seconds} | summary
