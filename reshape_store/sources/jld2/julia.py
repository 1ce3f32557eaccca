"""Julia's types as a file names them, and how their values are encoded in it."""

import itertools
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from reshape_store.columns.source_type import Definition, Kind, SourceType
from reshape_store.errors import UnreadableError
from reshape_store.sources.h5.datatypes import Datatype

MAX_TEXT_LENGTH = 300
_MAX_FULL_NAME_LENGTH = 1 << 22
_KINDS: dict[str, Kind] = {
    "()": "tuple",
    "Core.Union": "union",
    "JLD2.InlineUnionEl": "union",
    "Core.UnionAll": "unionall",
}

NUMBERS: dict[str, np.dtype[Any]] = {
    f"Core.{name}": np.dtype(name.lower())
    for name in "Int8 Int16 Int32 Int64 UInt8 UInt16 UInt32 UInt64 Float16 Float32 Float64 Bool".split()  # noqa: SIM905
}


@dataclass(frozen=True, eq=False)
class JuliaType:
    """A type, or a constant that is a type's parameter. Each exists once per file, so `is` compares them."""

    # With its innermost module, as in `Dates.Date`. It is "" for a constant, and "()" for a tuple of them.
    # A type variable has no module, and its bounds as parameters. A struct constant has its fields' values.
    name: str
    parameters: tuple["JuliaType", ...] = ()
    value: Any = None
    outer_modules: tuple[str, ...] = ()
    # A constant's type, and the names of its fields.
    type: "JuliaType | None" = None
    fields: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        """What a node has as its `source_type`. It is empty for a datatype that names no type."""
        return self.whole or ""

    @cached_property
    def whole(self) -> SourceType:
        """The type as Julia would print it without modules, which carries its definition."""
        text = self._spelled(is_full=False)
        text = text if len(text) <= MAX_TEXT_LENGTH else f"{text[: MAX_TEXT_LENGTH - 1]}…"
        return SourceType(text, self._definition())

    @cached_property
    def full_name(self) -> str:
        """The type with every module's path, and nothing cut."""
        if sum(len(each.full_name) for each in self.parameters) > _MAX_FULL_NAME_LENGTH:
            raise UnreadableError(f"the name of a type is over {_MAX_FULL_NAME_LENGTH:,} characters long")
        return self._spelled(is_full=True)

    @property
    def module(self) -> str:
        return ".".join([*self.outer_modules, self.name.partition(".")[0]])

    @property
    def is_function(self) -> bool:
        return self.name.partition(".")[2].startswith("#")

    @property
    def function_name(self) -> str:
        """The name of the function of this type. An anonymous one has only its type's name."""
        name = self.name.partition(".")[2]
        return name if "#" in name[1:] else name[1:]

    def parameter(self, index: int) -> "JuliaType":
        return self.parameters[index] if index < len(self.parameters) else ANY

    def _definition(self) -> Definition:
        module, _, name = self.name.partition(".")
        parameters = tuple(each.whole for each in self.parameters)
        if self.type is not None:
            return Definition("value", "", "", parameters, self.fields, self.value, self.type.whole)
        if kind := _KINDS.get(self.name):
            return Definition(kind, parameters=parameters)
        return Definition("type" if module else "typevar", self.module, name, parameters)

    def _spelled(self, is_full: bool) -> str:
        def spell(part: JuliaType) -> str:
            return part.full_name if is_full else part.whole

        module, _, name = self.name.partition(".")
        inner = list(map(spell, self.parameters if is_full else self.parameters[:MAX_TEXT_LENGTH]))
        listed, prefix = ", ".join(inner), f"{self.module}." if is_full else ""
        if self.type is not None:
            return self._spelled_constant(self.type, spell(self.type), inner)
        match self.name:
            case "()":
                return f"({listed},)" if len(inner) == 1 else f"({listed})"
            case "Core.Union" | "JLD2.InlineUnionEl":
                return f"Union{{{listed}}}"
            case "Core.UnionAll" if len(inner) == 2:
                variable = self.parameters[0]
                lower, upper = variable.parameter(0), variable.parameter(1)
                before = f"{spell(lower)}<:" if lower.parameters or lower.name != "Core.Union" else ""
                after = f"<:{spell(upper)}" if before or upper is not ANY else ""
                return f"{inner[1]} where {before}{inner[0]}{after}"
            case _ if not module:
                return name
            case _ if self.is_function and not inner:
                return f"typeof({prefix}{self.function_name})"
            case _ if is_full:
                pass
            case "Core.Array" if self.parameter(1).value in (1, 2):
                return f"{'Vector' if self.parameter(1).value == 1 else 'Matrix'}{{{inner[0]}}}"
            case "Core.NamedTuple" if fields := self.declared_fields():
                return f"@NamedTuple{{{', '.join(f'{key}::{each.text}' for key, each in fields.items())}}}"
        return f"{prefix}{name}{{{listed}}}" if inner or name == "Tuple" else f"{prefix}{name}"

    def _spelled_constant(self, julia: "JuliaType", type_name: str, inner: list[str]) -> str:
        match julia.name, self.value:
            case "Core.Symbol", str(name):
                return (
                    f":{name}" if name.isidentifier() else f"Symbol({json.dumps(name, ensure_ascii=False)})"
                )
            case (("Core.Int64" | "Core.Float64" | "Core.Bool"), _):
                return str(self.value).lower()
            case "Base.UnitRange", None:
                return ":".join(inner)
            case "Core.NamedTuple", None:
                return f"(; {', '.join(f'{key} = {each}' for key, each in zip(self.fields, inner))})"
            case _, bytes(bits):
                return f"reinterpret({type_name}, 0x{bits[::-1].hex()})"
        return f"{type_name}({', '.join(inner) if self.value is None else self.value})"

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
