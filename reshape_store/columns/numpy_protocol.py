"""Operators, NumPy functions and array methods for lazy arrays and columns.

Each reads the object into a NumPy array, masked array or SciPy matrix and gives that result, or raises.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

Shape = tuple[int, ...]

_COMPARISONS = {
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
}
# `ndarray * x` reaches x as a ufunc, and SciPy's matrices answer only to the operator.
_SPARSE_OPERATORS = _COMPARISONS | {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.matmul: operator.matmul,
}
# The other functions drop a masked array's mask, and so would count what lies under it.
_RESPECT_MASKS = {
    *(np.all, np.amax, np.amin, np.any, np.argmax, np.argmin, np.argsort, np.around, np.clip, np.cumprod),
    *(np.cumsum, np.diff, np.max, np.mean, np.min, np.nonzero, np.prod, np.ravel, np.repeat, np.reshape),
    *(np.round, np.sort, np.squeeze, np.std, np.sum, np.swapaxes, np.take, np.transpose, np.var),
}
_REDUCTIONS: dict[Any, str] = {np.sum: "sum", np.mean: "mean", np.std: "std"}
_REDUCTIONS |= {np.min: "min", np.amin: "min", np.max: "max", np.amax: "max"}
_READ_ONLY = "a store is read-only; work on np.array(...) of it"


def _operator(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: _operate(function, *operands)


def _binary(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return an operator's method and its reflected method."""
    return _operator(function), lambda self, other: _operate(function, other, self)


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **options: getattr(materialized(self), name)(*arguments, **options)


def _reduction(name: str) -> Callable[..., Any]:
    def method(self: "NumpyProtocol", axis: Any = None, *arguments: Any, **options: Any) -> Any:
        is_by_row = isinstance(axis, int | np.integer) and axis == 1
        is_plain = not arguments and options.keys() <= ({"ddof"} if name == "std" else set())
        if is_by_row and is_plain and (found := self.reduce_rows(name, **options)) is not None:
            return found
        return getattr(materialized(self), name)(axis, *arguments, **options)

    return method


class NumpyProtocol:
    """Base of objects that act as the array that `read_array` returns. Values are read only when needed."""

    # Above a masked array's, whose operators then leave the work to ours.
    __array_priority__ = 100

    def read_array(self) -> Any:
        """Read the values as a NumPy array, masked array or SciPy matrix. Raise if they form none."""
        raise NotImplementedError

    def array_shape(self) -> Shape:
        """Return the shape of `read_array()` without reading the values."""
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def require_orderable(self) -> None:
        """Raise if `<` on the values would not give the order that the source defines."""

    def reduce_rows(self, name: str, **options: Any) -> Any:
        """Return a reduction along axis 1, or None if that takes reading the whole array."""
        return None

    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __add__, __radd__ = _binary(operator.add)
    __sub__, __rsub__ = _binary(operator.sub)
    __mul__, __rmul__ = _binary(operator.mul)
    __matmul__, __rmatmul__ = _binary(operator.matmul)
    __truediv__, __rtruediv__ = _binary(operator.truediv)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv)
    __mod__, __rmod__ = _binary(operator.mod)
    __divmod__, __rdivmod__ = _binary(divmod)
    __pow__, __rpow__ = _binary(operator.pow)
    __lshift__, __rlshift__ = _binary(operator.lshift)
    __rshift__, __rrshift__ = _binary(operator.rshift)
    __and__, __rand__ = _binary(operator.and_)
    __or__, __ror__ = _binary(operator.or_)
    __xor__, __rxor__ = _binary(operator.xor)
    __neg__, __pos__ = _operator(operator.neg), _operator(operator.pos)
    __abs__, __invert__ = _operator(operator.abs), _operator(operator.invert)

    def _in_place(self, other: Any) -> NoReturn:
        raise TypeError(_READ_ONLY)

    __iadd__ = __isub__ = __imul__ = __imatmul__ = __itruediv__ = __ifloordiv__ = __imod__ = _in_place
    __ipow__ = __ilshift__ = __irshift__ = __iand__ = __ior__ = __ixor__ = _in_place

    all, any, astype, copy = _method("all"), _method("any"), _method("astype"), _method("copy")
    max, mean, min, std = _reduction("max"), _reduction("mean"), _reduction("min"), _reduction("std")
    sum, tolist = _reduction("sum"), _method("tolist")

    @property
    def T(self) -> "Transposed":
        return Transposed(self)

    def __bool__(self) -> bool:
        if (size := math.prod(self.array_shape())) != 1:
            raise ValueError(
                f"the truth value of an array of {size:,} elements is ambiguous; use len(), any() or all()"
            )
        return bool(self.read_array())

    def __contains__(self, value: Any) -> bool:
        found = self == value
        if _is_sparse(found):
            raise TypeError("`in` is not defined for a sparse matrix; compare it with == instead")
        return bool(np.any(found))

    def to_numpy(self) -> Any:
        """Read all values into a NumPy array. matplotlib prefers this method to `values`."""
        return self.read_array()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, NumpyProtocol) for each in inputs[: method == "at"] + options.get("out", ())):
            raise TypeError(_READ_ONLY)
        values, options = (
            _materialized_all(inputs),
            {name: _materialized_all(each) for name, each in options.items()},
        )
        name = f"np.{ufunc.__name__}" + ("" if method == "__call__" else f".{method}")
        if any(map(_is_sparse, values)):
            if method != "__call__" or options or ufunc not in _SPARSE_OPERATORS:
                raise TypeError(f"{name} does not take a sparse matrix; rs.to_python gives it as SciPy's")
            return _SPARSE_OPERATORS[ufunc](*values)
        if method != "__call__" or ufunc.signature:
            _refuse_missing(name, inputs, values)
        function = functools.partial(getattr(ufunc, method), **options)
        if method == "__call__" and ufunc in _COMPARISONS:
            return _compare(_COMPARISONS[ufunc], function, inputs, values)
        return function(*values)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if arguments and arguments[0] is self:
            if function in (np.shape, np.ndim, np.size):
                return function(np.broadcast_to(False, self.array_shape()), *arguments[1:], **options)
            if function in (np.iscomplexobj, np.isrealobj, np.result_type) and hasattr(self, "dtype"):
                return function(np.empty(0, self.dtype), *arguments[1:], **options)
            if function in _REDUCTIONS and options.get("axis", [*arguments, None][1]) == 1:
                return getattr(self, _REDUCTIONS[function])(*arguments[1:], **options)
            if function is np.take and (taken := _take(*arguments, **options)) is not NotImplemented:
                return taken
        given = (*arguments, *options.values())
        values = _materialized_all(given)
        if function not in _RESPECT_MASKS:
            _refuse_missing(f"np.{function.__name__}", given, values)
        return function(*values[: len(arguments)], **dict(zip(options, values[len(arguments) :])))


