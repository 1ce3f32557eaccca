"""Write a store from values in memory."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from reshape_store.api.arguments import PathLike, as_path
from reshape_store.build.builders import Building
from reshape_store.columns import summary
from reshape_store.errors import Error, ObjectError, UnreadableError, system_errors
from reshape_store.io.location import LocalPath
from reshape_store.pipeline.convert import check_destination, publishing_store
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.walk import Walk, built
from reshape_store.sources.python.entries import Entries
from reshape_store.sources.session import Session
from reshape_store.store.geometry import Sizes
from reshape_store.store.parts import StoreSink
from reshape_store.store.writer import write_store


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
    started, store, session = time.perf_counter(), as_path(destination), Session()
    options, entries = Options(layout, fill, compress=compress), Entries(session, from_file=False)
    check_destination(None, store, overwrite)
    with (
        publishing_store(Path(os.path.realpath(store)), overwrite) as folder,
        StoreSink(folder, compress == "zstd", Sizes()) as sink,
    ):
        session.scratch, how = folder, Building(sink, layout, fill)
        try:
            root = entries.members("group", list(variables), list(variables.values()), True)
            tree = Walk(LocalPath(store), options).tree(root, lambda _, entry: built(entry, how))
            nodes = write_store(tree, sink, {"source": None, "options": options.to_json(), "skipped": []})
        except ObjectError as error:
            raise Error(f"{store}: {error.args[0]}") from error
        except Error as error:
            if not isinstance(error.__cause__, UnreadableError):
                raise
            # The walk's advice names an option that `save` lacks.
            raise Error(error.args[0].partition("; --skip-unreadable")[0]) from error.__cause__
    return {
        "store": str(store),
        "seconds": round(time.perf_counter() - started, 3),
        "bytes": sum(file.size for file in sink.files.values()),
        "files": 1 if store.is_file() else len(sink.files) + nodes,
        "variables": summary.variables(tree),
    }
