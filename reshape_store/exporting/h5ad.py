"""Write a store as an h5ad file, in the encodings of anndata's on-disk format."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Array, Shape, blocks
from reshape_store.columns.choices import Categorical, Nullable, without_mask
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Text, text_column
from reshape_store.columns.records import INDEX, Keyed, Names, Record, Table
from reshape_store.columns.sparse import Sparse
from reshape_store.exporting.hdf5 import write_flat
from reshape_store.exporting.hdf5_file import new_file
from reshape_store.exporting.job import CannotHoldError, Job, naming, without_link, without_references
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.reshaping import shape_of

_MEMBERS = ("X", "obs", "var", "uns", "obsm", "varm", "obsp", "varp", "layers", "raw")
# The encodings that are not at version 0.1.0.
_SECOND_VERSION = (
    "array",
    "string-array",
    "rec-array",
    "string",
    "numeric-scalar",
    "dataframe",
    "categorical",
)
_NULLABLE = {"b": "nullable-boolean", "i": "nullable-integer", "u": "nullable-integer"}
_NULLABLE_TEXT = "nullable-string-array"

# For each nullable encoding, the type and encoding of its values if none is present to tell them.
_BLANKS = {
    "nullable-boolean": (bool, "array"),
    "nullable-integer": (np.int64, "array"),
    _NULLABLE_TEXT: (h5py.string_dtype(), "string-array"),
}


def write_h5ad(tree: Record | Keyed, path: Path, job: Job) -> None:
    if others := [name for name in tree if name not in _MEMBERS]:
        with naming((str(others[0]),)):
            raise CannotHoldError(f"a variable that is none of {', '.join(_MEMBERS)}")
    if not {"obs", "var"} <= set(tree):
        with naming(()):
            raise CannotHoldError("a store without the tables obs and var")
    with new_file(path) as file:
        _mark(file, _Writer(job).members(file, tree, (), ()))


class _Writer:
    """Each method that writes an element returns the name of its encoding."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def members(self, group: Any, node: Record | Keyed, path: Names, ancestors: tuple[Node, ...]) -> str:
        for name, member in _members(node).items():
            self._element(group, name, member, (*path, str(name)), (*ancestors, node))
        if not path or node.source_type == "AnnData":
            return "anndata"
        return "raw" if path == ("raw",) else "dict"

    def _element(
        self, parent: Any, key: str, node: Node, path: Names, ancestors: tuple[Node, ...] = ()
    ) -> None:
        with naming(path):
            _check_key(key)
            node = without_link(node, ancestors)
            if isinstance(node, Record | Keyed):
                encoding = self.members(parent.create_group(key), node, path, ancestors)
            else:
                assert isinstance(node, Column)
                encoding = self._column(parent, key, without_references(node), path)
            _mark(parent[key], encoding)

    def _column(self, parent: Any, key: str, column: Column, path: Names) -> str:
        is_single = column.source_shape == ()
        slots = without_mask(column)
        match column:
            case Nullable() if is_single and column.mask[0]:
                parent.create_dataset(key, data=h5py.Empty("f4"))
                return "null"
            case Sparse():
                group = parent.create_group(key)
                group.attrs["shape"] = column.array_shape()
                for name, part in column.children().items():
                    array = part.block if isinstance(part, Dense) else part
                    assert not isinstance(array, Node)
                    self._array(group, name, array, array.shape)
                return "csr_matrix"
            case Table() if column.role == "frame" or path[-1:] in (("obs",), ("var",)):
                return self._frame(parent.create_group(key), column, path)
            case Table():
                self._batches(parent, key, column, _structured)
                return "rec-array"
            case _ if isinstance(slots, Categorical):
                group = parent.create_group(key)
                group.attrs["ordered"] = slots.ordered
                self._element(group, "categories", slots.categories, path)
                self._batches(group, "codes", column, _codes)
                _mark(group["codes"], "array")
                return "categorical"
            case Nullable():
                return self._nullable(parent.create_group(key), column, slots, path)
            case _ if column.source_type in _BLANKS:  # No value is missing.
                return self._nullable(parent.create_group(key), column, slots, path)
            case Text():
                self._batches(parent, key, column, _elements)
                return "string" if is_single else "string-array"
            case Dense() if _is_numbers(column):
                self._array(parent, key, column.block, (*shape_of(column), *column.shape[1:]))
                return "numeric-scalar" if is_single else "array"
        raise CannotHoldError("times, rows of different lengths or values of several types")

    def _frame(self, group: Any, table: Table, path: Names) -> str:
        columns = dict(table.fields)
        marked = next((name for name, each in columns.items() if _names_rows(each)), None)
        if marked is None:
            # Every source gives a pandas index with no name as a first column `index`.
            has_names = next(iter(columns), None) == "index" and isinstance(columns["index"], Text)
            key, index = INDEX, columns.pop("index") if has_names else None
        else:
            key, index = str(columns[marked].attrs[INDEX]), columns.pop(marked)
        group.attrs[INDEX] = key
        group.attrs["column-order"] = np.array(list(columns), h5py.string_dtype())
        for name, column in columns.items():
            self._element(group, name, column, (*path, name))
        if index is not None and key not in columns:
            self._element(group, key, index, path)
        elif key not in columns:  # anndata names the rows by their numbers.
            numbers = group.create_dataset(key, (len(table),), h5py.string_dtype())
            for start in range(0, len(table), step := self._job.budget.batch // 128):
                stop = min(start + step, len(table))
                numbers[start:stop] = list(map(str, range(start, stop)))
            _mark(numbers, "string-array")
        return "dataframe"

    def _nullable(self, group: Any, column: Column, slots: Column, path: Names) -> str:
        encoding = _NULLABLE.get(slots.dtype.kind) if isinstance(slots, Dense) else None
        if isinstance(slots, Table) and column.source_type in _BLANKS:  # Every value is missing.
            encoding = column.source_type
            dtype, kind = _BLANKS[encoding]
            _mark(group.create_dataset("values", shape_of(column), dtype), kind)
        elif encoding or isinstance(slots, Text):
            self._element(
                group, "values", slots.evolve(source_shape=column.source_shape, source_type=""), path
            )
        else:
            raise CannotHoldError("missing values among anything but integers, booleans, text or categories")
        self._batches(group, "mask", column, _is_missing)
        _mark(group["mask"], "array")
        return encoding or _NULLABLE_TEXT

    def _array(self, parent: Any, key: str, array: Array, shape: Shape) -> None:
        dataset = parent.create_dataset(key, shape, array.dtype)
        for start, block in self._job.blocks(array):
            write_flat(dataset, start, block)

    def _batches(self, parent: Any, key: str, column: Column, convert: Callable[[Any], NDArray[Any]]) -> None:
        dtype = convert(column.evolve(source_shape=None).slice_rows(0, 0)).dtype
        dataset = parent.create_dataset(key, shape_of(column), dtype)
        for start, batch in self._job.batches(column):
            write_flat(dataset, start, convert(batch))


def _mark(element: Any, encoding: str) -> None:
    version = "0.2.0" if encoding in _SECOND_VERSION else "0.1.0"
    element.attrs.update({"encoding-type": encoding, "encoding-version": version})


def _check_key(key: Any) -> None:
    if not isinstance(key, str) or key in ("", ".") or "/" in key or "\0" in key:
        raise CannotHoldError("this name")


def _members(node: Record | Keyed) -> dict[Any, Node]:
    if isinstance(node, Record):
        return dict(node.fields)
    if node.rows is None:
        raise CannotHoldError("a set")
    return {key: _as_node(node.rows, row) for key, row in node.row_by_key.items()} | dict(
        node.named_members()
    )


def _as_node(rows: Column, row: int) -> Node:
    """One member of a keyed node."""
    if isinstance(rows, Table):
        return Record({name: _as_node(each, row) for name, each in rows.fields.items()})
    value = rows.row(row)
    if isinstance(value, Node):
        return value
    if isinstance(value, str):
        return text_column([value]).evolve(source_shape=())
    if isinstance(value, np.ndarray) and value.ndim and not value.dtype.hasobject:
        return Dense(value)
    return rows.gather(Ranges.each(np.array([row]))).evolve(source_shape=())


def _names_rows(column: Column) -> bool:
    """Whether a column is marked as the index, and has a name for every row."""
    if INDEX not in column.attrs:
        return False
    return not isinstance(column, Nullable) or not any(each.any() for each in blocks(column.mask))


def _is_numbers(column: Dense) -> bool:
    return column.dtype.kind in "biufc" and not column.meaning


def _elements(batch: Column) -> NDArray[Any]:
    if isinstance(batch, Dense) and _is_numbers(batch):
        return np.asarray(batch)
    if not isinstance(batch, Text):
        raise CannotHoldError("a table with fields other than numbers and text, unless it is a data frame")
    if not np.asarray(batch.items).all():
        raise CannotHoldError("text with a NUL in it")
    return np.array(batch.evolve(kind="bytes").decode_all(), h5py.string_dtype())


def _structured(batch: Table) -> NDArray[Any]:
    fields = {name: _elements(each) for name, each in batch.fields.items()}
    found = np.empty(len(batch), [(name, each.dtype, each.shape[1:]) for name, each in fields.items()])
    for name, each in fields.items():
        found[name] = each
    return found


def _is_missing(batch: Column) -> NDArray[np.bool_]:
    return np.asarray(batch.mask) != 0 if isinstance(batch, Nullable) else np.zeros(len(batch), bool)


def _codes(batch: Nullable | Categorical) -> NDArray[Any]:
    slots = without_mask(batch)
    assert isinstance(slots, Categorical)
    codes = np.asarray(slots.codes).astype(np.min_scalar_type(-max(1, len(slots.categories))))
    codes[_is_missing(batch)] = -1
    return codes
