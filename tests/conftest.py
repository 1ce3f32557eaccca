import gc
import os
import sys

# Any library's garbage can deadlock Python 3.11 under Dask's profiler; see docs/dask.md.
if sys.version_info < (3, 12):
    os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"


def pytest_collection_finish():
    # The libraries that tests import hold many objects, which every full collection would visit.
    gc.freeze()
