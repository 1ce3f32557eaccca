"""Interpret a pickle's opcodes without running any code from it.

Python's unpickler is unsafe even with its classes restricted: one opcode can make it allocate gigabytes,
and a deeply nested key overflows the stack when it is hashed. Here nothing nested is hashed, every size is
checked against the file, and the elements of arrays are only located. What names and calls mean is up to
evaluation.py.
"""

import bisect
import codecs
import itertools
import math
import re
import struct
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.sources.numpy import constructors
from reshape_store.sources.numpy.array_table import ArrayTable, ArrayUnpickler
from reshape_store.sources.numpy.constructors import Dtype, Name, Span, Unbuilt, construct, require
from reshape_store.sources.numpy.evaluation import Evaluator
from reshape_store.sources.numpy.headers import MalformedError
from reshape_store.sources.numpy.pickle_fastpath import MARGIN, Matches, Pattern, Run, learn
from reshape_store.sources.numpy.regions import SMALL, Region
from reshape_store.sources.numpy.stored import Stored
from reshape_store.sources.python.normal import SCALARS
from reshape_store.sources.python.placeholders import (
    ArrayRef,
    Call,
    Global,
    Masked,
    Objects,
    Pairs,
    SetItems,
    SparseParts,
    Structs,
)
from reshape_store.sources.session import Session

# Memory is accounted for after this many opcodes, at this much for each.
_OPCODES = 1 << 14
_OPCODE_COST = 40
_ARRAY_REF_COST = 88
_CHECK_BYTES = 1 << 16
# Longer arrays are few enough to follow opcode by opcode, which skips their elements unread.
_MAX_MATCHED = 16 << 10
# Searching a window costs as much as following some hundred arrays, so it is not done for every odd one.
_MAX_SEARCHES = 6
_RECENT = 64
_FLOATS = re.compile(rb"(?:G.{8}){1,1000}", re.DOTALL)
_UINT32 = struct.Struct("<I").unpack_from
_FLOAT = np.dtype([("opcode", "u1"), ("value", ">f8")])
_ONE_FLOAT, _INT32 = struct.Struct(">d").unpack_from, struct.Struct("<i").unpack_from
# It is no opcode, so running off the end of the file stops the machine.
_PADDING = b"\xff" * MARGIN
# How many values an opcode needs on the stack, for those that `_other` follows.
_OPERANDS = dict.fromkeys("rqp02Q", 1) | dict.fromkeys("Rba\x81\x93", 2) | dict.fromkeys("s\x92", 3)
# Ordinary pickles take these from the memo again and again. None holds other objects or has an identity.
_NO_IDENTITY = SCALARS | {Name, Global, Dtype, Span}
_SMALL_WINDOW = 16 * MARGIN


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
) -> Unpickled:
    """Read the pickle at an offset. `reserve` is called with the memory that this takes, and may raise.

    Without `read`, a name outside the allow-list is an error. With it, each use of such a name becomes a
    `Call`, whose value `read` gives when it is needed. With `is_short`, little is read ahead.
    """
    machine = _Machine(region, offset, session, reserve, read, is_short)
    try:
        value = machine.run()
    except (MalformedError, UnicodeError):
        if machine.position >= region.size:
            raise UnreadableError("it is cut short within its pickle") from None
        raise UnreadableError(f"its pickle is damaged near byte {machine.position:,}") from None
    rows = math.prod(value.shape) if isinstance(value, Objects | Structs) else 1
    rows = len(value) if type(value) is list else rows
    shares = not machine.recalled_types <= _NO_IDENTITY
    objects = max(1, rows, machine.arrays_made + machine.evaluator.objects)
    return Unpickled(value, machine.position, objects, shares, machine.evaluator.persistent_ids)


