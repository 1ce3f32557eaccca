"""A PyTorch Dataset that reads each batch with one call for each column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from reshape_store.columns import padded as padding
from reshape_store.columns import ragged, sparse
from reshape_store.columns.arrays import chosen
from reshape_store.columns.choices import Categorical
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.python import hashable_rows
from reshape_store.columns.records import Keyed, Table
from reshape_store.errors import Error
from reshape_store.extras import extra
from reshape_store.integrations.columns import aligned_columns, as_column
from reshape_store.integrations.warming import warm
from reshape_store.kernels.ranges import Ranges, offsets_of

with extra("torch", "a PyTorch dataset"):
    import torch
    from torch.utils.data._utils.collate import default_collate_fn_map

__all__ = ["Dataset"]


class RaggedBatch(NamedTuple):
    values: Any
    offsets: Any


class PaddedBatch(NamedTuple):
    values: Any
    lengths: Any


class SparseBatch(NamedTuple):
    values: Any
    offsets: Any
    indices: Any


@dataclass(frozen=True)
class _Collated:
    """A batch that needs no collating."""

    batch: Any


# The documented way to extend `default_collate`. With it, a DataLoader needs no `collate_fn`.
default_collate_fn_map[_Collated] = lambda items, *, collate_fn_map=None: items[0].batch


class Dataset(torch.utils.data.Dataset):  # type: ignore[misc]
    """A Dataset of one variable, or a dict of aligned ones. A list of variables is concatenated.

    In a batch, rows that may differ in length come as `(values, offsets)`, or with `padded` as
    `(values, lengths)`, filled with `fill`.
    """

    def __init__(self, columns: Any, *, padded: bool = False, fill: float = 0) -> None:
        self._is_named = isinstance(columns, Mapping) and not isinstance(columns, Keyed)
        named = dict(columns) if self._is_named else {"the variable": columns}
        listed = {
            name: list(each) if isinstance(each, list | tuple) else [each] for name, each in named.items()
        }
        if not listed or not all(listed.values()):
            raise Error("a Dataset needs at least one variable, and no empty list of them")
        first, *_ = listed
        for name, parts in listed.items():
            if len(parts) != len(listed[first]):
                raise Error(
                    f"{first} comes from {len(listed[first]):,} stores and {name} from {len(parts):,}; "
                    "each needs one variable from every store"
                )
        self._stores = [
            dict(zip(listed, aligned_columns(_labelled(listed, at)).values()))
            for at in range(len(listed[first]))
        ]
        self._starts = offsets_of(np.array([len(store[first]) for store in self._stores]))
        self._is_warm = False
        if padded and fill is None:
            raise Error("padded batches need a number as their fill")
        self._fill = fill if padded else None
        for name, parts in listed.items():
            self._check_batch_types(name, [as_column(part) for part in parts])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> Any:
        """Return one row, with no offsets and no padding."""
        row = int(chosen([index], len(self)).starts[0])
        at = int(np.searchsorted(self._starts, row, "right")) - 1
        rows = Ranges.span(row - int(self._starts[at]), row - int(self._starts[at]) + 1)
        return self._named({name: _row(_taken(column, rows)) for name, column in self._stores[at].items()})

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Read these rows as one batch, wrapped so that `default_collate` passes it on unchanged."""
        worker = torch.utils.data.get_worker_info()
        # An epoch reads every byte in the end, and row by row that is a round trip for each page.
        if not self._is_warm and (worker is None or worker.id == 0):
            self._is_warm = True
            warm(column for store in self._stores for column in store.values())
        taken = self._take(chosen(indices, len(self)))
        return [_Collated(self._named({name: _batch(rows, self._fill) for name, rows in taken.items()}))]

    def _named(self, values: dict[str, Any]) -> Any:
        return values if self._is_named else values["the variable"]

    def _take(self, rows: Ranges) -> dict[str, Column]:
        if len(self._stores) == 1 or not len(rows):
            return {name: _taken(column, rows) for name, column in self._stores[0].items()}
        store_of_row = np.searchsorted(self._starts, rows.starts, "right") - 1
        wanted = {
            at: Ranges.each(rows.starts[store_of_row == at] - self._starts[at])
            for at in np.unique(store_of_row).tolist()
        }
        order = Ranges.each(store_of_row.argsort(kind="stable").argsort())
        return {
            name: _joined([_taken(self._stores[at][name], own) for at, own in wanted.items()]).gather(order)
            for name in self._stores[0]
        }

    def _check_batch_types(self, name: str, parts: list[Column]) -> None:
        forms = [_batch_type(name, _taken(part, Ranges.span(0, 0))) for part in parts]
        for at, form in enumerate(forms):
            if form != forms[0]:
                raise Error(f"{name}[0] holds {forms[0]}, but {name}[{at}] holds {form}")
        try:
            _batch(_taken(parts[0], Ranges.span(0, 0)), self._fill)
        except Error as error:
            raise error.with_context(object=name) from None


