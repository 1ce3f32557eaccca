"""The tensors that a pickle's calls of PyTorch stand for. PyTorch is not imported."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store.errors import UnreadableError
from reshape_store.sources.numpy.constructors import require
from reshape_store.sources.numpy.headers import checked_shape
from reshape_store.sources.numpy.views import Storage, View
from reshape_store.sources.pickled.states import count_of, members, short_name
from reshape_store.sources.python.arrays import whole
from reshape_store.sources.python.placeholders import Call, Global, SparseParts, not_plain_data
from reshape_store.sources.session import Session

Convert = Callable[[NDArray[Any]], NDArray[Any]]


class TypedStorage(NamedTuple):
    storage: Storage
    # PyTorch's name for the type of the elements, and their byte order as in NumPy.
    dtype: str
    order: str


def _bfloat16(bits: NDArray[Any]) -> NDArray[Any]:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _float8_e5m2(bits: NDArray[Any]) -> NDArray[Any]:
    return (bits.astype(np.uint16) << 8).view(np.float16)


def _float8_e4m3fn(bits: NDArray[Any]) -> NDArray[Any]:
    wide = bits.astype(np.uint16)
    # As a float16, the same exponent stands for a number that is 2^8 times smaller.
    values = ((wide & 0x80) << 8 | (wide & 0x7F) << 7).view(np.float16) * np.float16(256)
    return np.where(bits & 0x7F == 0x7F, np.float16("nan"), values)


# How each of PyTorch's types is stored. Those that NumPy lacks widen to the next that holds them exactly.
_NATIVE = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_NATIVE += ["float16", "float32", "float64", "complex64", "complex128"]
_DTYPES: dict[str, tuple[str, Convert | None]] = {name: (np.dtype(name).str[1:], None) for name in _NATIVE}
_DTYPES |= {"bool": ("u1", lambda bits: bits != 0), "bfloat16": ("u2", _bfloat16)}
_DTYPES |= {"float8_e5m2": ("u1", _float8_e5m2), "float8_e4m3fn": ("u1", _float8_e4m3fn)}
_STORAGES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Untyped": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
}
_STORAGES |= {
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
}
_STORAGES |= {"ComplexFloat": "complex64", "ComplexDouble": "complex128"}
# Storages that are not read, and the size of their elements, which locates the rest in the older form.
_OTHER_SIZES = {"QUInt8": 1, "QInt8": 1, "QInt32": 4, "QUInt4x2": 1, "QUInt2x4": 1}


def storage_type(cls: Any) -> tuple[str, int]:
    """The type of the elements in a class of storage, and their size."""
    name = short_name(cls).removesuffix("Storage")
    if name in _STORAGES:
        return _STORAGES[name], _element(_STORAGES[name], "<")[0].itemsize
    if name not in _OTHER_SIZES:
        raise UnreadableError(f"its tensors are in a storage of an unknown class, {short_name(cls)!r}")
    return name, _OTHER_SIZES[name]


class Tensors:
    """Gives the values of PyTorch's calls. `storage` finds the storage that a call stands for."""

    def __init__(self, storage: Callable[[Call], TypedStorage], file: str, session: Session) -> None:
        self._storage = storage
        self._file = file
        self._session = session

    def __call__(self, call: Call) -> Any:
        if type(call) is Global and call.name.removeprefix("torch.") in _DTYPES.keys() - {call.name}:
            return call.name
        if not call.name.startswith("torch."):
            return self._whole_storage(call)
        return self._value(call, call.arguments)

    def _value(self, call: Call, arguments: tuple[Any, ...]) -> Any:
        match short_name(call), arguments:
            case (
                ("_rebuild_tensor" | "_rebuild_tensor_v2"),
                (Call() as stored, offset, shape, strides, *rest),
            ):
                return self._view(self._storage(stored), offset, shape, strides, *rest[2:3])
            case "_rebuild_tensor_v3", (
                Call() as stored,
                offset,
                shape,
                strides,
                _,
                _,
                Global() as dtype,
                *rest,
            ):
                typed = self._storage(stored)._replace(dtype=short_name(dtype))
                return self._view(typed, offset, shape, strides, *rest[:1])
            case "_rebuild_parameter", (Call() as tensor, *_):
                return tensor.load()
            case "_rebuild_parameter_with_state", (Call() as tensor, _, _, state):
                self._omit(state)
                return tensor.load()
            case "_rebuild_from_type_v2", (Global() as rebuild, Global() as cls, tuple(inner), state):
                # A subclass may give its numbers another meaning.
                if not (
                    cls.name.startswith("torch.") and short_name(cls) in ("Tensor", "Parameter", "Buffer")
                ):
                    cls.refuse()
                self._omit(state)
                return self._value(rebuild, inner)
            case "_rebuild_sparse_tensor", (Call(arguments=(str(layout),)), tuple(parts)):
                return self._sparse(layout.removeprefix("torch.sparse_"), parts)
            case "Size", (tuple(sizes),):
                return sizes
            case "device", (str(kind), *index) if all(
                type(each) is int and abs(each) < 1 << 31 for each in index
            ):
                return ":".join(map(str, [kind, *index]))
            case "_load_from_bytes", _:
                return self._whole_storage(call)
            case (
                ("_rebuild_qtensor" | "_rebuild_nested_tensor" | "_rebuild_meta_tensor_no_storage") as name,
                _,
            ):
                kind = {"q": "quantized", "n": "nested", "m": "meta"}[name.removeprefix("_rebuild_")[0]]
                raise UnreadableError(f"it is a {kind} tensor, which is not read")
        if call.name.startswith("torch.nn."):
            raise UnreadableError(
                f"its pickle holds {call.name}, which is a model's code; no code from a file is run",
                hint="save the model's `state_dict()` instead",
            )
        raise not_plain_data(call.name)

    def _whole_storage(self, call: Call) -> View:
        typed = self._storage(call)
        return self._view(typed, 0, (typed.storage.size // _element(typed.dtype, "<")[0].itemsize,), (1,))

    def _view(self, typed: TypedStorage, offset: Any, shape: Any, strides: Any, flags: Any = None) -> View:
        stored_as, convert = _element(typed.dtype, typed.order)
        require(len(checked_shape(shape)) == len(strides) if type(strides) is tuple else False)
        require(all(type(each) is int and 0 <= each < 1 << 56 for each in strides))
        if flags is not None:
            # PyTorch conjugates and negates lazily, and saves only a note of it.
            named = members(flags)
            convert = (
                _then(convert, np.conj) if named.get("conj") is True and stored_as.kind == "c" else convert
            )
            convert = (
                _then(convert, np.negative) if named.get("neg") is True and typed.dtype != "bool" else convert
            )
        return View(typed.storage, stored_as, count_of(offset), shape, strides, self._session, convert)

    def _sparse(self, layout: str, parts: tuple[Any, ...]) -> SparseParts:
        names = ("coords", "data") if layout == "coo" else ("indptr", "indices", "data")
        require(len(parts) > len(names))
        *loaded, shape = (each.load() if isinstance(each, Call) else each for each in parts[: len(names) + 1])
        require(all(isinstance(each, View) for each in loaded) and type(shape) is tuple)
        arrays: dict[str, Any] = dict(zip(names, loaded))
        if layout not in ("coo", "csr", "csc") or len(shape) > 2 or len(arrays["data"].shape) != 1:
            raise UnreadableError("it is a sparse tensor, but no COO, CSR or CSC matrix of single numbers")
        if layout == "coo":
            require(len(arrays["coords"].shape) == 2 and arrays["coords"].shape[0] == len(shape) > 0)
            coords = whole(arrays["coords"], self._session)
            arrays |= {"row": coords[0], "col": coords[-1]}
        return SparseParts(layout, shape, arrays, f"sparse_{layout}")

    def _omit(self, state: Any) -> None:
        if isinstance(state, list | tuple) and state:
            self._session.diagnostics.omit(f"{self._file}: the Python attributes of its tensors are left out")


@functools.cache
def _element(dtype: str, order: str) -> tuple[np.dtype[Any], Convert | None]:
    if dtype not in _DTYPES:
        raise UnreadableError(f"it is a tensor of the type {dtype}, which is not read")
    code, convert = _DTYPES[dtype]
    return np.dtype(order + code), convert


def _then(first: Convert | None, second: Convert) -> Convert:
    return (lambda values: second(first(values))) if first else second
