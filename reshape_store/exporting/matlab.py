"""Write a store as a MAT file of v7.3. Arrays keep their bytes, so MATLAB sees their dimensions reversed."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from reshape_store.columns.arrays import Array, LazyArray, Shape
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text, unstacked
from reshape_store.columns.records import Keyed, Names, Record, Row, Table
from reshape_store.columns.sparse import Sparse
from reshape_store.exporting.hdf5 import write_flat
from reshape_store.exporting.hdf5_file import new_file
from reshape_store.exporting.job import CannotHoldError, Job, naming, without_link, without_references
from reshape_store.sources.reshaping import shape_of

# The text, the offset of the subsystem's data, the version and the byte order.
_HEADER = (
    b"MATLAB 7.3 MAT-file, Created by: reshape-store HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\0\2IM"
)
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,62}")
_CLASSES = {"float64": "double", "float32": "single", "bool": "logical"}


def write_mat(tree: Record | Keyed, path: Path, job: Job) -> None:
    with new_file(path, oldest=h5py.h5f.LIBVER_EARLIEST, user_block=512) as file:
        _Writer(file, job).members(file, tree, (), ())
    with path.open("r+b") as stream:
        stream.write(_HEADER)


class _Writer:
    def __init__(self, file: Any, job: Job) -> None:
        self._file = file
        self._job = job
        self._numbers = itertools.count()

    def members(
        self, group: Any, node: Record | Keyed, path: Names, ancestors: tuple[Node, ...]
    ) -> list[str]:
        """Write the members of a record or keyed node into a group, and return their names."""
        names = []
        if isinstance(node, Keyed):
            assert node.rows is not None
            with naming(path):
                rows = self._rows(self._prepared(node.rows, path))
                for name, row in zip(node.key_column, rows):
                    names.append(_checked(name))
                    self._value(group, name, row, path)
        for name, member in node.named_members().items():
            with naming(inner := (*path, name)):
                names.append(_checked(name))
                self._node(group, name, member, inner, (*ancestors, node))
        return names

    def _node(self, parent: Any, key: str, node: Node, path: Names, ancestors: tuple[Node, ...]) -> None:
        node = without_link(node, ancestors)
        if isinstance(node, Column):
            self._value(parent, key, self._prepared(node, path), path)
        elif isinstance(node, Keyed) and node.rows is None:
            self._value(parent, key, self._prepared(node.key_column, path), path)
        elif isinstance(node, Record) and node.role == "tuple":
            cell = _cell(parent, key, (len(node), 1))
            for at, member in enumerate(node.fields.values()):
                self._node(self._refs, name := self._new_name(), member, path, (*ancestors, node))
                cell[at, 0] = self._refs[name].ref
        else:
            assert isinstance(node, Record | Keyed)
            group = _new_struct(parent, key, node)
            _mark_struct(group, self.members(group, node, path, ancestors))

    def _prepared(self, column: Column, path: Names) -> Column:
        """Return a column whose rows are what MATLAB is to hold, or raise if it cannot hold them."""
        match column := without_references(column):
            case Padded():
                return self._prepared(column.as_ragged().evolve(source_shape=column.source_shape), path)
            case Dense(meaning="int128" | "uint128") | Ragged(items=Dense(meaning="int128" | "uint128")):
                raise CannotHoldError("integers of 128 bits")
            case Text(kind="bigint" | "bigfloat"):
                raise CannotHoldError("numbers of arbitrary precision")
            case Ragged(items=Dense() as items) if items.block.ndim > 1 + sum(items.stacked):
                return column  # The rows are matrices, whose trailing dimensions are those of the items.
            case Dense() if column.stacked:
                outer = column.shape[: -sum(column.stacked)]
                block = column.block.reshape((math.prod(outer), *column.shape[len(outer) :]))
                rows = unstacked(Dense(block, column.stacked))
                return self._prepared(
                    rows.evolve(source_shape=outer if outer[1:] else column.source_shape), path
                )
            case Ragged():
                return column.evolve(items=self._prepared(column.items, path))
            case Table(role="sparse"):
                return column
            case Table():
                return column.evolve(fields={k: self._prepared(v, path) for k, v in column.fields.items()})
            case Nullable():
                return column.evolve(slots=self._prepared(column.slots, path))
            case Union():
                return column.evolve(variants=tuple(self._prepared(each, path) for each in column.variants))
            case Categorical():
                self._job.warnings.append(f"{'/'.join(path)}: its list of categories is left out")
                return column.evolve(categories=self._prepared(column.categories, path))
        return column

    def _rows(self, column: Column) -> Iterable[Any]:
        for _, batch in self._job.batches(column):
            yield from map(batch.row, range(len(batch)))

    def _value(self, parent: Any, key: str, value: Any, path: Names) -> None:
        """Write a prepared column, or one row of one."""
        match value.flattened() if isinstance(value, Column) else value:
            case None:
                raise CannotHoldError("a missing value")
            case str():
                units = np.frombuffer(_utf16(value), "<u2")
                self._array(parent, key, units, (len(units), min(1, len(units))), "char")
            case bytes():
                self._array(parent, key, np.frombuffer(value, np.uint8), (len(value), 1))
            case np.ndarray() | np.generic():
                self._array(parent, key, np.asarray(value).reshape(-1), value.shape)
            case tuple():
                self._fill(_cell(parent, key, (len(value), 1)), value, path)
            case Row():
                self._struct(parent, key, value, path)
            case Keyed():
                self._node(parent, key, value, path, ())
            case Column() as column:
                self._column(parent, key, column, path)
            case _:
                raise CannotHoldError(f"a value of the type {type(value).__name__}")

    def _column(self, parent: Any, key: str, column: Column, path: Names) -> None:
        shape = shape_of(column)
        # MATLAB's cell and struct arrays are most often rows.
        dims = shape if len(shape) > 1 else (len(column), 1)
        match column:
            case Dense():
                self._array(parent, key, column.block, (*shape, *column.shape[1:]))
            case Sparse():
                self._sparse(parent.create_group(key), column)
            case _ if not shape:
                self._value(parent, key, column.row(0), path)
            case Table(role="frame"):
                self._struct(parent, key, column.fields, path)
            case Table(role="struct" | "group" | "dict" | "symbol_dict") if column.fields:
                names = list(map(_checked, column.fields))
                if not len(column):
                    _mark_struct(_empty(parent, key, dims, "struct"), names)
                    return
                _mark_struct(group := parent.create_group(key, track_order=True), names)
                for name, field in column.fields.items():
                    self._fill(group.create_dataset(name, dims, h5py.ref_dtype), self._rows(field), path)
            case _:
                self._fill(_cell(parent, key, dims), self._rows(column), path)

    def _struct(self, parent: Any, key: str, fields: Mapping[str, Any], path: Names) -> None:
        _mark_struct(group := _new_struct(parent, key, fields), list(map(_checked, fields)))
        for name, value in fields.items():
            self._value(group, name, value, path)

    @property
    def _refs(self) -> Any:
        return self._file.require_group("#refs#")

    def _new_name(self) -> str:
        return f"{next(self._numbers):x}"

    def _fill(self, dataset: Any, values: Iterable[Any], path: Names) -> None:
        """Write each value as an object of its own, and the references to them into the dataset."""
        remaining, start, refs = iter(values), 0, self._refs
        while True:
            found = []
            for value in itertools.islice(remaining, 4096):
                self._value(refs, name := self._new_name(), value, path)
                found.append(refs[name].ref)
            if not found:
                return
            write_flat(dataset, start, np.array(found, h5py.ref_dtype))
            start += len(found)

    def _array(self, parent: Any, key: str, array: Array, shape: Shape, name: str = "") -> None:
        name, dims = name or _class(array.dtype), (1,) * (2 - len(shape)) + shape
        if not array.size:
            _empty(parent, key, dims, name)
            return
        dataset = parent.create_dataset(key, dims, dtype := _stored_dtype(array.dtype))
        dataset.attrs["MATLAB_class"] = np.bytes_(name)
        if name in ("logical", "char"):
            dataset.attrs["MATLAB_int_decode"] = np.int32(array.dtype.itemsize)
        if isinstance(array, LazyArray):
            for start, block in self._job.blocks(array):
                write_flat(dataset, start, block.view(dtype))
        else:
            write_flat(dataset, 0, np.ascontiguousarray(array).reshape(-1).view(dtype))

    def _sparse(self, group: Any, matrix: Sparse) -> None:
        """Write a sparse matrix. With the dimensions reversed, its rows are MATLAB's compressed columns."""
        if not (isinstance(matrix.data, Dense) and isinstance(matrix.indices, Dense)) or matrix.data.meaning:
            raise CannotHoldError("a sparse array of anything but plain numbers")
        _class(matrix.data.dtype)
        is_logical, count = matrix.data.dtype.kind == "b", len(matrix.data)
        group.attrs["MATLAB_class"] = np.bytes_("logical" if is_logical else "double")
        group.attrs["MATLAB_sparse"] = np.uint64(matrix.shape[-1])
        if is_logical:
            group.attrs["MATLAB_int_decode"] = np.int32(1)
        starts, done = group.create_dataset("jc", (len(matrix) + 1,), np.uint64), 0
        if not count:
            starts[...] = 0
            return
        dtype = _stored_dtype(_sparse_values(np.empty(0, matrix.data.dtype)).dtype)
        # They are chunked so that they can shrink.
        data, indices = (
            group.create_dataset(key, (count,), each, chunks=(min(count, 1 << 16),))
            for key, each in (("data", dtype), ("ir", np.uint64))
        )
        for start, batch in self._job.batches(matrix):
            rows = batch.to_scipy()
            # MATLAB needs the indices of a column sorted, and each at most once.
            rows.sum_duplicates()
            write_flat(starts, start, rows.indptr.astype(np.uint64) + done)
            write_flat(indices, done, rows.indices.astype(np.uint64))
            write_flat(data, done, _sparse_values(rows.data).view(dtype))
            done += rows.nnz
        data.resize((done,))
        indices.resize((done,))


