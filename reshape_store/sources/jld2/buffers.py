"""Read parts of byte vectors that many strings point into."""

import threading

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, gather_bytes, offsets_of
from reshape_store.sources.batching import address_batches
from reshape_store.sources.h5.extents import Extents
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.h5.matching import Matcher, Objects
from reshape_store.sources.jld2.catalog import Catalog, layout
from reshape_store.sources.jld2.julia import Schema


class Buffers:
    def __init__(self, h5file: H5File, matcher: Matcher, catalog: Catalog) -> None:
        self._session, self._cache = h5file.session, h5file.cache
        self._matcher, self._catalog = matcher, catalog
        self._lock = threading.Lock()
        # The compressed buffers that were read last, by their offsets. The next rows mostly use them too.
        self._kept: dict[bytes, Bytes] = {}
        self._session.on_close(self._kept.clear)

    def read(self, addresses: Indices, wanted: Ranges) -> tuple[Bytes, Indices]:
        """One range of the buffer at each address: bytes that hold them all, and where each starts."""
        distinct, which = np.unique(addresses, return_inverse=True)
        parts: list[Bytes] = []
        starts = np.empty(len(addresses), np.int64)
        for start, stop in address_batches(distinct, self._session):
            for objects in self._matcher.objects(distinct[start:stop], self._catalog.schema):
                rows = np.flatnonzero(np.isin(which, start + objects.rows))
                owners, own = np.searchsorted(start + objects.rows, which[rows]), wanted[rows]
                starts[rows] = sum(map(len, parts)) + own.offsets[:-1]
                parts.append(self._gather(objects, owners, own))
        return np.concatenate(parts), starts

    def _gather(self, objects: Objects, owners: Indices, wanted: Ranges) -> Bytes:
        schema = self._catalog.schema(objects.header)
        if not isinstance(schema, Schema) or schema.rank != 1 or schema.encoding.size != 1:
            raise UnreadableError("the buffer of one of its strings is not a vector of bytes")
        _, sizes, extents = layout(self._cache, objects, schema)
        if ((wanted.starts < 0) | (wanted.stops > sizes[owners])).any():
            raise UnreadableError("one of its strings lies outside its buffer, so the file is damaged")
        if not objects.compressed.any():
            return self._cache.gather(Ranges(objects.data.starts[owners] + wanted.starts, wanted.lengths))
        data = self._decompressed(objects.data.starts.tobytes(), extents)
        return gather_bytes(data, Ranges(offsets_of(sizes)[owners] + wanted.starts, wanted.lengths))

    def _decompressed(self, key: bytes, extents: Extents) -> Bytes:
        session = self._session
        with self._lock:
            if key not in self._kept:
                self._kept.clear()
                session.require(2 * extents.total + extents.working_memory, "its strings' compressed buffer")
                session.spend(extents.cost)
                self._kept[key] = extents.read()
            return self._kept[key]
