"""h5py holds one lock while HDF5 reads, and any thread that frees an h5py object waits for that lock."""

import subprocess
import sys

import h5py
import numpy as np

# It leaves an h5py object in a cycle whenever fsspec's thread is about to make a request. That thread then
# allocates enough for a collection. The server is in another process, as a user's is.
_PROGRAM = """
import faulthandler, gc, sys
import h5py
import reshape_store as rs
from reshape_store.io.web import WebHandle

spare, fetch = [h5py.h5s.create_simple((1,)) for _ in range(1000)], WebHandle._fetch

async def fetch_among_garbage(self, start, stop):
    cycle = [spare.pop()]
    cycle.append(cycle)
    del cycle
    allocated = [[] for _ in range(5000)]
    return await fetch(self, start, stop)

WebHandle._fetch = fetch_among_garbage
faulthandler.dump_traceback_later(60, exit=True)
print(rs.load(sys.argv[1])["x"][:].sum(), gc.isenabled())
"""


def test_garbage_on_the_thread_that_fetches_does_not_stop_the_hdf5_library(web):
    with h5py.File(web.folder / "a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(1000), chunks=(250,), scaleoffset=0)
    done = subprocess.run([sys.executable, "-c", _PROGRAM, f"{web.url}/a.h5"], capture_output=True, text=True)
    assert done.stdout.split() == ["499500", "True"], done.stderr
