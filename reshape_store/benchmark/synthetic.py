"""Write the default source: an HDF5 file of random rows behind references, as in JLD2 and MATLAB."""

from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

from reshape_store.benchmark.copies import write_file
from reshape_store.kernels.ranges import Ranges

VARIABLE = "rows"
DEFAULT_ROWS = 1000
MAX_ROWS = 1_000_000

# Rows are long, or the time that h5py takes for each would hide the waiting. Many rows must be shorter.
_VALUES = 6_000_000
_MAX_MEAN_LENGTH = 6000


def write_synthetic(path: Path, rows: int, on_share: Callable[[float], None]) -> None:
    random, mean = np.random.default_rng(0), min(_MAX_MEAN_LENGTH, _VALUES // rows)
    references = np.empty(rows, h5py.ref_dtype)
    # In memory first: HDF5's small writes are slow on a network, and it does not recover from a full disk.
    with h5py.File(path, "w", driver="core", backing_store=False, libver="v108") as file:
        pointers = file.create_dataset(VARIABLE, (rows,), h5py.ref_dtype)
        targets = file.create_group("#refs#")
        for row, length in enumerate(random.integers(mean // 2, mean * 3 // 2, rows, endpoint=True)):
            references[row] = targets.create_dataset(str(row), data=random.random(length)).ref
            if not row % 256:
                on_share(row / rows)
        pointers[:] = references
        file.flush()
        image = file.id.get_file_image()
    write_file(path, len(image), Ranges.span(0, len(image)), lambda at, count: image[at : at + count])
