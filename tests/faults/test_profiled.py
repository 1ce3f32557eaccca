"""Python 3.11 deadlocks if it collects a threading.local while a profiler, such as Dask's, takes a sample."""

import subprocess
import sys

import h5py
import numpy as np

from tests.support import CORPUS

SAMPLED = """
import faulthandler, gc, sys
import reshape_store as rs
faulthandler.dump_traceback_later(120, exit=True)
def sample():
    return sys._current_frames()
for source in sys.argv[1:]:
    rs.load(source)
    # One of these thresholds starts the collection inside the sample.
    for allocations in range(6):
        gc.collect()
        gc.disable()
        rs.load(source)
        gc.set_threshold(gc.get_count()[0] + allocations)
        gc.enable()
        sample()
"""


def test_what_a_source_leaves_behind_can_be_collected_during_a_sample(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("a", data=np.arange(100), compression="gzip")
    np.savez_compressed(tmp_path / "in.npz", a=np.arange(100))
    sources = [CORPUS / "any_mixed.jld2", tmp_path / "in.h5", tmp_path / "in.npz"]
    done = subprocess.run([sys.executable, "-c", SAMPLED, *sources], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
