"""Turn a store's metadata into lazy columns. No data is read, but for the names and index of each block."""

import dataclasses
import re
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from reshape_store.columns.arrays import Array, LazyArray, read_only
from reshape_store.columns.choices import Absence, Categorical, Nullable, Union, absent
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.identity import IdentityTable, NodePath
from reshape_store.columns.packing import Packing, unpacked
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text, TextKind, text_column
from reshape_store.columns.records import RESERVED, Keyed, Link, Record, Table
from reshape_store.columns.references import Reference
from reshape_store.columns.resolving import UnresolvedError, resolved
from reshape_store.columns.source_type import SourceType, read_types
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.summary import descendants
from reshape_store.errors import Error
from reshape_store.io.identity import Identity
from reshape_store.io.location import Location
from reshape_store.store.blocks import member_arrays, shards_behind
from reshape_store.store.codec import Codec
from reshape_store.store.consistency import can_hold, is_consistent, is_object_table, is_valid
from reshape_store.store.datafiles import Folder
from reshape_store.store.geometry import Geometry
from reshape_store.store.manifest import (
    DAMAGED_ATTRIBUTE,
    METADATA,
    OURS,
    Json,
    Manifest,
    read_manifest,
    written_attributes,
)
from reshape_store.store.schema import ARRAY_LAYOUTS, has_valid_tags
from reshape_store.store.shards import Shards
from reshape_store.store.values import decode, decode_number
from reshape_store.system.threads import parallel_for

_DTYPE = re.compile(
    r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)"
    r"|[Mm]8\[(generic|([1-9]\d{0,8})?([YMWDhms]|[munpfa]s))\]",
    re.ASCII,
)
_SPARSE_ATTRIBUTES = ("encoding-type", "encoding-version", "shape")


def open_store(manifest: Manifest, *, unpack: bool = False) -> Record | Keyed:
    """With `unpack`, netCDF variables give their values, and not the numbers that are stored."""
    if not manifest.has_intact_attributes:
        raise Error(f"the metadata is damaged: {DAMAGED_ATTRIBUTE}", file=manifest.folder / METADATA)
    path = manifest.folder.absolute()
    folder = Folder(path, _Unchanged(path, manifest), time.time_ns())
    try:
        root = _Opener(manifest, folder, unpack).root()
    except (_MetadataError, UnresolvedError) as error:
        raise Error(f"the metadata is damaged: {error}", file=manifest.folder / METADATA) from error
    except RecursionError:
        raise Error(
            "its nodes are nested more deeply than Python's recursion limit allows",
            file=manifest.folder,
            hint="sys.setrecursionlimit raises it",
        ) from None
    return root


def data_files(node: Node) -> Iterator[str]:
    """The names of the files that hold an opened node's arrays."""
    for shards in filter(None, map(shards_behind, descendants(node))):
        yield from (name for name, _ in shards.files)


class _MetadataError(Exception):
    """The metadata has the right types, but does not describe a valid node."""


def _get(metadata: Mapping[str, Any], key: str) -> Any:
    if key not in metadata:
        raise _MetadataError(f"{key!r} is missing")
    return metadata[key]


class _Unchanged:
    """Raises if the root is no longer the one that was opened."""

    def __init__(self, folder: Location, manifest: Manifest) -> None:
        self._folder = folder
        self._checksum = manifest.root["checksum"]
        self._seen: Identity = manifest.identity

    def __call__(self) -> None:
        now = (self._folder / METADATA).identity()
        if now != self._seen and read_manifest(self._folder).root["checksum"] != self._checksum:
            raise Error("the store was replaced after it was opened", file=self._folder, hint="open it again")
        self._seen = now


