"""Julia's types as a file names them, and how their values are encoded in it."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from reshape_store.sources.h5.datatypes import Datatype

MAX_TEXT_LENGTH = 300

NUMBERS: dict[str, np.dtype[Any]] = {
    f"Core.{name}": np.dtype(name.lower())
    for name in "Int8 Int16 Int32 Int64 UInt8 UInt16 UInt32 UInt64 Float16 Float32 Float64 Bool".split()  # noqa: SIM905
}


@dataclass(frozen=True, eq=False)
class JuliaType:
    """A type, or a constant that is a type's parameter. Each exists once per file, so `is` compares them."""

    # With its innermost module, as in `Dates.Date`. It is "" for a constant, and "()" for a tuple of them.
    name: str
    parameters: tuple["JuliaType", ...] = ()
    value: Any = None

    @cached_property
    def text(self) -> str:
        """As Julia would print it, without modules."""
        text = self._spelled()
        return text if len(text) <= MAX_TEXT_LENGTH else f"{text[: MAX_TEXT_LENGTH - 1]}…"

    @property
    def is_function(self) -> bool:
        return self.name.partition(".")[2].startswith("#")

    def parameter(self, index: int) -> "JuliaType":
        return self.parameters[index] if index < len(self.parameters) else ANY

    def _spelled(self) -> str:
        name, inner = self.name.partition(".")[2], [each.text for each in self.parameters[:MAX_TEXT_LENGTH]]
        match self.name:
            case "":
                return f":{self.value}" if isinstance(self.value, str) else str(self.value).lower()
            case "()":
                return f"({inner[0]},)" if len(inner) == 1 else f"({', '.join(inner)})"
            case "Core.Array" if self.parameter(1).value in (1, 2):
                return f"{'Vector' if self.parameter(1).value == 1 else 'Matrix'}{{{inner[0]}}}"
            case "Core.NamedTuple" if fields := self.declared_fields():
                return f"@NamedTuple{{{', '.join(f'{key}::{each.text}' for key, each in fields.items())}}}"
            case "JLD2.InlineUnionEl":
                return f"Union{{{', '.join(inner)}}}"
            case "Core.UnionAll" if len(inner) == 2:
                return f"{inner[1]} where {inner[0]}"
            case _ if self.is_function and not inner:
                return f"typeof({name[1:]})"
        return f"{name}{{{', '.join(inner)}}}" if inner or name in ("Tuple", "Union") else name

    def declared_fields(self) -> dict[str, "JuliaType"]:
        """The fields that the parameters tell. Old files leave singletons out of a struct's datatype."""
        match self.name:
            case "Core.Tuple":
                return {str(index): each for index, each in enumerate(self.parameters, 1)}
            case "Core.NTuple" if self.parameter(0).value in range(1 << 10):
                return dict.fromkeys(map(str, range(1, self.parameter(0).value + 1)), self.parameter(1))
            case "Core.NamedTuple":
                names = [str(each.value) for each in self.parameter(0).parameters]
                types = itertools.chain(self.parameter(1).declared_fields().values(), itertools.repeat(ANY))
                return dict(zip(names, types))
            case "Core.Pair" | "Base.Pair":
                return {"first": self.parameter(0), "second": self.parameter(1)}
            case "JLD2.InlineUnionEl":
                return {"mask": ANY, "t1": self.parameter(0), "t2": self.parameter(1)}
        return {}


ANY = JuliaType("Core.Any")


class Field(NamedTuple):
    offset: int
    encoding: "Encoding"


@dataclass(frozen=True, eq=False)
class Encoding:
    """How the values of a type are stored. Each exists once per file, so `is` compares them."""

    julia: JuliaType
    # Another type where custom serialization stored a stand-in.
    written: JuliaType
    # Of size 0 for a singleton.
    datatype: Datatype
    fields: dict[str, Field]

    @property
    def size(self) -> int:
        return self.datatype.size

    @property
    def role(self) -> Literal["tuple", "struct"]:
        return "tuple" if self.written.name in ("Core.Tuple", "Core.NTuple") else "struct"

    @cached_property
    def has_references(self) -> bool:
        return self.datatype.family == "reference" or any(
            each.encoding.has_references for each in self.fields.values()
        )

    @cached_property
    def dtype(self) -> np.dtype[Any] | None:
        """The NumPy dtype, if the values are plain numbers."""
        dtype = NUMBERS.get(self.written.name)
        return dtype if dtype is not None and dtype.itemsize == self.size else None


class Schema(NamedTuple):
    """What datasets must share to be decoded together."""

    encoding: Encoding
    element: JuliaType
    rank: int  # 0 for a single value.
    # An array of singletons has no data, and its shape is in an attribute.
    dims: tuple[int, ...] | None


SINGLETON = Datatype("opaque", 0)
REFERENCE = Encoding(ANY, ANY, Datatype("reference", 8), {})
