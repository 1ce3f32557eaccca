"""Import the optional libraries, with an error that says what to install."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from reshape_store.errors import Error

# The packages of each extra in pyproject.toml. Messages name these and not the extra, since installing an
# extra by its name needs the project's folder or URL, which an installed copy does not know.
PACKAGES = {
    "arrow": ("cffi", "pyarrow"),
    "dask": ("dask[array,dataframe,distributed]",),
    "duckdb": ("duckdb", "pyarrow"),
    "hdf5plugin": ("hdf5plugin",),
    "http": ("aiohttp",),
    "julia": ("juliacall",),
    "pandas": ("pandas", "pyarrow"),
    "plot": ("matplotlib",),
    "s3": ("s3fs",),
    "scipy": ("scipy",),
    "torch": ("torch",),
    "xgboost": ("xgboost",),
}


class MissingExtraError(Error, ModuleNotFoundError):
    """An optional library is not installed."""


def how_to_install(name: str) -> str:
    """The hint that says how to add the packages of an extra to this installation."""
    packages = [shlex.quote(each) for each in PACKAGES[name]]
    options = " ".join(f"--with {each}" for each in packages)
    return f"run `pip install {' '.join(packages)}`, or repeat your `uv tool install` with `{options}`"


@contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Wrap the import of an extra's libraries. `purpose` starts the error, as in "a plot needs ..."."""
    try:
        yield
    except ModuleNotFoundError as error:
        library = (error.name or name).partition(".")[0]
        missing = MissingExtraError(
            f"{purpose} needs {library}, which is not installed", hint=how_to_install(name)
        )
        missing.name = error.name
        raise missing from error
