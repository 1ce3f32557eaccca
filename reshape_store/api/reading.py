"""Read a store or a source."""

from collections.abc import Iterable
from typing import Any, Literal

from reshape_store.api.arguments import PathLike, as_options, parse_location
from reshape_store.columns.records import Keyed, Record
from reshape_store.errors import system_errors
from reshape_store.store.manifest import read_manifest


@system_errors()
def open(store: PathLike) -> Record | Keyed:
    """Open a store as a Mapping of its variables, by name or by path. Data is read when it is indexed."""
    from reshape_store.store.reader import open_store

    return open_store(read_manifest(parse_location(store)), unpack=True).with_source_shape()


@system_errors()
def load(
    source: PathLike,
    *,
    select: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    transpose: str | Iterable[str] = (),
    layout: Literal["auto", "csr", "padded"] = "auto",
    fill: complex | None = None,
    format: Literal["raw", "edges", "libsvm", "hdf5"] | None = None,
    dtype: Any = None,
    columns: int | None = None,
    nodes: int | None = None,
    one_based: bool = False,
    weighted: bool = False,
) -> Record | Keyed:
    """Read a store or a source into memory, as the same objects that `open` returns.

    The options are those of `convert`. A store keeps the layout that it was written with.
    A folder with no NumPy files in it is read as the table that `combine` would write.
    """
    from reshape_store.pipeline import load as loading
    from reshape_store.sources.format_options import FormatOptions
    from reshape_store.sources.listing import is_sweep

    headerless = FormatOptions(format, dtype, columns, nodes, one_based, weighted)
    options = as_options(layout, fill, select, exclude, transpose, headerless)
    path = parse_location(source)
    if path.local and is_sweep(path.local):
        from reshape_store.pipeline.combining.folders import load_folder

        return load_folder(path.local, options)
    return loading.load(path, options).with_source_shape()


def info(store: PathLike) -> dict[str, Any]:
    """Describe a store, as `info --json` does."""
    from reshape_store.pipeline.info import describe_store

    return describe_store(read_manifest(parse_location(store)))
