"""Things with named parts: one record, a table of them, and a column with keys."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NoReturn

from reshape_store.columns.arrays import Array, Shape
from reshape_store.columns.column import Column, Node
from reshape_store.columns.sparse import sparse_from_fields
from reshape_store.errors import Error, UnknownNameError, suggestion
from reshape_store.kernels.ranges import Ranges

Role = Literal["group", "struct", "tuple", "dict", "symbol_dict", "frame", "sparse"]

_ABSENT: Any = object()


class _Members(Mapping[Any, Any]):
    """A key is a name, a path with `/`, or a tuple of names."""

    def member(self, name: Any) -> Any:
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Any:
        return look_up(self, key)

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        """Without it, NumPy and pandas would take the keys for the data."""
        raise TypeError("a mapping is not an array; use one member, a keyed node's .rows, or rs.to_pandas")


@dataclass(frozen=True, eq=False, repr=False)
class Record(Node, _Members):
    """A group, a struct or a small dictionary."""

    layout = "record"

    # Nodes; or, for a `Row`, its values.
    fields: Mapping[str, Any]
    role: Role = "group"

    def __len__(self) -> int:
        return len(self.fields)

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields)

    def with_source_shape(self) -> "Record":
        return self

    def member(self, name: Any) -> Any:
        found = self.fields.get(name, _ABSENT)
        if isinstance(found, Column) and found.source_shape == ():
            return found.row(0)
        return found.with_source_shape() if isinstance(found, Node) else found

    def children(self) -> dict[str, Node | Array]:
        return {name: value for name, value in self.fields.items() if isinstance(value, Node | Array)}


@Record.register
class Row(_Members):
    """One row of a table. It is no dataclass, since pandas takes the attributes of one for the columns."""

    layout = "record"

    def __init__(self, fields: Mapping[str, Any], role: Role, source_type: str) -> None:
        self.fields = fields
        self.role = role
        self.source_type = source_type
        self.attrs: Mapping[str, Any] = {}

    def __len__(self) -> int:
        return len(self.fields)

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields)

    def __repr__(self) -> str:
        return repr(self.fields)

    @property
    def nbytes(self) -> int:
        return Record(self.fields).nbytes

    def member(self, name: Any) -> Any:
        return self.fields.get(name, _ABSENT)


@dataclass(frozen=True, eq=False, repr=False)
class Table(Column):
    """Rows with named fields, held as columns: `table[0]` is a row and `table["name"]` a column."""

    layout = "record"

    fields: Mapping[str, Column]
    length: int
    role: Role = "struct"

    def __len__(self) -> int:
        return self.length

    def __contains__(self, name: object) -> bool:
        return name in self.fields

    def read_array(self) -> NoReturn:
        raise TypeError(
            "a table is not one array; work on a column, as in table['name'], or use rs.to_pandas"
        )

    def array_shape(self) -> Shape:
        return (len(self),)

    @property
    def is_list(self) -> bool:
        return True

    @property
    def signature(self) -> tuple[str, ...]:
        """Equal for tables that can be joined. The order of a group's members means nothing."""
        return self.role, *(sorted(self.fields) if self.role == "group" else self.fields)

    _signature = signature

    def keys(self) -> list[str]:
        """The columns' names."""
        return list(self.fields)

    def field_column(self, name: str) -> Column | None:
        field = self.fields.get(name)
        return (
            field if field is None or not self.source_shape else field.evolve(source_shape=self.source_shape)
        )

    def children(self) -> Mapping[str, Column]:
        return self.fields

    def gather(self, ranges: Ranges) -> "Table":
        fields = {name: column.gather(ranges) for name, column in self.fields.items()}
        return self.evolve_rows(fields=fields, length=ranges.total)

    def row(self, index: int) -> Any:
        values = {name: column.row(index) for name, column in self.fields.items()}
        if self.role == "sparse":
            return sparse_from_fields(values)
        return (
            tuple(values.values())
            if self.role == "tuple"
            else Row(values, self.role, _element_type(self.source_type))
        )


# pandas takes the columns of a sequence of mappings from their keys.
Sequence.register(Table)


@dataclass(frozen=True, eq=False, repr=False)
class Keyed(Node, _Members):
    """Many like members, by their real keys. `rows` is the column of their values."""

    layout = "keyed"

    key_column: Column
    rows: Column | None  # A set has none.
    role: Literal["group", "dict", "set"]
    rest: Record | None = None  # The members that are unlike the others.

    def __len__(self) -> int:
        return len(self.key_column) + len(self.rest or ())

    def __iter__(self) -> Iterator[Any]:
        yield from self.row_by_key
        yield from self.rest or ()

    def __contains__(self, key: Any) -> bool:
        return key in self.row_by_key or super().__contains__(key)

    def with_source_shape(self) -> "Keyed":
        return self if self.rest is None or self._completed is None else self._completed

    @cached_property
    def _completed(self) -> "Keyed | None":
        from reshape_store.columns.series import completed  # It imports every layout.

        return completed(self)

    @cached_property
    def row_by_key(self) -> dict[Any, int]:
        from reshape_store.columns.python import distinct_keys  # It imports every layout.

        places = {key: place for place, key in enumerate(distinct_keys(self.key_column))}
        if len(places) < len(self.key_column):
            raise Error("two keys differ in the source but are equal in Python; use .key_column and .rows")
        return places

    def member(self, key: Any) -> Any:
        if key in self.row_by_key:
            return None if self.rows is None else self.rows.row(self.row_by_key[key])
        return _ABSENT if self.rest is None else self.rest.member(key)

    def children(self) -> dict[str, Node]:
        children = {"keys": self.key_column, "values": self.rows, "rest": self.rest}
        return {name: child for name, child in children.items() if child is not None}


def _element_type(name: str) -> str:
    """A variable's type is that of the whole array."""
    found = re.fullmatch(r"(?:Vector|Matrix)\{(.*)\}", name)
    return found[1] if found else name


def _member(node: _Members | Column, name: Any) -> Any:
    if not isinstance(node, Column):
        return node.member(name)
    field = node.field_column(name) if isinstance(name, str) else None
    return _ABSENT if field is None else field.with_source_shape()


def look_up(node: _Members | Column, key: Any) -> Any:
    """Try the exact name, then each way to split it at a slash."""
    if (found := _member(node, key)) is not _ABSENT:
        return found
    splits: list[tuple[Any, Any]] = []
    if isinstance(key, tuple) and key:
        splits = [(key[0], key[1:] or _ABSENT)]
    elif isinstance(key, str):
        splits = [(key[:at], key[at + 1 :]) for at, letter in enumerate(key) if letter == "/"]
    failure = None
    for head, tail in splits:
        child = _member(node, head)
        if child is _ABSENT and head == "" and tail is not _ABSENT:
            child = node  # A path may start with a slash, as in HDF5.
        if child is not _ABSENT and tail is _ABSENT:
            return child
        if isinstance(child, _Members | Column):
            try:
                return look_up(child, tail)
            except UnknownNameError as error:
                failure = error
    wrong = key[0] if isinstance(key, tuple) and key and isinstance(key[0], str) else key
    known = list(itertools.islice(node.keys(), 10_000)) if isinstance(node, _Members | Table) else []
    near = suggestion(str(wrong).split("/")[0], map(str, known))
    if not all(isinstance(each, str) for each in known):
        near = f"Its keys are not all text, so they cannot be in a path; the first is {known[0]!r}."
    raise failure or UnknownNameError(f"no member {key!r}. {near}")
