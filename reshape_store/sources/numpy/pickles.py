"""Read a pickle without running any code from it.

Python's unpickler is unsafe even with its classes restricted: one opcode can make it allocate gigabytes,
and a deeply nested key overflows the stack when it is hashed. Here a kernel turns the opcodes into nodes, and
node_values.py makes the values of those that are needed.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from reshape_store.errors import UnreadableError
from reshape_store.kernels.pickles import Nodes, Status
from reshape_store.sources.numpy.headers import MalformedError
from reshape_store.sources.numpy.node_values import NodeValues
from reshape_store.sources.numpy.regions import SMALL, Region
from reshape_store.sources.python.packed import Container
from reshape_store.sources.python.placeholders import Call, Objects, Structs
from reshape_store.sources.session import Session

_CHECK_BYTES = 1 << 16
_SMALL_WINDOW = 8 << 10
# With fewer nodes, making every Python object is faster than NumPy's calls.
MANY_NODES = 1000


class Unpickled(NamedTuple):
    value: Any
    end: int
    objects: int
    shares_objects: bool
    persistent_ids: list[Any]


def unpickle(
    region: Region,
    offset: int,
    session: Session,
    reserve: Callable[[int, str], None],
    read: Callable[[Call], Any] | None = None,
    *,
    is_short: bool = False,
    pack_from: float = math.inf,
) -> Unpickled:
    """Read the pickle at an offset. `reserve` is called with the memory that this takes, and may raise.

    Without `read`, a name outside the allow-list is an error. With it, each use of such a name becomes a
    `Call`, whose value `read` gives when it is needed. With `is_short`, little is read ahead.

    If the pickle has at least `pack_from` nodes, each container that no call needs and that is not part of a
    shared object stays a `Container`, and the items of such an object array stay `Packed`.
    """
    memory = _Memory(session, reserve)
    nodes = Nodes(offset, memory.charge)
    status = _follow(nodes, region, session, memory, is_short)
    root = int(nodes.stack[0]) if status is Status.DONE else None
    nodes.finish(root if len(nodes) < pack_from else None)
    values = NodeValues(nodes, region, session, memory.charge, read)
    if root is None:
        # A name says more than the damage after it: joblib, for one, writes raw bytes among the opcodes.
        values.check_names()
        raise UnreadableError(_failure(status, nodes.position))
    try:
        value, shares = values.evaluate(root)
    except (MalformedError, UnicodeError):
        raise UnreadableError("its pickle is damaged: some value has parts that do not fit it") from None
    memory.check()
    rows = math.prod(value.shape) if isinstance(value, Objects | Structs) else 1
    if type(value) is list:
        rows = len(value)
    elif type(value) is Container and value.cls is list:
        rows = len(value.packed())
    objects = max(1, rows, values.evaluator.objects)
    return Unpickled(value, nodes.position, objects, shares, values.evaluator.persistent_ids)


class _Memory:
    """Accounts for memory. Checking the limits takes two locks, so small amounts are added up first."""

    def __init__(self, session: Session, reserve: Callable[[int, str], None]) -> None:
        self._session, self._reserve = session, reserve
        self._unchecked = 0

    def charge(self, count: int) -> None:
        self._unchecked += count
        if self._unchecked >= _CHECK_BYTES:
            self.check()

    def check(self) -> None:
        count, self._unchecked = self._unchecked, 0
        self._session.spend(count)
        self._reserve(count, "the index of its pickle")


def _follow(nodes: Nodes, region: Region, session: Session, memory: _Memory, is_short: bool) -> Status:
    """Give the kernel one window of the file after another, until it needs no more."""
    usual = charged = max(_SMALL_WINDOW, session.budget.batch)
    size = _SMALL_WINDOW if is_short else usual
    while (start := nodes.position) < region.size:
        window = region.read(start, min(size, region.size - start))
        if (status := nodes.follow(window, start, region.size)) is not Status.NEEDS_INPUT:
            return status
        if start + len(window) == region.size:
            break
        if nodes.position == start:  # One text is longer than the window.
            size = min(2 * size, region.size - start)
            memory.charge(max(0, size - charged))
            charged = max(charged, size)
        elif nodes.position > start + size + SMALL:  # After skipping a large array, another is likely.
            size = _SMALL_WINDOW
        else:
            size = min(4 * size, usual)
    return Status.CUT_SHORT


def _failure(status: Status, position: int) -> str:
    match status:
        case Status.CUT_SHORT:
            return "it is cut short within its pickle"
        case Status.OUT_OF_BAND:
            return "its pickle refers to out-of-band buffers, which are not in the file"
        case Status.UNKNOWN_OPCODE:
            return f"its pickle is damaged, or is more than plain data, at byte {position:,}"
    return f"its pickle is damaged near byte {position:,}"
