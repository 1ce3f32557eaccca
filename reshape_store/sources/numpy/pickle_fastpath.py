"""Find runs of similar arrays in a pickle with NumPy, instead of following some twenty opcodes for each.

Once one array has been read opcode by opcode, its bytes are a pattern. The next arrays differ from it only in
their shapes, their elements and their slots in the memo. The same opcodes give the same array, so whatever
matches is what pickles.py would have read, and whatever does not is left to it.
"""

import bisect
import pickletools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from reshape_store.kernels.ranges import Indices, offsets_of
from reshape_store.sources.numpy.array_table import ArrayTable
from reshape_store.sources.numpy.constructors import require
from reshape_store.sources.numpy.stored import Stored
from reshape_store.sources.python.placeholders import ArrayRef

# How much may be looked at past a position. A window ends in this many spare bytes.
MARGIN = 512

Step = bytes | Literal["put", "size", "data"]

_PUT = "[\x94r]?"
_GET = "[hj]"
_TUPLE = "[\x85-\x87]"
# An array's opcodes. Those that make its dtype may be many, but touch nothing that was there before.
_ROW = re.compile(
    f"{_GET}{_GET}K\x85{_PUT}[hjUC]{_PUT}\x87{_PUT}R(?P<array>{_PUT})\\(K"
    f"(?:(?P<sizes>[KMJ]{{1,3}}){_TUPLE}|\\((?P<many>[KMJ]+)t){_PUT}"
    f"[hjKMJNUCX}}\x8c\x88\x89\x85-\x87()tRb\x94r]+[\x89K](?P<data>[UTCB])(?P<kept>{_PUT})t{_PUT}b"
)


def _widths(**codes: int) -> Any:
    table = np.zeros(256, np.int64)
    table[list(map(ord, codes))] = list(codes.values())
    return table


_SIZE_WIDTHS = _widths(K=1, M=2, J=4)
_DATA_WIDTHS = _widths(U=1, C=1, T=4, B=4)
_MASKS = np.array([(1 << 8 * width) - 1 for width in range(5)], np.int64)


@dataclass(frozen=True, eq=False)
class Pattern:
    table: ArrayTable
    steps: tuple[Step, ...]
    is_text: bool  # Whether the elements are one of Python 2's strings.
    data_put: bytes  # The opcode that puts the elements in the memo, if any does.
    # What each entry that an array adds to the memo holds, up to but excluding its elements.
    memo: tuple[Any, ...]
    array_slot: int | None


def learn(row: bytes, table: ArrayTable, memo: dict[int, Any], memo_size: int) -> Pattern | None:
    """Derive a pattern from `row`, the opcodes that have just given the table's last array."""
    try:
        found = list(pickletools.genops(row + b"."))
    except ValueError:
        return None
    ends = [start for _, _, start in found[1:]]
    opcodes: list[tuple[str, Any, bytes]] = [
        (op.code, value, row[start:end]) for (op, value, start), end in zip(found, ends) if op.name != "FRAME"
    ]
    if not (parts := _ROW.fullmatch("".join(code for code, _, _ in opcodes))):
        return None
    sizes, data = range(*parts.span("sizes" if parts["sizes"] else "many")), parts.start("data")
    puts = [at for at, (code, _, _) in enumerate(opcodes) if code in "\x94r"]
    first = memo_size - len(puts)
    if (
        any(code in "hj" and value >= first for code, value, _ in opcodes)
        or any(opcodes[at][1] not in (None, first + index) for index, at in enumerate(puts))
        or sum(len(raw) for _, _, raw in opcodes) - len(opcodes[data][2]) > MARGIN // 2
        or len({opcodes[at][0] for at in puts}) > 1
        or tuple(opcodes[at][1] for at in sizes) != table.array(len(table) - 1).shape
    ):
        return None
    steps: list[Step] = []
    for at, (code, _, raw) in enumerate(opcodes):
        if at in sizes or at == data:
            steps.append("data" if at == data else "size")
        elif code == "r" and at != data + 1:
            steps.append("put")
        elif not (at == data + 1 and parts["kept"]):
            if steps and isinstance(last := steps[-1], bytes):
                steps[-1] = last + raw
            else:
                steps.append(raw)
    before = [at for at in puts if at < data]
    # The tuple of sizes is the one entry that differs from array to array.
    shared = tuple(
        None if at == parts.end("sizes" if parts["sizes"] else "many") + 1 else memo.get(first + index)
        for index, at in enumerate(before)
    )
    array_slot = before.index(parts.start("array")) if parts["array"] else None
    return Pattern(
        table, tuple(steps), parts["data"] in "UT", parts["kept"].encode("latin-1"), shared, array_slot
    )


