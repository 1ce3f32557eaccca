"""Write an array's data files: chunks as they come, then each shard's checksums and index."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.states import State
from reshape_store.columns.arrays import as_bytes
from reshape_store.io.files import WRITEBACK, start_writeback
from reshape_store.kernels.crc32c import extend_crc32c
from reshape_store.kernels.ranges import Bytes
from reshape_store.store.checkpoint import cannot_resume
from reshape_store.store.codec import codec_for
from reshape_store.store.footer import footer_bytes
from reshape_store.store.geometry import Geometry
from reshape_store.store.manifest import DataFile
from reshape_store.system.threads import parallel_for

# A thread compresses about this much at a time, since one small chunk is not worth handing over.
_JOB_BYTES = 1 << 20


class ShardWriter:
    """Turns an array's bytes, in order, into numbered shard files."""

    def __init__(self, folder: Path, stem: str, geometry: Geometry, zstd: bool) -> None:
        self.geometry = geometry
        self.files: dict[str, DataFile] = {}
        self._folder = folder
        self._stem = stem
        self.codec = codec_for(geometry, zstd)
        self.position = 0  # In the array's bytes.
        self._chunk: list[Bytes] = []  # The start of a chunk that will be compressed once it is whole.
        self._file: BinaryIO | None = None
        self._shard = -1
        self._synced = 0  # The first shard that may have grown since the last flush.
        self._size = self._flushed = self._checksum = 0
        self._starts: list[int] = []
        self._sums: list[int] = []  # The file's checksum so far, at the start of each chunk.

    def adopt(self, create: Callable[[Path], DataFile]) -> None:
        """Take a finished file as the next shard, before any is written. `create` puts it at a path."""
        shard = len(self.files)
        self.files[f"{self._stem}.{shard}"] = create(self._path(shard))

    def write(self, data: Bytes) -> None:
        geometry, whole = self.geometry, []
        while len(data):
            shard, _, within = geometry.locate(self.position)
            space = min(
                geometry.chunk_bytes - within, geometry.line_bytes - self.position % geometry.line_bytes
            )
            buffers, data = [data[:space]], data[space:]
            self.position += len(buffers[0])
            ends_chunk = len(buffers[0]) == space
            if ends_chunk and within + space < geometry.chunk_bytes:
                buffers.append(np.zeros(geometry.chunk_bytes - within - space, np.uint8))
            if not self.codec:
                self._emit(shard, buffers, starts_chunk=within == 0)
                continue
            self._chunk += buffers
            if ends_chunk:
                whole.append((shard, self._chunk))
                self._chunk = []
        step = -(-_JOB_BYTES // geometry.chunk_bytes)
        parallel_for(
            self._compress, ([each for _, each in whole[at : at + step]] for at in range(0, len(whole), step))
        )
        for shard, buffers in whole:
            self._emit(shard, buffers, starts_chunk=True)

    def _compress(self, chunks: list[list[Bytes]]) -> None:
        """Replace each chunk's pieces by its compressed bytes."""
        assert self.codec
        data = np.concatenate([piece for pieces in chunks for piece in pieces])
        for pieces, compressed in zip(chunks, self.codec.compress(data)):
            pieces[:] = [np.frombuffer(compressed, np.uint8)]

    def finish(self, geometry: Geometry) -> None:
        """Pad the last chunk, and end the last shard as `geometry` needs it."""
        if within := self.geometry.locate(self.position)[2]:
            self.write(np.zeros(self.geometry.chunk_bytes - within, np.uint8))
        self.geometry = geometry
        self._end_shard()

    def flush(self) -> list[Path]:
        """Flush the open file. Returns the files that have grown since the last call."""
        if self._file:
            self._file.flush()
        first, self._synced = self._synced, max(0, self._shard)
        return [self._path(shard) for shard in range(first, self._shard + 1)]

    def close_file(self) -> None:
        """Close the current shard's file. The next write opens it again."""
        file, self._file = self._file, None
        if file:
            file.close()

    def state(self) -> State:
        """What `from_state` needs to continue. Call `flush` first."""
        geometry = self.geometry
        return {
            "stem": self._stem,
            "shape": list(geometry.shape),
            "itemsize": geometry.itemsize,
            "chunk_shape": list(geometry.chunk),
            "shard_shape": list(geometry.shard or ()),
            "position": self.position,
            "finished_shards": [list(file) for file in self.files.values()],
            "shard": self._shard,
            "size": self._size,
            "checksum": self._checksum,
            "chunk_starts": list(self._starts),
            "chunk_checksums": list(self._sums),
            "partial_chunk": np.concatenate([np.empty(0, np.uint8), *self._chunk]),
        }

    @classmethod
    def from_state(cls, state: State, folder: Path, zstd: bool) -> Self:
        """Continue from a state, and drop what was written after it."""
        shape, chunk, shard = (tuple(state[key]) for key in ("shape", "chunk_shape", "shard_shape"))
        writer = cls(folder, state["stem"], Geometry(shape, state["itemsize"], chunk, shard or None), zstd)
        writer._restore(state)
        return writer

    def _restore(self, state: State) -> None:
        self.position, self._shard, self._chunk = state["position"], state["shard"], [state["partial_chunk"]]
        self._starts, self._sums = list(state["chunk_starts"]), list(state["chunk_checksums"])
        self._size = self._flushed = state["size"]
        self._checksum, self._synced = state["checksum"], max(0, self._shard)
        for shard, file in enumerate(state["finished_shards"]):
            self.files[f"{self._stem}.{shard}"] = DataFile(*file)
        if self._shard < 0:
            return
        for shard, size in enumerate([*(file.size for file in self.files.values()), self._size]):
            path = self._path(shard)
            if not path.exists() or path.stat().st_size < size:
                raise cannot_resume("it is missing or short", path)
        os.truncate(self._path(self._shard), self._size)

    def _path(self, shard: int) -> Path:
        return self._folder / f"{self._stem}.{shard}"

    def abandon(self) -> None:
        """Close the open file after a failure, when an error from closing it no longer matters."""
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()

    def _emit(self, shard: int, buffers: list[Bytes], starts_chunk: bool) -> None:
        if shard != self._shard:
            self._end_shard()
            self._shard, self._starts, self._sums = shard, [], []
            self._size = self._flushed = self._checksum = 0
            self._file = self._path(shard).open("wb")
        if starts_chunk:
            self._starts.append(self._size)
            self._sums.append(self._checksum)
        for buffer in buffers:
            self._put(buffer)

    def _put(self, data: Bytes) -> None:
        if not self._file:
            self._file = self._path(self._shard).open("r+b")
            self._file.seek(self._size)
        self._checksum = extend_crc32c(self._checksum, data)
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
    """An array's bytes as a store has them. NumPy takes any byte but 0 for True, and Zarr allows only 1."""
    data = as_bytes(values)
    return (data != 0).view(np.uint8) if values.dtype == bool else data
