"""A source's type in full, and the table in which a store lists each type once."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

Kind = Literal["type", "union", "unionall", "typevar", "value", "tuple", "refined"]


@dataclass(frozen=True)
class Definition:
    """What makes a type the one it is. The format's page says which fields each kind has."""

    kind: Kind
    module: str = ""
    name: str = ""
    parameters: tuple["SourceType", ...] = ()
    fields: tuple[str, ...] = ()
    value: Any = None
    type: "SourceType | None" = None
    element: "SourceType | None" = None
    uplo: str = ""


class SourceType(str):
    """A type's short text, which also carries the whole type: its module, its name and its parameters.

    Two of these are equal only if the whole types are. One is equal to a plain string if its text is.
    """

    definition: Definition
    digest: bytes  # A hash of the definition.

    def __new__(cls, text: str, definition: Definition) -> Self:
        self = super().__new__(cls, text)
        self.definition = definition
        # Types share their parts, so comparing them part by part could take exponential time.
        entry = _entry(definition, lambda part: part.digest)
        self.digest = hashlib.blake2b(ascii(entry).encode(), digest_size=16).digest()
        return self

    def __eq__(self, other: object) -> bool:
        return self.digest == other.digest if isinstance(other, SourceType) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return type_from_state, (type_state(self),)

    @property
    def declared(self) -> "SourceType":
        """The type as the source declares it, without `element` and `uplo`."""
        base = self.definition.type
        return base if self.definition.kind == "refined" and base is not None else self

    @property
    def module(self) -> str:
        """The full path of the module that defines the type."""
        return self.declared.definition.module

    @property
    def name(self) -> str:
        return self.declared.definition.name

    @property
    def parameters(self) -> tuple[Any, ...]:
        """The type's parameters. One that is a value is a number, a string, a tuple or a dict of fields."""
        return tuple(map(_plain, self.declared.definition.parameters))

    @property
    def element(self) -> "SourceType | None":
        """The one type that all elements have, where the container's own type does not name it."""
        return self.definition.element

    @property
    def uplo(self) -> str:
        """The triangle that defines a Symmetric, Hermitian or Bidiagonal matrix: "U" or "L"."""
        return self.definition.uplo

    def refined(self, **facts: Any) -> "SourceType":
        """This type with its `element` or `uplo` set."""
        base = self.definition if self.definition.kind == "refined" else Definition("refined", type=self)
        return SourceType(self, replace(base, **facts))


def _plain(parameter: SourceType) -> Any:
    definition = parameter.definition
    if definition.kind == "tuple":
        return parameter.parameters
    if definition.kind != "value":
        return parameter
    if definition.value is not None:
        return definition.value
    return dict(zip(definition.fields, parameter.parameters)) if definition.fields else definition.type


def zoned_type(unit: str, zone: str) -> str:
    """The `source_type` of times in a zone, such as `Europe/Paris` or `UTC+02:00`.

    The times are stored in UTC, and their zone is part of the name of their type, as it is in pandas.
    """
    return f"datetime64[{unit}, {zone}]"


def zone_in(source_type: str) -> str | None:
    """The time zone that a type names. Such a type must be kept, since nothing else records the zone."""
    found = re.fullmatch(r"datetime64\[\w+, (.+)\]", source_type)
    return found[1] if found else None


def holding(container: str, element: str) -> str:
    """The type of a node that is both a container and its elements, such as a `Vector{Any}` of one struct."""
    # A time zone is recorded only in the type of the values, so that takes the place of their container's.
    if zone_in(element):
        return element
    if not (isinstance(container, SourceType) and isinstance(element, SourceType)):
        return container or element
    is_named = element in (*container.declared.definition.parameters[:1], container)
    return container if is_named else container.refined(element=element)


def row_type(table: str) -> str:
    """The type of one row of a table, which as a variable has the type of the whole array."""
    if not isinstance(table, SourceType):
        found = re.fullmatch(r"(?:Vector|Matrix)\{(.*)\}", table)
        return found[1] if found else table
    is_array = (table.module, table.name) == ("Core", "Array") and table.parameters
    return table.element or (table.declared.definition.parameters[0] if is_array else table)


def _entry(definition: Definition, refer: Callable[[SourceType], Any]) -> dict[str, Any]:
    entry = {key: value for key, value in vars(definition).items() if key == "value" or value}
    entry |= {
        key: refer(part) for key in ("type", "element") if (part := getattr(definition, key)) is not None
    }
    if definition.parameters:
        entry["parameters"] = list(map(refer, definition.parameters))
    if definition.fields:
        entry["fields"] = list(definition.fields)
    return {key: value for key, value in entry.items() if value is not None}


class TypeTable:
    """Numbers types, and lists them as plain data in which each comes after its parts."""

    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self._numbers: dict[SourceType, int] = {}

    def add(self, source_type: SourceType) -> int:
        if source_type not in self._numbers:
            entry = _entry(source_type.definition, self.add)
            self._numbers[source_type] = len(self.entries)
            self.entries.append(entry | {"text": str(source_type)})
        return self._numbers[source_type]


def read_types(entries: Iterable[Mapping[str, Any]]) -> list[SourceType]:
    """The types that a `TypeTable` listed. Raises LookupError for an unknown kind or a missing part."""
    types: list[SourceType] = []
    for entry in entries:
        if entry["kind"] not in get_args(Kind):
            raise LookupError(entry["kind"])
        definition = Definition(
            parameters=tuple(types[number] for number in entry.get("parameters", ())),
            fields=tuple(entry.get("fields", ())),
            type=types[entry["type"]] if "type" in entry else None,
            element=types[entry["element"]] if "element" in entry else None,
            **{key: entry[key] for key in ("kind", "module", "name", "value", "uplo") if key in entry},
        )
        types.append(SourceType(entry["text"], definition))
    return types


def type_state(source_type: str) -> str | list[dict[str, Any]]:
    """A node's `source_type` as plain data."""
    if not isinstance(source_type, SourceType):
        return source_type
    table = TypeTable()
    table.add(source_type)
    return table.entries


def type_from_state(state: str | list[dict[str, Any]]) -> str:
    return state if isinstance(state, str) else read_types(state)[-1]
