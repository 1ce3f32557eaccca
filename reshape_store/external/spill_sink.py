"""A sink whose arrays wait in temporary files, for columns that are built only to be read once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import Buffer, Guess, Sink
from reshape_store.build.filling import computed
from reshape_store.build.states import State
from reshape_store.columns.arrays import Array
from reshape_store.external.spill import Spill, Workspace

# An array of up to this many bytes needs no file.
_IN_MEMORY = 256 << 10


class SpillSink(Sink):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace

    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        return _SpillBuffer(Spill(self._workspace, _IN_MEMORY), dtype)


class _SpillBuffer(Buffer):
    def __init__(self, spill: Spill, dtype: np.dtype[Any]) -> None:
        self._spill = spill
        self._dtype = dtype
        self._length = 0

    def append(self, values: NDArray[Any]) -> None:
        self._spill.append(values)
        self._length += values.nbytes // self._dtype.itemsize

    def state(self) -> State:
        raise TypeError("temporary files cannot be resumed from")

    def restore(self, state: State) -> None:
        self.state()

    def finish(self) -> Array:
        def read(start: int, stop: int) -> NDArray[Any]:
            return self._spill.read(start * self._dtype.itemsize, stop - start, self._dtype)

        return computed(self._length, read, self._dtype)