class _Machine:
    def __init__(
        self,
        region: Region,
        offset: int,
        session: Session,
        reserve: Callable[[int, str], None],
        read: Callable[[Call], Any] | None,
        is_short: bool,
    ) -> None:
        self.arrays_made = 0
        self._unchecked, self._check_at = 0, _CHECK_BYTES
        self.recalled_types: set[type] = set()
        self._region = region
        self._session = session
        self._reserve = reserve
        self._arrays = ArrayUnpickler(region, session, self._charge)
        self.evaluator = Evaluator(self._arrays, self._charge, read)
        self._read_ahead = _SMALL_WINDOW if is_short else session.budget.batch
        self._window, self._base, self._at = b"", offset, 0
        self._refill_at = -1
        self._stack: list[Any] = []
        self._marks: list[list[Any]] = []  # The stacks below each mark.
        self._memo: dict[int, Any] = {}
        self._memo_size = 0
        # The latest short bytes and where they lie, and the same for those that Python shares.
        self._latest: tuple[Any, int] = None, 0
        self._shared: dict[Any, int] = {}
        self._empty_slot = -1
        self._floats = 0  # Read in runs, and not yet accounted for.
        self._patterns: list[Pattern] = []
        self._matches: dict[Pattern, Matches] = {}
        self._searches = 0
        self._row_start = -1  # Where the last array ended.
        self._runs: list[Run] = []
        self._run_slots: list[int] = []

    @property
    def position(self) -> int:
        return self._base + self._at

    def run(self) -> Any:
        while not self._common():
            self._charge((_OPCODES + self._floats) * _OPCODE_COST)
            self._floats = 0
        require(not self._marks and len(self._stack) == 1 and self.position <= self._region.size)
        # Values that are read later keep the machine alive, but need none of this.
        self._memo, self._runs, self._patterns, self._matches, self._window = {}, [], [], {}, b""
        return self._stack.pop()

    def _common(self) -> bool:
        """Follow some opcodes, and return whether STOP was one. The frequent ones are inlined for speed."""
        window, at, refill_at, stack, memo = self._window, self._at, self._refill_at, self._stack, self._memo
        note_recalled = self.recalled_types.add
        try:
            for done in range(_OPCODES):
                if at > refill_at:
                    self._at = at
                    self._refill()
                    window, at, refill_at = self._window, 0, self._refill_at
                code = window[at]
                at += 1
                if code == 0x94 and stack:  # MEMOIZE
                    memo[self._memo_size] = stack[-1]
                    self._memo_size += 1
                elif code == 0x4B:  # BININT1
                    stack.append(window[at])
                    at += 1
                elif code == 0x68 and window[at] in memo:  # BINGET
                    stack.append(recalled := memo[window[at]])
                    note_recalled(type(recalled))
                    at += 1
                elif code == 0x72 and stack:  # LONG_BINPUT
                    (slot,) = _UINT32(window, at)
                    at += 4
                    require(slot >= self._memo_size)
                    memo[slot], self._memo_size = stack[-1], slot + 1
                elif code == 0x4D:  # BININT2
                    stack.append(window[at] | window[at + 1] << 8)
                    at += 2
                elif code == 0x47:  # BINFLOAT
                    if window[at + 8] == code and (floats := _FLOATS.match(window, at - 1, refill_at + 9)):
                        count = (floats.end() - at + 1) // 9
                        stack += np.frombuffer(window, _FLOAT, count, at - 1)["value"].tolist()
                        at = floats.end()
                        self._floats += count
                    else:
                        stack += _ONE_FLOAT(window, at)
                        at += 8
                elif code == 0x28:  # MARK
                    self._marks.append(stack)
                    stack = []
                elif code == 0x4A:  # BININT
                    stack += _INT32(window, at)
                    at += 4
                elif code == 0x8C:  # SHORT_BINUNICODE
                    at, start = at + 1 + window[at], at + 1
                    stack.append(window[start:at].decode("utf-8", "surrogatepass"))
                elif code == 0x5D:  # EMPTY_LIST
                    stack.append([])
                elif code == 0x65 and self._marks:  # APPENDS
                    items, stack = stack, self._marks.pop()
                    require(stack)
                    self.evaluator.extend(stack[-1], list, items)
                elif 0x85 <= code <= 0x87:  # TUPLE1 to TUPLE3
                    require(len(stack) >= code - 0x84)
                    stack[0x84 - code :] = [tuple(stack[0x84 - code :])]
                elif code == 0x2E:  # STOP
                    self._check_at = 0
                    self._charge(done * _OPCODE_COST)
                    return True
                else:
                    self._at, self._stack = at, stack
                    self._other(chr(code))
                    window, at, refill_at, stack = self._window, self._at, self._refill_at, self._stack
        finally:
            self._at, self._stack = max(at, self._at), stack
        return False

    def _other(self, code: str) -> None:
        stack = self._stack
        require(len(stack) >= _OPERANDS.get(code, 0))
        match code:
            case "q" | "p":  # BINPUT, PUT
                slot = self._number(1) if code == "q" else construct(int, self._line())
                # Picklers count upwards. Runs rely on no entry ever being replaced.
                require(self._memo_size <= slot < 1 << 32)
                self._memo[slot], self._memo_size = stack[-1], slot + 1
            case "j" | "h" | "g":  # LONG_BINGET, BINGET, GET
                slot = construct(int, self._line()) if code == "g" else self._number(4 if code == "j" else 1)
                stack.append(self._recall(slot))
                self.recalled_types.add(type(stack[-1]))
            case "R":  # REDUCE
                arguments = stack.pop()
                stack[-1] = self._waiting(self.evaluator.call(stack[-1], arguments))
            case "\x89" | "\x88" | "N":  # NEWFALSE, NEWTRUE, NONE
                stack.append(None if code == "N" else code == "\x88")
            case "t":  # TUPLE
                items = self._marked()
                self._stack.append(tuple(items))
            case "b":  # BUILD
                self._build(stack.pop())
            case "Q":  # BINPERSID
                stack[-1] = self.evaluator.persistent(stack[-1])
            case "C" | "B" | "U" | "T" | "\x8e" | "\x96":  # Bytes, and Python 2's text
                stack.append(
                    self._bytes(self._number(1 if code in "CU" else 4 if code in "BT" else 8), code in "UT")
                )
            case "X" | "\x8d":  # BINUNICODE, BINUNICODE8
                stack.append(
                    self._take(self._number(4 if code == "X" else 8)).decode("utf-8", "surrogatepass")
                )
            case "}" | ")" | "\x8f":  # EMPTY_DICT, EMPTY_TUPLE, EMPTY_SET
                stack.append(Pairs() if code == "}" else () if code == ")" else SetItems())
            case "u" | "\x90":  # SETITEMS, ADDITEMS
                items = self._marked()
                require(code != "u" or len(items) % 2 == 0)
                self._extend(Pairs if code == "u" else SetItems, items)
            case "s":  # SETITEM
                self._extend(Pairs, [stack.pop(-2), stack.pop()])
            case "a":  # APPEND
                self._extend(list, [stack.pop()])
            case "\x95" | "\x80":  # FRAME, PROTO
                self._number(8 if code == "\x95" else 1)
            case "\x8a" | "\x8b":  # LONG1, LONG4
                stack.append(
                    int.from_bytes(
                        self._take(self._number(1 if code == "\x8a" else 4)), "little", signed=True
                    )
                )
            case "I" | "L" | "F" | "S" | "V":  # INT, LONG, FLOAT, STRING, UNICODE
                stack.append(construct(_literal, code, self._line()))
            case "l" | "d":  # LIST, DICT
                items = self._marked()
                require(code == "l" or len(items) % 2 == 0)
                self._stack.append(items if code == "l" else Pairs(items))
            case "c":  # GLOBAL
                stack.append(self.evaluator.find(self._line().decode(), self._line().decode()))
            case "\x93":  # STACK_GLOBAL
                stack.append(self.evaluator.find(stack.pop(-2), stack.pop()))
            case "\x81" | "\x92":  # NEWOBJ, NEWOBJ_EX
                arguments = (stack.pop(-2), stack.pop()) if code == "\x92" else stack.pop()
                stack[-1] = self._waiting(self.evaluator.instance(stack[-1], arguments))
            case "\x91":  # FROZENSET
                items = self._marked()
                self._stack.append(SetItems(items))
            case "0":  # POP
                self.evaluator.discard(stack.pop())
            case "1":  # POP_MARK
                self._marked()
            case "2":  # DUP
                stack.append(stack[-1])
                self.recalled_types.add(type(stack[-1]))
            case "i" | "o":  # INST, OBJ
                named = (
                    [self.evaluator.find(self._line().decode(), self._line().decode())] if code == "i" else []
                )
                require(items := named + self._marked())
                self._stack.append(self._waiting(self.evaluator.instance(items[0], tuple(items[1:]))))
            case "\x97":  # NEXT_BUFFER
                raise UnreadableError("its pickle refers to out-of-band buffers, which are not in the file")
            case "\x94" | "e":  # MEMOIZE on an empty stack, or APPENDS with no mark
                raise MalformedError
            case _:
                require(self.position <= self._region.size)
                raise UnreadableError(
                    f"its pickle is damaged, or is more than plain data, at byte {self.position - 1:,}"
                )

    def _marked(self) -> list[Any]:
        require(self._marks)
        items, self._stack = self._stack, self._marks.pop()
        return items

    def _extend(self, container: type, items: list[Any]) -> None:
        require(self._stack)
        self.evaluator.extend(self._stack[-1], container, items)

    def _waiting(self, made: Any) -> Any:
        if type(made) is Unbuilt:
            made.slot = self._memo_size
        return made

    def _build(self, state: Any) -> None:
        target = self._stack[-1]
        if type(target) is not Unbuilt:
            self.evaluator.set_state(target, state)
            return
        require(isinstance(state, tuple | list))
        if target.type_name == "array":
            require(state)
            data, (latest, offset) = state[-1], self._latest
            is_shared = type(data) in (str, bytes) and len(data) == 1
            made = self._arrays.build(
                state, offset if data is latest else self._shared.get(data) if is_shared else None
            )
        else:
            self._charge(8 * len(state))
            made = (
                self._arrays.masked(state)
                if target.type_name == "masked"
                else constructors.sparse(target.type_name, state)
            )
        if isinstance(made, Masked | SparseParts | Structs):
            # Refund the steps that its first use as a row will cost: only further uses are expansion.
            self._session.spend(0, -2)
        self._stack[-1] = target.built = made
        self.arrays_made += 1
        slot = target.slot
        if self._memo.get(slot) is target:
            self._memo[slot] = made
        if isinstance(made, ArrayRef):
            if self._empty_slot < 0 and type(state[-1]) in (str, bytes) and not state[-1]:
                self._note_empty()
            self._follow(made)

    def _note_empty(self) -> None:
        """Find the memo slot of Python's one empty bytes object, which later empty arrays refer to."""
        recent = itertools.islice(reversed(self._memo.items()), _RECENT)
        if slots := [slot for slot, each in recent if type(each) in (str, bytes) and not each]:
            self._empty_slot = slots[0]
            self._matches.clear()

    def _follow(self, made: ArrayRef) -> None:
        """Read the similar arrays that follow this one through the fast path."""
        stack, start, table = self._stack, self._row_start - self._base, made.table
        assert isinstance(table, ArrayTable)
        is_in_row = len(stack) > 1 and isinstance(stack[-2], ArrayRef)
        if (
            not self._take_runs()
            and is_in_row
            and self._searches < _MAX_SEARCHES
            and 0 <= start < self._at < start + _MAX_MATCHED
            and self._window[self._at] in b"hj"
            and (pattern := learn(self._window[start : self._at], table, self._memo, self._memo_size))
            and not any((each.table, each.steps) == (table, pattern.steps) for each in self._patterns)
        ):
            self._patterns = [pattern, *self._patterns[: _MAX_SEARCHES // 2]]
            self._take_runs()
        self._row_start = self.position

    def _take_runs(self) -> bool:
        count = len(self._runs)
        while self._window[self._at] in b"hj" and (
            run := next(filter(None, map(self._run, self._patterns)), None)
        ):
            self._stack += run.arrays
            self._runs.append(run)
            self._run_slots.append(self._memo_size)
            self._at, self._memo_size = run.end, int(run.slots[-1])
            self.arrays_made += len(run.arrays)
            self._charge(_ARRAY_REF_COST * len(run.arrays) + 400)
        return len(self._runs) > count

    def _run(self, pattern: Pattern) -> Run | None:
        if pattern not in self._matches:
            if self._searches >= _MAX_SEARCHES:
                return None
            self._searches += 1
            self._matches[pattern] = Matches(pattern, self._window, self._at, self._base, self._empty_slot)
        return self._matches[pattern].take(self._at, self._memo_size)

    def _recall(self, slot: int) -> Any:
        if slot not in self._memo:
            require(self._runs)
            run = self._runs[bisect.bisect_right(self._run_slots, slot) - 1]
            require(run.slots[0] <= slot < run.slots[-1])
            self._memo[slot] = run.recall(slot, self._elements)
        return self._memo[slot]

    def _elements(self, array: Stored, is_text: bool) -> Any:
        size = math.prod(array.shape) * array.dtype.itemsize
        span = Span(self._region, array.offset, size, is_text, self._charge)
        if size > 1:
            return span
        self._shared[value := span.load()] = array.offset
        return value

    def _bytes(self, size: int, is_text: bool) -> Any:
        offset = self.position
        require(offset + size <= self._region.size or self._cut_short())
        if size > 255:
            self._at += size
            return Span(self._region, offset, size, is_text, self._charge)
        data = self._take(size)
        value = data.decode(errors="surrogateescape") if is_text else data
        self._latest = value, offset
        if size == 1:
            self._shared[value] = offset
        return value

    def _number(self, width: int) -> int:
        self._at += width
        return int.from_bytes(self._window[self._at - width : self._at], "little")

    def _line(self) -> bytes:
        start, end = self._at, self._window.find(b"\n", self._at)
        if end >= 0:
            self._at = end + 1
            if end - start > 255:
                self._charge(end - start)
            if self._at > self._refill_at:  # The opcode may have a second line.
                line = self._window[start:end]
                self._refill()
                return line
            return self._window[start:end]
        parts = []
        while end < 0:
            parts.append(self._window[self._at : -MARGIN])
            self._charge(2 * len(parts[-1]))
            self._at = len(self._window) - MARGIN
            self._refill()
            end = self._window.find(b"\n")
        return b"".join([*parts, self._line()])

    def _take(self, size: int) -> bytes:
        offset = self.position
        require(offset + size <= self._region.size or self._cut_short())
        self._at += size
        if size > 255:
            self._charge(size)
        if self._at <= len(self._window) - MARGIN:
            return self._window[self._at - size : self._at]
        return self._region.small_read(offset, size)

    def _cut_short(self) -> bool:
        self._at = self._region.size - self._base
        return False

    def _refill(self) -> None:
        """Read the next window. After skipping a large array it is small, since another skip is likely."""
        has_jumped = self._at > len(self._window) + SMALL
        self._base, self._at = self.position, 0
        left = self._region.size - self._base
        require(left > 0)
        size = min(left, _SMALL_WINDOW if has_jumped else max(_SMALL_WINDOW, self._read_ahead))
        self._read_ahead = min(4 * self._read_ahead, self._session.budget.batch)
        self._window = b"".join([self._region.read(self._base, size).data, _PADDING])
        self._refill_at = size - (1 if size == left else MARGIN)
        self._matches, self._searches = {}, 0

    def _charge(self, count: int) -> None:
        """Account for memory. Checking the limits takes two locks, so small amounts are added up first."""
        self._unchecked += count
        if self._unchecked >= self._check_at:
            count, self._unchecked = self._unchecked, 0
            self._session.spend(count)
            self._reserve(count, "the index of its pickle")


def _literal(code: str, line: bytes) -> Any:
    """The value that an opcode of protocol 0 gives as a line of text."""
    match code:
        case "I" if line in (b"00", b"01"):
            return line == b"01"
        case "I" | "L":
            return int(line.removesuffix(b"L"))
        case "F":
            return float(line)
        case "V":
            return line.decode("raw-unicode-escape")
    require(len(line) > 1 and line[0] == line[-1] and line[0] in b"'\"")
    with warnings.catch_warnings(action="ignore"):  # An unknown escape stays as it is, as in `pickle`.
        return codecs.escape_decode(line[1:-1])[0].decode(errors="surrogateescape")
