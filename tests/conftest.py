import gc
import os
import sys

import pytest

# Any library's garbage can deadlock Python 3.11 under Dask's profiler; see docs/dask.md.
if sys.version_info < (3, 12):
    os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"

# These start first, so that no worker is left alone with one at the end.
_SLOWEST = (
    "tests/benchmark/test_mounts.py",
    "tests/distributed/test_processes.py",
    "tests/julia/",
    "tests/staging/test_nfs.py",
    "tests/staging/test_slurm.py",
)


def pytest_configure(config):
    config.addinivalue_line("markers", "real_fsync: the test depends on data reaching the disk")


def pytest_collection_finish():
    # The libraries that tests import hold many objects, which every full collection would visit.
    gc.freeze()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    # Many tests wait for a server, a scheduler or a disk, so one more worker keeps the cores busy.
    return (os.cpu_count() or 1) + 1


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(_SLOWEST))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """In a test and its fixtures fsync only checks its descriptor, unless it is marked `real_fsync`."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("real_fsync"):
            patch.setattr(os, "fsync", os.fstat)
        return (yield)
