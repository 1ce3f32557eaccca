"""Turn a tree of built columns into a store's nodes and metadata."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from reshape_store.columns.arrays import Array
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.identity import IdentityTable, NodePath
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import RESERVED, Container, Keyed, Link, Record, Table
from reshape_store.columns.references import Reference
from reshape_store.columns.source_type import SourceType, TypeTable
from reshape_store.columns.sparse import Sparse
from reshape_store.errors import ObjectError
from reshape_store.spelling import option
from reshape_store.store.blocks import Nodes, with_blocks
from reshape_store.store.codec import codec_for
from reshape_store.store.geometry import Geometry
from reshape_store.store.manifest import METADATA, OURS, Json, write_manifest, write_metadata
from reshape_store.store.netcdf import add_netcdf_metadata, is_variable, needs_copy
from reshape_store.store.parts import StoreSink
from reshape_store.store.values import encode
from reshape_store.store.xarray_rules import can_break_xarray, dimension_names

MAX_NODES = 100_000
_INLINE_TEXT = 1 << 10
_INLINE_NODE = 64 << 10
_MAX_NAME_BYTES = 100
# A netCDF variable brings these keys of an array's metadata with it.
_OWN_KEYS = ("dimension_names", "data_type", "fill_value")
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}


def write_store(root: Record | Keyed, sink: StoreSink, facts: Json) -> int:
    """Write the arrays and the metadata, with `facts` in the root. Returns the number of nodes."""
    laid_out = lay_out(root)
    add_netcdf_metadata(root, laid_out)
    laid_out = with_blocks(laid_out)
    require_few_nodes(laid_out)
    _require_own_folders(laid_out, sink.folder)
    nodes: dict[str, Json] = {}
    names = {path.rpartition("/")[2] for path in laid_out}
    for path, (node, array) in laid_out.items():
        nodes[path] = node
        if array is not None:
            stored = _array_metadata(array, sink.place(array, path), sink.zstd)
            defaults = stored | {"dimension_names": dimension_names(array.shape, names)}
            nodes[path] = node | defaults | {key: node[key] for key in _OWN_KEYS if key in node}
    sink.settle()
    for path in filter(None, nodes):
        (sink.folder / path).mkdir(parents=True, exist_ok=True)
        write_metadata(sink.folder / path, nodes[path])
    write_manifest(sink.folder, nodes, facts | {"files": sink.files})
    return len(nodes)


def require_few_nodes(nodes: Nodes) -> None:
    if len(nodes) > MAX_NODES:
        raise ObjectError(
            f"the store would have over {MAX_NODES:,} nodes",
            hint=f"take a part of it with {option('select')}",
        )


def lay_out(root: Node) -> Nodes:
    """Every node's metadata and array, by its path. Blocks, shapes and codecs are added later."""
    nodes: Nodes = {}

    objects, identity = (root.objects, root.identity) if isinstance(root, Container) else ({}, None)
    names, types = _table_names(objects), TypeTable()

    def add(node: Node | Array, path: str) -> None:
        node = node if isinstance(node, Node) else Dense(node)
        ours, children = _common(node, types) | _layout_keys(node), dict(node.children())
        if isinstance(node, Record | Table):
            ours["fields"], children = _fields(node, types)
        elif isinstance(node, Reference):
            ours["tables"] = [encode(names[number]) for number in node.tables or ()]
        elif isinstance(node, IdentityTable):
            ours |= _identity_keys(node, list(names))
        array = children.pop("", None)
        metadata = {"zarr_format": 3, "node_type": "group", "attributes": _attributes(node, ours)}
        nodes[path] = metadata, None if isinstance(array, Node) else array
        for key, child in children.items():
            add(child, f"{path}/{key}" if path else key)

    add(root.evolve(objects={}, identity=None) if isinstance(root, Container) else root, "")
    tables: dict[str, Node] = {} if identity is None else {"identity": identity}
    if names:
        tables["objects"] = Record({name: objects[number] for number, name in names.items()})
    if tables:
        add(Record(tables), RESERVED)
    nodes[""][0]["attributes"][OURS] |= _without_empty({"types": encode(types.entries)})
    return nodes


