"""Work out stand-ins for the user's Julia types, which the process that saves a JLD2 file lacks.

JLD2 records a type's name and parameters, and on loading matches fields by name and converts them. So a value
of a stand-in with the same name and fields loads as the real type. julia_check/stand_ins.jl defines them.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from reshape_store.columns.choices import Nullable, Union
from reshape_store.columns.column import Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Text
from reshape_store.columns.records import Container, Record, Table
from reshape_store.columns.source_type import SourceType

# A type's module and name.
Name = tuple[str, str]

# A field of one of these types is declared so, since JLD2 writes any other as an object of its own.
_PLAIN = re.compile(r"Bool|U?Int\d+|Float\d+|String")


@dataclass
class _Uses:
    """What a store shows of one named type."""

    parameter_count: int = 0
    has_values: bool = False
    # A struct's fields, each with the types that it was seen with.
    fields: dict[str, set[str]] | None = None
    # The size of an enum or another primitive type.
    bits: int = 0
    # Whether a value may be shared or unassigned, which takes a mutable type.
    is_boxed: bool = False
    # Whether it is in a `Union` with another type that is not Julia's own.
    is_alternative: bool = False


def stand_ins(tree: Container) -> list[list[str]]:
    """Return the arguments of `define_stand_in` for each type that the tree names, supertypes first."""
    survey = _Survey()
    survey.node(tree, False)
    for table in tree.objects.values():
        survey.node(table, True)
    found = [
        [kind, *name, str(uses.parameter_count), *details]
        for name, uses in survey.uses.items()
        # A name with `#` is a function's, and without a module it is no named type.
        if name[0].split(".")[0] not in ("", "Core", "Base") and "#" not in name[1]
        for kind, *details in _definition(uses)
    ]
    return sorted(found, key=lambda each: each[0] != "supertype")


def _definition(uses: _Uses) -> Iterator[list[str]]:
    """Yield the kind of a type's stand-in and what that kind needs, if it can have one."""
    if uses.fields is not None:
        types = {name: min(seen) if len(seen) == 1 else "Any" for name, seen in uses.fields.items()}
        is_mutable = types and (uses.is_boxed or {"Any", "String"} & {*types.values()})
        yield ["mutable" if is_mutable else "struct", *(part for each in types.items() for part in each)]
    elif uses.bits:
        yield ["primitive", str(uses.bits)]
    elif not uses.has_values:
        # It is abstract, or has no instances here. As a supertype it would swallow the rest of a `Union`.
        yield ["abstract" if uses.is_alternative else "supertype"]


class _Survey:
    def __init__(self) -> None:
        self.uses: dict[Name, _Uses] = defaultdict(_Uses)
        self._seen: set[SourceType] = set()

    def node(self, node: Node, is_boxed: bool) -> None:
        if isinstance(own := node.source_type, SourceType):
            self._type(own)
            self._values(node, own, is_boxed)
        if isinstance(node, Container):
            node = node.evolve(objects={}, identity=None)
        for child in node.children().values():
            if isinstance(child, Node):
                self.node(child, isinstance(node, Nullable | Union))

    def _values(self, node: Node, own: SourceType, is_boxed: bool) -> None:
        # A node of arrays may stand for their elements too.
        while own.element or (_name(own) == ("Core", "Array") and own.parameters):
            self.uses[_name(own)].has_values = True
            own = own.element or own.declared.definition.parameters[0]
        if not isinstance(node, Record | Dense | Table):
            # Its type may be that of the container alone, such as `Vector{Shape}`.
            self.uses[_name(own)].has_values |= own is node.source_type
            return
        uses = self.uses[_name(own)]
        uses.has_values = True
        if isinstance(node, Dense):
            if node.dtype.kind in "iu" and not own.parameters:
                uses.bits = 128 if node.meaning else 8 * node.dtype.itemsize
        elif node.role == "struct":
            is_lone = isinstance(node, Record) or node.source_shape == ()
            uses.is_boxed |= is_boxed or is_lone or getattr(node, "object_ids", None) is not None
            uses.fields = uses.fields or {}
            for name, member in node.fields.items():
                uses.fields.setdefault(name, set()).add(_plain_type(member))

    def _type(self, found: SourceType) -> None:
        if found in self._seen:
            return
        self._seen.add(found)
        definition = found.definition
        if definition.kind == "type":
            uses = self.uses[_name(found)]
            uses.parameter_count = max(uses.parameter_count, len(definition.parameters))
        elif definition.kind == "union":
            members = {_name(each) for each in definition.parameters if each.module not in ("Core", "Base")}
            for name in members:
                self.uses[name].is_alternative |= len(members) > 1
        for part in (*definition.parameters, definition.type, definition.element):
            if part is not None:
                self._type(part)


def _name(found: SourceType) -> Name:
    return found.module, found.name


def _plain_type(member: Node) -> str:
    own = member.source_type
    is_plain = isinstance(member, Dense | Text) and isinstance(own, SourceType) and own.module == "Core"
    return str(own) if is_plain and _PLAIN.fullmatch(own) else "Any"
