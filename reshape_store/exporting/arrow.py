"""Write one table or column as Parquet, or as an Arrow IPC file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reshape_store.columns.column import Column, Node
from reshape_store.columns.records import Keyed, Names, Record
from reshape_store.errors import Error, ObjectError
from reshape_store.exporting.job import CannotHoldError, Job, naming
from reshape_store.integrations.arrow import pa
from reshape_store.integrations.arrow_stream import record_batches, stream_column
from reshape_store.spelling import option


def write_parquet(tree: Record | Keyed, path: Path, job: Job) -> None:
    from pyarrow import parquet

    # Each batch is a row group, and readers are slower on small ones.
    with _batches(tree, job, 2 * job.budget.batch) as reader:
        schema = pa.schema(map(_with_plain_lists, reader.schema))
        with parquet.ParquetWriter(path, schema) as writer:
            for batch in reader:
                writer.write_batch(batch.cast(schema))
                job.advance(batch.nbytes)


def write_arrow(tree: Record | Keyed, path: Path, job: Job) -> None:
    with _batches(tree, job, job.budget.batch) as reader, pa.ipc.new_file(str(path), reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)
            job.advance(batch.nbytes)


@contextmanager
def _batches(tree: Record | Keyed, job: Job, batch_size: int) -> Iterator[Any]:
    """Yield a reader of the tree's one variable, and report what Arrow refuses while it is being written."""
    path, variable = _only_variable(tree)
    with naming(path):
        try:
            reader = record_batches(variable, batch_size, path[-1] if path else "values")
        except Error as error:
            raise _not_a_table(error.cause) from None
        job.require_room(stream_column(variable), copies=4)
        try:
            yield reader
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise CannotHoldError(f"it ({error})") from None
        except Error as error:
            if error.file:  # The store is damaged.
                raise
            raise CannotHoldError(f"it ({error.cause})") from None


def _with_plain_lists(field: Any) -> Any:
    """Replace fixed-size lists, which Parquet lacks, and which pyarrow misreads if empty or missing."""
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_with_plain_lists, field.type)))
    if pa.types.is_large_list(field.type) or pa.types.is_fixed_size_list(field.type):
        return field.with_type(pa.large_list(_with_plain_lists(field.type.value_field)))
    return field


def _only_variable(node: Any) -> tuple[Names, Node]:
    """Pass through groups of one member. A group of several is a table, if they are columns of one length."""
    path: Names = ()
    while isinstance(node, Record) and len(node.fields) == 1:
        ((name, node),) = node.fields.items()
        path = (*path, name)
    if isinstance(node, Column):
        return path, node.evolve(source_shape=node.source_shape or None)
    for inner, member in node.walk(path):
        if isinstance(member, Column) and member.source_shape == ():
            with naming(inner):
                raise _not_a_table("it is a single value beside other variables")
    return path, node


def _not_a_table(cause: str) -> ObjectError:
    hint = f"choose one table or column with {option('select')}, or use .h5, which holds any store"
    return ObjectError(cause, hint=hint)
