import pytest

from reshape_store.benchmark import filesystems, running, sample, trials, variables


@pytest.fixture
def brief(monkeypatch):
    """The same steps, with fewer repeats, and with time for all rows on a machine of any speed."""
    monkeypatch.setattr(sample, "_LOAD_SECONDS", 100)
    monkeypatch.setattr(running, "_PASS_SECONDS", 100)
    monkeypatch.setattr(variables, "_SEARCH_SECONDS", 100)
    monkeypatch.setattr(running, "_MAX_ROUNDS", 2)
    monkeypatch.setattr(trials, "_MAX_ROWS", 5)
    monkeypatch.setattr(filesystems, "_PROBE_SIZES", (1 << 20, 1 << 20))


@pytest.fixture
def places(tmp_path):
    """An empty shared folder and an empty local one, which must stay so."""
    folders = tmp_path / "shared", tmp_path / "local"
    for folder in folders:
        folder.mkdir()
    yield folders
    assert [list(folder.iterdir()) for folder in folders] == [[], []]


def pytest_itemcollected(item):
    # Pages can be evicted only once they are on the disk.
    item.add_marker("real_fsync")
