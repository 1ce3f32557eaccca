"""Make a finished copy read-only and record its files, so that anything a job writes there can be found."""

import contextlib
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import google_crc32c

from reshape_store.io.identity import Identity

_READ_BYTES = 1 << 20


class SealedFile(NamedTuple):
    """A file as it was when its copy was finished."""

    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    crc32c: int

    def is_untouched(self, path: Path) -> bool:
        return Identity(*self[:4]) == Identity.of(path.lstat())

    def has_same_data(self, path: Path) -> bool:
        """Whether the file was not written to. After `touch`, `chmod` or `ln`, only its checksum can tell."""
        if self.is_untouched(path):
            return True
        now = path.lstat()
        return (now.st_ino, now.st_size) == (self.inode, self.size) and _crc32c(path) == self.crc32c


def seal(folder: Path, checksums: Mapping[Path, int]) -> dict[str, SealedFile]:
    """Make everything in a folder read-only, and describe its files. Checksums not given are computed."""
    sealed = {}
    for path in list(files_below(folder)):
        path.chmod(path.stat().st_mode & 0o555)
        checksum = checksums[path] if path in checksums else _crc32c(path)
        sealed[str(path.relative_to(folder))] = SealedFile(*Identity.of(path.lstat()), checksum)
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
                # Another user's folder holds none of the staged files.
                with contextlib.suppress(PermissionError):
                    unseal(each)


def files_below(folder: Path) -> Iterator[Path]:
    """Yield every file below a folder. Symbolic links and folders that cannot be listed count as files."""
    errors: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=errors.append):
        yield from (Path(parent, name) for name in names)
        yield from (path for name in folders if (path := Path(parent, name)).is_symlink())
    yield from (Path(error.filename) for error in errors if isinstance(error, PermissionError))


def _crc32c(path: Path) -> int:
    checksum = 0
    with path.open("rb", 0) as file:
        while data := file.read(_READ_BYTES):
            checksum = google_crc32c.extend(checksum, data)
    return checksum