def _table_names(objects: Mapping[int, Column]) -> dict[int, str]:
    """A distinct name for each object table, in the order of their numbers."""
    names: dict[str, int] = {}
    for position, number in enumerate(sorted(objects)):
        name = str(objects[number].source_type) or "objects"
        while name in names:
            name = f"{name}~{position}"
        names[name] = number
    return {number: name for name, number in names.items()}


def _identity_keys(identity: IdentityTable, table_numbers: list[int]) -> Json:
    def located(path: NodePath) -> Json:
        if path and isinstance(path[0], int):
            return {"table": table_numbers.index(path[0]), "path": encode(path[1:])}
        return {"path": encode(path)}

    return {
        "columns": [located(path) | {"count": count} for path, count in identity.columns.items()],
        "nodes": [located(path) | {"object": number} for path, number in identity.nodes.items()],
    }


def _common(node: Node, types: TypeTable) -> Json:
    whole = {"type_id": types.add(node.source_type)} if isinstance(node.source_type, SourceType) else {}
    return _without_empty({"layout": node.layout, "type": encode(node.source_type)}) | whole


def _layout_keys(node: Node) -> Json:
    shape = (
        {"shape": list(node.source_shape)}
        if isinstance(node, Column) and node.source_shape is not None
        else {}
    )
    keys: Json = {}
    match node:
        case Dense():
            keys = {"stacked": list(node.stacked)} | _meaning(node)
        case Text():
            keys = {"kind": node.kind}
        case Ragged() | Keyed() | Record():
            keys = {"role": node.role}
        case Table():
            return {"role": node.role, "rows": len(node)} | shape
        case Padded():
            return {"fill": encode(node.fill)} | shape
        case Union():
            keys = {"variants": len(node.variants)}
        case Categorical():
            keys = {"ordered": node.ordered}
        case Sparse():
            keys = {"dims": list(node.shape)}
    return _without_empty(keys) | shape


def _meaning(numbers: Dense) -> Json:
    if numbers.dtype.kind not in "mM":
        return _without_empty({"meaning": numbers.meaning})
    unit, count = np.datetime_data(numbers.dtype)
    meaning = numbers.meaning or ("datetime" if numbers.dtype.kind == "M" else "timedelta")
    return {"meaning": meaning, "unit": unit if count == 1 else f"{count}{unit}"}


def _attributes(node: Node, ours: Json) -> Json:
    needed: Json = {}
    if isinstance(node, Sparse):
        needed = {
            "encoding-type": "csr_matrix",
            "encoding-version": "0.1.0",
            "shape": [len(node), node.shape[-1]],
        }
    theirs: Json = encode(dict(node.attrs))
    array = node.children().get("") if theirs else None
    dtype = None if array is None or isinstance(array, Node) else array.dtype
    shadowed = {
        name: theirs.pop(name)
        for name, value in list(theirs.items())
        if name == OURS or name in needed or can_break_xarray(name, value, dtype)
    }
    written = theirs | needed
    return written | {OURS: ours | _without_empty({"attributes": list(written), "shadowed": shadowed})}


def _fields(record: Record | Table, types: TypeTable) -> tuple[list[Json], dict[str, Any]]:
    """The list of fields, and the children that are not inline."""
    fields, children, free = [], {}, _INLINE_NODE
    # xarray looks for a variable under its name, so a copy for xarray takes that key.
    copied = [
        name for name, child in record.fields.items() if isinstance(record, Record) and needs_copy(child)
    ]
    variables = {name for name, child in record.fields.items() if is_variable(child)}
    keys = _keys([*record.fields, *(f"{name}~" for name in copied)], variables)
    moved = dict(zip(copied, keys[len(record.fields) :]))
    for (name, child), own_key in zip(record.fields.items(), keys):
        key = moved.get(name, own_key)
        inline = _inline(child, types) if isinstance(record, Record) else None
        if isinstance(child, Link):
            fields.append({"name": encode(name), "link": encode(child.path)})
        elif inline and (size := len(json.dumps(inline)) + len(name)) <= free:
            fields.append({"name": encode(name), "inline": inline})
            free -= size
        else:
            fields.append({"name": encode(name), "key": key})
            children[key] = child
        if name in moved:
            fields[-1]["copy"] = own_key
    return fields, children


