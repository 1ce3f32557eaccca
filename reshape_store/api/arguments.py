"""Arguments that several functions take."""

import os
from collections.abc import Iterable
from pathlib import Path

from reshape_store.errors import Error
from reshape_store.io.location import Place
from reshape_store.io.suffixes import store_path
from reshape_store.io.urls import located
from reshape_store.system.limits import parse_size

PathLike = str | os.PathLike[str]

_LONGEST_NAME = 255


def as_path(path: PathLike) -> Path:
    place = as_place(path)
    if isinstance(place, Place):
        raise Error(f"{place}: this must be a path; only a source file or a store to read may be a URL")
    return place


def as_place(given: PathLike) -> Path:
    """Something that is only read, and so may be a URL."""
    text = os.fspath(given)
    if not text:
        raise Error("a path is empty")
    if isinstance(path := located(given), Place):
        return path
    if "\0" in str(path):
        raise Error(f"{path}: a path cannot hold a NUL character")
    if any(len(os.fsencode(name)) > _LONGEST_NAME for name in path.parts):
        raise Error(f"{path}: a name in this path is longer than {_LONGEST_NAME} bytes")
    expanded = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own fails on a name such as ~draft.jld2)
    if expanded == path:
        return path if path.is_absolute() else _in_working_folder(path)
    # A Path object has lost any leading ./, so there a file of that very name comes before the home folder.
    if text.startswith("~") and (isinstance(given, str) or not os.path.lexists(path.parts[0])):
        return expanded
    # Made absolute, so that no later step takes it for the home folder.
    return _in_working_folder(path).absolute()


def _in_working_folder(path: Path) -> Path:
    try:
        Path.cwd()
    except FileNotFoundError:
        raise Error(f"{path}: the working folder has been deleted; change to another") from None
    return path


def as_patterns(patterns: str | Iterable[str]) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


def as_size(size: int | str | None) -> int | None:
    return parse_size(size) if isinstance(size, str) else size


def store_beside(source: Path) -> Path:
    """That of a URL goes in the working folder."""
    if isinstance(source, Place):
        source = Path(source.name)
    return store_path(source if source.name not in ("", "..") else Path(os.path.realpath(source), "data"))
