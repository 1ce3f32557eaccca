"""Record which bytes of a JLD2 file the decoder needs, by subclassing the decoder and its read cache."""

from pathlib import Path

import numpy as np

from reshape_store.benchmark.copies import joined
from reshape_store.columns.column import Column
from reshape_store.io.location import LocalPath
from reshape_store.kernels.ranges import Bytes, Indices, Ranges
from reshape_store.sources.base import Group
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.jld2.decoder import Decoder
from reshape_store.sources.jld2.encoded import Encoded
from reshape_store.sources.jld2.source import Jld2Source
from reshape_store.sources.read_cache import ReadCache
from reshape_store.sources.session import Session

# Addresses count from the superblock, which ends within the first kilobyte.
_BASE = 512
HEADER_BYTES = 1024


class Trace:
    """The accesses made through the group that `open` returns."""

    def __init__(self) -> None:
        self._ranges: list[Ranges] = []
        # The addresses of referenced objects, each batch with the addresses of the objects that hold them.
        self._objects: list[tuple[Indices, Indices]] = []

    def open(self, path: Path, session: Session) -> Group:
        """Open a JLD2 file, and return its root group."""
        accessed, objects = self._ranges, self._objects

        class TracedCache(ReadCache):
            def read(self, offset: int, count: int) -> bytes:
                accessed.append(Ranges.span(offset, offset + count))
                return super().read(offset, count)

            def view(self, ranges: Ranges, prefetch: int = 0) -> tuple[Bytes, Indices]:
                accessed.append(ranges)
                return super().view(ranges, prefetch)

        class TracedFile(H5File):
            cache_class = TracedCache

        class TracedDecoder(Decoder):
            def as_stored(self, encoded: Encoded) -> Column:
                if encoded.encoding.datatype.family == "reference":
                    objects.append((encoded.view("<i8"), encoded.trail.ancestors))
                return super().as_stored(encoded)

        class TracedSource(Jld2Source):
            file_class, decoder_class = TracedFile, TracedDecoder

        file = session.open(LocalPath(path))
        return TracedSource(file, file.read(0, HEADER_BYTES), session).root()

    def take(self) -> Ranges:
        """Return the accesses since the last call, row by row, and in file order within a row."""
        ranges, objects = joined([Ranges.span(0, 0), *self._ranges]), self._objects.copy()
        self._ranges.clear()
        self._objects.clear()
        # A header's first bytes are looked at before the whole of it.
        ranges = ranges[ranges.lengths > 0]
        ranges = ranges[np.lexsort((-ranges.lengths, ranges.starts))]
        ranges = ranges[np.diff(ranges.starts, prepend=-1) != 0]
        return ranges[np.argsort(_rows_of(ranges.starts, objects), kind="stable")] if objects else ranges


def _rows_of(starts: Indices, objects: list[tuple[Indices, Indices]]) -> Indices:
    """For each access, the first row that leads to the object before it; -1 if there is none."""
    top = min(ancestors.shape[1] for _, ancestors in objects)
    rows, firsts = np.unique(
        np.concatenate([own for own, ancestors in objects if ancestors.shape[1] == top]), return_index=True
    )
    owners = np.concatenate([own if above.shape[1] == top else above[:, top] for own, above in objects])
    ranks = firsts[np.minimum(np.searchsorted(rows, owners), len(rows) - 1)]
    addresses, which = np.unique(np.concatenate([own for own, _ in objects]), return_index=True)
    found: Indices = np.append(ranks[which], -1)[np.searchsorted(addresses + _BASE, starts, "right") - 1]
    return found
