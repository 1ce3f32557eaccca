"""Decide whether new rows have the type of a column's earlier rows, and name both in an error."""

import numpy as np

from reshape_store.columns.choices import Categorical
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text, row_rank, text_column
from reshape_store.columns.records import Table
from reshape_store.columns.references import Reference
from reshape_store.columns.source_type import SourceType, zone_in
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import mixed

# The roles of tables whose rows are nothing but named values.
_PLAIN_ROLES = {"frame", "struct", "dict", "symbol_dict"}


def has_same_structure(ours: Column, theirs: Column, *, any_role: bool) -> bool:
    """Whether one builder can take both. Their items and fields have builders of their own."""
    match ours, theirs:
        case Dense(), Dense():
            numbers = [(each.dtype, each.shape[1:], each.stacked, each.meaning) for each in (ours, theirs)]
            return numbers[0] == numbers[1]
        case (Text(), _) | (_, Text()):
            return getattr(ours, "kind", None) == getattr(theirs, "kind", None)
        case Ragged(), Ragged():
            return (ours.role, row_rank(ours)) == (theirs.role, row_rank(theirs))
        case Table(), Table():
            is_alike = ours.role == theirs.role or (any_role and {ours.role, theirs.role} <= _PLAIN_ROLES)
            return is_alike and ours.fields.keys() == theirs.fields.keys()
        case Categorical(), Categorical():
            return ours.ordered == theirs.ordered
        case Reference(), Reference():
            return True
        case Sparse(), Sparse():
            return len(ours.shape) == len(theirs.shape)
    return False


def conformed(batch: Column, earlier: Column, *, is_index: bool) -> Column:
    """A batch in the form of the earlier rows, where a source may choose between two forms of one type."""
    match batch, earlier:
        case Dense(), Dense() if is_index and batch.dtype != earlier.dtype:
            indices = np.asarray(batch.block)
            if np.array_equal(cast := indices.astype(earlier.dtype), indices):
                return batch.evolve(block=cast, source_type="")
        case Table(role="dict"), Ragged(role="dict"):
            count, width = len(batch), len(batch.fields)
            parts = [(np.arange(count) * width + at, each) for at, each in enumerate(batch.fields.values())]
            entries = {"keys": text_column(list(batch.fields) * count), "values": mixed(count * width, parts)}
            offsets = np.arange(count + 1) * width
            return Ragged(offsets, Table(entries, count * width), role="dict", source_type=batch.source_type)
    return batch


def names_agree(ours: str, theirs: str, *, exactly: bool) -> bool:
    """Whether two names of types allow one column. An empty name is unknown, and agrees with any.

    Julia's types and time zones always count. Others, such as `list` and `ndarray`, count only `exactly`.
    """
    if isinstance(ours, SourceType) and isinstance(theirs, SourceType):
        elements = {ours.element, theirs.element} - {None}
        return (ours.declared, ours.uplo) == (theirs.declared, theirs.uplo) and len(elements) < 2
    if zone_in(ours) or zone_in(theirs):
        return ours == theirs
    return not (exactly and ours and theirs) or ours == theirs


def element_type(container: str) -> str:
    """The type of the elements of a node that is also their container, or "" if that was not kept."""
    if not isinstance(container, SourceType):
        return container if zone_in(container) else ""
    if container.element is not None:
        return container.element
    if (container.module, container.name) != ("Core", "Array") or not container.parameters:
        return ""
    declared = container.declared.definition.parameters[0]
    return declared if declared.definition.kind == "type" and declared.name != "Any" else ""


def container_type(stacked: str) -> str:
    """The type of a node that is also its elements, without what it says about those."""
    if not isinstance(stacked, SourceType):
        return "" if zone_in(stacked) else stacked
    return stacked.declared.refined(uplo=stacked.uplo) if stacked.uplo else stacked.declared


def own_rank(numbers: Dense) -> int:
    """The number of axes after the first that belong to the array itself, and not to its elements."""
    return len(numbers.array_shape()) - 1 - sum(numbers.stacked)


def describe_rows(column: Column) -> str:
    """The type of a column's rows, for a message."""
    match column:
        case Dense() if column.has_array_rows:
            text = f"{column.dtype} arrays of the shape {column.array_shape()[1:]}"
        case Dense():
            text = str(column.meaning or column.dtype)
        case Text():
            text = "text" if column.kind == "string" else column.kind
        case Ragged():
            text = f"{column.role}s" if column.role else f"{row_rank(column)}-d arrays"
        case Padded():
            text = f"padded {column.dtype} arrays"
        case Table():
            text = f"rows with the fields {', '.join(column.fields)}"
        case Categorical():
            text = "ordered categories" if column.ordered else "categories"
        case _:
            text = f"{column.layout} rows"
    name = column.source_type
    if isinstance(name, SourceType) and name.uplo:
        return f"{text} ({name}, uplo {name.uplo})"
    return f"{text} ({name})" if name and name != text else text
