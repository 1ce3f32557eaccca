"""The pickles that PyTables keeps in rows and in attributes. No code from them is run."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.streams import as_stream, transformed
from reshape_store.errors import UnreadableError
from reshape_store.sources.numpy.pickles import unpickle
from reshape_store.sources.numpy.regions import InMemory
from reshape_store.sources.pickled.calls import CallReader
from reshape_store.sources.python.graph import PythonGraph
from reshape_store.sources.python.loading import Loader
from reshape_store.sources.python.rows import Rows
from reshape_store.sources.reshaping import read_rows
from reshape_store.sources.session import Session


class _Memory:
    """Adds up what some pickles hold in memory at once."""

    def __init__(self, session: Session) -> None:
        self._session, self._used = session, 0

    def reserve(self, count: int, what: str) -> None:
        self._used += count
        self._session.require(self._used, what)


def unpickled_rows(rows: Column, session: Session, pack_from: float = math.inf) -> list[Any]:
    """The values of a batch in which each row is the bytes of one pickle. `unpickle` gets `pack_from`."""
    memory, reader = _Memory(session), CallReader(session)

    def reserved(part: Column) -> Column:
        if not isinstance(part, Ragged):
            raise UnreadableError("its pickles are not rows of bytes")
        memory.reserve(2 * len(part.items), "its pickled values")
        return part

    read = read_rows(transformed(as_stream(rows), reserved), 0, len(rows))
    assert isinstance(read, Ragged)
    data = np.asarray(read.items).view(np.uint8)
    return [
        unpickle(InMemory(data[start:stop]), 0, session, memory.reserve, reader, pack_from=pack_from).value
        if start < stop
        else None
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
    region = InMemory(np.frombuffer(data, np.uint8))
    try:
        found = unpickle(region, 0, session, _Memory(session).reserve, CallReader(session))
    except UnreadableError:
        return value
    return found.value if found.end == len(data) else value
