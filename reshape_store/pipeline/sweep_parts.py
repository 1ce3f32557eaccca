"""Share the files of a folder among the jobs of a job array."""

import os
import zlib
from pathlib import Path


def is_in_part(name: str | Path, part: tuple[int, int]) -> bool:
    """Whether a file is in the share (number, count). Its name decides, so jobs agree as files appear."""
    number, count = part
    return zlib.crc32(os.fsencode(name)) % count == number % count
