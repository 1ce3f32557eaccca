"""Bring stores on a network into the page cache with large reads, ahead of many small ones."""

import contextlib
import threading
from collections.abc import Iterable

from reshape_store.columns.column import Column
from reshape_store.columns.summary import descendants
from reshape_store.errors import Error
from reshape_store.io.files import PIECE, open_file, pieces
from reshape_store.io.location import Location
from reshape_store.store.blocks import shards_behind
from reshape_store.system.limits import memory_limit
from reshape_store.system.threads import THREADS


def warm(columns: Iterable[Column]) -> threading.Thread | None:
    """Start a thread that reads the columns' files, unless they would not all stay in the page cache."""
    readers = {shards_behind(part) for column in columns for part in descendants(column)}
    files = {
        reader.folder.path / name: size
        for reader in filter(None, readers)
        if not reader.folder.is_local and not reader.folder.path.is_remote
        for name, size in reader.files
    }
    if not files or sum(files.values()) > memory_limit() // 2:
        return None
    # Small files, such as offsets and labels, serve the most rows for their bytes.
    paths = sorted(files, key=files.__getitem__)
    thread = threading.Thread(target=_read_through, args=[paths], name="reshape-store-warm", daemon=True)
    thread.start()
    return thread


def _read_through(paths: list[Location]) -> None:
    buffer = memoryview(bytearray(THREADS * PIECE // 2))
    # The reads that need the data report its faults. A pool refuses new work once Python is exiting.
    with contextlib.suppress(Error, RuntimeError):
        for path in paths:
            file = open_file(path)
            for start in range(0, file.size, len(buffer)):
                file.read_all(pieces(start, buffer[: file.size - start]))
            file.close()
