"""A global heap that is larger than a batch is walked in pieces."""

import struct

import numpy as np
import pytest

from reshape_store.io.files import open_file
from reshape_store.io.location import LocalPath
from reshape_store.sources.h5.heaps import Heaps
from reshape_store.sources.read_cache import ReadCache
from reshape_store.sources.session import Session
from reshape_store.system.budget import Budget


@pytest.mark.parametrize(("batch", "max_reads"), [(64, 3000), (8192, 50), (1 << 20, 0)])
def test_every_object_is_found_without_a_read_for_each(tmp_path, monkeypatch, batch, max_reads):
    texts = [b"x" * 50_000 if at % 1000 == 7 else b"text %d" % at**2 for at in range(3000)]
    body = b"".join(
        struct.pack("<H6xQ", at, len(text)) + text + bytes(-len(text) % 8) for at, text in enumerate(texts, 1)
    )
    data = bytes(8) + b"GCOL\x01\0\0\0" + struct.pack("<q", len(body) + 48) + body + bytes(32)
    (path := tmp_path / "heap").write_bytes(data)
    pointers = b"".join(struct.pack("<IqI", len(text), 8, at) for at, text in enumerate(texts, 1))
    with Session(Budget(batch=batch)) as session:
        cache, reads = ReadCache(open_file(LocalPath(path)), session), []
        monkeypatch.setattr(cache, "read", lambda *where, read=cache.read: reads.append(1) or read(*where))
        found = Heaps(cache, 0, session, size_includes_header=True).locate(
            np.frombuffer(pointers, np.uint8), 1
        )
    assert [data[start:stop] for start, stop in zip(found.starts, found.stops)] == texts
    assert len(reads) <= max_reads + 1
