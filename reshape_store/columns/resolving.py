"""Connect the references, the links and the identity table of a finished tree to what they name."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from reshape_store.columns.arrays import Array
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.identity import NodePath
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Keyed, Link, Record, Table
from reshape_store.columns.references import Reference
from reshape_store.columns.sparse import Sparse

Root = TypeVar("Root", bound=Record | Keyed)

# For each class, the attribute that holds each of its child nodes.
_ATTRIBUTES: dict[type[Node], dict[str, str]] = {
    Ragged: {"values": "items"},
    Padded: {"values": "padded"},
    Nullable: {"values": "slots"},
    Categorical: {"categories": "categories"},
    Sparse: {"data": "data", "indices": "indices"},
    Keyed: {"keys": "key_column", "values": "rows", "rest": "rest"},
}


class UnresolvedError(Exception):
    """A link, a reference or the identity table names something that the tree does not have."""


def rebuilt(root: Root, change: Callable[[NodePath, Node], Node]) -> Root:
    """Apply `change` to every node of a tree and of its object tables, children first."""

    def visit(path: NodePath, node: Any) -> Any:
        if type(node) is Dense:  # The common case, kept short for speed.
            return change(path, node)
        changes: dict[str, Any]
        if isinstance(node, Record | Table):
            fields = {name: visit((*path, name), each) for name, each in node.fields.items()}
            is_same = all(fields[name] is each for name, each in node.fields.items())
            changes = {} if is_same else {"fields": fields}
        elif isinstance(node, Union):
            changes = {
                "variants": tuple(visit((*path, str(tag)), each) for tag, each in enumerate(node.variants))
            }
        else:
            changes = {
                attribute: new
                for key, attribute in _ATTRIBUTES.get(type(node), {}).items()
                if (old := getattr(node, attribute)) is not None
                and (new := visit((*path, key), old)) is not old
            }
        return change(path, node.evolve(**changes) if changes else node)

    tree: Root = visit((), root)
    return tree.evolve(objects={number: visit((number,), each) for number, each in root.objects.items()})  # type: ignore[return-value]


def resolved(root: Root) -> Root:
    """Return the tree with references and links that can be followed. No array is read.

    `object_id` and `object_ids` become the numbers in the identity table, and are None where it has none.
    """
    objects: dict[int, Column] = {}
    targets: dict[tuple[str, ...], Node] = {}
    linked: set[tuple[str, ...]] = set()
    identity = root.identity
    spans, numbers = (identity.spans(), dict(identity.nodes)) if identity else ({}, {})

    def inner_ids(path: NodePath, node: Dense) -> Iterator[tuple[int, Array]]:
        for depth in range(1, len(node.stacked) + 1):
            if identity and (span := spans.pop((*path, str(depth)), None)):
                count = math.prod(node.array_shape()[: -sum(node.stacked[-depth:])])
                yield depth, identity.object_ids(span, count)

    def connect(path: NodePath, node: Node) -> Node:
        if (number := numbers.pop(path, None)) != node.object_id:
            node = node.evolve(object_id=number)
        if isinstance(node, Column) and identity and path in spans:
            node = node.evolve(object_ids=identity.object_ids(spans.pop(path), len(node)))
        elif isinstance(node, Column) and node.object_ids is not None:
            node = node.evolve(object_ids=None)
        if isinstance(node, Dense) and (node.inner_ids or (spans and node.stacked)):
            node = node.evolve(inner_ids=dict(inner_ids(path, node)))
        if isinstance(node, Link):
            linked.add(node.path)
            return node.evolve(targets=targets)
        if isinstance(node, Reference):
            if not root.objects.keys() >= set(node.tables or ()):
                raise UnresolvedError(f"{_shown(path)} refers to an object table that is missing")
            return node.evolve(objects=objects)
        return node

    tree = rebuilt(root, connect)
    for path in (*spans, *numbers):
        raise UnresolvedError(f"the identity table names {_shown(path)}, which is missing")
    objects.update(tree.objects)
    targets.update({path: _member(tree, path) for path in linked})
    return tree


def _member(root: Node, path: tuple[str, ...]) -> Node:
    node = root
    for name in path:
        if (found := node.named_members().get(name)) is None or isinstance(found, Link):
            raise UnresolvedError(f"a link leads to {_shown(path)}, which is missing")
        node = found
    return node


def _shown(path: NodePath) -> str:
    return "/" + "/".join(map(str, path))
