"""Write one table or column as Parquet, or as an Arrow IPC file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from reshape_store.columns.column import Column, Node
from reshape_store.columns.records import Keyed, Record
from reshape_store.errors import Error, ObjectError
from reshape_store.exporting.job import CannotHoldError, Job, Names, naming
from reshape_store.integrations.arrow import pa
from reshape_store.integrations.arrow_stream import record_batches
from reshape_store.spelling import option


def write_parquet(tree: Record | Keyed, path: Path, job: Job) -> None:
    from pyarrow import parquet

    # Each batch is a row group, and readers are slower on small ones.
    _write(tree, job, 2 * job.budget.batch, lambda schema: parquet.ParquetWriter(path, schema))


def write_arrow(tree: Record | Keyed, path: Path, job: Job) -> None:
    _write(tree, job, job.budget.batch, lambda schema: pa.ipc.new_file(str(path), schema))


def _write(tree: Record | Keyed, job: Job, batch_size: int, open_writer: Callable[[Any], Any]) -> None:
    path, variable = _only_variable(tree)
    with naming(path):
        try:
            reader = record_batches(variable, batch_size, path[-1] if path else "values")
        except Error as error:
            raise _not_a_table(error.cause) from None
        try:
            with open_writer(reader.schema) as writer:
                for batch in reader:
                    writer.write_batch(batch)
                    job.advance(batch.nbytes)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise CannotHoldError(f"it ({error})") from None
        except Error as error:
            if error.file:  # The store is damaged.
                raise
            raise CannotHoldError(f"it ({error.cause})") from None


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
