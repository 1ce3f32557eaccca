"""Call the kernels that are written in C. Installing the package compiles `c/*.c` into one library."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_LIBRARY = ctypes.CDLL(str(Path(__file__).with_name("c") / "kernels.so"))


def pointer(dtype: type[np.generic]) -> Any:
    """The type of an argument that must be a C-contiguous array of this dtype."""
    return np.ctypeslib.ndpointer(dtype, flags="C_CONTIGUOUS")


BYTES, INDICES, INT = pointer(np.uint8), pointer(np.int64), ctypes.c_int64


def kernel(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """A function of the library, with the ctypes types of its result and arguments. It releases the GIL."""
    function = _LIBRARY[name]
    function.restype, function.argtypes = result, arguments
    return function
