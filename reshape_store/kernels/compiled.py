"""Call the kernels that are written in C. Installing the package compiles `c/*.c` into one library."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LIBRARY = ctypes.CDLL(str(Path(__file__).with_name("c") / "kernels.so"))


class Pointer:
    """The type of an argument that must be a C-contiguous array of one dtype."""

    def __init__(self, dtype: type[np.generic]) -> None:
        self._dtype = np.dtype(dtype)

    def from_param(self, array: NDArray[Any]) -> ctypes.c_void_p:
        if array.dtype != self._dtype or not array.flags.c_contiguous:
            raise TypeError(f"a kernel needs a C-contiguous array of {self._dtype}")
        return ctypes.c_void_p(array.ctypes.data)


BYTES, INDICES, INT = Pointer(np.uint8), Pointer(np.int64), ctypes.c_int64


def kernel(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """A function of the library, with the ctypes types of its result and arguments. It releases the GIL."""
    function = _LIBRARY[name]
    function.restype = result

    def call(*values: Any) -> Any:
        # With `argtypes`, ctypes would turn a Ctrl-C or SIGTERM during this conversion into an ArgumentError.
        return function(*[kind.from_param(value) for kind, value in zip(arguments, values, strict=True)])

    return call
