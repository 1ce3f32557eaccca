"""Write any store as HDF5. sources/hdf5/exported.py reads it back."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import h5py
import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Array, Shape, blocks, rows_of
from reshape_store.columns.choices import Categorical, Nullable
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.lookup import unused_name
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import RESERVED, Keyed, Link, Names, Record, Table, attribute_by_row
from reshape_store.columns.references import Reference
from reshape_store.columns.source_type import SourceType, TypeTable
from reshape_store.columns.sparse import Sparse
from reshape_store.exporting.hdf5_file import new_file
from reshape_store.exporting.job import Job
from reshape_store.kernels.boxes import boxes
from reshape_store.sources.following import MANY_NAMES
from reshape_store.sources.hdf5.exported import MARK, VERSION
from reshape_store.sources.reshaping import shape_of
from reshape_store.store.manifest import Json
from reshape_store.store.values import encode

# HDF5 holds a variable-length value in memory several times over, so longer rows get values and offsets.
_MAX_ROW_BYTES = 8 << 20
# HDF5's `hvl_t`.
_SEQUENCE = np.dtype([("length", np.uintp), ("address", np.uintp)])


def write_hdf5(tree: Record | Keyed, path: Path, job: Job) -> None:
    with new_file(path, track_order=True) as file:
        _Writer(job).root(file["/"], tree)


class _Writer:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._types = TypeTable()
        # The HDF5 path of each member that a link may lead to.
        self._written: dict[Names, str] = {(): "/"}
        self._links: list[tuple[Any, str, Names]] = []

    def root(self, group: Any, tree: Record | Keyed) -> None:
        mark = self._fill(group, tree, ())
        if tree.objects:
            mark["objects"] = unused_name(RESERVED, group)
            tables = group.create_group(mark["objects"], track_order=True)
            for number, table in tree.objects.items():
                self._node(tables, str(number), table, None)
        for parent, key, target in self._links:
            del parent[key]
            parent[key] = group[self._written[target]]
        mark |= self._type(tree)
        self._describe(group, tree, mark | {"version": VERSION, "types": self._types.entries})

    def _node(self, parent: Any, key: str, node: Node, path: Names | None) -> None:
        """Write a node. `path` is None inside a column, where no link leads."""
        if isinstance(node, Padded):
            common = {"source_type": node.source_type, "attrs": node.attrs, "source_shape": node.source_shape}
            node = node.as_ragged().evolve(**common)
        if (mark := self._dataset(parent, key, node)) is None:
            mark = self._fill(parent.create_group(key, track_order=True), node, path)
        if path is not None:
            self._written[path] = parent[key].name
        self._describe(parent[key], node, mark | self._type(node))

    def _type(self, node: Node, key: str = "type") -> Json:
        found = node.source_type
        return {key: self._types.add(found) if isinstance(found, SourceType) else found} if found else {}

    def _describe(self, target: Any, node: Node, mark: Json) -> None:
        """Write the attributes. Those that HDF5 has no form for go into the description."""
        others = {}
        for name, value in node.attrs.items():
            if (native := _attribute(name, value)) is None:
                others[name] = value
            else:
                target.attrs[name] = native
        if others:
            mark["attrs"] = list(map(list, others.items()))
        if isinstance(node, Column) and node.source_shape is not None:
            mark["shape"] = list(node.source_shape)
        target.attrs[MARK] = json.dumps(encode({"layout": node.layout} | mark))

    def _dataset(self, parent: Any, key: str, node: Node) -> Json | None:
        """Write a node as one dataset, if it has such a form, and return its description."""
        match node:
            case Dense():
                self._array(parent, key, node.block, (*shape_of(node), *node.shape[1:]))
                return {"stacked": list(node.stacked), "meaning": node.meaning}
            case Reference():
                self._array(parent, key, node.codes, shape_of(node))
                return {"tables": list(node.tables or ())}
            case Nullable(source_shape=()) if node.mask[0]:
                parent.create_dataset(key, data=h5py.Empty("f8"))
                return {"mask": int(node.mask[0])}
            case Ragged() if _has_short_vectors(node):
                self._variable_length(parent, key, node)
                kind = {"kind": node.kind} if isinstance(node, Text) else {}
                return kind | {"bytes": node.nbytes} | self._type(node.items, "item_type")
        return None

    def _fill(self, group: Any, node: Node, path: Names | None) -> Json:
        """Write a node's parts into a group, and return its description."""
        if isinstance(node, Record | Table):
            rows = {"rows": len(node)} if isinstance(node, Table) else {}
            return rows | {"role": node.role, "fields": self._fields(group, node.fields, path)}
        children = dict(node.children())
        mark: Json = {key: getattr(node, key) for key in ("role", "kind") if hasattr(node, key)}
        if isinstance(node, Keyed):
            if _has_plain_members(node):
                return mark | self._members(group, node, path)
            children = dict(node.evolve(objects={}, identity=None).children())
        elif isinstance(node, Categorical):
            mark["ordered"] = node.ordered
        elif isinstance(node, Sparse):
            mark["dims"] = list(node.shape)
            group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
            group.attrs["shape"] = node.array_shape()
        for key, child in children.items():
            if isinstance(child, Node):
                self._node(group, key, child, path if key == "rest" else None)
            else:
                self._array(group, key, child, child.shape)
        if path is not None:
            self._written[path] = group.name
        return mark

    def _fields(self, group: Any, fields: Mapping[str, Node], path: Names | None) -> list[list[str]]:
        """Write named members, and return each one's name and key."""
        keys = []
        for name, member in fields.items():
            key = name if _is_key(name) else quote(name, "", errors="surrogatepass").replace(".", "%2E")
            while key != name and key in fields:
                key += "_"
            keys.append([name, key := unused_name(key or "_", group)])
            if isinstance(member, Link):
                # This reserves the key until the target is written.
                group[key] = group
                self._links.append((group, key, member.path))
            else:
                self._node(group, key, member, None if path is None else (*path, name))
        return keys

    def _members(self, group: Any, node: Keyed, path: Names | None) -> Json:
        """Write each row of a keyed node as a member of the group."""
        assert node.rows is not None and isinstance(node.key_column, Text)
        names = node.key_column.decode_all()
        for start, batch in self._job.batches(node.rows):
            for name, row in zip(names[start : start + len(batch)], batch):
                _write_row(group, name, row)
        for name, value in node.rows.attrs.items():
            inside, _, own = name.rpartition("/")
            for member, each in zip(names, attribute_by_row(value, len(names))):
                if each is not None:
                    group[f"{member}/{inside}"].attrs[own] = _attribute(own, each)
        mark: Json = {"members": names, "kind": node.key_column.kind, "order": _field_order(node.rows)}
        mark |= {"bytes": node.rows.nbytes, "fields": self._fields(group, node.named_members(), path)}
        return mark | self._type(node.rows, "item_type")

    def _array(self, parent: Any, key: str, array: Array, shape: Shape) -> None:
        dataset = parent.create_dataset(key, shape, _dtype(array.dtype))
        for start, block in self._job.blocks(array):
            write_flat(dataset, start, block.view(dataset.dtype))

    def _variable_length(self, parent: Any, key: str, column: Ragged) -> None:
        """Give HDF5 the rows' addresses in each batch, where h5py would need a Python object for each row."""
        assert isinstance(column.items, Dense)
        is_text = isinstance(column, Text) and _is_c_text(column)
        dtype = h5py.string_dtype() if is_text else h5py.vlen_dtype(column.items.dtype)
        dataset = parent.create_dataset(key, shape_of(column), dtype)
        for start, batch in self._job.batches(column):
            values, offsets = np.ascontiguousarray(batch.items), np.asarray(batch.offsets)
            if is_text:
                values = np.insert(values, offsets[1:], 0)
                rows = values.ctypes.data + offsets[:-1] + np.arange(len(batch))
            else:
                rows = np.empty(len(batch), _SEQUENCE)
                rows["length"] = np.diff(offsets)
                rows["address"] = values.ctypes.data + offsets[:-1] * values.itemsize
            write_flat(dataset, start, rows, h5py.h5t.py_create(dtype, logical=True))


