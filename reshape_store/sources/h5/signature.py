"""Recognize an HDF5 file. This module loads no NumPy, so that staging can use it on any file."""

from reshape_store.io.files import File

SIGNATURE = b"\x89HDF\r\n\x1a\n"


def find_superblock(file: File, start: bytes) -> int | None:
    """The superblock's offset, which is 0, 512, 1,024, ..., or None. `start` is the file's first bytes."""
    at = 0
    while at < file.size:
        if (start[at : at + 8] if at + 8 <= len(start) else file.read(at, 8)) == SIGNATURE:
            return at
        at = max(512, 2 * at)
    return None
