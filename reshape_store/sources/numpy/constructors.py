"""The allow-list: the names that a pickle may use, and the inert value that we make for each.

Nothing that a file names is imported or called. NumPy's own `__setstate__` methods trust their arguments, so
arrays and dtypes are put together here from parts that have been checked.
"""

import datetime
import decimal
import math
import re
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.sources.numpy.headers import checked_shape
from reshape_store.sources.numpy.regions import Region
from reshape_store.sources.python.placeholders import Bag, Deferred, Pairs, SparseParts, Structs

_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_SPARSE = re.compile(r"scipy\.sparse\.(?:\w+\.)?(csr|csc|coo|bsr|dia)_(?:matrix|array)")
_MAX_RANGE = 1 << 24
_MAX_DTYPE_PARTS = 1 << 16
_MAX_OVERLAP = 64


class Name(Deferred):
    """A class or function of the allow-list. It may be called, but is not data itself."""

    __slots__ = ("text",)

    def __init__(self, module: str, name: str) -> None:
        module = _OLD_MODULES.get(module, module).replace("numpy._core", "numpy.core")
        self.text = f"{module}.{name}"
        if not (self.text in _CALLS or self.text in _MENTIONED or _SPARSE.fullmatch(self.text)):
            self.load()

    def load(self) -> NoReturn:
        raise UnreadableError(
            f"its pickle holds {self.text[:200]}, which is not plain data; no code from a file is run"
        )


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
    """An object that waits for its state. Whatever took hold of it before then is part of a cycle."""

    __slots__ = ("kind", "slot")

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.slot = -1  # In the memo.

    def load(self) -> NoReturn:
        raise UnreadableError("its pickle has an array that holds itself, or is never given its elements")