def write_flat(dataset: Any, start: int, elements: NDArray[Any], memory_type: Any = None) -> None:
    """Write elements from a flat index on, whatever the dataset's shape."""
    if not len(elements):
        return
    space = dataset.id.get_space()
    if dataset.shape:
        space.select_none()
        for corner, edges in boxes(dataset.shape, start, start + len(elements)):
            space.select_hyperslab(corner, edges, op=h5py.h5s.SELECT_OR)
    dataset.id.write(h5py.h5s.create_simple(elements.shape), space, elements, memory_type)


def _dtype(dtype: np.dtype[Any]) -> Any:
    return h5py.opaque_dtype(dtype) if dtype.kind in "mM" else dtype


def _is_key(name: str) -> bool:
    return name not in ("", ".") and "/" not in name and _is_string(name)


def _is_string(text: str) -> bool:
    return "\0" not in text and text.encode(errors="replace").decode() == text


def _attribute(name: str, value: Any) -> Any:
    """Return an attribute's value for h5py, or None unless HDF5 would give the same one back."""
    if name in (MARK, "") or not _is_string(name):
        return None
    leaves = np.array(value, object).reshape(-1).tolist() if isinstance(value, list) else [value]
    types = set(map(type, leaves))
    if types == {str}:
        return np.array(value, h5py.string_dtype()) if all(map(_is_string, leaves)) else None
    if len(types) > 1 or not types <= {bool, int, float}:
        return None
    array = np.array(value)
    return array if array.dtype.kind in ("iu" if types == {int} else "bf") else None


