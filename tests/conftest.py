import gc
import os
import sys

import pytest

# Any library's garbage can deadlock Python 3.11 under Dask's profiler; see docs/dask.md.
if sys.version_info < (3, 12):
    os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"


def pytest_configure(config):
    config.addinivalue_line("markers", "real_fsync: the test depends on data reaching the disk")


def pytest_collection_finish():
    # The libraries that tests import hold many objects, which every full collection would visit.
    gc.freeze()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    # Many tests wait for a server, a scheduler or a disk, so one more worker keeps the cores busy.
    return (os.cpu_count() or 1) + 1


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(request):
    """In this process fsync only checks its descriptor, unless the test is marked `real_fsync`."""
    # Not the `monkeypatch` fixture, which a test may undo.
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("real_fsync"):
            patch.setattr(os, "fsync", os.fstat)
        yield
