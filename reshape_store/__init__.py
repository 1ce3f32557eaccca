"""Rewrite vectors of vectors and other pointer-heavy data as contiguous Zarr arrays.

Only the names in `__all__` are public. The subpackages are private and change without notice.
"""

import functools
import importlib
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from reshape_store.api.analyzing import analyze
    from reshape_store.api.appending import Writer, writer
    from reshape_store.api.benchmarking import bench
    from reshape_store.api.combining import combine
    from reshape_store.api.converting import convert
    from reshape_store.api.exporting import export
    from reshape_store.api.reading import load, open
    from reshape_store.api.saving import save
    from reshape_store.api.staging import stage
    from reshape_store.api.verifying import verify
    from reshape_store.columns.arrays import LazyArray
    from reshape_store.columns.cf_rows import cf_rows
    from reshape_store.columns.choices import Categorical, Nullable, Union
    from reshape_store.columns.column import Column, Node, Shaped
    from reshape_store.columns.dense import Dense
    from reshape_store.columns.padded import Padded
    from reshape_store.columns.python import to_python
    from reshape_store.columns.ragged import Ragged, Text
    from reshape_store.columns.records import Keyed, Record, Table
    from reshape_store.columns.references import Reference
    from reshape_store.columns.sparse import Sparse
    from reshape_store.columns.typed import EnumValue, Struct
    from reshape_store.errors import Error
    from reshape_store.integrations.arrow import to_arrow
    from reshape_store.integrations.dask import to_dask
    from reshape_store.integrations.duckdb import to_duckdb
    from reshape_store.integrations.pandas import to_pandas
    from reshape_store.integrations.partition import partition

__all__ = [
    "Categorical",
    "Column",
    "Dense",
    "EnumValue",
    "Error",
    "Keyed",
    "LazyArray",
    "Node",
    "Nullable",
    "Padded",
    "Ragged",
    "Record",
    "Reference",
    "Shaped",
    "Sparse",
    "Struct",
    "Table",
    "Text",
    "Union",
    "Writer",
    "analyze",
    "bench",
    "cf_rows",
    "combine",
    "convert",
    "export",
    "load",
    "open",
    "partition",
    "save",
    "stage",
    "to_arrow",
    "to_dask",
    "to_duckdb",
    "to_pandas",
    "to_python",
    "verify",
    "writer",
]

# Importing is slow on a network filesystem, so each name is imported when it is first used.
_EXPORTS = {
    "api.analyzing": ["analyze"],
    "api.appending": ["Writer", "writer"],
    "api.benchmarking": ["bench"],
    "api.combining": ["combine"],
    "api.converting": ["convert"],
    "api.exporting": ["export"],
    "api.reading": ["load", "open"],
    "api.saving": ["save"],
    "api.staging": ["stage"],
    "api.verifying": ["verify"],
    "columns.arrays": ["LazyArray"],
    "columns.cf_rows": ["cf_rows"],
    "columns.choices": ["Categorical", "Nullable", "Union"],
    "columns.column": ["Column", "Node", "Shaped"],
    "columns.dense": ["Dense"],
    "columns.padded": ["Padded"],
    "columns.python": ["to_python"],
    "columns.ragged": ["Ragged", "Text"],
    "columns.records": ["Keyed", "Record", "Table"],
    "columns.references": ["Reference"],
    "columns.sparse": ["Sparse"],
    "columns.typed": ["EnumValue", "Struct"],
    "errors": ["Error"],
    "integrations.arrow": ["to_arrow"],
    "integrations.dask": ["to_dask"],
    "integrations.duckdb": ["to_duckdb"],
    "integrations.pandas": ["to_pandas"],
    "integrations.partition": ["partition"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}


def _import(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    except ModuleNotFoundError as error:
        if not _MODULE_OF[name].startswith("integrations."):
            raise
        # `help` and `import *` look up every name, so a missing extra must fail only when it is used.
        return functools.partial(_fail, error)
    return value


def _fail(error: Exception, /, *arguments: object, **options: object) -> NoReturn:
    raise error


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # A type checker that saw it would accept any misspelt name.
    __getattr__ = _import
