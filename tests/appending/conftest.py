import pytest

from reshape_store.pipeline import committing
from reshape_store.store.geometry import Sizes


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(committing, "Sizes", lambda: Sizes(1024, 4096))
