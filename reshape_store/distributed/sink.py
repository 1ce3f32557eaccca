"""The client's sink: its arrays refer to the workers' temporary files, and workers write the shards."""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from reshape_store.build.buffers import Buffer, Guess
from reshape_store.columns.arrays import Array, LazyArray
from reshape_store.distributed.cluster import Tasks, threads_of
from reshape_store.distributed.tasks import Shard, write_shards
from reshape_store.distributed.temporary import Concatenated, TemporaryBuffer, unique_name
from reshape_store.io.removing import remove
from reshape_store.store.blocks import sizes_for
from reshape_store.store.geometry import Geometry, Sizes, geometry_of
from reshape_store.store.manifest import DataFile
from reshape_store.store.parts import StoreSink, ended_geometry, kept_geometry, streaming_geometry
from reshape_store.system.threads import parallel_for

# Writing a small file takes about as long as writing this fraction of a shard.
_MIN_SHARE = 1 / 256


class ClusterSink(StoreSink):
    def __init__(self, folder: Path, zstd: bool, sizes: Sizes, client: Any) -> None:
        super().__init__(folder, zstd, sizes)
        self.client = client
        # Beside the store, so that a task which outlives the run cannot leave a file in it.
        self.temporary = (folder.parent / f"temporary.{unique_name()}").absolute()
        self.temporary.mkdir()
        self.on_shards: Callable[[float], None] = lambda fraction: None  # Told the fraction that is written.
        self._shards: list[tuple[Shard, float]] = []

    def __exit__(self, *details: object) -> None:
        super().__exit__(*details)
        # Rename it first, so that tasks that are still running cannot add files to it.
        ended = self.temporary.with_name(f"{self.temporary.name}.ended")
        with contextlib.suppress(OSError):
            remove(self.temporary.rename(ended))

    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        return TemporaryBuffer(self.temporary, dtype, guess)

    def place(self, array: Array, path: str) -> Geometry:
        import cloudpickle  # Padding and shifted offsets are closures.

        itemsize = array.dtype.itemsize
        geometry = geometry_of(array.shape, itemsize, sizes_for(array, self.sizes))
        reader = array.reader if isinstance(array, LazyArray) else None
        if isinstance(reader, Concatenated) and array.nbytes > self.sizes.chunk:
            # A local run keeps the geometry that it streamed with if it can, so do the same.
            streamed = ended_geometry(
                streaming_geometry(reader.guess, itemsize, self.sizes), array.size, self.sizes
            )
            geometry = kept_geometry(streamed, array.shape, self.sizes) or geometry
        pickled, count = cloudpickle.dumps(array, pickle.HIGHEST_PROTOCOL), geometry.shard_count
        for number in range(count):
            shard = Shard(f"{path}/{geometry.key(number)}", pickled, geometry, number)
            self._shards.append((shard, max(array.nbytes / count, _MIN_SHARE * self.sizes.shard)))
        return geometry

    def settle(self) -> None:
        total, done = sum(size for _, size in self._shards), 0.0
        written: dict[str, tuple[str, DataFile]] = {}
        with Tasks(self.client, self.temporary) as tasks:
            for shards, size in self._bundles(min(self.sizes.shard / 4, total / threads_of(self.client) / 4)):
                tasks.submit(size, write_shards, self.temporary, shards, self.zstd)
            for size, files in tasks.results():
                written |= files
                self.on_shards((done := done + size) / total)
        self.files |= {shard.key: written[shard.key][1] for shard, _ in self._shards}
        for parent in {(self.folder / key).parent for key in written}:
            parent.mkdir(parents=True, exist_ok=True)
        parallel_for(lambda key: (self.temporary / written[key][0]).rename(self.folder / key), written)
        super().settle()

    def _bundles(self, min_size: float) -> Iterator[tuple[list[Shard], float]]:
        """Group the shards into tasks. Large ones come first, so that none of them delays the end."""
        bundle, total = [], 0.0
        for shard, size in sorted(self._shards, key=lambda each: -each[1]):
            bundle.append(shard)
            if (total := total + size) >= min_size:
                yield bundle, total
                bundle, total = [], 0
        if bundle:
            yield bundle, total
