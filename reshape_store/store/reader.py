"""Turn a store's metadata into lazy columns. No data file is touched until it is needed."""

import time
from typing import Any

import numpy as np

from reshape_store.columns.arrays import Array, LazyArray, read_only
from reshape_store.columns.choices import Absence, Categorical, Nullable, Union, absent
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text, text_column
from reshape_store.columns.records import Keyed, Record, Table
from reshape_store.columns.sparse import Sparse
from reshape_store.errors import Error
from reshape_store.io.identity import Identity, identify
from reshape_store.io.location import Location
from reshape_store.store.consistency import holds, is_consistent
from reshape_store.store.datafiles import Folder
from reshape_store.store.geometry import Geometry
from reshape_store.store.manifest import METADATA, OURS, Json, Manifest, read_manifest, written_attributes
from reshape_store.store.shards import Shards
from reshape_store.store.values import decode, decode_number

_SPARSE_ATTRIBUTES = ("encoding-type", "encoding-version", "shape")


def open_store(manifest: Manifest) -> Record | Keyed:
    path = manifest.folder.absolute()
    folder = Folder(path, _Unchanged(path, manifest), time.time_ns())
    try:
        root = _Opener(manifest, folder).node("")
        if not isinstance(root, Record | Keyed):
            raise TypeError("the root has no names")
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise Error(f"{manifest.folder / METADATA}: the metadata is damaged: {error!r}") from error
    return root


class _Unchanged:
    """Raises if the root is no longer the one that was opened."""

    def __init__(self, folder: Location, manifest: Manifest) -> None:
        self._folder = folder
        self._checksum = manifest.root["checksum"]
        self._seen: Identity = manifest.identity

    def __call__(self) -> None:
        now = identify(self._folder / METADATA)
        if now != self._seen and read_manifest(self._folder).root["checksum"] != self._checksum:
            raise Error(f"{self._folder}: the store was replaced after it was opened; open it again")
        self._seen = now


class _Opener:
    def __init__(self, manifest: Manifest, folder: Folder) -> None:
        self._nodes = manifest.nodes
        self._files = manifest.files
        self._folder = folder

    def node(self, path: str) -> Node:
        metadata = self._nodes[path]
        ours = metadata["attributes"][OURS]
        attrs = written_attributes(metadata)
        if ours["layout"] == "sparse":
            attrs = {name: value for name, value in attrs.items() if name not in _SPARSE_ATTRIBUTES}
        common = {
            "source_type": decode(ours.get("type", "")),
            "attrs": decode(attrs | ours.get("shadowed", {})),
        }
        if "shape" in ours:
            common["source_shape"] = tuple(ours["shape"])
        return _checked(self._layout(path, ours).evolve(**common), path)

    def _layout(self, path: str, ours: Json) -> Node:
        prefix = f"{path}/" if path else ""

        def child(name: str, kind: Any = Column) -> Any:
            if not isinstance(found := self.node(prefix + name), kind):
                raise TypeError(f"{prefix}{name} has the wrong layout")
            return found

        def optional(name: str, kind: Any = Column) -> Any:
            return child(name, kind) if prefix + name in self._nodes else None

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
            case "csr":
                return Ragged(array("offsets"), child("values"), shapes, ours.get("role"))
            case "text":
                return Text(array("offsets"), child("values", Dense), kind=ours["kind"])
            case "padded":
                values = child("values", Dense)
                fill = decode_number(ours["fill"], values.dtype)[()]
                return Padded(values, array("lengths") if shapes is None else shapes, fill)
            case "record":
                fields: dict[str, Any] = {
                    decode(field["name"]): child(field["key"], Node)
                    if "key" in field
                    else _inline(field["inline"])
                    for field in ours["fields"]
                }
                return (
                    Table(fields, ours["rows"], ours["role"])
                    if "rows" in ours
                    else Record(fields, ours["role"])
                )
            case "nullable":
                return Nullable(array("mask"), child("values"))
            case "union":
                return Union(
                    array("tags"), array("index"), tuple(child(str(tag)) for tag in range(ours["variants"]))
                )
            case "categorical":
                return Categorical(array("codes"), child("categories"), ours.get("ordered", False))
            case "keyed":
                return Keyed(child("keys"), optional("values"), ours["role"], optional("rest", Record))
            case "sparse":
                return Sparse(
                    array("indptr"), child("indices", Dense), child("data", Dense), tuple(ours["dims"])
                )
        raise ValueError(f"{path} has the unknown layout {ours['layout']!r}")

    def _array(self, path: str, ours: Json) -> LazyArray:
        metadata = self._nodes[path]
        shape, dtype = tuple(metadata["shape"]), _dtype(metadata["data_type"], ours)
        chunk, shard, codecs = (
            tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"]),
            None,
            metadata["codecs"],
        )
        if codecs[0]["name"] == "sharding_indexed":
            inner = codecs[0]["configuration"]
            chunk, shard, codecs = tuple(inner["chunk_shape"]), chunk, inner["codecs"]
        geometry = Geometry(shape, dtype.itemsize, chunk, shard)
        names = (f"{path}/{geometry.key(number)}" for number in range(geometry.shard_count))
        files = {name: self._files[name] for name in names}
        zstd = codecs[-1]["name"] == "zstd"
        if not holds(geometry, [file.size for file in files.values()], zstd):
            raise ValueError(f"the files of {path} cannot hold it")
        return LazyArray(Shards(self._folder, files, geometry, dtype, zstd), shape, dtype)


def _checked(node: Node, path: str) -> Node:
    if not is_consistent(node):
        raise ValueError(f"the parts of {path or 'the root'} do not fit together")
    return node


def _dtype(name: str, ours: Json) -> np.dtype[Any]:
    if "unit" in ours:
        return np.dtype(f"{'M' if ours['meaning'] == 'datetime' else 'm'}8[{ours['unit']}]")
    if (dtype := np.dtype(name)).kind not in "biufc":
        raise TypeError(f"{name} is not a numeric type")
    return dtype


def _dense(block: Array, ours: Json) -> Dense:
    meaning = ours.get("meaning")
    return Dense(
        block, tuple(ours.get("stacked", ())), None if meaning in ("datetime", "timedelta") else meaning
    )


def _inline(ours: Json) -> Node:
    common = {"source_type": decode(ours.get("type", "")), "attrs": decode(ours.get("attrs", {}))}
    if ours["layout"] == "record":
        fields = {decode(field["name"]): _inline(field["inline"]) for field in ours["fields"]}
        return Record(fields, ours["role"], **common)
    column: Column
    if ours["layout"] == "opaque":
        column = text_column([decode(ours["description"])], "description")
    elif "mask" in ours:
        column = absent(1, Absence(ours["mask"]))
    elif "kind" in ours:
        column = text_column([decode(ours["value"])], ours["kind"])
    else:
        column = _dense(read_only(decode_number(ours["value"], _dtype(ours["dtype"], ours))[None]), ours)
    return _checked(column.evolve(source_shape=(), **common), "a single value")
