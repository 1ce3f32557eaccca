"""The kernel that lists a group's links takes hard links alone, and stays inside its buffers."""

import struct

import numpy as np
import pytest

from reshape_store.kernels.links import hard_links
from reshape_store.kernels.ranges import Ranges, offsets_of


def message(number, body):
    return struct.pack("<BHB", number, len(body), 0) + body


def link(name, address=7):
    return message(6, b"\x01\x00" + bytes([len(name)]) + name + struct.pack("<q", address))


def listed(*groups):
    data, lengths = b"".join(groups), np.array(list(map(len, groups)))
    counts, names, at = hard_links(np.frombuffer(data, np.uint8), Ranges(offsets_of(lengths)[:-1], lengths))
    return counts.tolist(), names, [struct.unpack_from("<q", data, each)[0] for each in at]


def test_every_form_of_hard_link_is_listed():
    full = message(6, b"\x01\x1d\x00" + bytes(8) + b"\x01\x02\x00" + "é".encode() + struct.pack("<q", 9))
    info = message(2, b"\0\0" + b"\xff" * 16) + message(10, b"\0\0") + message(0, bytes(5))
    assert listed(info + link(b"a", 1) + full, b"", link(b"\xff", 3)) == (
        [2, 0, 1],
        ["a", "é", "\udcff"],
        [1, 9, 3],
    )


@pytest.mark.parametrize(
    "other",
    [
        message(6, b"\x01\x08\x01\x01s\x09\x00/a/b/c/de"),  # A soft link.
        message(2, bytes(18)),  # The names are in an index.
        message(12, bytes(20)),  # An attribute.
        message(6, b"\x01\x03" + b"\xff" * 8 + bytes(9)),
        message(6, b"\x01\x00\x01a" + bytes(7)),
        link(b"a\0b"),
        link(b"cut")[:-1],
    ],
)
def test_a_group_with_anything_else_is_left_to_the_parser(other):
    assert listed(link(b"a") + other, link(b"b", 2)) == ([-1, 1], ["b"], [2])


@pytest.mark.parametrize(("start", "length"), [(-1, 8), (60, 5), (2**63 - 1, 2)])
def test_a_range_outside_the_buffer_is_refused(start, length):
    with pytest.raises(IndexError):
        hard_links(np.zeros(64, np.uint8), Ranges(np.array([start]), np.array([length])))
