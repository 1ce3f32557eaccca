"""Write a store a batch at a time."""

from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, Self

from reshape_store.api.arguments import PathLike, parse_location
from reshape_store.errors import Error, system_errors
from reshape_store.pipeline.batch_writer import BatchWriter
from reshape_store.pipeline.options import Options


class Writer:
    """Adds rows to a store. `writer` makes one.

    Leaving its `with` block commits. An exception or a kill leaves the store as it was at the last commit.
    """

    def __init__(self, batches: BatchWriter) -> None:
        self._batches = batches

    def append(self, variables: Mapping[str, Any]) -> None:
        """Add rows to each named variable: a list of rows, an array whose slices are rows, or a frame.

        The values may be changed afterwards. An error closes the writer.
        """
        self._batches.append(variables)

    def commit(self) -> None:
        """Make all the rows so far part of the store, in one step that is safely on disk."""
        self._batches.commit()

    def close(self) -> None:
        """Commit, and let other writers in."""
        if not self._batches.is_closed:
            self.commit()
            self._batches.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # If an error was caught inside the block, this raises, since rows have been discarded.
        if kind is None and self._batches.has_failed:
            self.commit()
        if kind is None:
            self.close()
        self._batches.close()


@system_errors()
def writer(
    destination: PathLike,
    *,
    append: bool = False,
    layout: Literal["auto", "csr", "padded"] = "auto",
    fill: complex | None = None,
    compress: Literal["none", "zstd"] = "none",
    overwrite: bool = False,
) -> Writer:
    """Open a store to write batches of rows to it, in bounded memory. A second writer is refused.

    With `append`, an existing store gains the rows, and keeps its own `layout`, `fill` and `compress`.
    With `overwrite`, it is replaced at the first commit. Either creates the store if there is none.
    """
    if append and overwrite:
        raise Error("append=True keeps a store and overwrite=True replaces it", hint="choose one")
    options = Options(layout, fill, compress=compress)
    return Writer(BatchWriter(growing_path(destination), options, append=append, overwrite=overwrite))


def growing_path(store: PathLike) -> Path:
    location = parse_location(store)
    if not location.local:
        raise Error(
            "a store at a URL cannot be appended to",
            file=location,
            hint="convert it to a local folder, append to that, and upload the result",
        )
    return location.local
