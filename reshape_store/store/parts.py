"""The sink that writes a store's data files.

An array is streamed into temporary shards, called parts, before its path and shape are known. The parts are
renamed to their final paths at the end.
"""

import contextlib
import hashlib
import math
import os
import shutil
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import Buffer, Guess, Sink
from reshape_store.build.states import State
from reshape_store.columns.arrays import Array, LazyArray, Shape, blocks
from reshape_store.io.files import most_open_files
from reshape_store.io.location import LocalPath
from reshape_store.kernels.ranges import Bytes
from reshape_store.store.blocks import sizes_for
from reshape_store.store.checkpoint import Checkpoint
from reshape_store.store.datafiles import Folder
from reshape_store.store.geometry import Geometry, Sizes, geometry_of, recut
from reshape_store.store.manifest import DataFile
from reshape_store.store.shard_writer import ShardWriter, stored_bytes
from reshape_store.store.shards import Shards
from reshape_store.store.spool import Spool

# Names that start with two underscores are never used for nodes.
_PARTS = "__parts"
# An array this small stays in memory until the end, since it may go into the metadata.
_TINY = 1 << 10
# The number of rows that is assumed for an array that is still growing.
ENDLESS = 1 << 60
_MAX_QUEUED = 24 << 20


class StoreSink(Sink):
    """Writes shards on a background thread while decoding goes on. Use it as a context manager."""

    def __init__(self, folder: Path, zstd: bool, sizes: Sizes, checkpoint: Checkpoint | None = None) -> None:
        super().__init__()
        self.folder = folder
        self.zstd = zstd
        self.sizes = sizes._replace(small_chunks=zstd)
        self.files: dict[str, DataFile] = {}  # By final path, for the arrays given to `place`.
        self._checksums: dict[str, DataFile] = {}  # Of the parts.
        self._moves: dict[str, str] = {}
        self._parts = Folder(LocalPath(folder))
        self._writers: list[ShardWriter] = []
        self._open_writers: set[ShardWriter] = set()
        self._thread = ThreadPoolExecutor(1, "reshape-store-write")
        self._queue: deque[tuple[Future[None], int]] = deque()
        self._queued = 0
        self._checkpoint = checkpoint
        self.checkpoints = _StoreCheckpoints(checkpoint, self) if checkpoint else None
        self.on_copy: Callable[[], None] = lambda: None  # Called after each block that `place` copies.
        self.unflushed: Counter[ShardWriter] = Counter()  # The bytes written since the last `flush`.
        (folder / _PARTS).mkdir(exist_ok=True)
        self.spool = Spool(folder / _PARTS / "spool")

    def __enter__(self) -> "StoreSink":
        return self

    def __exit__(self, *details: object) -> None:
        self._thread.shutdown(cancel_futures=True)
        if self._checkpoint:
            self._checkpoint.close()
        # NFS cannot delete a file that is still open.
        for writer in self._writers:
            writer.abandon()
        self._parts.close()
        self.spool.close()

    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        return PartBuffer(self, dtype, guess)

    def place(self, array: Array, path: str) -> Geometry:
        """Assign data files to the array at `path`: its parts if their chunks suit its shape, else a copy."""
        geometry = geometry_of(array.shape, array.dtype.itemsize, sizes_for(array, self.sizes))
        if not array.size:
            return geometry
        streamed = array.reader if isinstance(array, LazyArray) else None
        names = None
        if isinstance(streamed, Shards) and streamed.folder is self._parts:
            fitting = kept_geometry(streamed.geometry, array.shape, self.sizes)
            if fitting:
                geometry, names = fitting, [name for name, _ in streamed.files]
        if names is None:
            names = [name for name, _ in self._copy(array, geometry).files]
        for shard, name in enumerate(names):
            key = self._moves[name] = f"{path}/{geometry.key(shard)}"
            self.files[key] = self._checksums.pop(name)
        return geometry

    def _copy(self, array: Array, geometry: Geometry) -> Shards:
        checkpoints = self.checkpoints
        saved = checkpoints.begin_step() if checkpoints else None
        writer = self.restored_writer(saved) if saved else self.new_writer(geometry)
        for block in blocks(array, writer.position // array.dtype.itemsize):
            self.write(writer, stored_bytes(block))
            if checkpoints:
                checkpoints.save_if_due(writer.state)
            self.on_copy()
        if checkpoints:
            checkpoints.save_if_due(writer.state, is_last=True)
        return self.close(writer, geometry, array.dtype)

    def settle(self) -> None:
        """Rename the parts to their final paths. From here on the run cannot be resumed."""
        if self._checkpoint:
            self._checkpoint.remove()
        for name, key in self._moves.items():
            (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).rename(self.folder / key)
        for writer in self._writers:
            writer.abandon()
        self._parts.close()
        self.spool.close()
        # A part that is still open elsewhere lingers on NFS, where it does no harm.
        with contextlib.suppress(OSError):
            shutil.rmtree(self.folder / _PARTS)

    def new_writer(self, geometry: Geometry) -> ShardWriter:
        writer = ShardWriter(self.folder, f"{_PARTS}/{os.urandom(8).hex()}", geometry, self.zstd)
        self._writers.append(writer)
        return writer

    def restored_writer(self, state: State) -> ShardWriter:
        self._writers.append(ShardWriter.from_state(state, self.folder, self.zstd))
        return self._writers[-1]

    def flush(self) -> list[Path]:
        """Wait for the queued writes. Returns the files that have grown since the last call."""
        self._wait(0)
        paths = [path for writer in self.unflushed for path in writer.flush()]
        self.unflushed.clear()
        return paths

    def write(self, writer: ShardWriter, data: Bytes) -> None:
        self._queue.append((self._thread.submit(self._write, writer, data), len(data)))
        self._queued += len(data)
        self.unflushed[writer] += len(data)
        self._wait(_MAX_QUEUED)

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
        return Shards(self._parts, writer.files, geometry, dtype, writer.codec)

    def _wait(self, max_queued: int) -> None:
        while self._queue and (self._queued > max_queued or self._queue[0][0].done() or not max_queued):
            job, size = self._queue.popleft()
            self._queued -= size
            job.result()


class _StoreCheckpoints:
    """Decides when a state is worth saving, and saves it together with the data that it describes."""

    def __init__(self, checkpoint: Checkpoint, sink: StoreSink) -> None:
        self._checkpoint = checkpoint
        self._sink = sink
        # Steps are counted within each reading of each variable, since the step at which a variable turns
        # out to be a graph differs between runs.
        self._variable = ""
        self._steps: Counter[str] = Counter()
        self._name = ""

    def begin_variable(self, name: str) -> bool:
        self._variable = hashlib.sha256(name.encode()).hexdigest()[:32]
        return self._variable in self._checkpoint.restarted

    def restart_variable(self, name: str) -> None:
        self.begin_variable(name)
        self._checkpoint.restarted.add(self._variable)

    def begin_step(self) -> State | None:
        reading = self._variable + "+" * (self._variable in self._checkpoint.restarted)
        self._steps[reading] += 1
        self._name = f"{reading}{self._steps[reading]}"
        # What an earlier step has not saved by now is redone on resuming, so it need not be synced.
        self._sink.unflushed.clear()
        return self._checkpoint.load(self._name)

    def save_if_due(self, state: Callable[[], State], *, is_last: bool = False) -> None:
        if self._checkpoint.is_busy and not is_last:
            return
        # Redoing less than this is quicker than waiting for the disk.
        if self._sink.unflushed.total() >= self._sink.sizes.shard // (16 if is_last else 4):
            data_files = self._sink.flush()
            self._checkpoint.save(self._name, state(), data_files)


def streaming_geometry(guess: Guess, itemsize: int, sizes: Sizes) -> Geometry:
    """The geometry for a growing array: that of a dense array, so that rows of one shape need no copy."""
    row, certain = guess
    if 0 not in row and ((geometry := geometry_of((ENDLESS, *row), itemsize, sizes)).is_flat or certain):
        return geometry
    return geometry_of((ENDLESS,), itemsize, sizes)


def ended_geometry(streaming: Geometry, length: int, sizes: Sizes) -> Geometry:
    """The geometry of a streamed array, once it is known to have `length` elements."""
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


class PartBuffer(Buffer):
    """Keeps up to a chunk in memory, and streams anything longer into parts."""

    def __init__(self, sink: StoreSink, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> None:
        self._sink = sink
        self._dtype = dtype
        self._guess = guess
        self._pending = bytearray()
        self._length = 0
        self._writer: ShardWriter | None = None

    def append(self, values: NDArray[Any]) -> None:
        data, chunk = stored_bytes(values), self._sink.sizes.chunk
        self._length += values.size
        if len(self._pending) + len(data) <= chunk:
            self._pending += data.data
            return
        self._writer = self._writer or self._sink.new_writer(
            streaming_geometry(self._guess(), self._dtype.itemsize, self._sink.sizes)
        )
        self._flush(self._writer)
        self._sink.write(self._writer, data)

    def state(self) -> State:
        return {
            "length": self._length,
            "pending": np.frombuffer(bytes(self._pending), np.uint8),
            "writer": self._writer.state() if self._writer else None,
        }

    def restore(self, state: State) -> None:
        self._length, self._pending = state["length"], bytearray(state["pending"].data)
        self._writer = self._sink.restored_writer(state["writer"]) if state["writer"] else None

    def finish(self) -> Array:
        if not self._writer:
            if len(self._pending) <= _TINY:
                return np.frombuffer(self._pending, self._dtype)
            pending, self._pending = self._pending, bytearray()
            return self._sink.spool.add(pending, self._dtype)
        geometry = self._ended_geometry(self._writer.geometry)
        self._flush(self._writer)
        return LazyArray(self._sink.close(self._writer, geometry, self._dtype), (self._length,), self._dtype)

    def _ended_geometry(self, streaming: Geometry) -> Geometry:
        return ended_geometry(streaming, self._length, self._sink.sizes)

    def _flush(self, writer: ShardWriter) -> None:
        if self._pending:
            self._sink.write(writer, np.frombuffer(self._pending, np.uint8))
            self._pending = bytearray()