class Dimensions(NumpyProtocol):
    """Adds `shape`, `ndim` and `size` to a class that does not store them."""

    @property
    def shape(self) -> Shape:
        try:
            return self.array_shape()
        except ValueError as error:
            raise AttributeError(f"it has no shape: {error}") from None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Transposed(Dimensions):
    """The `T` of an array, which is read when it is used."""

    def __init__(self, original: NumpyProtocol) -> None:
        self._original = original

    def __repr__(self) -> str:
        return f"<transpose of {self._original!r}>"

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return iter(self.read_array())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._original, dtype, copy=copy).T

    def __getitem__(self, key: Any) -> Any:
        entries, rank = key if isinstance(key, tuple) else (key,), len(self.shape)
        if len(entries) > rank or not all(type(each) in (int, slice) for each in entries):
            return self.read_array()[materialized(key)]
        found = materialized(self._original[(*[slice(None)] * (rank - len(entries)), *reversed(entries))])
        return getattr(found, "T", found)

    def read_array(self) -> Any:
        return materialized(self._original).T

    def array_shape(self) -> Shape:
        return self._original.array_shape()[::-1]

    def to_numpy(self) -> Any:
        self.array_shape()  # It raises for rows that form no array, which have no transpose.
        return self._original.to_numpy().T


def materialized(value: Any) -> Any:
    """Read a lazy array or column into a read-only array, so that writes fail. Other values pass."""
    if not isinstance(value, NumpyProtocol):
        return value
    found = value.read_array()
    if isinstance(found, np.ndarray):
        found = found.view()
        found.flags.writeable = False
    return found


def _materialized_all(value: Any) -> Any:
    return type(value)(map(_materialized_all, value)) if type(value) in (list, tuple) else materialized(value)


def _operate(function: Callable[..., Any], *operands: Any) -> Any:
    values = tuple(map(materialized, operands))
    if function is operator.matmul:
        _refuse_missing("@", operands, values)
    if function in _COMPARISONS.values():
        return _compare(function, function, operands, values)
    return function(*values)


def _compare(comparison: Any, function: Callable[..., Any], operands: Any, values: Any) -> Any:
    if comparison not in (operator.eq, operator.ne):
        for operand in operands:
            if isinstance(operand, NumpyProtocol):
                operand.require_orderable()
    result = function(*values)
    if _has_missing(operands, values) and np.ma.isMaskedArray(result) and result.ndim:
        # As an index, a masked array counts by what lies under its mask. Make that what NaN would give.
        result.data[np.ma.getmaskarray(result)] = comparison is operator.ne
    return result


def _has_missing(given: Any, value: Any) -> bool:
    """Whether a column in `given`, which may be a list, was read as an array with masked elements."""
    if type(given) in (list, tuple):
        return any(map(_has_missing, given, value))
    return isinstance(given, NumpyProtocol) and type(value) is not np.ndarray and np.ma.is_masked(value)


def _refuse_missing(name: str, given: Any, values: Any) -> None:
    if _has_missing(given, values):
        raise TypeError(
            f"{name} would count missing values as numbers; use its counterpart in np.ma, or pass "
            "x.to_numpy().compressed() or x.to_numpy().filled(...)"
        )


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr")


def _take(array: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise") -> Any:
    """Implement `np.take` by indexing, so that only the chosen elements are read."""
    shape, positions = array.array_shape(), np.asarray(indices)
    size = math.prod(shape) if axis is None else shape[axis]
    if out is not None or positions.dtype.kind not in "iu" or not (size and shape):
        return NotImplemented
    positions = positions.astype(np.int64)
    if mode != "raise":
        positions = np.ravel_multi_index((positions,), (size,), mode)  # type: ignore[call-overload]
    if axis is None:
        if ((positions < -size) | (positions >= size)).any():
            raise IndexError(f"an index is out of range for {size:,} elements")
        key: tuple[Any, ...] = np.unravel_index(positions % size, shape)
    else:
        key = (*[slice(None)] * (axis % len(shape)), positions)
    found = array[key]
    return found.read_array() if isinstance(found, NumpyProtocol) else found