def _labelled(listed: dict[str, list[Any]], at: int) -> dict[str, Any]:
    return {f"{name}[{at}]" if len(parts) > 1 else str(name): parts[at] for name, parts in listed.items()}


def _taken(column: Column, rows: Ranges) -> Column:
    return _as_csr(column.gather(rows))


def _as_csr(rows: Column) -> Column:
    """Convert vectors of vectors to the csr layout, whether they are stored dense, csr or padded."""
    match rows:
        case padding.Padded():
            rows = rows.as_ragged()
        case Dense() if rows.stacked:
            block = rows.block.reshape((len(rows) * rows.shape[1], *rows.shape[2:]))
            rows = ragged.Ragged(rows.offsets, Dense(block, meaning=rows.meaning))
        case Table():
            rows = Table({name: _as_csr(field) for name, field in rows.fields.items()}, len(rows))
    return rows


def _batch_type(name: str, rows: Column) -> str:
    """Describe the type of the rows, which all stores must share. Raise if tensors cannot hold them."""
    match rows:
        case Dense() if rows.dtype.kind in "biufc" and not rows.meaning:
            return f"{rows.dtype}" + (f" of shape {rows.shape[1:]}" if rows.shape[1:] else "")
        case ragged.Text():
            return f"text ({rows.kind})"
        case ragged.Ragged(shapes=None, items=Dense()):
            return f"rows of {_batch_type(name, rows.items)}"
        case sparse.Sparse():
            return f"sparse rows of {_batch_type(name, rows.data)}, {rows.shape[-1]:,} wide"
        case Categorical():
            return f"the categories {hashable_rows(rows.categories)}"
        case Table():
            fields = {key: _batch_type(f"{name}/{key}", each) for key, each in rows.fields.items()}
            return f"a table of {fields}"
    raise Error(
        f"{name} has no form as tensors: its layout is {rows.layout} ({rows.source_type or 'no type'})",
        hint="pass only columns of numbers, rows of numbers, categories or text",
    )


def _joined(parts: list[Any]) -> Column:
    """Concatenate columns of the same type."""
    first = parts[0]
    if len(parts) == 1:
        joined: Column = first
        return joined
    match first:
        case Dense():
            return Dense(np.concatenate([part.block for part in parts]))
        case Categorical():
            return first.evolve(codes=np.concatenate([part.codes for part in parts]))
        case Table():
            fields = {name: _joined([part.fields[name] for part in parts]) for name in first.fields}
            return Table(fields, sum(map(len, parts)))
        case sparse.Sparse():
            indptr = offsets_of(np.concatenate([np.diff(part.indptr) for part in parts]))
            indices, data = _joined([part.indices for part in parts]), _joined([part.data for part in parts])
            return sparse.Sparse(indptr, indices, data, (len(indptr) - 1, first.shape[-1]))
    assert isinstance(first, ragged.Ragged)
    offsets = offsets_of(np.concatenate([part.lengths for part in parts]))
    return first.evolve(offsets=offsets, items=_joined([part.items for part in parts]))


def _batch(rows: Column, fill: float | None) -> Any:
    match rows:
        case ragged.Text():
            return list(rows)
        case ragged.Ragged() if fill is None:
            return RaggedBatch(_tensor(rows.values), _tensor(rows.offsets))
        case ragged.Ragged():
            lengths = rows.lengths
            return PaddedBatch(
                _tensor(padding.pad(rows, (int(lengths.max(initial=0)),), fill)), _tensor(lengths)
            )
        case sparse.Sparse():
            return SparseBatch(_tensor(rows.data), _tensor(rows.indptr), _tensor(rows.indices, np.int64))
        case Categorical():
            return _tensor(rows.codes, np.int64)
        case Table():
            return {name: _batch(field, fill) for name, field in rows.fields.items()}
    return _tensor(rows)


def _row(rows: Column) -> Any:
    if isinstance(rows, Table):
        return {name: _row(field) for name, field in rows.fields.items()}
    batch = _batch(rows, None)
    if isinstance(batch, SparseBatch):
        return batch
    return batch.values if isinstance(batch, RaggedBatch) else batch[0]


def _tensor(values: Any, dtype: Any = None) -> Any:
    """Copy values into a tensor, since PyTorch has no read-only tensors."""
    return torch.from_numpy(np.array(values, dtype, order="C"))
