"""Remove files and folders that we wrote."""

import contextlib
import shutil
from pathlib import Path


def remove(path: Path) -> None:
    """Remove a file or a folder, as far as that is possible. Links are not followed."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()
