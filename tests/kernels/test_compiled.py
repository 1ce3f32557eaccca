"""The kernels in C agree with independent answers, and refuse offsets that lie outside their buffers."""

import ctypes
import struct

import numpy as np
import pytest
from numcodecs.jenkins import jenkins_lookup3

from reshape_store.kernels.compiled import INT, kernel
from reshape_store.kernels.hdf5 import are_intact, checksum, follow_heap_pointers, heap_objects, matches
from reshape_store.kernels.ranges import Ranges, gather_bytes, gather_into

OUTSIDE = [(-1, 8), (0, -1), (60, 5), (65, 1), (2**63 - 1, 2), (8, 2**63 - 1), (-(2**63), 8)]


def ranges(*pairs):
    return Ranges(*np.array(pairs, np.int64).reshape(-1, 2).T)


def as_array(data):
    return np.frombuffer(data, np.uint8)


def sealed(text):
    return text + struct.pack("<I", jenkins_lookup3(text))


@pytest.mark.parametrize("length", [*range(1, 38), 300_000])
def test_the_checksum_agrees_with_numcodecs(length):
    data = np.random.default_rng(length).bytes(length)
    assert checksum(data) == jenkins_lookup3(data)


@pytest.mark.parametrize("longest", [1, 15, 16, 17, 300])
def test_gathering_agrees_with_slices(longest):
    random = np.random.default_rng(longest)
    data = random.bytes(400)
    for count in (0, 1, 2, 50):
        lengths = random.integers(longest + 1, size=count)
        pairs = [(random.integers(401 - each), each) for each in lengths] + [(399, 1)] * (count > 1)
        expected = b"".join(data[start : start + length] for start, length in pairs)
        assert gather_bytes(as_array(data), ranges(*pairs)).tobytes() == expected


def test_gathering_writes_nothing_past_its_target():
    memory = np.zeros(40, np.uint8)
    gather_into(memory[:20], np.ones(64, np.uint8), ranges(*[(0, 1)] * 20))
    assert memory.tolist() == [1] * 20 + [0] * 20
    for lengths in ([10, 11], [10, 9]):
        with pytest.raises(IndexError):
            gather_into(memory[:20], np.ones(64, np.uint8), ranges(*[(0, each) for each in lengths]))
    assert not memory[20:].any()


@pytest.mark.parametrize("outside", OUTSIDE)
def test_ranges_outside_the_buffer_are_refused(outside):
    data = np.zeros(64, np.uint8)
    with pytest.raises(IndexError):
        gather_into(np.empty(min(abs(outside[1]), 64), np.uint8), data, ranges(outside))
    assert not are_intact(data, ranges(outside))
    if abs(outside[1]) < 64 and outside[1] > 0:
        with pytest.raises(IndexError):
            heap_objects(data, ranges(outside), np.zeros(1, np.int64), np.zeros(1, np.int64))


def test_an_interrupt_while_arguments_are_converted_stays_an_interrupt():
    class Interrupted:
        def from_param(self, value):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kernel("lookup3", ctypes.c_uint32, Interrupted(), INT)(b"", 0)


@pytest.mark.parametrize("target", [np.empty(4, np.uint16), np.empty(8, np.uint8)[::2]])
def test_an_array_of_another_dtype_or_with_gaps_is_refused(target):
    with pytest.raises(TypeError):
        gather_into(target, np.zeros(64, np.uint8), ranges((0, 4)))


def test_any_changed_byte_is_noticed():
    text = sealed(bytes(range(30)))
    assert are_intact(as_array(b"..." + text), ranges((3, len(text))))
    for at in range(len(text)):
        changed = text[:at] + bytes([text[at] ^ 1]) + text[at + 1 :]
        assert not are_intact(as_array(text + changed), ranges((0, len(text)), (len(text), len(text))))


def test_headers_match_where_only_the_varying_bytes_differ():
    body = bytes(range(21))
    texts = [sealed(body[:at] + b"\xff" + body[at + 1 :]) for at in range(21)] + [body + b"oops"]
    starts = np.append(np.arange(22) * 25, [-1, 22 * 25 - 24, 2**63 - 1])
    data = as_array(b"".join(texts))
    same, fields = matches(data, starts, sealed(body), [(3, 5), (19, 20)], [0, 13])
    assert np.flatnonzero(same).tolist() == [3, 4, 19]
    assert fields.T.tolist() == [list(struct.unpack("<q5xq4x", texts[row])) for row in (3, 4, 19)]
    with pytest.raises(IndexError):
        matches(data, starts, sealed(body), [], [18])


@pytest.mark.parametrize("last", [(0, 8), (9, 9), (9, 2**64 - 16)], ids=["free", "too long", "negative"])
def test_a_heap_is_walked_to_its_last_whole_object(last):
    heap = bytes(16) + struct.pack("<H6xQ8s", 1, 3, b"abc") + struct.pack("<H6xQ", 7, 0)
    heap += struct.pack("<H6xQ8x", *last)
    heaps = ranges((1, len(heap)), (1 + len(heap), len(heap)))
    found = heap_objects(as_array(b"." + heap + heap), heaps, np.array([0, 5]), np.array([100, 200]))
    assert found.T.tolist() == [[1, 132, 3], [7, 156, 0], [5 << 32 | 1, 232, 3], [5 << 32 | 7, 256, 0]]


def test_pointers_lead_to_their_heap_objects_in_any_order():
    heaps, objects = np.array([100, 900]), np.array([[1, 2, 1 << 32 | 1], [132, 156, 932], [4, 6, 2]])

    def follow(*pointers, is_prefix=False):
        raw = as_array(b"".join(struct.pack("<IqI", *each) for each in pointers))
        return follow_heap_pointers(raw, 2, is_prefix, heaps, objects)

    found, wrong = follow((1, 900, 1), (3, 100, 2), (0, -5, 77), (2, 100, 1), (2, 100, 1))
    assert wrong == -1
    assert (found.starts.tolist(), found.lengths.tolist()) == ([932, 156, 0, 132, 132], [2, 6, 0, 4, 4])
    for bad in [(1, 900, 2), (1, 500, 1), (3, 100, 1), (1, 100, 1), (2, 100, 0)]:
        assert follow((1, 900, 1), bad)[1] == 1
    assert [follow((count, 100, 1), is_prefix=True)[1] for count in (1, 3)] == [-1, 0]
