"""Read a store or a source."""

from collections.abc import Iterable
from typing import Any, Literal

from reshape_store.api.arguments import PathLike, as_path, as_patterns, parse_location
from reshape_store.columns import summary
from reshape_store.columns.records import Keyed, Record
from reshape_store.errors import Error, system_errors
from reshape_store.io.identity import Match, identify
from reshape_store.io.location import LocalPath
from reshape_store.io.publish import recover
from reshape_store.store.locating import has_root
from reshape_store.store.manifest import VERSION, Manifest, read_manifest
from reshape_store.store.provenance import provenance_of
from reshape_store.store.reader import open_store
from reshape_store.store.values import decode


@system_errors()
def open(store: PathLike) -> Record | Keyed:
    """A store as a Mapping of its variables, by name or by source path. Data is read when it is indexed."""
    return open_store(read_manifest(parse_location(store))).with_source_shape()


@system_errors()
def load(
    source: PathLike,
    *,
    select: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    transpose: str | Iterable[str] = (),
    layout: Literal["auto", "csr", "padded"] = "auto",
    fill: complex | None = None,
    format: Literal["raw", "edges", "libsvm"] | None = None,
    dtype: Any = None,
    columns: int | None = None,
    nodes: int | None = None,
    one_based: bool = False,
    weighted: bool = False,
) -> Record | Keyed:
    """The same objects as `open` gives, but in memory, from a store or straight from a source.

    The options are those of `convert`. A store keeps the layout that it was written with.
    """
    from reshape_store.pipeline.convert import load_source
    from reshape_store.pipeline.load import load_store
    from reshape_store.pipeline.options import Options
    from reshape_store.sources.format_options import FormatOptions
    from reshape_store.sources.session import Session

    path, format_options = (
        parse_location(source),
        FormatOptions(format, dtype, columns, nodes, one_based, weighted),
    )
    options = Options(
        layout,
        fill,
        as_patterns(select),
        as_patterns(exclude),
        transpose=as_patterns(transpose),
        format_options=format_options,
    )
    if path.local:
        recover(path.local)
    if not has_root(path):
        return load_source(path, options, Session()).with_source_shape()
    format_options.check("a store", f"{path}: ")
    if layout != "auto":
        raise Error(f"{path}: a store keeps the layout that it was written with")
    return load_store(path, open_store(read_manifest(path)), options).with_source_shape()


def info(store: PathLike) -> dict[str, Any]:
    """What `info --json` prints."""
    manifest = read_manifest(parse_location(store))
    root, facts = open_store(manifest), decode(manifest.root)
    return {
        "store": str(manifest.folder),
        "version": VERSION,
        "source": facts["source"],
        "source_changed": _source_changed(manifest),
        "options": manifest.root["options"],
        "bytes": sum(file.size for file in manifest.files.values()),
        "files": manifest.file_count,
        "variables": summary.variables(root),
        "described": summary.described(root),
        "skipped": facts["skipped"],
    }


def _source_changed(manifest: Manifest) -> bool | None:
    """None if the source is gone, if only reading it could tell, or if it is at a URL.

    A store must not make us contact a server.
    """
    if (recorded := provenance_of(manifest)) is None:
        return None
    try:
        source = LocalPath(as_path(recorded.path))
        found = recorded.match(source, identify(source, revalidate=True))
    except Error:
        return None
    return None if found is Match.UNDECIDED else found is Match.CHANGED
