"""The end of a shard: its chunks' checksums and Zarr's index, as docs/store-format.md describes them."""

from typing import NamedTuple

import google_crc32c
import numpy as np

from reshape_store.kernels.ranges import Indices, offsets_of

_MARK = b"RSCRC32C"
_NO_CHUNK = 2**64 - 1


class Footer(NamedTuple):
    bounds: Indices  # Where each chunk starts, and where the last one ends.
    sums: Indices | None  # The file's checksum up to each bound. The first release did not store them.


def footer_bytes(bounds: list[int], end_sums: list[int], chunks_per_shard: int) -> bytes:
    """The footer for chunks between `bounds`. `end_sums` has the file's checksum at the end of each."""
    entries = np.full((chunks_per_shard, 2), _NO_CHUNK, "<u8")
    entries[: len(end_sums)] = np.stack([bounds[:-1], np.diff(bounds)], axis=1)
    index = entries.tobytes()
    checksum: int = google_crc32c.value(index)
    return _MARK + np.array(end_sums, "<u4").tobytes() + index + checksum.to_bytes(4, "little")


def max_footer_size(chunks_per_shard: int) -> int:
    return len(_MARK) + 4 * chunks_per_shard + _index_size(chunks_per_shard)


def parse_footer(tail: bytes, chunks_per_shard: int, size: int, checksum: int) -> Footer | None:
    """Parse a shard's last bytes. None unless they agree with its size and checksum in the manifest."""
    before, index = tail[: -_index_size(chunks_per_shard)], tail[-_index_size(chunks_per_shard) :]
    index_checksum = int.from_bytes(index[-4:], "little")
    if len(index) < _index_size(chunks_per_shard) or google_crc32c.value(index[:-4]) != index_checksum:
        return None
    entries = np.frombuffer(index[:-4], "<i8").reshape(-1, 2)
    starts, lengths = entries[entries[:, 0] >= 0].T
    bounds = offsets_of(lengths)
    if not len(starts) or lengths.min() <= 0 or not np.array_equal(starts, bounds[:-1]):
        return None
    table_size = size - len(index) - int(bounds[-1])
    if table_size == 0:
        return Footer(bounds, None)
    if not table_size == len(_MARK) + 4 * len(starts) <= len(before):
        return None
    table = before[-table_size:]
    sums = np.append(0, np.frombuffer(table[len(_MARK) :], "<u4")).astype(np.int64)
    return Footer(bounds, sums) if google_crc32c.extend(int(sums[-1]), table + index) == checksum else None


def _index_size(chunks_per_shard: int) -> int:
    return 16 * chunks_per_shard + 4