def _stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "c":
        return np.dtype([(part, f"f{dtype.itemsize // 2}") for part in ("real", "imag")])
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def _sparse_values(values: Any) -> Any:
    """Convert values to doubles or logicals, which are all that MATLAB's sparse matrices hold."""
    if values.dtype.kind == "b":
        return values
    wide = values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)
    if values.dtype.kind in "iu" and (abs(wide) >= 2**53).any():
        raise CannotHoldError("a sparse array of integers that are too large for doubles")
    return wide


def _utf16(text: str) -> bytes:
    try:
        return text.encode("utf-16-le")
    except UnicodeError:
        raise CannotHoldError("text that is not valid UTF-8") from None


def _class(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "mM":
        raise CannotHoldError("dates, times or durations")
    if dtype == np.float16:
        raise CannotHoldError("floats of 16 bits")
    name = np.empty(0, dtype).real.dtype.name
    return _CLASSES.get(name, name)


def _checked(name: Any) -> str:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise CannotHoldError(f"the name or key {name!r}, which is not a MATLAB identifier")
    return name


def _empty(parent: Any, key: str, dims: Shape, name: str) -> Any:
    """Write an empty array, which stores its size in place of its data."""
    dataset = parent.create_dataset(key, data=np.array(dims[::-1], np.uint64))
    dataset.attrs.update({"MATLAB_class": np.bytes_(name), "MATLAB_empty": np.uint8(1)})
    return dataset


def _cell(parent: Any, key: str, dims: Shape) -> Any:
    if not math.prod(dims):
        return _empty(parent, key, dims, "cell")
    dataset = parent.create_dataset(key, dims, h5py.ref_dtype)
    dataset.attrs["MATLAB_class"] = np.bytes_("cell")
    return dataset


def _new_struct(parent: Any, key: str, fields: Mapping[Any, Any]) -> Any:
    """Create a struct, which is marked as empty if it has no fields. Tracking the order lets many fit."""
    return parent.create_group(key, track_order=True) if fields else _empty(parent, key, (1, 1), "struct")


def _mark_struct(target: Any, names: list[str]) -> None:
    target.attrs["MATLAB_class"] = np.bytes_("struct")
    fields = np.empty(len(names), object)
    for at, name in enumerate(names):
        fields[at] = np.frombuffer(name.encode(), "S1")
    if names:
        target.attrs.create("MATLAB_fields", fields, dtype=h5py.vlen_dtype("S1"))
