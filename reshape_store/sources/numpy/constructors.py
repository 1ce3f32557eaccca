"""The allow-list: the names that a pickle may use, and the inert value that we make for each.

Nothing that a file names is imported or called. NumPy's own `__setstate__` methods trust their arguments, so
arrays and dtypes are put together here from parts that have been checked.
"""

import datetime
import decimal
import functools
import inspect
import math
import re
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.sources.numpy.headers import MalformedError, checked_shape
from reshape_store.sources.numpy.regions import Region
from reshape_store.sources.python.placeholders import (
    Deferred,
    Pairs,
    SetItems,
    SparseParts,
    Structs,
    not_plain_data,
)

T = TypeVar("T")

_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_SPARSE = re.compile(r"scipy\.sparse\.(?:\w+\.)?(csr|csc|coo|bsr|dia)_(?:matrix|array)")
_MAX_RANGE = 1 << 24
_MAX_DTYPE_PARTS = 1 << 16
_MAX_OVERLAP = 64


class Name(Deferred):
    """A class or function of the allow-list. It may be called, but is not data itself."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def load(self) -> NoReturn:
        raise not_plain_data(self.text)


class Span(Deferred):
    """Bytes, or Python 2's text, that are too long to read before it is known what they are for."""

    __slots__ = ("is_text", "offset", "region", "size", "spend")

    def __init__(
        self, region: Region, offset: int, size: int, is_text: bool, spend: Callable[[int], None]
    ) -> None:
        self.region, self.offset, self.size, self.is_text, self.spend = region, offset, size, is_text, spend

    def load(self) -> bytes | str:
        self.spend(self.size)
        data = self.region.small_read(self.offset, self.size)
        return data.decode(errors="surrogateescape") if self.is_text else data


class Unbuilt(Deferred):
    """An object that waits for its state. What refers to it before then is in a cycle, and loads it later."""

    __slots__ = ("built", "type_name")

    def __init__(self, type_name: str) -> None:
        self.type_name = type_name
        self.built: Any = None

    def load(self) -> Any:
        if self.built is None:
            raise UnreadableError("its pickle has an array that is never given its elements")
        return self.built


