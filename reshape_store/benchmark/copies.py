"""Copy a store, or the parts of a source that a sample lies in.

Each target is in a temporary folder, so errors name the user's folder above that.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

import numpy as np

from reshape_store.errors import os_errors
from reshape_store.io.files import PIECE, File
from reshape_store.io.location import LocalPath
from reshape_store.kernels.ranges import Ranges
from reshape_store.staging.copying import Transfer, copy_files
from reshape_store.system.threads import parallel_for

# About what a small read brings in, with Linux's usual readahead.
BLOCK = 128 << 10


def joined(parts: Iterable[Ranges]) -> Ranges:
    listed = list(parts)
    return Ranges(*(np.concatenate([getattr(each, key) for each in listed]) for key in ("starts", "lengths")))


def footprint(ranges: Ranges, size: int) -> Ranges:
    """Round byte ranges out to whole blocks within a file of this size, and merge them."""
    starts, stops = ranges.starts // BLOCK * BLOCK, np.minimum(-(-ranges.stops // BLOCK) * BLOCK, size)
    return Ranges(starts, stops - starts)[stops > starts].cover(0)[0]


def write_file(
    path: Path, size: int, extents: Ranges, read: Callable[[int, int], bytes], sync: bool = True
) -> None:
    """Write a sparse file whose extents hold what `read(offset, count)` returns."""

    def write(request: tuple[int, int]) -> None:
        offset, data = request[0], memoryview(read(*request))
        while data:
            count = os.pwrite(target.fileno(), data, offset)
            offset, data = offset + count, data[count:]

    bounds = zip(extents.starts.tolist(), extents.stops.tolist())
    with os_errors(path.parent.parent, "write in it"), path.open("wb", buffering=0) as target:
        target.truncate(size)
        parallel_for(
            write, [(at, min(PIECE, stop - at)) for start, stop in bounds for at in range(start, stop, PIECE)]
        )
        if sync:
            os.fsync(target.fileno())


def copy_file(source: Path, target: Path, extents: Ranges | None, sync: bool = True) -> None:
    """Copy some extents of a file, or all of it, to the same offsets in a sparse file."""
    with closing(File(source)) as file:
        write_file(
            target, file.size, Ranges.span(0, file.size) if extents is None else extents, file.read, sync
        )


def copy_store(source: Path, target: Path) -> None:
    """Copy a store the way `stage` does."""
    paths = filter(Path.is_file, source.rglob("*"))
    transfers = [
        Transfer(LocalPath(path), target / path.relative_to(source), path.stat().st_size) for path in paths
    ]
    with os_errors(target.parent.parent, "write in it"):
        for each in transfers:
            each.target.parent.mkdir(parents=True, exist_ok=True)
        copy_files(transfers)
