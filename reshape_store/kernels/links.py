"""List the links of groups, from the messages in their object headers."""

from typing import NamedTuple

import numpy as np

from reshape_store.kernels.compiled import BYTES, INDICES, INT, kernel
from reshape_store.kernels.ranges import Bytes, Indices, Ranges

_hard_links = kernel("hard_links", INT, BYTES, INT, INDICES, INDICES, INT, INDICES, INDICES, INT, BYTES, INT)

# The bytes before a message's body, in a header that does not track the order of its messages.
MESSAGE_HEAD = 4
_SHORTEST_LINK = MESSAGE_HEAD + 11


class HardLinks(NamedTuple):
    counts: Indices  # For each range its number of links, or -1 if it has any other content.
    names: list[str]
    targets_at: Indices  # The offset of each link's address in the data.


def hard_links(data: Bytes, messages: Ranges) -> HardLinks:
    """The links in those ranges of messages that describe a group with hard links and nothing else."""
    counts, names = np.empty(len(messages), np.int64), np.empty(messages.total, np.uint8)
    targets = np.empty(messages.total // _SHORTEST_LINK, np.int64)
    used = _hard_links(
        data, len(data), *messages.as_arguments(), counts, targets, len(targets), names, len(names)
    )
    if used < 0:
        raise IndexError("the messages lie outside their buffer")
    decoded = names[:used].tobytes().decode(errors="surrogateescape").split("\0")[:-1]
    return HardLinks(counts, decoded, targets[: len(decoded)])
