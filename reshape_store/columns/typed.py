"""Plain values that name their type, for columns in which values of several types could look alike."""

from typing import Any


class Struct(dict[str, Any]):
    """A struct as a dict. It equals a plain dict with its fields, but no struct of another type."""

    __slots__ = ("source_type",)

    def __init__(self, source_type: str, fields: Any = ()) -> None:
        super().__init__(fields)
        self.source_type = source_type

    def __eq__(self, other: object) -> bool:
        return not _differ_in_type(self, other) and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return _differ_in_type(self, other) or super().__ne__(other)

    def __repr__(self) -> str:
        return f"{self.source_type}({super().__repr__()})"


class EnumValue(int):
    """A value of an enum as an int. It equals a plain int, but no value of another enum."""

    source_type: str

    def __new__(cls, source_type: str, value: int) -> "EnumValue":
        self = super().__new__(cls, value)
        self.source_type = source_type
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return EnumValue, (self.source_type, int(self))

    def __eq__(self, other: object) -> bool:
        return not _differ_in_type(self, other) and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return _differ_in_type(self, other) or super().__ne__(other)

    __hash__ = int.__hash__

    def __repr__(self) -> str:
        return f"{self.source_type}({int(self)})"

    __str__ = int.__repr__


def _differ_in_type(value: Struct | EnumValue, other: object) -> bool:
    return isinstance(other, Struct | EnumValue) and value.source_type != other.source_type
