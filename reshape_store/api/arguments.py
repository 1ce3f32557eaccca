"""Arguments that several functions take."""

import os
from collections.abc import Iterable
from pathlib import Path

from reshape_store.errors import Error
from reshape_store.fs.limits import parse_size
from reshape_store.fs.places import Place
from reshape_store.fs.urls import located

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    place = as_place(path)
    if isinstance(place, Place):
        raise Error(f"{place}: this must be a path; only a source file or a store to read may be a URL")
    return place


def as_place(given: PathLike) -> Path:
    """Something that is only read, and so may be a URL."""
    if not os.fspath(given):
        raise Error("a path is empty")
    if isinstance(path := located(given), Place):
        return path
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own fails on a name such as ~draft.jld2)


def as_patterns(patterns: str | Iterable[str]) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


def as_size(size: int | str | None) -> int | None:
    return parse_size(size) if isinstance(size, str) else size


def store_beside(source: Path) -> Path:
    """That of a URL goes in the working folder."""
    if isinstance(source, Place):
        source = Path(source.name)
    return (source if source.name not in ("", "..") else Path(os.path.realpath(source), "data")).with_suffix(
        ".zarr"
    )
