"""Give DuckDB what Arrow's stream interface cannot: a choice of columns, and the order of categories."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from reshape_store.columns.column import Column
from reshape_store.columns.records import Table
from reshape_store.extras import extra
from reshape_store.integrations.arrow import is_table, pa
from reshape_store.integrations.arrow_stream import (
    empty_batch,
    record_batches,
    stream_column,
    warn_of_lost_order,
)

with extra("duckdb", "rs.to_duckdb"):
    import duckdb
    from pyarrow.dataset import Dataset


def to_duckdb(variable: Any, connection: Any = None) -> Any:
    """Return a table or column as a DuckDB relation, on `connection` or on DuckDB's default one.

    Each query reads only the columns that it uses, a batch at a time. Ordered categories of text are enums.
    A variable that is not a table becomes the one column `values`.
    """
    dataset = _Dataset(stream_column(variable))
    relation = (duckdb if connection is None else connection).from_arrow(dataset)
    columns = zip(relation.columns, dataset.empty.columns, relation.types)
    return relation.project(
        ", ".join(
            f"CAST({_quoted(name)} AS {_sql_type(name, array, found)}) AS {_quoted(name)}"
            for name, array, found in columns
        )
    )


class _Dataset(Dataset):  # type: ignore[misc]
    """DuckDB asks a pyarrow dataset, and nothing else that is lazy, for some of its columns.

    It uses only `schema` and `scanner`. The base class is never initialized, so users must not get one.
    """

    def __init__(self, column: Column) -> None:
        self._column = column
        self.empty = empty_batch(column)

    @property
    def schema(self) -> Any:
        return self.empty.schema

    def scanner(self, columns: list[str] | None = None, filter: Any = None) -> Any:
        names = self.schema.names if columns is None else columns
        schema = pa.schema(map(self.schema.field, names))
        reader = pa.RecordBatchReader.from_batches(schema, self._batches(names, filter))
        # pyarrow's own scanner would read ahead of a slow query without bound.
        return SimpleNamespace(to_reader=lambda: reader)

    def _batches(self, names: list[str], condition: Any) -> Iterator[Any]:
        column = self._column
        if is_table(column):
            assert isinstance(column, Table)
            used = [name for name in column.fields if name in names or self._is_used(name, condition)]
            column = column.with_fields(used or [min(column.fields, key=lambda name: column[name].nbytes)])
        for batch in record_batches(column):
            table = pa.Table.from_batches([batch])
            yield from (table if condition is None else table.filter(condition)).select(names).to_batches()

    def _is_used(self, name: str, condition: Any) -> bool:
        """Whether a pyarrow expression refers to a column. It has no method that tells."""
        if condition is None:
            return False
        try:
            pa.Table.from_batches([self.empty]).drop_columns([name]).filter(condition)
        except pa.ArrowInvalid:
            return True
        return False


def _sql_type(name: str, array: Any, found: Any) -> str:
    """Return the type that DuckDB found for an array, with an enum for each ordered dictionary of text."""
    arrow_type = array.type
    if pa.types.is_struct(arrow_type) and arrow_type.num_fields:
        fields = (
            f"{_quoted(field)} {_sql_type(name, array.field(at), child)}"
            for at, (field, child) in enumerate(found.children)
        )
        return f"STRUCT({', '.join(fields)})"
    if pa.types.is_large_list(arrow_type) or pa.types.is_fixed_size_list(arrow_type):
        size = getattr(arrow_type, "list_size", "")
        return f"{_sql_type(name, array.values, found.children[0][1])}[{size}]"
    if pa.types.is_dictionary(arrow_type) and arrow_type.ordered:
        labels = array.dictionary.drop_null().unique()
        if pa.types.is_large_string(labels.type) and len(labels):
            return "ENUM({})".format(", ".join(_quoted(each, "'") for each in labels.to_pylist()))
        warn_of_lost_order(name, array)
    return str(found)


def _quoted(text: str, mark: str = '"') -> str:
    return mark + text.replace(mark, 2 * mark) + mark
