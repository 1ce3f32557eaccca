"""Arguments that several functions take."""

import os
from collections.abc import Iterable
from pathlib import Path

from reshape_store.errors import Error
from reshape_store.fs.limits import parse_size

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    if not os.fspath(path):
        raise Error("a path is empty")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own fails on a name such as ~draft.jld2)


def as_patterns(patterns: str | Iterable[str]) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


def as_size(size: int | str | None) -> int | None:
    return parse_size(size) if isinstance(size, str) else size


def store_beside(source: Path) -> Path:
    return (source if source.name not in ("", "..") else Path(os.path.realpath(source), "data")).with_suffix(
        ".zarr"
    )
