"""The sink for the next version of a store, which shares the unchanged data files with the last one."""

import bisect
import functools
import math
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import Buffer, Guess
from reshape_store.build.states import State
from reshape_store.columns.arrays import Array, LazyArray, Reader, blocks, rows_of
from reshape_store.errors import Error
from reshape_store.kernels.ranges import Bytes
from reshape_store.store.codec import codec_for
from reshape_store.store.geometry import Geometry, Sizes
from reshape_store.store.manifest import VERSION, DataFile, Manifest
from reshape_store.store.parts import ENDLESS, PartBuffer, StoreSink
from reshape_store.store.shard_writer import ShardWriter
from reshape_store.store.shards import Shards


class GrowingSink(StoreSink):
    """Its buffers continue from the state `{"stored": array}`. `base` is the last version, if any."""

    def __init__(self, folder: Path, zstd: bool, sizes: Sizes, base: Manifest | None) -> None:
        super().__init__(folder, zstd, sizes)
        # The files of an earlier format are all written anew, which upgrades the store.
        self._base = base.folder.absolute() if base and base.root["version"] == VERSION else None
        self._base_files = base.files if base else {}
        # Set it if the appended arrays may change while they wait to be written.
        self.copies_values = False

    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        return _GrowingBuffer(self, dtype, guess)

    def write(self, writer: ShardWriter, data: Bytes) -> None:
        super().write(writer, data.copy() if self.copies_values else data)

    def place(self, array: Array, path: str) -> Geometry:
        shards = self.shards_of(array)
        if shards is None or shards.geometry.shape != array.shape:
            return super().place(array, path)
        for number, (name, _) in enumerate(shards.files):
            key = f"{path}/{shards.geometry.key(number)}"
            (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
            self.files[key] = self._link(name, self.folder / key)
        return shards.geometry

    def shards_of(self, array: Array) -> Shards | None:
        """The last version's data files, if they hold exactly this array."""
        shards = array.reader if isinstance(array, LazyArray) else None
        if not isinstance(shards, Shards) or shards.folder.path != self._base:
            return None
        if shards.codec != codec_for(shards.geometry, self.zstd):
            return None
        return shards if shards.geometry.nbytes == array.nbytes else None

    def continuing_writer(self, shards: Shards) -> ShardWriter:
        """A writer that has all the shards of an array but the last, and stands at the start of that."""
        geometry, kept = shards.geometry, len(shards.files) - 1
        writer = self.new_writer(replace(geometry, shape=(ENDLESS, *geometry.shape[1:])))
        for name, _ in shards.files[:kept]:
            writer.adopt(functools.partial(self._link, name))
        writer.position = _start_of_shard(geometry, kept)
        return writer

    def _link(self, name: str, target: Path) -> DataFile:
        assert self._base and self._base.local
        source, listed = self._base.local / name, self._base_files[name]
        if source.is_symlink() or not source.is_file() or source.stat().st_size != listed.size:
            raise Error("it is missing or has the wrong size, so the store is damaged", file=source)
        try:
            os.link(source, target)
        except OSError:  # The filesystem has no hard links, or allows none to another user's file.
            shutil.copyfile(source, target)
        return listed


class _GrowingBuffer(PartBuffer):
    _sink: GrowingSink
    # Stored values that are written only if the finished array is needed, such as a dense column's offsets.
    _head: Array | None = None
    _keeps_shards = False

    def restore(self, state: State) -> None:
        array: Array = state["stored"]
        shards, start = self._sink.shards_of(array), 0
        if shards is None and array.nbytes > self._sink.sizes.chunk:
            self._head = array
            return
        if shards and len(shards.files) > 1:
            self._writer, self._keeps_shards = self._sink.continuing_writer(shards), True
            start = self._length = self._writer.position // self._dtype.itemsize
        for block in blocks(array, start):
            self.append(block)

    def _ended_geometry(self, streaming: Geometry) -> Geometry:
        if not self._keeps_shards:
            return super()._ended_geometry(streaming)
        if not streaming.is_flat:
            row = streaming.shape[1:]
            return replace(streaming, shape=(-(-self._length // math.prod(row)), *row))
        edge = streaming.chunk_bytes // streaming.itemsize
        shard = (streaming.chunks_per_shard * edge,)
        return replace(streaming, shape=(self._length,), chunk=(edge,), shard=shard)

    def finish(self) -> Array:
        tail = super().finish()
        if self._head is None:
            return tail
        head = self._head.reshape((self._head.size,))
        return LazyArray(_Concatenated(head, tail), (len(head) + len(tail),), self._dtype)


class _Concatenated(Reader):
    def __init__(self, head: Array, tail: Array) -> None:
        self._head = head
        self._tail = tail

    def read(self, start: int, stop: int) -> NDArray[Any]:
        edge = len(self._head)
        head = rows_of(self._head, min(start, edge), min(stop, edge))
        return np.concatenate([head, rows_of(self._tail, max(start - edge, 0), max(stop - edge, 0))])


def _start_of_shard(geometry: Geometry, shard: int) -> int:
    """The first byte of the array that lies in a shard."""
    return bisect.bisect_left(range(geometry.nbytes), shard, key=lambda byte: geometry.locate(byte)[0])
