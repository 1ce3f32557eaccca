"""Rewrite vectors of vectors and other pointer-heavy data as contiguous Zarr arrays.

Only the names in `__all__` are public. The subpackages are private and change without notice.
"""

import functools
import importlib
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from reshape_store.api.analyzing import analyze
    from reshape_store.api.benchmarking import bench
    from reshape_store.api.converting import convert
    from reshape_store.api.reading import load, open
    from reshape_store.api.saving import save
    from reshape_store.api.staging import stage
    from reshape_store.api.verifying import verify
    from reshape_store.columns.python import to_python
    from reshape_store.errors import Error
    from reshape_store.integrations.arrow import to_arrow
    from reshape_store.integrations.dask import to_dask
    from reshape_store.integrations.pandas import to_pandas
    from reshape_store.integrations.partition import partition

__all__ = [
    "Error",
    "analyze",
    "bench",
    "convert",
    "load",
    "open",
    "partition",
    "save",
    "stage",
    "to_arrow",
    "to_dask",
    "to_pandas",
    "to_python",
    "verify",
]

# On a cluster Python's own modules come over the network, so each is imported when first used.
_HOMES = {
    "Error": "errors",
    "analyze": "api.analyzing",
    "bench": "api.benchmarking",
    "convert": "api.converting",
    "load": "api.reading",
    "open": "api.reading",
    "save": "api.saving",
    "stage": "api.staging",
    "partition": "integrations.partition",
    "to_arrow": "integrations.arrow",
    "to_dask": "integrations.dask",
    "to_pandas": "integrations.pandas",
    "to_python": "columns.python",
    "verify": "api.verifying",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        if not _HOMES[name].startswith("integrations."):
            raise
        # `help` and `import *` look up every name, so a missing extra must fail only when it is used.
        return functools.partial(_fail, error)
    return value


def _fail(error: Exception, /, *arguments: object, **options: object) -> NoReturn:
    raise error


def __dir__() -> list[str]:
    return __all__
