"""The end of a shard: its chunks' checksums and Zarr's index, as docs/store-format.md describes them."""

import google_crc32c
import numpy as np

_MARK = b"RSCRC32C"
_NO_CHUNK = 2**64 - 1


def footer_bytes(bounds: list[int], sums: list[int], slots: int) -> bytes:
    """For chunks that lie between `bounds`. `sums` has the file's checksum up to the end of each."""
    entries = np.full((slots, 2), _NO_CHUNK, "<u8")
    entries[: len(sums)] = np.stack([bounds[:-1], np.diff(bounds)], axis=1)
    index = entries.tobytes()
    checksum: int = google_crc32c.value(index)
    return _MARK + np.array(sums, "<u4").tobytes() + index + checksum.to_bytes(4, "little")
