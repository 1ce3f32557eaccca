"""Read parts of byte vectors that many strings point into."""

import threading
from typing import TYPE_CHECKING

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, gather_bytes, offsets_of
from reshape_store.sources.batching import address_batches
from reshape_store.sources.h5.extents import Extents
from reshape_store.sources.h5.matching import Objects
from reshape_store.sources.jld2.julia import Form

if TYPE_CHECKING:
    from reshape_store.sources.jld2.decoder import Decoder


class Buffers:
    def __init__(self, decoder: "Decoder") -> None:
        self._decoder = decoder
        self._lock = threading.Lock()
        # The compressed buffers that were unpacked last, by their places. The next rows mostly use them too.
        self._kept: dict[bytes, Bytes] = {}
        decoder.session.closers.append(self._kept.clear)

    def read(self, addresses: Indices, wanted: Ranges) -> tuple[Bytes, Indices]:
        """One range of the buffer at each address: bytes that hold them all, and where each starts."""
        decoder = self._decoder
        distinct, which = np.unique(addresses, return_inverse=True)
        parts: list[Bytes] = []
        places = np.empty(len(addresses), np.int64)
        for start, stop in address_batches(distinct, decoder.session):
            for objects in decoder.matcher.objects(distinct[start:stop], decoder.form):
                rows = np.flatnonzero(np.isin(which, start + objects.rows))
                owners, own = np.searchsorted(start + objects.rows, which[rows]), wanted[rows]
                places[rows] = sum(map(len, parts)) + own.offsets[:-1]
                parts.append(self._gather(objects, owners, own))
        return np.concatenate(parts), places

    def _gather(self, objects: Objects, owners: Indices, wanted: Ranges) -> Bytes:
        decoder, form = self._decoder, self._decoder.form(objects.header)
        if not isinstance(form, Form) or form.rank != 1 or form.kind.size != 1:
            raise UnreadableError("the buffer of one of its strings is not a vector of bytes")
        _, sizes, extents = decoder.layout(objects, form)
        if ((wanted.starts < 0) | (wanted.stops > sizes[owners])).any():
            raise UnreadableError("one of its strings lies outside its buffer, so the file is damaged")
        if not objects.packed.any():
            return decoder.cache.gather(Ranges(objects.data.starts[owners] + wanted.starts, wanted.lengths))
        data = self._unpacked(objects.data.starts.tobytes(), extents)
        return gather_bytes(data, Ranges(offsets_of(sizes)[owners] + wanted.starts, wanted.lengths))

    def _unpacked(self, key: bytes, extents: Extents) -> Bytes:
        session = self._decoder.session
        with self._lock:
            if key not in self._kept:
                self._kept.clear()
                session.require(2 * extents.total + extents.held_whole, "its strings' compressed buffer")
                session.spend(extents.cost)
                self._kept[key] = extents.read()
            return self._kept[key]
