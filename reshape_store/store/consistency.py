"""Whether the parts of a node that was read from metadata fit each other. No data is read."""

import math
from typing import get_args

from reshape_store.columns.arrays import Array
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.identity import IdentityTable
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text, TextKind
from reshape_store.columns.records import Keyed, Record, Role, Table
from reshape_store.columns.references import Reference
from reshape_store.columns.sparse import Sparse
from reshape_store.store.geometry import Geometry

_MAX_CHUNK_BYTES = 1 << 30
# The highest ratio that zstd reaches.
_MAX_RATIO = 50_000


def is_consistent(node: Node) -> bool:
    if isinstance(node, Dense) and not node.block.ndim:
        return False
    if not _parts_fit(node):
        return False
    return (
        not isinstance(node, Column) or node.source_shape is None or math.prod(node.source_shape) == len(node)
    )


def is_object_table(node: Node) -> bool:
    """Whether a node has rows, none of which is itself a reference, which could lead to itself."""
    match node:
        case Nullable():
            return is_object_table(node.slots)
        case Union():
            return all(map(is_object_table, node.variants))
        case Categorical():
            return is_object_table(node.categories)
    return isinstance(node, Column) and not isinstance(node, Reference)


def is_valid(geometry: Geometry) -> bool:
    """Whether the chunks have the array's rank and a sane size, and a shard is a whole number of them."""
    shard = geometry.shard or geometry.chunk
    if not geometry.shape or not len(geometry.shape) == len(geometry.chunk) == len(shard):
        return False
    if not all(step > 0 and edge > 0 and edge % step == 0 for edge, step in zip(shard, geometry.chunk)):
        return False
    return geometry.chunk_bytes <= _MAX_CHUNK_BYTES or 0 in geometry.shape


def can_hold(geometry: Geometry, sizes: list[int], zstd: bool) -> bool:
    """Whether files of these sizes are large enough for the array."""
    return geometry.nbytes <= sum(sizes) * (_MAX_RATIO if zstd else 1)


def _parts_fit(node: Node) -> bool:
    match node:
        case Dense():
            wide = node.meaning in ("int128", "uint128")
            is_known = (
                node.meaning is None
                or (wide and node.shape[-1] == 2 and node.dtype == "u8")
                or (node.meaning == "time" and node.dtype.kind == "m")
            )
            return is_known and 0 not in node.stacked and sum(node.stacked) + wide < node.block.ndim
        case Text():
            is_bytes = (
                isinstance(node.items, Dense) and node.items.dtype == "u1" and node.items.block.ndim == 1
            )
            return _integers(node.offsets, min_length=1) and is_bytes and node.kind in get_args(TextKind)
        case Ragged():
            is_dict = isinstance(node.items, Table) and list(node.items.fields) == ["keys", "values"]
            return (
                _integers(node.offsets, min_length=1)
                and (node.role in (None, "set") or (node.role == "dict" and is_dict))
                and (
                    node.shapes is None or (_integers(node.shapes, rank=2) and len(node.shapes) == len(node))
                )
            )
        case Padded():
            is_counted = _integers(node.extents) or _integers(node.extents, rank=2)
            return (
                is_counted
                and len(node.extents) == len(node.padded)
                and node.row_rank < node.padded.block.ndim
            )
        case Table():
            is_sparse = node.fields.keys() == {"dims", "data", "indices", "indptr"}
            columns = all(
                isinstance(each, Column) and len(each) == len(node) for each in node.fields.values()
            )
            has_parts = {"sparse": is_sparse, "offset": "parent" in node.fields}.get(node.role, True)
            return columns and node.role in get_args(Role) and has_parts
        case Record():
            return node.role in get_args(Role)
        case Keyed():
            is_set = node.rows is None and node.role == "set"
            return is_set or (
                node.rows is not None
                and len(node.rows) == len(node.key_column)
                and node.role in ("group", "dict")
            )
        case Nullable():
            return _integers(node.mask) and len(node.mask) == len(node.slots)
        case Union():
            return _integers(node.tags) and _integers(node.index) and len(node.tags) == len(node.index)
        case Reference():
            return node.codes.dtype == "i8" and node.codes.ndim == 1
        case IdentityTable():
            return node.entries.dtype == "i8" and node.entries.shape == (sum(node.columns.values()), 2)
        case Categorical():
            return _integers(node.codes)
        case Sparse():
            rows = node.shape[0] if len(node.shape) == 2 else 1
            return _integers(node.indptr) and len(node.shape) in (1, 2) and len(node.indptr) == rows + 1
    return False


def _integers(array: Array, rank: int = 1, min_length: int = 0) -> bool:
    return array.dtype.kind in "iu" and array.ndim == rank and len(array) >= min_length
