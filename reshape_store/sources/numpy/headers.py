"""The header of a .npy file."""

import ast
import functools
import math
import re
import warnings
from typing import Any, NamedTuple

import numpy as np

from reshape_store.columns.arrays import Shape
from reshape_store.errors import UnreadableError

_MAX_BYTES = 1 << 20
_MAX_RANK = 32
# Nearly every header has this form. It spares a folder of many shapes the cost of Python's parser.
_USUAL = re.compile(
    rb"\{'descr': ('[^'\\]*'), 'fortran_order': (True|False), 'shape': \(((?:\d{1,19},? ?)*+)\), \}\s*"
)
# Python 2 wrote long integers as 3L. Text is matched too, so that it is passed over.
_LONG = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|(?<=\d)L""")
# What `ast.literal_eval` and NumPy raise for a bad description, or indexing it does.
_PARSE_ERRORS = (
    SyntaxError,
    ValueError,
    TypeError,
    KeyError,
    IndexError,
    OverflowError,
    MemoryError,
    RecursionError,
)


class MalformedError(UnreadableError):
    """A header or a pickle has parts that do not fit together."""

    def __init__(self) -> None:
        super().__init__("its pickle is damaged")


class Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape
    is_fortran: bool


def header_bounds(start: bytes) -> tuple[int, int]:
    """Where the header's text begins and ends, from a file's first 12 bytes."""
    if len(start) < 12:
        raise UnreadableError("it is cut short within its header")
    if start[6] not in (1, 2, 3):
        raise UnreadableError(
            f"it is of version {start[6]}.{start[7]} of the .npy format, and 3.0 is the last known"
        )
    begin = 10 if start[6] == 1 else 12
    size = int.from_bytes(start[8:begin], "little")
    if size > _MAX_BYTES:
        raise UnreadableError(f"its header has {size:,} bytes, and the limit is {_MAX_BYTES:,}")
    return begin, begin + size


@functools.lru_cache(256)
def parse_header(text: bytes, version: int) -> Header:
    try:
        if usual := _USUAL.fullmatch(text):
            shape = tuple(map(int, usual[3].replace(b",", b" ").split()))
            return Header(_simple_dtype(usual[1]), checked_shape(shape), usual[2] == b"True")
        source = _LONG.sub(lambda found: found[1] or "", text.decode("utf-8" if version > 2 else "latin-1"))
        with warnings.catch_warnings(action="ignore"):
            facts = ast.literal_eval(source)
        if type(facts["fortran_order"]) is not bool or len(facts) != 3:
            raise ValueError
        return Header(_dtype(facts["descr"]), checked_shape(facts["shape"]), facts["fortran_order"])
    except (MalformedError, *_PARSE_ERRORS):
        raise UnreadableError(
            f"its header is damaged, or names a dtype that NumPy lacks: {text[:100].strip()!r}"
        ) from None


def checked_shape(shape: Any) -> Shape:
    if type(shape) is not tuple or not all(type(size) is int and size >= 0 for size in shape):
        raise MalformedError
    if len(shape) > _MAX_RANK:
        raise UnreadableError(f"it has {len(shape)} dimensions, and the limit is {_MAX_RANK}")
    if math.prod(max(1, size) for size in shape) >= 1 << 56:
        raise MalformedError
    return shape


@functools.lru_cache(256)
def _simple_dtype(quoted: bytes) -> np.dtype[Any]:
    return _dtype(quoted[1:-1].decode())


def _dtype(description: Any) -> np.dtype[Any]:
    _check_codes(description)
    with warnings.catch_warnings(action="ignore"):
        dtype: np.dtype[Any] = np.lib.format.descr_to_dtype(description)
    if dtype.subdtype or dtype.itemsize < 0 or _repeats_nothing(dtype):
        raise ValueError("not the dtype of an element")
    return dtype


def _repeats_nothing(dtype: np.dtype[Any]) -> bool:
    """Whether a field is an array of zero-size elements, of which a file could claim any number."""
    if dtype.subdtype:
        return not dtype.base.itemsize or _repeats_nothing(dtype.base)
    return any(_repeats_nothing(dtype[name]) for name in dtype.names or ())


def _check_codes(description: Any) -> None:
    """Allow only plain type codes, since some others crash NumPy's parser."""
    if isinstance(description, str):
        if not re.fullmatch(r"[<>|=]?[a-zA-Z?][a-z]*\d{0,10}(\[([1-9]\d{0,8})?[a-zA-Z]+\])?", description):
            raise ValueError("not a type code")
    elif isinstance(description, tuple):
        _check_codes(description[0])
        checked_shape(description[1])
    else:
        for _, inner, *shape in description:
            _check_codes(inner)
            checked_shape(tuple(shape) if shape and type(shape[0]) is int else shape[0] if shape else ())
