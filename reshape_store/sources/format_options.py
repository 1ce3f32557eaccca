"""What a user states about a source that does not describe itself."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from reshape_store import display
from reshape_store.errors import Error

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NUMBERS = [*_INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]
_DTYPES = {"raw": _NUMBERS, "edges": _INTEGERS, "libsvm": ["float32", "float64"]}
_OPTIONS = {
    "raw": ("dtype", "columns"),
    "edges": ("dtype", "nodes", "one_based"),
    "libsvm": ("dtype", "columns", "one_based", "weighted"),
}

HEADERLESS_ADVICE = (
    "If it has no header, say what it holds: `--from raw --dtype float32 [--columns 100]` for numbers, "
    "or `--from edges --dtype int32 [--nodes N] [--one-based]` for a graph"
)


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
                    raise Error(f"--{name} is {count!r}, and must be a whole number from 1 to 2^63 - 1")
                object.__setattr__(self, name, operator.index(count))
        if self.dtype is not None:
            object.__setattr__(self, "dtype", _dtype_name(self.dtype))
        if self.format is not None:
            if self.format not in _OPTIONS:
                raise Error(f"--from is {self.format!r}, and must be one of {', '.join(_OPTIONS)}")
            self.check(self.format)

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}

    @property
    def flags(self) -> list[str]:
        """As words for a shell."""
        words = []
        for name, value in self.given.items():
            words += [_flag(name)] if value is True else [_flag(name), display.shell_word(str(value))]
        return words

    def check(self, format: str, where: str = "") -> None:
        """An option that would have no effect is a mistake, so it is refused."""
        for name in self.given:
            if name != "format" and name not in _OPTIONS.get(format, ()):
                takers = " or ".join(each for each, names in _OPTIONS.items() if name in names)
                raise Error(f"{where}{_flag(name)} applies to --from {takers}, not to {format}")
        if self.dtype is None and format in ("raw", "edges"):
            raise Error(f"{where}--from {format} needs --dtype, such as --dtype int32")
        if self.dtype is not None and np.dtype(self.dtype).name not in _DTYPES[format]:
            raise Error(f"{where}--dtype is {self.dtype}, and {format} takes {', '.join(_DTYPES[format])}")


def _flag(name: str) -> str:
    return "--from" if name == "format" else f"--{name.replace('_', '-')}"


def _dtype_name(given: Any) -> str:
    """Only names with a width are taken: `float` is 32 bits in C, and 64 in NumPy."""
    dtypes = [np.dtype(order + np.dtype(name).str[1:]) for name in _NUMBERS for order in "<>"]
    known = {each.str: each for each in dtypes} | {each.str[1:]: each for each in dtypes[::2]}
    known |= dict(zip(_NUMBERS, dtypes[::2]))
    is_numpy = isinstance(given, np.dtype) or (isinstance(given, type) and issubclass(given, np.generic))
    found = known.get(np.dtype(given).str if is_numpy else str(given).strip().lower())
    if found is None:
        raise Error(
            f"--dtype is {given!r}, and must be one of {', '.join(_NUMBERS)}, or big-endian as in '>f4'"
        )
    return found.str if found.str[0] == ">" else found.name
