"""Bob Jenkins's lookup3, the checksum of HDF5's headers: of one header, or of many at once."""

import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]

_MASK = 0xFFFFFFFF
# Past this, numcodecs' compiled version pays for its slow import.
_LONG = 256 << 10
# Each step: the word that changes, the one that is rotated into it and by how much, and the third.
_MIX = ((0, 2, 4, 1), (1, 0, 6, 2), (2, 1, 8, 0), (0, 2, 16, 1), (1, 0, 19, 2), (2, 1, 4, 0))
_FINAL = ((2, 1, 14), (0, 2, 11), (1, 0, 25), (2, 1, 16), (0, 2, 4), (1, 0, 14), (2, 1, 24))


def checksum(data: bytes) -> int:
    if len(data) > _LONG:
        from numcodecs.jenkins import jenkins_lookup3

        return int(jenkins_lookup3(data))
    padded = data + bytes(-len(data) % 12)
    state = _absorb(struct.unpack(f"<{len(padded) // 4}I", padded), len(data))
    for x, y, shift in _FINAL:
        state[x] = ((state[x] ^ state[y]) - (state[y] << shift | state[y] >> 32 - shift)) & _MASK
    return state[2]


def checksums(words: Sequence[int | Words], length: int, count: int) -> Words:
    """The checksums of `count` texts of one length. A word is an array, or a number if all share it."""
    words = [*words, *[0] * (-len(words) % 3)]
    shared = next((at for at, word in enumerate(words) if not isinstance(word, int)), len(words))
    done = min(shared // 3 * 3, len(words) - 3)
    start = _absorb([*map(int, words[:done]), 0, 0, 0], length)
    state = [np.full(count, word, np.uint32) for word in start]
    left, right = np.empty(count, np.uint32), np.empty(count, np.uint32)

    def rotated(word: Words, shift: int) -> Words:
        np.left_shift(word, _SHIFTS[shift], left)
        np.right_shift(word, _SHIFTS[32 - shift], right)
        return np.bitwise_or(left, right, left)

    for at in range(done, len(words), 3):
        for x, y, shift, z in _MIX if at > done else ():
            state[x] -= state[y]
            state[x] ^= rotated(state[y], shift)
            state[y] += state[z]
        for target, word in zip(state, words[at : at + 3]):
            if not isinstance(word, int) or word:
                target += word
    for x, y, shift in _FINAL:
        state[x] ^= state[y]
        state[x] -= rotated(state[y], shift)
    return state[2]


# NumPy converts a Python number anew for each operation.
_SHIFTS = [np.array(shift, np.uint32) for shift in range(32)]


def _absorb(words: Sequence[int], length: int) -> list[int]:
    """The state after adding each three words, with a mix before all but the first three."""
    state = [(0xDEADBEEF + length) & _MASK] * 3
    for at in range(0, len(words), 3):
        for x, y, shift, z in _MIX if at else ():
            other = state[y]
            state[x] = ((state[x] - other) ^ (other << shift | other >> 32 - shift)) & _MASK
            state[y] = (other + state[z]) & _MASK
        state = [
            (state[0] + words[at]) & _MASK,
            (state[1] + words[at + 1]) & _MASK,
            (state[2] + words[at + 2]) & _MASK,
        ]
    return state
