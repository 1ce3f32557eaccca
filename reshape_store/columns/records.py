"""Nodes with named members: a record, a table of records, and a column indexed by keys."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NoReturn

from reshape_store.columns.arrays import Array, Shape
from reshape_store.columns.arrow_protocol import ArrowStream
from reshape_store.columns.column import Column, Node
from reshape_store.columns.identity import IdentityTable
from reshape_store.columns.lookup import NOT_FOUND, HasMembers, chosen_members, is_names, look_up, unused_name
from reshape_store.columns.source_type import row_type
from reshape_store.columns.sparse import sparse_from_fields
from reshape_store.errors import Error
from reshape_store.kernels.ranges import Ranges

Role = Literal["group", "struct", "tuple", "dict", "symbol_dict", "frame", "sparse", "offset"]

# The names that lead from the root to a member.
Names = tuple[str, ...]
# The name of the child of the root that holds the object tables and the identity table.
RESERVED = "_reshape_store"
# This attribute marks a frame's index. It holds the index's name or, as in h5ad, `_index` for no name.
INDEX = "_index"


class _Members(HasMembers, Mapping[Any, Any]):
    """A mapping whose keys may be given as a name, a path with `/`, or a tuple of names."""

    def member_names(self) -> Iterable[Any]:
        return self

    def __getitem__(self, key: Any) -> Any:
        return look_up(self, key)

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        """Raise, because NumPy and pandas would otherwise take the keys for the data."""
        raise TypeError("a mapping is not an array; use one member, a keyed node's .rows, or rs.to_pandas")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Container(Node, _Members, ArrowStream):
    """A record or a keyed node. Either can be the root of a tree, and only the root has these fields."""

    # The object tables, by the numbers that references use.
    objects: Mapping[int, Column] = field(default_factory=dict)
    identity: IdentityTable | None = None

    def listing(self) -> Iterator[tuple[tuple[str, ...], Node]]:
        yield from self.walk()
        for table in self.objects.values():
            yield from table.walk((f"({table.type_name or 'objects'})",))

    @property
    def iterates_as_values(self) -> bool:
        return isinstance(self, Keyed) and self.rows is None

    def _with_tables(self, children: dict[str, Node | Array]) -> dict[str, Node | Array]:
        """Add the object tables and the identity table, under a name that no member has."""
        tables: dict[str, Node] = {str(number): table for number, table in self.objects.items()}
        if self.identity is not None:
            tables["identity"] = self.identity
        return children | {unused_name(RESERVED, children): Record(tables)} if tables else children


@dataclass(frozen=True, eq=False, repr=False)
class Link(Node):
    """A field of a record that is the same object as another member of the tree."""

    layout = "link"

    # The names that lead to that member from the root. They lead through no other link.
    path: tuple[str, ...]
    # The members by their paths. `resolved` fills this in, and shares it among the links of a tree.
    targets: Mapping[tuple[str, ...], Node] = field(default_factory=dict)

    @property
    def target(self) -> Node:
        return self.targets[self.path]

    @property
    def type_name(self) -> str:
        return f"link to /{'/'.join(self.path)}"

    def children(self) -> dict[str, Node]:
        return {}


@dataclass(frozen=True, eq=False, repr=False)
class Record(Container):
    """A group, a struct or a small dictionary."""

    layout = "record"

    fields: Mapping[str, Any]
    role: Role = "group"

    def __len__(self) -> int:
        return len(self.fields)

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields)

    def named_members(self) -> Mapping[str, Any]:
        return self.fields

    def __getitem__(self, key: Any) -> Any:
        return self.with_fields(key) if is_names(key) else look_up(self, key)

    def with_fields(self, names: Sequence[str]) -> "Record":
        """Return a record of some members, in the given order. No values are read."""
        return Record(chosen_members(self.fields, names), attrs=self.attrs)

    def with_source_shape(self) -> "Record":
        return self

    def member(self, name: Any) -> Any:
        found = self.fields.get(name, NOT_FOUND)
        if isinstance(found, Link):
            found = found.target
        if isinstance(found, Column) and found.source_shape == ():
            return found.row(0)
        return found.with_source_shape() if isinstance(found, Node) else found

    def children(self) -> dict[str, Node | Array]:
        return self._with_tables(
            {name: value for name, value in self.fields.items() if isinstance(value, Node | Array)}
        )


@Record.register
class Row(_Members):
    """One row of a table. It is not a dataclass, because pandas would use its attributes as columns."""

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

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Row) and self.role == other.role == "struct":
            types = self.source_type, other.source_type
            if all(types) and types[0] != types[1]:
                return False
        return super().__eq__(other)

    def __repr__(self) -> str:
        return repr(self.fields)

    @property
    def nbytes(self) -> int:
        return Record(self.fields).nbytes

    def member(self, name: Any) -> Any:
        return self.fields.get(name, NOT_FOUND)


class _DictRow(Row, dict[str, Any]):
    """A row in memory. It is a dict, since Awkward and others take any other mapping for a list of keys."""

    def __init__(self, fields: Mapping[str, Any], role: Role, source_type: str) -> None:
        super().__init__(fields, role, source_type)
        dict.update(self, fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return _DictRow, (self.fields, self.role, self.source_type)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("a row is read-only; work on dict(row)")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


@dataclass(frozen=True, eq=False, repr=False)
class Table(Column):
    """Rows with named fields, stored as columns: `table[0]` is a row and `table["name"]` a column."""

    layout = "record"

    fields: Mapping[str, Column]
    length: int
    role: Role = "struct"

    def __len__(self) -> int:
        return self.length

    def __contains__(self, name: object) -> bool:
        return name in self.fields

    # pandas finds the columns in the rows of an iterable, unless it has `__array__` and is no Sequence.
    # Polars ignores the Arrow interface of a Sequence. So a table is no Sequence and has no `__array__`,
    # and NumPy gets its rows through `__array_struct__`.
    @property
    def __array__(self) -> NoReturn:
        raise AttributeError("__array__")

    @property
    def __array_struct__(self) -> Any:
        return self.read_objects().__array_struct__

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
    def iterates_as_values(self) -> bool:
        return self.role != "sparse" and super().iterates_as_values

    @property
    def signature(self) -> tuple[str, ...]:
        """The role and field names. Tables can be concatenated if their signatures are equal."""
        return self.role, *(sorted(self.fields) if self.role == "group" else self.fields)

    def keys(self) -> list[str]:
        """The columns' names."""
        return list(self.fields)

    def member_names(self) -> Iterable[str]:
        return self.fields

    def member_names_at(self, index: int) -> list[str]:
        """Return the fields that a row has. Only a group can lack some."""
        return [
            name for name, each in self.fields.items() if self.role != "group" or each.is_member_at(index)
        ]

    def named_members(self) -> Mapping[str, Column]:
        return self.fields

    def with_fields(self, names: Sequence[str]) -> "Table":
        # A part of a struct is no longer of its type, nor the same object.
        role = self.role if self.role in ("frame", "group") else "struct"
        fields = chosen_members(self.fields, names)
        return Table(fields, self.length, role, attrs=self.attrs, source_shape=self.source_shape)

    def field_column(self, name: str) -> Column | None:
        column = self.fields.get(name)
        return (
            column.evolve(source_shape=self.source_shape)
            if column is not None and self.source_shape
            else column
        )

    def children(self) -> Mapping[str, Column]:
        return self.fields

    def gather(self, ranges: Ranges) -> "Table":
        fields = {name: column.gather(ranges) for name, column in self.fields.items()}
        return self.evolve_rows(ranges, fields=fields, length=ranges.total)

    def row(self, index: int) -> Any:
        values = {name: self.fields[name].row(index) for name in self.member_names_at(index)}
        if self.role == "offset":
            return values["parent"]
        if self.role == "sparse":
            return sparse_from_fields(values)
        return (
            tuple(values.values())
            if self.role == "tuple"
            else _DictRow(values, self.role, row_type(self.source_type))
        )