class _Opener:
    def __init__(self, manifest: Manifest, folder: Folder, unpack: bool) -> None:
        self._unpack = unpack
        self._nodes = manifest.nodes
        self._files = manifest.files
        try:
            self._types = read_types(decode(manifest.root.get("types", [])))
        except LookupError:
            raise _MetadataError("the table of types has an unknown kind or a missing part") from None
        self._folder = folder
        # The arrays of the block's member that is being opened, by their paths.
        self._member: dict[str, LazyArray] = {}
        self._needs_resolving = False

    def root(self) -> Record | Keyed:
        root = self.node("")
        if not isinstance(root, Record | Keyed):
            raise _MetadataError("the root has no names")
        # In a store of version 1, the reserved name may be that of a variable.
        keys = (field.get("key") for field in self._nodes[""]["attributes"][OURS].get("fields", ()))
        if RESERVED not in self._nodes or RESERVED in keys:
            return resolved(root) if self._needs_resolving else root
        tables = self.node(RESERVED).named_members()
        objects, identity = tables.get("objects", Record({})).named_members(), tables.get("identity")
        if not (all(map(is_object_table, objects.values())) and isinstance(identity, IdentityTable | None)):
            raise _MetadataError(f"a table in {RESERVED} has the wrong layout")
        return resolved(root.evolve(objects=dict(enumerate(objects.values())), identity=identity))

    @cached_property
    def _table_numbers(self) -> dict[str, int]:
        fields = _get(_get(self._nodes, f"{RESERVED}/objects")["attributes"][OURS], "fields")
        return {field["name"]: number for number, field in enumerate(fields)}

    def _link(self, field: Json) -> Link:
        self._needs_resolving = True
        return Link(tuple(decode(field["link"])))

    def node(self, path: str) -> Node:
        metadata = _get(self._nodes, path)
        ours = metadata["attributes"][OURS]
        attrs = written_attributes(metadata)
        if ours["layout"] == "sparse":
            attrs = {name: value for name, value in attrs.items() if name not in _SPARSE_ATTRIBUTES}
        common = {
            "source_type": _source_type(ours, self._types),
            "attrs": _attributes(attrs | ours.get("shadowed", {})),
        }
        if "shape" in ours:
            common["source_shape"] = tuple(ours["shape"])
        node = _checked(self._layout(path, ours).evolve(**common), path)
        return _unpacked(node, ours) if self._unpack else node

    def _layout(self, path: str, ours: Json) -> Node:
        prefix = f"{path}/" if path else ""

        def child(name: str, layout: Any = Column) -> Any:
            if not isinstance(found := self.node(prefix + name), layout):
                raise _MetadataError(f"{prefix}{name} has the wrong layout")
            return found

        def optional(name: str, layout: Any = Column) -> Any:
            return child(name, layout) if prefix + name in self._nodes else None

        def array(name: str) -> Array:
            block: Array = child(name, Dense).block
            return block

        shapes = (
            array("shapes")
            if ours["layout"] in ("csr", "padded") and optional("shapes") is not None
            else None
        )
        match ours["layout"]:
            case "dense":
                return _dense(self._array(path, ours), ours)
            case "reference":
                tables = tuple(_get(self._table_numbers, name) for name in _get(ours, "tables"))
                return Reference(self._array(path, ours), tables)
            case "identity":
                return IdentityTable(
                    self._array(path, ours),
                    {_node_path(each): each["count"] for each in _get(ours, "columns")},
                    {_node_path(each): each["object"] for each in _get(ours, "nodes")},
                )
            case "csr":
                return Ragged(array("offsets"), child("values"), shapes, ours.get("role"))
            case "text":
                return Text(array("offsets"), child("values", Dense), kind=_get(ours, "kind"))
            case "padded":
                values = child("values", Dense)
                fill = _number(_get(ours, "fill"), values.dtype)[()]
                return Padded(values, array("lengths") if shapes is None else shapes, fill)
            case "record":
                fields: dict[str, Any] = {
                    decode(field["name"]): child(field["key"], Node)
                    if "key" in field
                    else self._link(field)
                    if "link" in field
                    else _inline(_get(field, "inline"), self._types, self._unpack)
                    for field in _get(ours, "fields")
                }
                if "blocks" in ours:
                    fields = self._with_members(fields, [prefix + key for key in ours["blocks"]])
                return (
                    Table(fields, ours["rows"], _get(ours, "role"))
                    if "rows" in ours
                    else Record(fields, _get(ours, "role"))
                )
            case "nullable":
                return Nullable(array("mask"), child("values"))
            case "union":
                return Union(
                    array("tags"),
                    array("index"),
                    tuple(child(str(tag)) for tag in range(_get(ours, "variants"))),
                )
            case "categorical":
                return Categorical(array("codes"), child("categories"), ours.get("ordered", False))
            case "keyed":
                return Keyed(child("keys"), optional("values"), _get(ours, "role"), optional("rest", Record))
            case "sparse":
                return Sparse(
                    array("indptr"), child("indices", Dense), child("data", Dense), tuple(_get(ours, "dims"))
                )
        raise _MetadataError(f"{path} has the unknown layout {ours['layout']!r}")

    def _with_members(self, fields: dict[str, Any], blocks: list[str]) -> dict[str, Any]:
        """A record's fields, with the members of its blocks in their positions."""
        if self._member:
            raise _MetadataError("a block is inside another block")
        members = [member for path in blocks for member in self._members(path)]
        placed = {position: (name, node) for position, name, node in members}
        count, listed = len(fields) + len(members), iter(fields.items())
        if len(placed) < len(members) or not all(0 <= position < count for position in placed):
            raise _MetadataError(f"the positions in {', '.join(blocks)} do not fit their record")
        merged = dict(placed.get(position) or next(listed) for position in range(count))
        if len(merged) < count:
            raise _MetadataError(f"a name in {', '.join(blocks)} is that of another field")
        return merged

    def _members(self, path: str) -> list[tuple[int, str, Node]]:
        """The position, name and node of each member of a block."""
        names, index = self.node(f"{path}/names"), self.node(f"{path}/index")
        paths = [f"{path}/{each}" for each in _get(_get(self._nodes, path)["attributes"][OURS], "arrays")]
        if not (
            isinstance(names, Text)
            and isinstance(index, Dense)
            and index.dtype == "i8"
            and index.shape == (len(names), 1 + len(paths))
            and all(_get(self._nodes, each)["attributes"][OURS]["layout"] in ARRAY_LAYOUTS for each in paths)
        ):
            raise _MetadataError(f"the parts of {path} do not fit together")
        read: list[Any] = [names.offsets, names.items, index]
        parallel_for(lambda at: read.__setitem__(at, np.asarray(read[at])), range(len(read)))
        offsets, text, (positions, *lengths) = read[0].tolist(), read[1].tobytes(), read[2].T.tolist()
        parts = {}
        for array_path, rows in zip(paths, lengths):
            array = self._array(array_path, self._nodes[array_path]["attributes"][OURS])
            if min(rows, default=0) < 0 or sum(rows) != len(array):
                raise _MetadataError(f"the index of {path} does not fit {array_path}")
            parts[array_path] = member_arrays(array, rows)
        members, values = [], f"{path}/values"
        node: Node | None = None
        for position, start, stop in zip(positions, offsets, offsets[1:]):
            previous, self._member = (
                self._member.get(values),
                {key: next(each) for key, each in parts.items()},
            )
            # Plain numbers of the same length as the last member's need not be checked again.
            if (
                isinstance(node, Dense)
                and node.block is previous
                and len(node) == len(block := self._member[values])
            ):
                node = node.evolve(block=block)
            else:
                node = self.node(values)
            members.append((position, text[start:stop].decode(errors="surrogateescape"), node))
        self._member = {}
        return members

    def _array(self, path: str, ours: Json) -> LazyArray:
        if path in self._member:
            return self._member[path]
        metadata = self._nodes[path]
        shape, dtype = tuple(metadata["shape"]), _dtype(metadata["data_type"], ours)
        chunk, shard, codecs = (
            tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"]),
            None,
            metadata["codecs"],
        )
        if codecs and codecs[0]["name"] == "sharding_indexed":
            inner = _get(codecs[0], "configuration")
            chunk, shard, codecs = tuple(_get(inner, "chunk_shape")), chunk, _get(inner, "codecs")
        geometry = Geometry(shape, dtype.itemsize, chunk, shard)
        if not (codecs and is_valid(geometry)):
            raise _MetadataError(f"the chunks of {path} do not fit it")
        names = (f"{path}/{geometry.key(number)}" for number in range(geometry.shard_count))
        files = {name: _get(self._files, name) for name in names}
        codec = _codec(codecs[-1], geometry)
        if not can_hold(geometry, [file.size for file in files.values()], codec is not None):
            raise _MetadataError(f"the files of {path} cannot hold it")
        return LazyArray(Shards(self._folder, files, geometry, dtype, codec), shape, dtype)