class Matches:
    """Every match of a pattern in a window. Some may be false ones, within another array's elements."""

    def __init__(self, pattern: Pattern, window: bytes, begin: int, base: int, empty_slot: int) -> None:
        """The window starts at `base` in the file. The memo has empty bytes at `empty_slot`."""
        self.pattern = pattern
        data, last = np.frombuffer(window, np.uint8), len(window) - MARGIN
        words = np.ndarray(len(data) - 7, "<i8", window, strides=(1,))
        head = pattern.steps[0]
        assert isinstance(head, bytes)
        starts = (
            np.flatnonzero((data[begin:last] == head[0]) & (data[begin + 1 : last + 1] == head[1])) + begin
        )
        starts = starts[_begins_with(words, starts, head[:8])]
        at, fits = starts.copy(), np.ones(len(starts), bool)
        records = np.empty((len(starts), 1 + pattern.table.rank), np.int64)
        puts, first_put = np.zeros(len(starts), np.int64), None
        sizes, count = iter(records.T[1:]), np.full(len(starts), float(pattern.table.dtype.itemsize))

        def put(where: Any) -> None:
            """Older protocols number each entry of the memo, and the numbers must be consecutive."""
            nonlocal first_put, fits, at
            word = words[at]
            slot = (word >> 8 & 0xFFFFFFFF) - puts
            first_put = slot if first_put is None else first_put
            fits &= ((word & 0xFF == ord("r")) & (slot == first_put)) | ~where
            at += 5 * where

        for step in pattern.steps:
            np.minimum(at, last + 1, out=at)
            if isinstance(step, bytes):
                fits &= _begins_with(words, at, step)
                at += len(step)
                puts += _memoized(step)
            elif step == "put":
                put(np.True_)
                puts += 1
            else:
                word = words[at]
                code = word & 0xFF
                width = (_SIZE_WIDTHS if step == "size" else _DATA_WIDTHS)[code]
                value = word >> 8 & _MASKS[width]
                if step == "size":
                    fits &= (width > 0) & (value < 1 << 31)
                    next(sizes)[:] = value
                    count *= value
                    at += 1 + width
                    continue
                is_shared = ((code == ord("h")) & (word >> 8 & 0xFF == empty_slot)) | (
                    (code == ord("j")) & (word >> 8 & 0xFFFFFFFF == empty_slot)
                )
                fits &= ((width > 0) | is_shared) & (value == count)
                at += 1 + np.where(is_shared, np.where(code == ord("h"), 1, 4), width)
                records[:, 0] = base + at
                at += value
                np.minimum(at, last + 1, out=at)
                is_kept = ~is_shared & bool(pattern.data_put)
                if pattern.data_put == b"r":
                    put(is_kept)
                else:
                    fits &= (data[at] == 0x94) | ~is_kept
                    at += is_kept
                puts += is_kept
        fits &= at <= last
        if pattern.table.rank > 1:
            fits &= np.maximum(records[:, 1:], 1).prod(axis=1, dtype=float) < 1 << 56
        self._starts, self._ends, self._records = starts[fits], at[fits], records[fits]
        self._puts = offsets_of(puts[fits])
        self._first_put = None if first_put is None else first_put[fits]
        follows = self._starts[1:] == self._ends[:-1]
        if self._first_put is not None:
            follows &= np.diff(self._first_put) == np.diff(self._puts[:-1])
        self._breaks = [*(np.flatnonzero(~follows) + 1).tolist(), len(self._starts)]

    def take(self, position: int, memo_size: int) -> "Run | None":
        """Add to the table the arrays that follow one another from this position in the window."""
        first = int(self._starts.searchsorted(position))
        if first == len(self._starts) or self._starts[first] != position:
            return None
        if self._first_put is not None and self._first_put[first] != memo_size:
            return None
        stop = self._breaks[bisect.bisect_right(self._breaks, first)]
        slots = self._puts[first : stop + 1] + (memo_size - self._puts[first])
        table = self.pattern.table
        arrays = list(map(table.ref_class, table.add_all(self._records[first:stop])))
        return Run(self.pattern, arrays, slots, int(self._ends[stop - 1]))


@dataclass(frozen=True, eq=False)
class Run:
    pattern: Pattern
    arrays: list[ArrayRef]
    slots: Indices  # Where each array's entries begin in the memo, and where the last one's end.
    end: int

    def recall(self, slot: int, elements_of: Callable[[Stored, bool], Any]) -> Any:
        """The memo entry that the opcodes would have made. `elements_of` gives an array's bytes."""
        row = int(self.slots.searchsorted(slot, "right")) - 1
        index, pattern, array = slot - int(self.slots[row]), self.pattern, self.arrays[row]
        if index == pattern.array_slot:
            return array
        if index == len(pattern.memo) and pattern.data_put:
            return elements_of(pattern.table.array(array), pattern.is_text)
        # What is left are tuples of arguments, which no pickler refers to again.
        require(index < len(pattern.memo) and pattern.memo[index] is not None)
        return pattern.memo[index]


def _begins_with(words: Any, at: Indices, text: bytes) -> Any:
    found = np.ones(len(at), bool)
    for start in range(0, len(text), 8):
        part = text[start : start + 8]
        shift = 64 - 8 * len(part)
        found &= words[at + start] << shift == int.from_bytes(part.rjust(8, b"\0"), "little", signed=True)
    return found


def _memoized(step: bytes) -> int:
    return sum(op.name == "MEMOIZE" for op, _, _ in pickletools.genops(step + b"."))
