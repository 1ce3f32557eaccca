"""What we put in a copy, so that it can be told from what a job has written there."""

import contextlib
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import google_crc32c

_PIECE = 1 << 20


class Sealed(NamedTuple):
    """A file as it was when its copy was finished."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    crc32c: int

    def is_untouched(self, path: Path) -> bool:
        return self[:4] == _stamp(path)

    def has_same_data(self, path: Path) -> bool:
        """After `touch`, `chmod` or `ln`, only the checksum shows that the file was not written to."""
        return self.is_untouched(path) or (self[:2] == _stamp(path)[:2] and _crc32c(path) == self.crc32c)


def seal(folder: Path, checksums: Mapping[Path, int]) -> dict[str, Sealed]:
    """Make all that is inside a folder read-only. Files whose checksums are not given are read."""
    sealed = {}
    for path in list(files_below(folder)):
        path.chmod(path.stat().st_mode & 0o555)
        checksum = checksums[path] if path in checksums else _crc32c(path)
        sealed[str(path.relative_to(folder))] = Sealed(*_stamp(path), checksum)
    for parent, _, _ in os.walk(folder):
        Path(parent).chmod(Path(parent).stat().st_mode & 0o555)
    return sealed


def unseal(folder: Path) -> None:
    """Make a folder and those inside it writable, so that files can be removed. Links are not followed."""
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISDIR(mode := folder.lstat().st_mode):
            folder.chmod(mode | stat.S_IRWXU)
            with os.scandir(folder) as entries:
                inside = [Path(each.path) for each in entries if each.is_dir(follow_symlinks=False)]
            for each in inside:
                with contextlib.suppress(
                    PermissionError
                ):  # Another user's, so there is nothing of ours in it.
                    unseal(each)


def files_below(folder: Path) -> Iterator[Path]:
    """Links count as files, whatever they lead to, and so do folders that cannot be listed."""
    closed: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=closed.append):
        yield from (Path(parent, name) for name in names)
        yield from (path for name in folders if (path := Path(parent, name)).is_symlink())
    yield from (Path(error.filename) for error in closed if isinstance(error, PermissionError))


def _stamp(path: Path) -> tuple[int, int, int, int]:
    status = path.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _crc32c(path: Path) -> int:
    checksum = 0
    with path.open("rb", 0) as file:
        while piece := file.read(_PIECE):
            checksum = google_crc32c.extend(checksum, piece)
    return checksum