def _codec(last: Json, geometry: Geometry) -> Codec | None:
    if last["name"] == "zstd":
        return Codec(geometry.chunk_bytes, geometry.itemsize, geometry.chunk_bytes, is_blosc=False)
    if last["name"] != "blosc":
        return None
    block_bytes = _get(_get(last, "configuration"), "blocksize")
    if type(block_bytes) is not int or not 0 < block_bytes <= geometry.chunk_bytes:
        raise _MetadataError(f"{block_bytes!r} is not the size of a compressed block")
    return Codec(geometry.chunk_bytes, geometry.itemsize, block_bytes)


def _node_path(entry: Json) -> NodePath:
    path = tuple(decode(entry["path"]))
    return (entry["table"], *path) if "table" in entry else path


def _checked(node: Node, path: str) -> Node:
    if not is_consistent(node):
        raise _MetadataError(f"the parts of {path or 'the root'} do not fit together")
    return node


def _dtype(name: str, ours: Json) -> np.dtype[Any]:
    if "unit" in ours:
        name = f"{'M' if _get(ours, 'meaning') == 'datetime' else 'm'}8[{ours['unit']}]"
    if not _DTYPE.fullmatch(name):
        raise _MetadataError(f"{name} is not a numeric type")
    return np.dtype(name)


