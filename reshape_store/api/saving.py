"""Write a store from values in memory."""

import time
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from reshape_store.api.arguments import PathLike, parse_location, path_to_write
from reshape_store.errors import Error, system_errors
from reshape_store.pipeline.convert import save_values
from reshape_store.pipeline.options import Options


@system_errors()
def save(
    variables: Mapping[str, Any] | Iterator[Mapping[str, Any]],
    destination: PathLike,
    *,
    layout: Literal["auto", "csr", "padded"] = "auto",
    fill: complex | None = None,
    compress: Literal["none", "zstd"] = "none",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write named values as a store, and return a summary like that of `convert`.

    A value may be an array, a list of arrays, a SciPy sparse array, a pandas frame, a number or text, or
    lists and dictionaries of those. It may also be a variable of another store, or anything with Arrow's
    stream interface, which are written a batch at a time. The options are those of `convert`.

    To save more than fits in memory, pass an iterator of batches, each as `Writer.append` takes it.
    """
    is_mapping = isinstance(variables, Mapping) and all(isinstance(name, str) for name in variables)
    if not (is_mapping or isinstance(variables, Iterator)):
        raise Error(
            "save takes a mapping with text keys, then a path, as in save({'rows': rows}, 'out.zarr')"
        )
    started, store = time.perf_counter(), parse_location(destination)
    options = Options(layout, fill, compress=compress)
    with path_to_write(store, overwrite) as target:
        if isinstance(variables, Mapping):
            summary = save_values(variables, target, options, overwrite)
        else:
            from reshape_store.pipeline.batch_writer import save_batches

            summary = save_batches(variables, target, options, overwrite)
    return {"store": str(store), "seconds": round(time.perf_counter() - started, 3)} | summary
