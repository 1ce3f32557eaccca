"""Write an array's data files: chunks as they come, then each shard's checksums and index."""

import contextlib
import os
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import as_bytes
from reshape_store.io.files import WRITEBACK, parallel_for, start_writeback
from reshape_store.io.publish import CannotResumeError
from reshape_store.kernels.ranges import Bytes
from reshape_store.store.footer import footer_bytes
from reshape_store.store.geometry import Geometry
from reshape_store.store.manifest import DataFile

_ZSTD_LEVEL = 3


class ShardWriter:
    """Turns an array's bytes, in order, into numbered shard files."""

    def __init__(self, folder: Path, stem: str, geometry: Geometry, zstd: bool) -> None:
        self.geometry = geometry
        self.files: dict[str, DataFile] = {}
        self._folder = folder
        self._stem = stem
        self._zstd = zstd
        self.taken = 0  # Bytes of the array.
        self._chunk: list[Bytes] = []  # The pieces of an unfinished chunk, if it is to be compressed.
        self._file: BinaryIO | None = None
        self._shard = -1
        self._synced = 0  # The first shard that a flush has not seen finished.
        self._size = self._flushed = self._checksum = 0
        self._starts: list[int] = []
        self._sums: list[int] = []  # The file's checksum so far, at the start of each chunk.

    def write(self, data: Bytes) -> None:
        geometry, whole = self.geometry, []
        while len(data):
            shard, _, within = geometry.locate(self.taken)
            room = min(geometry.chunk_bytes - within, geometry.line_bytes - self.taken % geometry.line_bytes)
            pieces, data = [data[:room]], data[room:]
            self.taken += len(pieces[0])
            ends_chunk = len(pieces[0]) == room
            if ends_chunk and within + room < geometry.chunk_bytes:
                pieces.append(np.zeros(geometry.chunk_bytes - within - room, np.uint8))
            if not self._zstd:
                self._emit(shard, pieces, starts_chunk=within == 0)
                continue
            self._chunk += pieces
            if ends_chunk:
                whole.append((shard, self._chunk))
                self._chunk = []
        parallel_for(_compress, (pieces for _, pieces in whole))
        for shard, pieces in whole:
            self._emit(shard, pieces, starts_chunk=True)

    def finish(self, geometry: Geometry) -> None:
        """Pad the last chunk, and end the last shard as `geometry` needs it."""
        if within := self.geometry.locate(self.taken)[2]:
            self.write(np.zeros(self.geometry.chunk_bytes - within, np.uint8))
        self.geometry = geometry
        self._end_shard()

    def flush(self) -> list[Path]:
        """Hand all that was written to the system. Returns the files that have grown since the last call."""
        if self._file:
            self._file.flush()
        first, self._synced = self._synced, max(0, self._shard)
        return [self._path(shard) for shard in range(first, self._shard + 1)]

    def close_file(self) -> None:
        """The next write opens it again."""
        file, self._file = self._file, None
        if file:
            file.close()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_file": None, "_folder": None}

    def reopen(self, folder: Path) -> None:
        """Go on from a saved state, dropping what was written after it."""
        self._folder = folder
        sizes = [each.size for each in self.files.values()] + [self._size] * (self._shard >= 0)
        for path, size in zip(map(self._path, range(len(sizes))), sizes):
            if not path.exists() or path.stat().st_size < size:
                raise CannotResumeError(
                    f"cannot resume: {path} is missing or short; without --resume it starts afresh"
                )
        if self._shard >= 0:
            os.truncate(self._path(self._shard), self._size)

    def _path(self, shard: int) -> Path:
        return self._folder / f"{self._stem}.{shard}"

    def abandon(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()

    def _emit(self, shard: int, pieces: list[Bytes], starts_chunk: bool) -> None:
        if shard != self._shard:
            self._end_shard()
            self._shard, self._starts, self._sums = shard, [], []
            self._size = self._flushed = self._checksum = 0
            self._file = self._path(shard).open("wb")
        if starts_chunk:
            self._starts.append(self._size)
            self._sums.append(self._checksum)
        for piece in pieces:
            self._put(piece)

    def _put(self, data: Bytes) -> None:
        if not self._file:
            self._file = self._path(self._shard).open("r+b")
            self._file.seek(self._size)
        self._checksum = google_crc32c.extend(self._checksum, data)
        self._size += self._file.write(data.data)
        if self._size - self._flushed >= WRITEBACK:
            start_writeback(self._file, self._flushed, self._size)
            self._flushed = self._size

    def _end_shard(self) -> None:
        if self._shard < 0:
            return
        if self.geometry.shard:
            bounds, sums = [*self._starts, self._size], [*self._sums[1:], self._checksum]
            self._put(np.frombuffer(footer_bytes(bounds, sums, self.geometry.chunks_per_shard), np.uint8))
        self.close_file()
        self.files[f"{self._stem}.{self._shard}"] = DataFile(self._size, self._checksum)


def stored_bytes(values: NDArray[Any]) -> Bytes:
    """NumPy takes any byte but 0 for True, and Zarr allows only 1."""
    data = as_bytes(values)
    return (data != 0).view(np.uint8) if values.dtype == bool else data


def _compress(pieces: list[Bytes]) -> None:
    from numcodecs import zstd

    pieces[:] = [np.frombuffer(zstd.compress(np.concatenate(pieces), _ZSTD_LEVEL, True), np.uint8)]