def _number(value: Any, dtype: np.dtype[Any]) -> Any:
    try:
        return decode_number(value, dtype)
    except (TypeError, ValueError, OverflowError):
        raise _MetadataError(f"{value!r} is not a number of the type {dtype}") from None


def _text(value: Any, kind: TextKind) -> Text:
    text = decode(value)
    # The writer tags any text that has surrogates, so a bare one is damage.
    if not isinstance(text, str | bytes) or re.search("[\ud800-\udfff]", value):
        raise _MetadataError(f"{value!r} is not text")
    return text_column([text.encode(errors="surrogateescape") if isinstance(text, str) else text], kind)


def _attributes(encoded: Json) -> Any:
    """Decode the source's attributes, which the schema does not cover."""
    if not has_valid_tags(encoded):
        raise _MetadataError("an attribute has a malformed tag")
    return decode(encoded)


def _dense(block: Array, ours: Json) -> Dense:
    meaning = ours.get("meaning")
    return Dense(
        block, tuple(ours.get("stacked", ())), None if meaning in ("datetime", "timedelta") else meaning
    )


def _source_type(ours: Json, types: list[SourceType]) -> Any:
    if "type_id" not in ours:
        return decode(ours.get("type", ""))
    if ours["type_id"] >= len(types):
        raise _MetadataError(f"the table of types has no entry {ours['type_id']}")
    return types[ours["type_id"]]


def _unpacked(node: Node, ours: Json) -> Node:
    if "packing" not in ours:
        return node
    known = {field.name for field in dataclasses.fields(Packing)}
    keys = {key: value for key, value in decode(ours["packing"]).items() if key in known}
    _dtype(keys["dtype"], {})  # It raises for a type that is not numeric.
    return unpacked(node, Packing(**keys))


def _inline(ours: Json, types: list[SourceType], unpack: bool) -> Node:
    common = {"source_type": _source_type(ours, types), "attrs": decode(ours.get("attrs", {}))}
    if ours["layout"] == "record":
        fields = {
            decode(field["name"]): _inline(_get(field, "inline"), types, unpack)
            for field in _get(ours, "fields")
        }
        return Record(fields, _get(ours, "role"), **common)
    column: Column
    if ours["layout"] == "opaque":
        column = _text(_get(ours, "description"), "description")
    elif "mask" in ours:
        if ours["mask"] not in list(Absence):
            raise _MetadataError(f"{ours['mask']} is not a mask value")
        column = absent(1, Absence(ours["mask"]))
    elif "kind" in ours:
        column = _text(_get(ours, "value"), ours["kind"])
    else:
        column = _dense(
            read_only(_number(_get(ours, "value"), _dtype(_get(ours, "dtype"), ours))[None]), ours
        )
    node = _checked(column.evolve(source_shape=(), **common), "a single value")
    return _unpacked(node, ours) if unpack else node