class Dtype(Deferred):
    __slots__ = ("code", "dtype", "packed", "parts")

    def __init__(self, code: Any, *_: Any) -> None:
        # The dtype of a record array is made from a class.
        code = "V0" if type(code) is Name and code.text in ("numpy.record", "numpy.void") else code
        if type(code) is not str or not re.fullmatch(r"[biufcSUVOMm]\d{1,10}", code):
            raise UnreadableError("its pickle has a dtype that is not one of NumPy's own")
        self.code = code
        self.dtype: np.dtype[Any] | None = None
        self.packed = 0  # The size of a struct, or an array of them, if fields that overlap lay end to end.
        self.parts = 1

    def load(self) -> str:
        return str(dtype_of(self))

    def build(self, state: tuple[Any, ...]) -> None:
        _, order, subarray, names, fields, size, *rest = state
        require(self.dtype is None and type(order) is str and order in ("<", ">", "|", "="))
        kind = self.code[0]
        if subarray is not None:
            base, shape = subarray
            self._include([base])
            require(dtype_of(base).itemsize)  # Else a few bytes could claim any number of elements.
            self.dtype = np.dtype((dtype_of(base), checked_shape(shape)))
            self.packed = base.packed * math.prod(self.dtype.shape)
        elif names is not None:
            require(type(names) is tuple and type(fields) is Pairs and type(size) is int)
            require(all(type(each) is str for each in (*names, *fields[::2])))
            by_name = dict(zip(fields[::2], fields[1::2]))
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
            self.dtype = np.dtype(layout)
            self.packed = sum(each.packed or dtype_of(each).itemsize for each in formats)
        elif kind in "Mm":
            unit, count, *_ = rest[2][1]
            unit = bytes_of(unit).decode()
            require(unit.isalpha() and type(count) is int and 0 < count < 1 << 31)
            self.dtype = np.dtype(f"{order}{kind}8" + ("" if unit == "generic" else f"[{count}{unit}]"))
        else:
            self.dtype = np.dtype("O" if kind == "O" else order + self.code)
        require(self.dtype.itemsize >= 0)
        if self.packed > min(_MAX_OVERLAP * self.dtype.itemsize, (1 << 31) - 1):
            raise UnreadableError(
                f"its pickle has a dtype whose fields overlap more than {_MAX_OVERLAP} times"
            )

    def _include(self, inner: list[Any]) -> None:
        """NumPy walks a dtype by recursion, and a pickle can nest and share dtypes at no cost."""
        self.parts = (
            1
            + sum(each.parts + 1 for each in inner)
            + (max(each.parts for each in inner) // 4 if inner else 0)
        )
        if self.parts > _MAX_DTYPE_PARTS:
            raise UnreadableError("its pickle has a dtype with too many fields, or levels of them")


def require(condition: Any) -> None:
    if not condition:
        raise ValueError("its parts do not fit together")


def dtype_of(given: Any) -> np.dtype[Any]:
    if type(given) is not Dtype or given.dtype is None:
        raise ValueError("not a dtype")
    return given.dtype


def bytes_of(given: Any) -> bytes:
    """Python 2 has one type for bytes and text."""
    given = given.load() if type(given) is Span else given
    data = given.encode(errors="surrogateescape") if type(given) is str else given
    if type(data) is not bytes:
        raise ValueError("not bytes")
    return data


def call(name: Any, arguments: Any, charge: Callable[[int], None]) -> Any:
    """`charge` is told of copies, since a pickle can ask for any number of them."""
    require(type(name) is Name and type(arguments) is tuple and len(arguments) <= 8)
    charge(
        sum(
            8 * len(each)
            if isinstance(each, list | tuple)
            else len(each)
            if type(each) in (str, bytes)
            else 0
            for each in arguments
        )
    )
    if name.text not in _CALLS:
        name.load()
    return _CALLS[name.text](*arguments)


def instance(name: Any, *_: Any) -> Unbuilt:
    require(type(name) is Name)
    if not _SPARSE.fullmatch(name.text):
        name.load()
    return Unbuilt(name.text.rpartition(".")[2])


def sparse(kind: str, state: Any) -> SparseParts:
    require(type(state) is Pairs and all(type(key) is str for key in state[::2]))
    parts = dict(zip(state[::2], state[1::2]))
    if "coords" in parts:
        require(type(parts["coords"]) is tuple)
        parts |= {"row": parts["coords"][0], "col": parts["coords"][-1]}
    return SparseParts(kind[:3], parts.get("_shape", parts.get("shape")), parts, kind)


def _array(subtype: Any, *_: Any) -> Unbuilt:
    require(type(subtype) is Name and subtype.text in _ARRAYS)
    return Unbuilt("array")


def _scalar(given: Any, data: Any) -> Any:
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


def _from_buffer(data: Any, given: Any, shape: Any, order: Any) -> Any:
    dtype, data = dtype_of(given), bytes_of(data)
    require(not dtype.hasobject and not dtype.subdtype and type(order) is str and order in ("C", "F"))
    require(len(data) == math.prod(checked_shape(shape)) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def _string_dtype(*_: Any) -> Dtype:
    """Its array's state lists the strings, as that of an object array does."""
    made = Dtype("O8")
    made.dtype = np.dtype(object)
    return made


def _encode(text: Any, codec: Any) -> bytes:
    require(type(text) is str and type(codec) is str and codec in ("latin1", "latin-1"))
    return str.encode(text, "latin-1")


def _bytes(data: Any = b"", codec: Any = None) -> bytes:
    return bytes_of(data) if codec is None else _encode(data, codec)


def _listed(items: Any = ()) -> list[Any]:
    require(type(items) in (list, tuple))
    return list(items)


def _pairs(items: Any = ()) -> Pairs:
    if type(items) is Pairs:
        return Pairs(items)
    require(all(type(pair) in (list, tuple) and len(pair) == 2 for pair in _listed(items)))
    return Pairs(each for pair in items for each in pair)


def _numbers(make: Callable[..., Any], *kinds: type) -> Callable[..., Any]:
    def made(*arguments: Any) -> Any:
        require(all(type(each) in kinds for each in arguments))
        return make(*arguments)

    return made


def _range(*bounds: int) -> Any:
    require(all(abs(each) < 1 << 62 for each in bounds))
    if len(numbers := range(*bounds)) > _MAX_RANGE:
        raise UnreadableError(f"its pickle has a range of over {_MAX_RANGE:,} numbers, which is the limit")
    return numbers


def _decimal(text: Any) -> decimal.Decimal:
    require(type(text) is str)
    return decimal.Decimal(text)


def _date(state: Any) -> datetime.date:
    high, low, month, day = bytes_of(state)
    return datetime.date(high << 8 | low, month, day)


def _time(state: Any, zone: Any = None) -> datetime.time:
    """The constructors that take this state do not check it."""
    data = bytes_of(state)
    require(len(data) == 6 and (zone is None or type(zone) is datetime.timezone))
    return datetime.time(data[0] & 0x7F, data[1], data[2], int.from_bytes(data[3:]), zone)


def _datetime(state: Any, zone: Any = None) -> datetime.datetime:
    data = bytes_of(state)
    return datetime.datetime.combine(
        _date(bytes([*data[:2], data[2] & 0x7F, data[3]])), _time(data[4:], zone)
    )


_CALLS: dict[str, Callable[..., Any]] = {
    "numpy.core.multiarray._reconstruct": _array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "numpy.core._internal._convert_to_stringdtype_kwargs": _string_dtype,
    "numpy.dtype": Dtype,
    "numpy.ma.core._mareconstruct": lambda *_: Unbuilt("masked"),
    "copyreg._reconstructor": instance,
    "_codecs.encode": _encode,
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    "builtins.complex": _numbers(complex, int, float),
    "builtins.range": _numbers(_range, int),
    "builtins.xrange": _numbers(_range, int),
    "builtins.set": lambda items=(): Bag(_listed(items)),
    "builtins.frozenset": lambda items=(): Bag(_listed(items)),
    "collections.OrderedDict": _pairs,
    "collections.Counter": _pairs,
    "collections.defaultdict": lambda factory=None: Pairs(),
    "collections.deque": lambda items=(), most=None: _listed(items),
    "datetime.date": _date,
    "datetime.time": _time,
    "datetime.datetime": _datetime,
    "datetime.timedelta": _numbers(datetime.timedelta, int),
    "datetime.timezone": _numbers(datetime.timezone, datetime.timedelta, str),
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
}
# These only ever stand as arguments.
_MENTIONED = _ARRAYS | {"numpy.record", "numpy.void", "numpy.ma.MaskedArray", "numpy.ma.core.MaskedArray"}
_MENTIONED |= {
    f"builtins.{name}"
    for name in ("object", "list", "dict", "int", "float", "str", "bool", "tuple", "long", "unicode")
}