def _inline(node: Node, types: TypeTable) -> Json | None:
    common = _common(node, types) | _without_empty({"attrs": encode(dict(node.attrs))})
    if isinstance(node, Record):
        fields = []
        for name, child in node.fields.items():
            # A netCDF variable needs its group as a node, for its packing and its copy.
            if is_variable(child) or (inline := _inline(child, types)) is None:
                return None
            fields.append({"name": encode(name), "inline": inline})
        return common | {"role": node.role, "fields": fields}
    if not isinstance(node, Column) or node.source_shape != () or node.nbytes >= _INLINE_TEXT + 16:
        return None
    common["layout"] = "scalar"
    match node:
        case Dense() if not node.has_array_rows:
            return common | {
                "dtype": _data_type(node.dtype),
                **_meaning(node),
                "value": encode(node.block[0]),
            }
        case Text(kind="description"):
            return common | {"layout": "opaque", "description": encode(node[0])}
        case Text():
            data = np.asarray(node.items).tobytes()
            value = data if node.kind == "bytes" else data.decode(errors="surrogateescape")
            return common | {"kind": node.kind, "value": encode(value)}
        case Nullable():
            return common | {"mask": int(node.mask[0])}
    return None


def _keys(names: Iterable[str], variables: Collection[str]) -> list[str]:
    """A folder name for each name: the same, if Zarr and every filesystem allow it.

    xarray knows the netCDF `variables` by their folders, so these may start with __ or differ only in case.
    """
    keys, taken, kept = [], {METADATA, RESERVED}, set[str]()
    for index, name in enumerate(names):
        # TensorStore keeps names that end in .__lock for itself.
        key = re.sub(
            r"[/\\\x00-\x1f\x7f\ud800-\udfff]|^_(?=_)|^\.(?=\.*$|z|nfs)|\.(?=__lock\Z)", _percent, name
        )
        if name in variables and name.startswith("__"):
            key = "_" + key.removeprefix("%5F")
        if not key or len(key.encode()) > 2 * _MAX_NAME_BYTES:
            key = f"{key.encode()[:_MAX_NAME_BYTES].decode(errors='ignore')}~{index}"
        is_kept = key == name and name in variables
        while (folded := _folded(key)) in taken and not (is_kept and folded in kept):
            key, is_kept = f"{key}~{index}", False
        taken.add(folded)
        kept.update([folded] * is_kept)
        keys.append(key)
    return keys


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _require_own_folders(paths: Iterable[str], root: Path) -> None:
    """Refuse paths that differ only in case if the filesystem takes them for one."""
    first: dict[str, str] = {}
    for path in paths:
        if (other := first.setdefault(_folded(path), path)) != path:
            for each in (other, path):
                (root / each).mkdir(parents=True, exist_ok=True)
            if (root / other).samefile(root / path):
                raise ObjectError(
                    f"the store's filesystem ignores case, so it cannot hold both {other!r} and {path!r}",
                    hint=f"write to another filesystem, or leave one out with {option('exclude')}",
                )


def _percent(match: re.Match[str]) -> str:
    return f"%{ord(match[0]):02X}"


def _data_type(dtype: np.dtype[Any]) -> str:
    return "int64" if dtype.kind in "mM" else dtype.name


def _array_metadata(array: Array, geometry: Geometry, zstd: bool) -> Json:
    codecs: list[Json] = [{"name": "bytes"} if array.dtype.itemsize == 1 else _BYTES]
    if codec := codec_for(geometry, zstd):
        codecs.append(codec.metadata())
    if geometry.shard:
        index = {"index_codecs": [_BYTES, {"name": "crc32c"}], "index_location": "end"}
        configuration = {"chunk_shape": list(geometry.chunk), "codecs": codecs} | index
        codecs = [{"name": "sharding_indexed", "configuration": configuration}]
    return {
        "node_type": "array",
        "shape": list(array.shape),
        "data_type": _data_type(array.dtype),
        "chunk_grid": {
            "name": "regular",
            "configuration": {"chunk_shape": list(geometry.shard or geometry.chunk)},
        },
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": {"b": False, "f": 0.0, "c": [0.0, 0.0]}.get(array.dtype.kind, 0),
        "codecs": codecs,
    }


def _without_empty(keys: Json) -> Json:
    return {key: value for key, value in keys.items() if value}