class Dtype(Deferred):
    __slots__ = ("code", "dtype", "parts", "unshared_size")

    def __init__(self, code: Any, *_: Any) -> None:
        # The dtype of a record array is made from a class.
        code = "V0" if type(code) is Name and code.text in ("numpy.record", "numpy.void") else code
        if type(code) is not str or not re.fullmatch(r"[biufcSUVOMm]\d{1,10}", code):
            raise UnreadableError("its pickle has a dtype that is not one of NumPy's own")
        self.code = code
        self.dtype: np.dtype[Any] | None = None
        self.unshared_size = 0  # The size that a struct would have if no fields overlapped.
        self.parts = 1

    def load(self) -> str:
        return str(dtype_of(self))

    def build(self, state: tuple[Any, ...]) -> None:
        require(is_sequence(state, 6))
        _, order, subarray, names, fields, size, *rest = state
        require(self.dtype is None and type(order) is str and order in ("<", ">", "|", "="))
        kind = self.code[0]
        if subarray is not None:
            require(is_sequence(subarray, 2) and len(subarray) == 2)
            base, shape = subarray
            require(dtype_of(base).itemsize)  # Otherwise a few bytes could claim any number of elements.
            self._include([base])
            self.dtype = construct(np.dtype, (dtype_of(base), checked_shape(shape)))
            self.unshared_size = base.unshared_size * math.prod(self.dtype.shape)
        elif names is not None:
            require(type(names) is tuple and type(fields) is Pairs and type(size) is int)
            require(all(type(each) is str for each in (*names, *fields[::2])))
            by_name = dict(zip(fields[::2], fields[1::2]))
            require(all(is_sequence(by_name.get(name), 2) for name in names))
            formats, offsets = ([by_name[name][at] for name in names] for at in range(2))
            # NumPy's own check overflows, and then it reads outside the array.
            require(size < 1 << 31)
            for offset, each in zip(offsets, formats):
                require(type(offset) is int and 0 <= offset <= size - dtype_of(each).itemsize)
            self._include(formats)
            layout: Any = {
                "names": names,
                "formats": list(map(dtype_of, formats)),
                "offsets": offsets,
                "itemsize": size,
            }
            self.dtype = construct(np.dtype, layout)
            self.unshared_size = sum(each.unshared_size or dtype_of(each).itemsize for each in formats)
        elif kind in "Mm":
            require(len(rest) > 2 and is_sequence(rest[2], 2) and is_sequence(rest[2][1], 2))
            unit, count, *_ = rest[2][1]
            unit = bytes_of(unit).decode()
            require(unit.isalpha() and type(count) is int and 0 < count < 1 << 31)
            self.dtype = construct(
                np.dtype, f"{order}{kind}8" + ("" if unit == "generic" else f"[{count}{unit}]")
            )
        else:
            self.dtype = construct(np.dtype, "O" if kind == "O" else order + self.code)
        require(self.dtype.itemsize >= 0)
        if self.unshared_size > min(_MAX_OVERLAP * self.dtype.itemsize, (1 << 31) - 1):
            raise UnreadableError(
                f"its pickle has a dtype whose fields overlap more than {_MAX_OVERLAP} times"
            )

    def _include(self, inner: list[Any]) -> None:
        """Count nested dtypes against a limit: NumPy recurses into them, and a pickle shares them freely."""
        self.parts = (
            1
            + sum(each.parts + 1 for each in inner)
            + (max(each.parts for each in inner) // 4 if inner else 0)
        )
        if self.parts > _MAX_DTYPE_PARTS:
            raise UnreadableError("its pickle has a dtype with too many fields, or levels of them")


def full_name(module: str, name: str) -> str:
    """One spelling of a name, whichever release of Python or NumPy wrote it."""
    return f"{_OLD_MODULES.get(module, module).replace('numpy._core', 'numpy.core')}.{name}"


def is_allowed(name: str) -> bool:
    return name in _CALLS or name in _ARGUMENTS or bool(_SPARSE.fullmatch(name))


def require(condition: object) -> None:
    if not condition:
        raise MalformedError


def construct(make: Callable[..., T], *arguments: Any) -> T:
    """Call a constructor of NumPy or the standard library on values from a pickle, which it may reject."""
    try:
        return make(*arguments)
    except (ValueError, TypeError, ArithmeticError):
        raise MalformedError from None


def is_sequence(given: Any, min_length: int) -> bool:
    return isinstance(given, tuple | list) and len(given) >= min_length


def dtype_of(given: Any) -> np.dtype[Any]:
    if type(given) is not Dtype or given.dtype is None:
        raise MalformedError
    return given.dtype


def bytes_of(given: Any) -> bytes:
    """A value that must be bytes. It may have been decoded, since Python 2 has one type for both."""
    given = given.load() if type(given) is Span else given
    data = given.encode(errors="surrogateescape") if type(given) is str else given
    if type(data) is not bytes:
        raise MalformedError
    return data


def call(name: Any, arguments: Any, charge: Callable[[int], None]) -> Any:
    """Call an allowed name. `charge` gets the bytes copied, since a pickle can ask for many copies."""
    require(type(name) is Name and type(arguments) is tuple and len(arguments) <= 8)
    size = 0
    for each in arguments:
        if isinstance(each, list | tuple):
            size += 8 * len(each)
        elif type(each) in (str, bytes):
            size += len(each)
    charge(size)
    if name.text not in _CALLS:
        name.load()
    require(_accepts(name.text, len(arguments)))
    return _CALLS[name.text](*arguments)


@functools.cache
def _accepts(name: str, count: int) -> bool:
    """Whether the function for a name takes this many arguments."""
    try:
        inspect.signature(_CALLS[name]).bind(*range(count))
    except TypeError:
        return False
    return True


def instance(name: Any, *_: Any) -> Unbuilt:
    require(type(name) is Name)
    if not _SPARSE.fullmatch(name.text):
        name.load()
    return Unbuilt(name.text.rpartition(".")[2])


def sparse(type_name: str, state: Any) -> SparseParts:
    require(type(state) is Pairs and all(type(key) is str for key in state[::2]))
    parts = dict(zip(state[::2], state[1::2]))
    if "coords" in parts:
        require(type(parts["coords"]) is tuple and parts["coords"])
        parts |= {"row": parts["coords"][0], "col": parts["coords"][-1]}
    return SparseParts(type_name[:3], parts.get("_shape", parts.get("shape")), parts, type_name)


def _array(subtype: Any, *_: Any) -> Unbuilt:
    require(type(subtype) is Name and subtype.text in _ARRAYS)
    return Unbuilt("array")


def scalar(given: Any, data: Any) -> Any:
    dtype = dtype_of(given)
    if dtype.hasobject:
        # One row of a structured array comes as an array with no dimensions.
        require(type(data) is Structs and not data.shape)
        return data
    require(not dtype.subdtype)
    data = bytes_of(data)
    if dtype.kind in "SU":
        # NumPy makes a Python string of any four bytes, and a bad one breaks the interpreter's rules.
        codec = "utf-32-be" if dtype.byteorder == ">" else "utf-32-le"
        return data if dtype.kind == "S" else data.decode(codec, "surrogatepass")
    require(len(data) == dtype.itemsize > 0)
    found = np.frombuffer(data, dtype)
    return found.reshape(()) if dtype.kind == "V" else found[0]


def _string_dtype(*_: Any) -> Dtype:
    """Treat StringDType as the object dtype, since its arrays list their strings in the same way."""
    made = Dtype("O8")
    made.dtype = np.dtype(object)
    return made


def _encode(text: Any, codec: Any) -> bytes:
    require(type(text) is str and type(codec) is str and codec in ("latin1", "latin-1"))
    return str.encode(text, "latin-1")


def _bytes(data: Any = b"", codec: Any = None) -> bytes | Span:
    if type(data) is Span and not data.is_text and codec is None:
        return data
    return bytes_of(data) if codec is None else _encode(data, codec)


def _listed(items: Any = ()) -> list[Any]:
    require(type(items) in (list, tuple))
    return list(items)


def _pairs(items: Any = ()) -> Pairs:
    if type(items) is Pairs:
        return Pairs(items)
    require(all(type(pair) in (list, tuple) and len(pair) == 2 for pair in _listed(items)))
    return Pairs(each for pair in items for each in pair)


def _with_types(make: Callable[..., Any], *types: type) -> Callable[..., Any]:
    def made(*arguments: Any) -> Any:
        require(all(type(each) in types for each in arguments))
        return construct(make, *arguments)

    return made


def _range(*bounds: int) -> Any:
    require(all(abs(each) < 1 << 62 for each in bounds))
    if len(numbers := range(*bounds)) > _MAX_RANGE:
        raise UnreadableError(f"its pickle has a range of over {_MAX_RANGE:,} numbers, which is the limit")
    return numbers


def _decimal(text: Any) -> decimal.Decimal:
    require(type(text) is str)
    return construct(decimal.Decimal, text)


def _date(state: Any) -> datetime.date:
    require(len(data := bytes_of(state)) == 4)
    high, low, month, day = data
    return construct(datetime.date, high << 8 | low, month, day)


def _time(state: Any, zone: Any = None) -> datetime.time:
    """Decode the state by hand, since the constructor that takes it does not check it."""
    data = bytes_of(state)
    require(len(data) == 6 and (zone is None or type(zone) is datetime.timezone))
    return construct(datetime.time, data[0] & 0x7F, data[1], data[2], int.from_bytes(data[3:]), zone)


def datetime_of(state: Any, zone: Any = None) -> datetime.datetime:
    require(len(data := bytes_of(state)) == 10)
    require(zone is None or type(zone) is datetime.timezone)
    parts = data[0] << 8 | data[1], data[2] & 0x7F, data[3], data[4] & 0x7F, data[5], data[6]
    found = construct(datetime.datetime, *parts, int.from_bytes(data[7:]), zone)
    return found.replace(fold=1) if data[2] >> 7 else found


_CALLS: dict[str, Callable[..., Any]] = {
    "numpy.core.multiarray._reconstruct": _array,
    "numpy.core.multiarray.scalar": scalar,
    "numpy.core._internal._convert_to_stringdtype_kwargs": _string_dtype,
    "numpy.dtype": Dtype,
    "numpy.ma.core._mareconstruct": lambda *_: Unbuilt("masked"),
    "copyreg._reconstructor": instance,
    "_codecs.encode": _encode,
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    "builtins.complex": _with_types(complex, int, float),
    "builtins.range": _with_types(_range, int),
    "builtins.xrange": _with_types(_range, int),
    "builtins.set": lambda items=(): SetItems(_listed(items)),
    "builtins.frozenset": lambda items=(): SetItems(_listed(items)),
    "collections.OrderedDict": _pairs,
    "collections.Counter": _pairs,
    "collections.defaultdict": lambda factory=None: Pairs(),
    "collections.deque": lambda items=(), maxlen=None: _listed(items),
    "datetime.date": _date,
    "datetime.time": _time,
    "datetime.datetime": datetime_of,
    "datetime.timedelta": _with_types(datetime.timedelta, int),
    "datetime.timezone": _with_types(datetime.timezone, datetime.timedelta, str),
    "decimal.Decimal": _decimal,
}
_ARRAYS = {
    "numpy.ndarray",
    "numpy.matrix",
    "numpy.matrixlib.defmatrix.matrix",
    "numpy.memmap",
    "numpy.core.memmap.memmap",
    "numpy.recarray",
    "numpy.rec.recarray",
    "numpy.core.records.recarray",
    "pandas.core.indexes.frozen.FrozenNDArray",
}
# It makes an array in protocol 5, for which it needs to know the file.
FROM_BUFFER = "numpy.core.numeric._frombuffer"
# These are known to the allow-list, but `call` refuses them.
_ARGUMENTS = _ARRAYS | {
    FROM_BUFFER,
    "numpy.record",
    "numpy.void",
    "numpy.ma.MaskedArray",
    "numpy.ma.core.MaskedArray",
}
_ARGUMENTS |= {
    f"builtins.{name}"
    for name in ("object", "list", "dict", "int", "float", "str", "bool", "tuple", "long", "unicode")
}
