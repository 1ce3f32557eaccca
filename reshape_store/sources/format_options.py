"""The options that describe a source which has no header."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from reshape_store import display
from reshape_store.errors import Error
from reshape_store.spelling import flag, option

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NUMBERS = [*_INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]
_DTYPES = {"raw": _NUMBERS, "edges": _INTEGERS, "libsvm": ["float32", "float64"]}
_OPTIONS = {
    "raw": ("dtype", "columns"),
    "edges": ("dtype", "nodes", "one_based"),
    "libsvm": ("dtype", "columns", "one_based", "weighted"),
    "hdf5": (),
}


@dataclass(frozen=True)
class FormatOptions:
    format: str | None = None
    dtype: Any = None
    columns: int | None = None
    nodes: int | None = None
    one_based: bool = False
    weighted: bool = False

    def __post_init__(self) -> None:
        for name in ("columns", "nodes"):
            if (count := getattr(self, name)) is not None:
                if not isinstance(count, int | np.integer) or not 0 < count < 2**63:
                    raise Error(f"{option(name)} is {count!r}, and must be a whole number from 1 to 2^63 - 1")
                object.__setattr__(self, name, operator.index(count))
        if self.dtype is not None:
            object.__setattr__(self, "dtype", _dtype_name(self.dtype))
        if self.format is not None:
            if self.format not in _OPTIONS:
                raise Error(
                    f"{option('format')} is {self.format!r}, and must be one of {', '.join(_OPTIONS)}"
                )
            self.check(self.format)

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}

    @property
    def flags(self) -> list[str]:
        """The given options as words of a command line."""
        words = []
        for name, value in self.given.items():
            words += [flag(name)] if value is True else [flag(name), display.shell_word(str(value))]
        return words

    def check(self, format: str, file: object = None) -> None:
        """Raise if an option that this format needs is missing, or if a given one would have no effect."""
        for name in self.given:
            if name != "format" and name not in _OPTIONS.get(format, ()):
                first, *others = (each for each, names in _OPTIONS.items() if name in names)
                formats = " or ".join([option("format", first), *others])
                raise Error(f"{option(name)} applies to {formats}, not to {format}", file=file)
        if self.dtype is None and format == "raw":
            raise Error(
                f"{option('format', format)} needs {option('dtype')}, such as {option('dtype', 'int32')}",
                file=file,
            )
        if self.dtype is not None and np.dtype(self.dtype).name not in _DTYPES[format]:
            raise Error(
                f"{option('dtype')} is {self.dtype}, and {format} takes {', '.join(_DTYPES[format])}",
                file=file,
            )


def _dtype_name(given: Any) -> str:
    """The canonical name of a dtype. A name needs a width, since `float` differs in C and NumPy."""
    dtypes = [np.dtype(order + np.dtype(name).str[1:]) for name in _NUMBERS for order in "<>"]
    known = {each.str: each for each in dtypes} | {each.str[1:]: each for each in dtypes[::2]}
    known |= dict(zip(_NUMBERS, dtypes[::2]))
    is_numpy = isinstance(given, np.dtype) or (isinstance(given, type) and issubclass(given, np.generic))
    found = known.get(np.dtype(given).str if is_numpy else str(given).strip().lower())
    if found is None:
        raise Error(
            f"{option('dtype')} is {given!r}, and must be one of {', '.join(_NUMBERS)}, "
            "or big-endian as in '>f4'"
        )
    return found.str if found.str[0] == ">" else found.name