def _has_short_vectors(column: Ragged) -> bool:
    """Whether the rows can be variable-length values: vectors of real numbers, none very long."""
    items = column.items
    if column.role or column.shapes is not None or not isinstance(items, Dense):
        return False
    if items.block.ndim != 1 or items.dtype.kind not in "iuf":
        return False
    step, most = 1 << 20, _MAX_ROW_BYTES // items.dtype.itemsize
    parts = (
        rows_of(column.offsets, at, min(at + step, len(column)) + 1) for at in range(0, len(column), step)
    )
    return all(np.diff(part).max() <= most for part in parts)


def _is_c_text(column: Text) -> bool:
    """Whether the rows can be HDF5's strings, which end at a NUL."""
    assert isinstance(column.items, Dense)
    return column.kind != "bytes" and all(block.all() for block in blocks(column.items.block))


def _has_plain_members(node: Keyed) -> bool:
    """Whether each row can be a dataset or group of its own, from which the same value is read back."""
    keys, rows = node.key_column, node.rows
    if rows is None or not (isinstance(keys, Text) and keys.kind in ("string", "symbol") and _is_plain(rows)):
        return False
    names = keys.decode_all()
    if not all(map(_is_key, names)) or len({*names, *node.named_members()}) < len(node):
        return False
    for name, value in rows.attrs.items():
        *inside, own = name.split("/")
        part: Column | None = rows
        for field in inside:
            part = part.fields.get(field) if isinstance(part, Table) else None
        values = attribute_by_row(value, len(rows))
        if part is None or any(each is not None and _attribute(own, each) is None for each in values):
            return False
    return True


def _is_plain(rows: Column) -> bool:
    match rows:
        case Dense():
            return not rows.meaning
        case Padded():
            return _is_plain(rows.padded)
        case Text():
            return rows.kind == "string" and _has_short_vectors(rows) and _is_c_text(rows)
        case Ragged(role=None, items=Dense()):
            return _is_plain(rows.items)
        case Table(role="group" | "struct"):
            is_small = 0 < len(rows.fields) < MANY_NAMES
            return is_small and all(_is_key(name) and _is_plain(each) for name, each in rows.fields.items())
    return False


def _field_order(rows: Column) -> list[Any]:
    fields = rows.fields if isinstance(rows, Table) else {}
    return [[name, _field_order(each)] for name, each in fields.items()]


def _write_row(group: Any, name: str, row: Any) -> None:
    if isinstance(row, Mapping):
        inner = group.create_group(name, track_order=True)
        for field, value in row.items():
            _write_row(inner, field, value)
    elif isinstance(row, str):
        group.create_dataset(name, data=row.encode(errors="surrogateescape"), dtype=h5py.string_dtype())
    else:
        group.create_dataset(name, data=np.asarray(row).view(_dtype(row.dtype)))
