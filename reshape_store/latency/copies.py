"""Copy a store, or the parts of a source that a sample lies in."""

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

import numpy as np

from reshape_store.columns.ranges import Ranges
from reshape_store.errors import os_errors
from reshape_store.fs.files import PIECE, File, overlap

# About what a small read brings in, with Linux's usual readahead.
BLOCK = 128 << 10


def joined(parts: Iterable[Ranges]) -> Ranges:
    listed = list(parts)
    return Ranges(*(np.concatenate([getattr(each, key) for each in listed]) for key in ("starts", "lengths")))


def footprint(ranges: Ranges, size: int) -> Ranges:
    """The whole blocks of a file that some reads lie in."""
    starts, stops = ranges.starts // BLOCK * BLOCK, np.minimum(-(-ranges.stops // BLOCK) * BLOCK, size)
    return Ranges(starts, stops - starts)[stops > starts].cover(0)[0]


def write_file(path: Path, size: int, extents: Ranges, read: Callable[[int, int], bytes]) -> None:
    """A file with holes outside its extents, safely on disk. `read` takes an offset and a count."""

    def write(piece: tuple[int, int]) -> None:
        offset, data = piece[0], memoryview(read(*piece))
        while data:
            count = os.pwrite(target.fileno(), data, offset)
            offset, data = offset + count, data[count:]

    bounds = zip(extents.starts.tolist(), extents.stops.tolist())
    with os_errors(path.parent, "write in it"), path.open("wb", buffering=0) as target:
        target.truncate(size)
        overlap(
            write, [(at, min(PIECE, stop - at)) for start, stop in bounds for at in range(start, stop, PIECE)]
        )
        os.fsync(target.fileno())


def copy_file(source: Path, target: Path, extents: Ranges | None = None) -> None:
    """Each byte keeps its offset, so that a copy of some extents reads as the source does."""
    with closing(File(source)) as file:
        write_file(target, file.size, Ranges.span(0, file.size) if extents is None else extents, file.read)


def copy_store(source: Path, target: Path) -> None:
    for path in filter(Path.is_file, source.rglob("*")):
        copy = target / path.relative_to(source)
        with os_errors(target.parent, "write in it"):
            copy.parent.mkdir(parents=True, exist_ok=True)
        copy_file(path, copy)
