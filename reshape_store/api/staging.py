"""Put data on node-local scratch for as long as it is needed."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, overload

from reshape_store.api.arguments import PathLike, as_path, as_patterns, parse_location
from reshape_store.staging.leases import ProcessLeases
from reshape_store.staging.requests import Listener, StageOptions
from reshape_store.staging.stage import staged


@overload
def stage(
    path: PathLike,
    /,
    *,
    scratch: PathLike | None = None,
    convert: bool = False,
    select: str | Iterable[str] = (),
    require: bool = False,
    keep: bool = False,
    this_node: bool = False,
) -> contextlib.AbstractContextManager[Path]: ...
@overload
def stage(
    path: PathLike,
    second: PathLike,
    /,
    *more: PathLike,
    scratch: PathLike | None = None,
    convert: bool = False,
    select: str | Iterable[str] = (),
    require: bool = False,
    keep: bool = False,
    this_node: bool = False,
) -> contextlib.AbstractContextManager[tuple[Path, ...]]: ...
@contextlib.contextmanager
def stage(
    *paths: PathLike,
    scratch: PathLike | None = None,
    convert: bool = False,
    select: str | Iterable[str] = (),
    require: bool = False,
    keep: bool = False,
    this_node: bool = False,
) -> Iterator[Any]:
    """Yield the path of a read-only copy on node-local scratch; for several paths, a tuple of them.

    With `convert` the copy is an uncompressed store, and `select` takes only some variables.
    If no copy can be made, it warns and yields a shared path; with `require` it raises Error.
    At the end, copies that nobody else holds are removed, unless `keep` leaves them for the next job.
    In a job on several nodes it stages on all of them, unless `this_node` is set.
    """
    sources = list(map(parse_location, paths))
    folder = None if scratch is None else as_path(scratch)
    options = StageOptions(folder, convert, as_patterns(select), require, this_node)
    # Warnings are collected and issued from here, so that they point at the caller's line.
    messages: list[str] = []

    def warn() -> None:
        while messages:
            warnings.warn(messages.pop(0), stacklevel=4)

    try:
        with (
            ProcessLeases() as leases,
            staged(sources, options, Listener(messages.append), leases, keep=keep) as results,
        ):
            warn()
            yield results[0].path if len(results) == 1 else tuple(each.path for each in results)
    finally:
        warn()