@dataclass(frozen=True, eq=False, repr=False)
class Keyed(Container):
    """A mapping with many similar members, stored as a column of keys and a column of values, `rows`."""

    layout = "keyed"

    key_column: Column
    rows: Column | None  # A set has none.
    role: Literal["group", "dict", "set"]
    rest: Record | None = None  # The members that differ from the others, and so are not in `rows`.

    def __len__(self) -> int:
        return len(self.key_column) + len(self.rest or ())

    def __iter__(self) -> Iterator[Any]:
        yield from self.row_by_key
        yield from self.rest or ()

    def __contains__(self, key: Any) -> bool:
        return key in self.row_by_key or super().__contains__(key)

    def with_source_shape(self) -> "Keyed":
        return self if self.rest is None or self._merged is None else self._merged

    @cached_property
    def _merged(self) -> "Keyed | None":
        from reshape_store.columns.series import merge_series  # Rows can in turn be keyed nodes.

        return merge_series(self)

    @cached_property
    def row_by_key(self) -> dict[Any, int]:
        """The row number of each key in `key_column`."""
        from reshape_store.columns.python import distinct_keys  # Keys can in turn be keyed nodes.

        rows = {key: row for row, key in enumerate(distinct_keys(self.key_column))}
        if len(rows) < len(self.key_column):
            raise Error(
                "two keys differ in the source but are equal in Python", hint="use .key_column and .rows"
            )
        return rows

    def member(self, key: Any) -> Any:
        if key in self.row_by_key:
            return None if self.rows is None else self.rows.row(self.row_by_key[key])
        return NOT_FOUND if self.rest is None else self.rest.member(key)

    @property
    def row_count(self) -> int:
        return len(self.key_column)

    @property
    def type_name(self) -> str:
        if self.source_type or self.rows is None:
            return self.source_type
        return f"{self.role} of {self.rows.type_name}".removesuffix(" of ")

    def named_members(self) -> Mapping[str, Any]:
        return self.rest.fields if self.rest else {}

    def describe(self, path: tuple[str, ...] = ()) -> dict[str, Any]:
        # The members in `rest` have entries of their own.
        return super().describe(path) | {"bytes": self.evolve(rest=None, objects={}, identity=None).nbytes}

    def children(self) -> dict[str, Node | Array]:
        children = {"keys": self.key_column, "values": self.rows, "rest": self.rest}
        return self._with_tables({name: child for name, child in children.items() if child is not None})


def member_at(root: Record | Keyed, path: Names) -> Node | None:
    """The node at a path of names, or None if there is none. A link is not followed."""
    found: Any = root
    for name in path:
        found = getattr(found.rest if isinstance(found, Keyed) else found, "fields", {}).get(name)
    return found if isinstance(found, Node) else None


def is_frame(node: object) -> bool:
    """Whether a node is a data frame, whose columns are variables with their own types and attributes."""
    return isinstance(node, Table) and node.role == "frame" and node.source_shape is None


def attribute_by_row(value: Any, count: int) -> list[Any]:
    """Each keyed row's value of an attribute. It is stored as a list of all, or once if they share it."""
    return value if isinstance(value, list) and len(value) == count else [value] * count
