import functools

import pandas as pd
import pytest

import reshape_store as rs
from tests.support import CORPUS


@pytest.fixture(scope="session")
def corpus_store(tmp_path_factory):
    """Gives the store of a corpus file, converted once."""
    folder = tmp_path_factory.mktemp("corpus")
    return functools.cache(lambda name: rs.convert(CORPUS / f"{name}.jld2", folder / f"{name}.zarr")["store"])


@pytest.fixture
def matio():
    # Importing it turns this option on for the whole process, which would change other tests' frames.
    with pd.option_context("future.infer_string", pd.get_option("future.infer_string")):
        yield pytest.importorskip("matio")
