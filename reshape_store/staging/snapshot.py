"""What a file or a folder holds, by names and identities alone."""

import hashlib
import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from reshape_store.errors import Error, os_errors
from reshape_store.io.files import parallel_for
from reshape_store.io.identity import Identity, current_status, settle
from reshape_store.io.location import Location, as_location
from reshape_store.staging.scratch import StagingUnavailableError
from reshape_store.system.mounts import mount_of

# Each machine may give a file another inode on these filesystems.
_LOCAL_INODES = ("fuse", "cifs", "smb")


class Stamp(NamedTuple):
    """A file's Identity and its mode."""

    size: int
    mtime_ns: int
    ctime_ns: int
    mode: int
    inode: int = 0


class Snapshot(NamedTuple):
    files: dict[str, Stamp]  # By their paths inside the folder. A lone file has the path "".
    folders: list[str]  # Parents first.

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())

    @property
    def version(self) -> str:
        """The same on every node, and another after any change."""
        return digest(sorted(self.files.items()), self.folders)


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=10).hexdigest()


def take_snapshot(source: Location | Path) -> Snapshot:
    """Links are followed: the copy is to work where they lead nowhere."""
    source = as_location(source)
    if not (path := source.local):
        return _at_url(source)
    with os_errors(path, "open it"):
        status = path.stat()
    if not stat.S_ISDIR(status.st_mode) and not stat.S_ISREG(status.st_mode):
        raise Error(f"{path}: it is neither a regular file nor a folder")
    found = _survey(path) if stat.S_ISDIR(status.st_mode) else Snapshot({"": _stamp(path)}, [])
    settle({name: file.ctime_ns for name, file in found.files.items()}, path)
    if mount_of(path).type.startswith(_LOCAL_INODES):
        return found._replace(files={name: file._replace(inode=0) for name, file in found.files.items()})
    return found


def _at_url(url: Location) -> Snapshot:
    """A copy is private, since the URL may have needed credentials."""
    identity = url.identity()
    if not identity.mtime_ns:
        raise StagingUnavailableError(
            "its server tells neither a time nor an ETag, so a stale copy would go unnoticed"
        )
    return Snapshot({"": Stamp(identity.size, identity.mtime_ns, 0, 0o600)}, [])


def _stamp(path: Path) -> Stamp:
    status = current_status(path)
    return Stamp(mode=status.st_mode, **Identity.of(status)._asdict())


def _survey(root: Path) -> Snapshot:
    """A level at a time, with the round trips of each overlapping."""
    files: dict[str, Stamp] = {}
    folders: list[str] = []
    found: list[tuple[str, bool]] = []

    def visit(job: tuple[str, bool]) -> None:
        name, is_folder = job
        if not is_folder:
            files[name] = _stamp(root / name)
            return
        folders.append(name)
        with os_errors(root / name, "list it"), os.scandir(root / name) as entries:
            for entry in entries:
                # NFS gives such a name to a file that was deleted while open.
                if not re.fullmatch(r"\.nfs[0-9a-f]{16,}", entry.name):
                    found.append((f"{name}/{entry.name}".lstrip("/"), _is_folder(entry, root, name)))

    visit(("", True))
    try:
        while found:
            level, found = found, []
            parallel_for(visit, level)
    except Error as error:
        # The job may have no need of what is closed to us, or has just gone.
        raise StagingUnavailableError(error.args[0]) from error
    return Snapshot(files, sorted(folders))


def _is_folder(entry: os.DirEntry[str], root: Path, parent: str) -> bool:
    if entry.is_file():
        return False
    if not entry.is_dir():
        raise StagingUnavailableError(f"{entry.path} is a broken link, a pipe or a device")
    if entry.is_symlink():
        target = Path(entry.path).resolve()
        if any((root / above).resolve().is_relative_to(target) for above in Path(parent, entry.name).parents):
            raise StagingUnavailableError(f"{entry.path} is a link that leads in a circle")
    return True
