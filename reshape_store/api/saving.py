"""Write a store from values in memory."""

import time
from collections.abc import Mapping
from typing import Any, Literal

from reshape_store.api.arguments import PathLike, as_path
from reshape_store.errors import Error, system_errors
from reshape_store.pipeline.convert import save_values
from reshape_store.pipeline.options import Options


@system_errors()
def save(
    variables: Mapping[str, Any],
    destination: PathLike,
    *,
    layout: Literal["auto", "csr", "padded"] = "auto",
    fill: complex | None = None,
    compress: Literal["none", "zstd"] = "none",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write named values as a store, and return a summary like that of `convert`.

    A value may be an array, a list of arrays, a SciPy sparse array, a pandas frame, a number or text, or
    lists and dictionaries of those. The options are those of `convert`.
    """
    if not isinstance(variables, Mapping) or not all(isinstance(name, str) for name in variables):
        raise Error(
            "save takes a mapping with text keys, then a path, as in save({'rows': rows}, 'out.zarr')"
        )
    started, store = time.perf_counter(), as_path(destination)
    summary = save_values(variables, store, Options(layout, fill, compress=compress), overwrite)
    return {"store": str(store), "seconds": round(time.perf_counter() - started, 3)} | summary
