"""The pickles that PyTables keeps in rows and in attributes. No code from them is run."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.streams import as_stream, transformed
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes
from reshape_store.sources.numpy.constructors import Name, require
from reshape_store.sources.numpy.headers import MalformedError
from reshape_store.sources.numpy.pickles import _Machine, unpickle
from reshape_store.sources.numpy.regions import Region
from reshape_store.sources.python.graph import PythonGraph
from reshape_store.sources.python.loading import Loader
from reshape_store.sources.python.placeholders import Pairs
from reshape_store.sources.python.rows import Rows
from reshape_store.sources.reshaping import read_rows
from reshape_store.sources.session import Session

# An attribute's pickle builds values from these modules. Any other name in it becomes a `Call`.
_PLAIN_MODULES = ("numpy", "datetime", "_codecs")


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """A class or function that an attribute's pickle names, with the arguments that it would be given."""

    name: str
    arguments: tuple[Any, ...] = ()


class _InMemory(Region):
    def __init__(self, data: Bytes) -> None:
        self._data, self.size = data, len(data)

    def read(self, offset: int, count: int) -> Bytes:
        return self._data[offset : offset + count]


class _Memory:
    """Adds up what some pickles hold in memory at once."""

    def __init__(self, session: Session) -> None:
        self._session, self._used = session, 0

    def reserve(self, count: int, what: str) -> None:
        self._used += count
        self._session.require(self._used, what)


def unpickled_rows(rows: Column, session: Session) -> list[Any]:
    """The values of a batch in which each row is the bytes of one pickle."""
    memory = _Memory(session)

    def reserved(part: Column) -> Column:
        if not isinstance(part, Ragged):
            raise UnreadableError("its pickles are not rows of bytes")
        memory.reserve(2 * len(part.items), "its pickled values")
        return part

    read = read_rows(transformed(as_stream(rows), reserved), 0, len(rows))
    assert isinstance(read, Ragged)
    data = np.asarray(read.items).view(np.uint8)
    return [
        unpickle(_InMemory(data[start:stop]), 0, session, memory.reserve).value if start < stop else None
        for start, stop in pairwise(np.asarray(read.offsets).tolist())
    ]


def column_of(values: Sequence[Any], session: Session) -> Column:
    """Unpickled values as rows. An object that several of them share is copied."""
    loader = Loader(session, from_file=True, may_share=False)
    return Rows(loader, PythonGraph(session, from_file=True).addresses).column(values, ())


def attribute(value: Any, session: Session) -> Any:
    """An attribute's value. PyTables tries to unpickle any text that ends with a full stop."""
    if not (isinstance(value, str) and value.endswith(".")):
        return value
    data = value.encode(errors="surrogateescape")
    machine = _AttributeMachine(data, session)
    try:
        found = machine.run()
    except (MalformedError, UnreadableError, ValueError):
        return value
    return found if machine.position == len(data) else value


class _AttributeMachine(_Machine):
    """Adds the opcodes of protocol 0, and keeps time zones and frequencies as inert `Call`s."""

    def __init__(self, data: bytes, session: Session) -> None:
        super().__init__(_InMemory(np.frombuffer(data, np.uint8)), 0, session, _Memory(session).reserve)
        self._data = data

    def _other(self, code: str) -> None:
        stack = self._stack
        match code:
            case "c":  # GLOBAL
                module, name = self._text().decode(), self._text().decode()
                is_plain = module.partition(".")[0] in _PLAIN_MODULES
                stack.append(Name(module, name) if is_plain else Call(f"{module}.{name}"))
            case "R" if len(stack) > 1 and type(stack[-2]) is Call and type(stack[-1]) is tuple:  # REDUCE
                called, arguments = stack[-2:]
                stack[-2:] = [Call(called.name, (*called.arguments[:4], *arguments[:8]))]
            case "b" if len(stack) > 1 and type(stack[-2]) is Call:  # BUILD
                stack.pop()
            case "p":  # PUT
                require(stack)
                self._memo[int(self._text())] = stack[-1]
            case "g":  # GET
                stack.append(self._recall(int(self._text())))
            case "l" | "d":  # LIST, DICT
                items = self._marked()
                self._stack.append(items if code == "l" else Pairs(items))
            case "V":  # UNICODE
                stack.append(self._text().decode("raw-unicode-escape"))
            case "S":  # STRING
                stack.append(codecs.escape_decode(self._text()[1:-1])[0].decode(errors="surrogateescape"))
            case "L" | "F":  # LONG, FLOAT
                stack.append(int(self._text().removesuffix(b"L")) if code == "L" else float(self._text()))
            case _:
                super()._other(code)

    def _text(self) -> bytes:
        line = self._data[self.position : self._data.index(b"\n", self.position)]
        self._at += len(line) + 1
        return line
