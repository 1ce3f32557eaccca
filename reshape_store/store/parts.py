"""Stream arrays into shards before their names and shapes are known, and move them into place afterwards."""

import math
import shutil
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Array, LazyArray, Shape, as_bytes, blocks
from reshape_store.columns.ranges import Bytes
from reshape_store.columns.sinks import Buffer, Guess, Sink
from reshape_store.store.geometry import Geometry, Sizes, geometry_of, recut
from reshape_store.store.manifest import DataFile
from reshape_store.store.shard_writer import ShardWriter
from reshape_store.store.shards import Folder, Shards

# Names that start with two underscores are never used for nodes.
_PARTS = "__parts"
# An array this small stays in memory until its place is known, since it may go into the metadata.
_TINY = 1 << 10
_ENDLESS = 1 << 60
_QUEUED = 24 << 20


class StoreSink(Sink):
    """Writes on a thread of its own, behind the decoder. Use it as a context manager."""

    def __init__(self, folder: Path, zstd: bool, sizes: Sizes) -> None:
        super().__init__()
        self.folder = folder
        self.zstd = zstd
        self.sizes = sizes
        self.files: dict[str, DataFile] = {}  # Of the arrays that are in place.
        self._checksums: dict[str, DataFile] = {}  # Of the parts.
        self._parts = Folder(folder, mapped=False)
        self._writers: list[ShardWriter] = []
        self._thread = ThreadPoolExecutor(1, "reshape-store-write")
        self._queue: deque[tuple[Future[None], int]] = deque()
        self._queued = 0
        (folder / _PARTS).mkdir()

    def __enter__(self) -> "StoreSink":
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        self._thread.shutdown(cancel_futures=True)
        # NFS cannot delete a file that is still open.
        for writer in self._writers:
            writer.abandon()
        self._parts.close()
        shutil.rmtree(self.folder / _PARTS, ignore_errors=kind is not None)

    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        return _PartBuffer(self, dtype, guess)

    def place(self, array: Array, path: str) -> Geometry:
        """Give an array its files: by renaming if it was streamed as it must lie, else by a copy."""
        geometry = geometry_of(array.shape, array.dtype.itemsize, self.sizes)
        if not array.size:
            return geometry
        streamed = array.reader if isinstance(array, LazyArray) else None
        names = None
        if isinstance(streamed, Shards) and streamed.folder is self._parts:
            fitting = (
                geometry
                if geometry.has_files_of(streamed.geometry)
                else recut(streamed.geometry, array.shape)
            )
            if fitting:
                geometry, names = fitting, [name for name, _ in streamed.files]
        if names is None:
            writer = self.new_writer(geometry)
            for block in blocks(array):
                self.write(writer, as_bytes(block))
            names = [name for name, _ in self.close(writer, geometry, array.dtype).files]
        for shard, name in enumerate(names):
            key = f"{path}/{geometry.key(shard)}"
            (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).rename(self.folder / key)
            self.files[key] = self._checksums.pop(name)
        return geometry

    def new_writer(self, geometry: Geometry) -> ShardWriter:
        self._writers.append(ShardWriter(self.folder, f"{_PARTS}/{len(self._writers)}", geometry, self.zstd))
        return self._writers[-1]

    def write(self, writer: ShardWriter, data: Bytes) -> None:
        self._queue.append((self._thread.submit(writer.write, data), len(data)))
        self._queued += len(data)
        self._wait(_QUEUED)

    def close(self, writer: ShardWriter, geometry: Geometry, dtype: np.dtype[Any]) -> Shards:
        self._wait(0)
        writer.finish(geometry)
        self._checksums |= writer.files
        return Shards(
            self._parts,
            [(name, file.size) for name, file in writer.files.items()],
            geometry,
            dtype,
            self.zstd,
        )

    def _wait(self, most: int) -> None:
        while self._queue and (self._queued > most or self._queue[0][0].done() or not most):
            job, size = self._queue.popleft()
            self._queued -= size
            job.result()


class _PartBuffer:
    def __init__(self, sink: StoreSink, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> None:
        self._sink = sink
        self._dtype = dtype
        self._guess = guess
        self._held = bytearray()
        self._length = 0
        self._writer: ShardWriter | None = None

    def append(self, values: NDArray[Any]) -> None:
        data, chunk = as_bytes(values), self._sink.sizes.chunk
        self._length += values.size
        if len(self._held) + len(data) <= chunk:
            self._held += data.data
            return
        self._writer = self._writer or self._sink.new_writer(self._geometry(self._streaming_row(), _ENDLESS))
        self._flush(self._writer)
        self._sink.write(self._writer, data)

    def finish(self) -> Array:
        if self._writer:
            row = self._writer.geometry.shape[1:]
            geometry = self._geometry(row, -(-self._length // math.prod(row)))
            if geometry.is_flat:
                # The last row may be partial, so the chunks are counted afresh.
                edge = geometry.chunk_bytes // geometry.itemsize
                count = min(self._writer.geometry.chunks_per_shard, -(-self._length // edge))
                geometry = replace(geometry, shape=(self._length,), chunk=(edge,), shard=(count * edge,))
        elif len(self._held) <= _TINY:
            return np.frombuffer(self._held, self._dtype)
        else:
            geometry = self._geometry((), self._length)
            self._writer = self._sink.new_writer(geometry)
        self._flush(self._writer)
        return LazyArray(self._sink.close(self._writer, geometry, self._dtype), (self._length,), self._dtype)

    def _streaming_row(self) -> Shape:
        """Cut chunks as a dense array would have them, so that rows of one shape become that by renaming."""
        row, certain = self._guess()
        return row if 0 not in row and (certain or self._geometry(row, _ENDLESS).is_flat) else ()

    def _geometry(self, row: Shape, rows: int) -> Geometry:
        return geometry_of((rows, *row), self._dtype.itemsize, self._sink.sizes)

    def _flush(self, writer: ShardWriter) -> None:
        if self._held:
            self._sink.write(writer, np.frombuffer(self._held, np.uint8))
            self._held = bytearray()
