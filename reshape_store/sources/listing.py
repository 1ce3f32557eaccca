"""The files below a folder that might be sources."""

import os
from pathlib import Path

from reshape_store.errors import Error


def files_in(folder: Path) -> list[Path]:
    """Sorted, at any depth, but for hidden ones and those in Zarr stores."""

    def refuse(error: OSError) -> None:
        raise Error(f"{error.filename}: cannot list it: {error.strerror}")

    found: list[Path] = []
    for parent, children, names in os.walk(folder, onerror=refuse):
        is_store = "zarr.json" in names or ".zgroup" in names
        children[:] = [] if is_store else [each for each in children if not each.startswith(".")]
        found += [] if is_store else [Path(parent, each) for each in names if not each.startswith(".")]
    return sorted(found)
