"""Folding a buffer leaves its checksum as the library computes it."""

import google_crc32c
import numpy as np
import pytest

from reshape_store.kernels.crc32c import extend_crc32c


@pytest.mark.parametrize("start", [0, 1, 0x89ABCDEF, 0xFFFFFFFF])
def test_any_length_and_alignment_gives_the_library_s_checksum(start):
    random = np.random.default_rng(0)
    data = random.integers(256, size=1 << 20, dtype=np.uint8)
    for size in (0, 1, (1 << 18) - 1, 1 << 18, (1 << 18) + 63, *random.integers(1 << 18, 1 << 20, size=30)):
        part = data[size % 61 :][:size]
        assert extend_crc32c(start, part) == google_crc32c.extend(start, part.tobytes())
