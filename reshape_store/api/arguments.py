"""Check and convert the arguments that several functions take."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from reshape_store.errors import Error
from reshape_store.io.location import LocalPath, Location, as_location
from reshape_store.io.suffixes import store_path
from reshape_store.io.urls import Url, located
from reshape_store.system.limits import parse_size

if TYPE_CHECKING:
    from reshape_store.build.builders import Layout
    from reshape_store.pipeline.options import Options
    from reshape_store.sources.format_options import FormatOptions

PathLike = str | os.PathLike[str] | Location

_MAX_NAME_BYTES = 255


def as_path(path: PathLike) -> Path:
    location = parse_location(path)
    if not location.local:
        raise Error("this must be a path, and not a URL", file=location)
    return location.local


def path_to_write(
    store: Location, overwrite: bool, source: Location | None = None, scratch: Path | None = None
) -> AbstractContextManager[Path]:
    """Give the path at which to write a store. For a URL it is temporary, and is uploaded on leaving."""
    if not isinstance(store, Url):
        return nullcontext(as_path(store))
    from reshape_store.pipeline.uploading import uploading

    return uploading(store, overwrite, source, scratch)


def parse_location(given: PathLike) -> Location:
    """The location of something that may be a URL."""
    if isinstance(given, Location):
        return given
    text = os.fspath(given)
    if not text:
        raise Error("a path is empty")
    location = located(given)
    if not (path := location.local):
        return location
    if "\0" in str(path):
        raise Error("a path cannot hold a NUL character", file=path)
    if any(len(os.fsencode(name)) > _MAX_NAME_BYTES for name in path.parts):
        raise Error(f"a name in this path is longer than {_MAX_NAME_BYTES} bytes", file=path)
    expanded = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own fails on a name such as ~draft.jld2)
    if expanded == path:
        return LocalPath(path if path.is_absolute() else _in_working_folder(path))
    # A Path object has lost any leading ./, so there a file of that very name comes before the home folder.
    if text.startswith("~") and (isinstance(given, str) or not os.path.lexists(path.parts[0])):
        return LocalPath(expanded)
    # Made absolute, so that no later step takes it for the home folder.
    return LocalPath(_in_working_folder(path).absolute())


def _in_working_folder(path: Path) -> Path:
    try:
        Path.cwd()
    except FileNotFoundError:
        raise Error("the working folder has been deleted", file=path, hint="change to another") from None
    return path


def as_patterns(patterns: str | Iterable[str]) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


def as_options(
    layout: "Layout",
    fill: complex | None,
    select: str | Iterable[str],
    exclude: str | Iterable[str],
    transpose: str | Iterable[str],
    headerless: "FormatOptions",
    compress: str = "none",
    skip_unreadable: bool = False,
) -> "Options":
    """The arguments that decide what a store holds."""
    from reshape_store.pipeline.options import Options  # It loads NumPy.

    select, exclude, transpose = map(as_patterns, (select, exclude, transpose))
    return Options(
        layout, fill, select, exclude, compress, skip_unreadable, transpose, format_options=headerless
    )


def as_size(size: int | str | None) -> int | None:
    return parse_size(size) if isinstance(size, str) else size


def store_beside(location: Location | Path) -> Path:
    """The default destination: the source with the suffix .zarr, or in the working folder for a URL."""
    source = as_location(location).local or Path(location.name)
    return store_path(source if source.name not in ("", "..") else Path(os.path.realpath(source), "data"))
