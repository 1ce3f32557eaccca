import functools

import pytest

import reshape_store as rs
from tests.support import CORPUS


@pytest.fixture(scope="session")
def corpus_store(tmp_path_factory):
    """Gives the store of a corpus file, converted once."""
    folder = tmp_path_factory.mktemp("corpus")
    return functools.cache(lambda name: rs.convert(CORPUS / f"{name}.jld2", folder / f"{name}.zarr")["store"])
