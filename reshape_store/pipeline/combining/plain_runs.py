"""Make one part of many plain JLD2 files, with the types that the decoder found in a file like them."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.kernels.ranges import offsets_of
from reshape_store.pipeline.combining.comparing import compare_files
from reshape_store.pipeline.combining.parts import Part
from reshape_store.pipeline.combining.records import FileRecord, Key
from reshape_store.pipeline.comparison import MismatchError, require
from reshape_store.sources.jld2.plain import PlainFile, Value


def part_like(example: Part, files: Sequence[tuple[FileRecord, PlainFile]]) -> Part:
    """Make a part of plain files. `example` is what the decoder made of a file with their signature."""
    columns: dict[Key, Column] = {
        (name,): _column_like(example.columns[name,], [file.values[name] for _, file in files])
        for name in files[0][1].values
    }
    return Part([record for record, _ in files], columns, concat=False)


def can_be_example(decoded: Part, file: PlainFile) -> bool:
    """Whether `part_like` gives for this file exactly what the decoder did."""
    try:
        require(list(decoded.columns) == [(name,) for name in file.values], "the names of its variables")
        compare_files(part_like(decoded, [(decoded.records[0], file)]), 0, decoded, 0)
    except MismatchError:
        return False
    return True


def _column_like(example: Column, values: list[Value]) -> Column:
    data = b"".join(each.data for each in values)

    def numbers(like: Column) -> Dense:
        if not isinstance(like, Dense) or like.block.ndim > 1 or len(data) % like.dtype.itemsize:
            raise MismatchError("a row's type")
        block = np.frombuffer(data, np.uint8) != 0 if like.dtype == bool else np.frombuffer(data, like.dtype)
        return like.evolve(block=block)

    if not isinstance(example, Ragged):
        return numbers(example)
    if isinstance(example, Text):
        lengths = np.array([len(each.data) for each in values], np.int64)
        return example.evolve(offsets=offsets_of(lengths), items=numbers(example.items))
    shapes, rows = np.array([each.shape for each in values], np.int64), example.items
    if isinstance(rows, Ragged):
        lengths = np.fromiter(chain.from_iterable(each.lengths for each in values), np.int64)
        rows = rows.evolve(offsets=offsets_of(lengths), items=numbers(rows.items))
    else:
        rows = numbers(rows)
    offsets = offsets_of(shapes.prod(axis=1))
    return example.evolve(offsets=offsets, items=rows, shapes=shapes if shapes.shape[1] > 1 else None)
