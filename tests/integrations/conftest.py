import pytest

import reshape_store as rs
from tests.integrations.helpers import library
from tests.support import CORPUS


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Opens a corpus file's store by its name."""
    folder = tmp_path_factory.mktemp("corpus")

    def opened(name, layout="auto"):
        if not (store := folder / f"{name}-{layout}.zarr").exists():
            rs.convert(CORPUS / f"{name}.jld2", store, layout=layout)
        return rs.open(store)

    return opened


@pytest.fixture(scope="module")
def client():
    """Two worker processes, on this machine only."""
    distributed = library("distributed")
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client
