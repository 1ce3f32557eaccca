"""Stream arrays into shards before their names and shapes are known, and move them into place afterwards."""

import contextlib
import math
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import Buffer, Guess, Sink
from reshape_store.columns.arrays import Array, LazyArray, Shape, blocks
from reshape_store.io.files import most_open_files
from reshape_store.io.location import LocalPath
from reshape_store.kernels.ranges import Bytes
from reshape_store.store.checkpoint import Checkpoint
from reshape_store.store.datafiles import Folder
from reshape_store.store.geometry import Geometry, Sizes, geometry_of, recut
from reshape_store.store.manifest import DataFile
from reshape_store.store.shard_writer import ShardWriter, stored_bytes
from reshape_store.store.shards import Shards

T = TypeVar("T")

# Names that start with two underscores are never used for nodes.
_PARTS = "__parts"
# An array this small stays in memory until its place is known, since it may go into the metadata.
_TINY = 1 << 10
_ENDLESS = 1 << 60
_QUEUED = 24 << 20


class StoreSink(Sink):
    """Writes on a thread of its own, behind the decoder. Use it as a context manager."""

    def __init__(self, folder: Path, zstd: bool, sizes: Sizes, checkpoint: Checkpoint | None = None) -> None:
        super().__init__()
        self.folder = folder
        self.zstd = zstd
        self.sizes = sizes
        self.files: dict[str, DataFile] = {}  # Of the arrays that have their place.
        self._checksums: dict[str, DataFile] = {}  # Of the parts.
        self._moves: dict[str, str] = {}
        self._parts = Folder(LocalPath(folder))
        self._writers: list[ShardWriter] = []
        self._open_writers: set[ShardWriter] = set()
        self._thread = ThreadPoolExecutor(1, "reshape-store-write")
        self._queue: deque[tuple[Future[None], int]] = deque()
        self._queued = 0
        self._checkpoint = checkpoint
        self._tasks = 0
        self._task_writers: list[ShardWriter] = []
        self._unsaved = 0  # Bytes of this task that the journal does not cover.
        (folder / _PARTS).mkdir(exist_ok=True)

    def __enter__(self) -> "StoreSink":
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        self._thread.shutdown(cancel_futures=True)
        if self._checkpoint:
            self._checkpoint.close()
        # NFS cannot delete a file that is still open.
        for writer in self._writers:
            writer.abandon()
        self._parts.close()

    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        return _PartBuffer(self, dtype, guess)

    @contextmanager
    def task(self, begin: Callable[[], T], *shared: object) -> Iterator[tuple[T, Callable[[], None]]]:
        self._tasks += 1
        self._task_writers, self._unsaved = [], 0
        checkpoint, name, run = self._checkpoint, str(self._tasks), [self, *shared]
        saved = checkpoint.load(name, run) if checkpoint else None
        state, self._task_writers = saved or (begin(), self._task_writers)
        for writer in self._task_writers if saved else ():
            self._writers.append(writer)
            writer.reopen(self.folder)

        def save(least: int) -> None:
            if checkpoint and self._unsaved >= least:
                self._wait(0)
                data = [path for writer in self._task_writers for path in writer.flush()]
                checkpoint.save(name, (state, self._task_writers), run, data)
                self._unsaved = 0

        yield state, lambda: None if checkpoint and checkpoint.is_busy else save(self.sizes.shard // 4)
        # Redoing less than this is quicker than waiting for the disk.
        save(self.sizes.shard // 16)

    def place(self, array: Array, path: str) -> Geometry:
        """Give an array its files: the ones it was streamed to if it lies there as it must, else a copy."""
        geometry = geometry_of(array.shape, array.dtype.itemsize, self.sizes)
        if not array.size:
            return geometry
        streamed = array.reader if isinstance(array, LazyArray) else None
        names = None
        if isinstance(streamed, Shards) and streamed.folder is self._parts:
            fitting = kept_geometry(streamed.geometry, array.shape, self.sizes)
            if fitting:
                geometry, names = fitting, [name for name, _ in streamed.files]
        if names is None:
            with self.task(lambda: self.new_writer(geometry)) as (writer, reached):
                for block in blocks(array, writer.taken // array.dtype.itemsize):
                    self.write(writer, stored_bytes(block))
                    reached()
                    self.on_batch()
            names = [name for name, _ in self.close(writer, geometry, array.dtype).files]
        for shard, name in enumerate(names):
            key = self._moves[name] = f"{path}/{geometry.key(shard)}"
            self.files[key] = self._checksums.pop(name)
        return geometry

    def settle(self) -> None:
        """Move the placed files. From here on a run cannot be resumed."""
        if self._checkpoint:
            self._checkpoint.remove()
        for name, key in self._moves.items():
            (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).rename(self.folder / key)
        for writer in self._writers:
            writer.abandon()
        self._parts.close()
        # A part that is still open elsewhere lingers on NFS, where it does no harm.
        with contextlib.suppress(OSError):
            shutil.rmtree(self.folder / _PARTS)

    def new_writer(self, geometry: Geometry) -> ShardWriter:
        writer = ShardWriter(self.folder, f"{_PARTS}/{os.urandom(8).hex()}", geometry, self.zstd)
        self._writers.append(writer)
        self._task_writers.append(writer)
        return writer

    def write(self, writer: ShardWriter, data: Bytes) -> None:
        self._queue.append((self._thread.submit(self._write, writer, data), len(data)))
        self._queued += len(data)
        self._unsaved += len(data)
        self._wait(_QUEUED)

    def _write(self, writer: ShardWriter, data: Bytes) -> None:
        """Files stay open while the limit allows, since on NFS closing one waits for the server."""
        writer.write(data)
        if len(self._open_writers) < most_open_files():
            self._open_writers.add(writer)
        elif writer not in self._open_writers:
            writer.close_file()

    def close(self, writer: ShardWriter, geometry: Geometry, dtype: np.dtype[Any]) -> Shards:
        self._wait(0)
        writer.finish(geometry)
        self._open_writers.discard(writer)
        self._checksums |= writer.files
        return Shards(self._parts, writer.files, geometry, dtype, self.zstd)

    def _wait(self, most: int) -> None:
        while self._queue and (self._queued > most or self._queue[0][0].done() or not most):
            job, size = self._queue.popleft()
            self._queued -= size
            job.result()


def streaming_geometry(guess: Guess, itemsize: int, sizes: Sizes) -> Geometry:
    """Cut chunks as a dense array would have them, so that rows of one shape become that by renaming."""
    row, certain = guess
    if 0 not in row and ((geometry := geometry_of((_ENDLESS, *row), itemsize, sizes)).is_flat or certain):
        return geometry
    return geometry_of((_ENDLESS,), itemsize, sizes)


def ended_geometry(streaming: Geometry, length: int, sizes: Sizes) -> Geometry:
    """That of a streamed array, once it is known to have `length` elements."""
    row = streaming.shape[1:]
    geometry = geometry_of((-(-length // math.prod(row)), *row), streaming.itemsize, sizes)
    if not geometry.is_flat:
        return geometry
    # The last row may be partial, so the chunks are counted afresh.
    edge = geometry.chunk_bytes // geometry.itemsize
    count = min(streaming.chunks_per_shard, -(-length // edge))
    return replace(geometry, shape=(length,), chunk=(edge,), shard=(count * edge,))


def kept_geometry(streamed: Geometry, shape: Shape, sizes: Sizes) -> Geometry | None:
    """A geometry for the final shape under which the streamed files can stay, if there is one."""
    geometry = geometry_of(shape, streamed.itemsize, sizes)
    return geometry if geometry.has_files_of(streamed) else recut(streamed, shape)


class _PartBuffer:
    def __init__(self, sink: StoreSink, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> None:
        self._sink = sink
        self._dtype = dtype
        self._guess = guess
        self._held = bytearray()
        self._length = 0
        self._writer: ShardWriter | None = None

    def append(self, values: NDArray[Any]) -> None:
        data, chunk = stored_bytes(values), self._sink.sizes.chunk
        self._length += values.size
        if len(self._held) + len(data) <= chunk:
            self._held += data.data
            return
        self._writer = self._writer or self._sink.new_writer(
            streaming_geometry(self._guess(), self._dtype.itemsize, self._sink.sizes)
        )
        self._flush(self._writer)
        self._sink.write(self._writer, data)

    def finish(self) -> Array:
        if self._writer:
            geometry = ended_geometry(self._writer.geometry, self._length, self._sink.sizes)
        elif len(self._held) <= _TINY:
            return np.frombuffer(self._held, self._dtype)
        else:
            geometry = geometry_of((self._length,), self._dtype.itemsize, self._sink.sizes)
            self._writer = self._sink.new_writer(geometry)
        self._flush(self._writer)
        return LazyArray(self._sink.close(self._writer, geometry, self._dtype), (self._length,), self._dtype)

    def _flush(self, writer: ShardWriter) -> None:
        if self._held:
            self._sink.write(writer, np.frombuffer(self._held, np.uint8))
            self._held = bytearray()
