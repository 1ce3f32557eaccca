"""Write a store's arrays as a NumPy archive that needs no pickle."""

import zipfile
from pathlib import Path

import numpy as np

from reshape_store.columns.arrays import Array, Shape
from reshape_store.columns.choices import Categorical, Nullable
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Text
from reshape_store.columns.records import Keyed, Names, Record, Table
from reshape_store.columns.sparse import Sparse
from reshape_store.exporting.job import CannotHoldError, Job, naming, without_link, without_references
from reshape_store.sources.reshaping import shape_of


def write_npz(tree: Record | Keyed, path: Path, job: Job) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        _Writer(archive, job).node((), tree.evolve(objects={}, identity=None), ())


class _Writer:
    def __init__(self, archive: zipfile.ZipFile, job: Job) -> None:
        self._archive = archive
        self._job = job

    def node(self, path: Names, node: Node, ancestors: tuple[Node, ...]) -> None:
        with naming(path):
            node = without_link(node, ancestors)
            if isinstance(node, Column):
                self._column(path, without_references(node))
                return
            if path and not node.children():
                self._job.warnings.append(f"{'/'.join(path)} is left out, since it has no members")
            self._children(path, node, (*ancestors, node))

    def _children(self, path: Names, node: Node, ancestors: tuple[Node, ...] = ()) -> None:
        for name, child in node.children().items():
            if isinstance(child, Node):
                self.node((*path, name), child, ancestors)
            else:
                self._array((*path, name), child, child.shape)

    def _column(self, path: Names, column: Column) -> None:
        shape = column.source_shape
        match column:
            case Dense(meaning="int128" | "uint128"):
                raise CannotHoldError("integers of 128 bits")
            case Dense():
                return self._array(path, column.block, (*shape_of(column), *column.shape[1:]))
            case Text(source_shape=()) if isinstance(text := column.row(0), str) and not text.endswith("\0"):
                return self._array(path, np.array([text]), ())
            case Padded():
                column = column.as_ragged()
            case Sparse():
                self._array((*path, "shape"), np.array(column.array_shape()), (2,))
            case Categorical(ordered=True):
                self._array((*path, "ordered"), np.array([True]), ())
            case Nullable(slots=Table() as slots) if not slots.fields:
                return self._array((*path, "mask"), column.mask, shape_of(column))
            case Table() if not column.fields:
                self._job.warnings.append(f"{'/'.join(path)} is left out, since it has no fields")
            case Table() if shape is not None:
                fields = {name: each.evolve(source_shape=shape) for name, each in column.fields.items()}
                column, shape = column.evolve(fields=fields), None
        if shape:
            self._array((*path, "shape"), np.array(shape), (len(shape),))
        return self._children(path, column)

    def _array(self, path: Names, array: Array, shape: Shape) -> None:
        name = f"{'/'.join(path)}.npy"
        with naming(path):
            if name in self._archive.NameToInfo:
                raise CannotHoldError("two arrays with one path")
            if "\0" in name or name.encode(errors="replace").decode() != name or len(name) > 16_000:
                raise CannotHoldError("this name")
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": tuple(map(int, shape))}
        with self._archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)  # type: ignore[no-untyped-call,unused-ignore]
            for _, block in self._job.blocks(array):
                member.write(block.view(np.uint8).data)
