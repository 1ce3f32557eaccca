"""List the identity of every file of a source, so that a change shows without reading any of them."""

import hashlib
import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from reshape_store.errors import Error
from reshape_store.io.folders import walk
from reshape_store.io.identity import Identity, current_status, settle
from reshape_store.io.location import Location, as_location, is_zip_name
from reshape_store.staging.scratch import StagingUnavailableError
from reshape_store.store.foreign import foreign_root
from reshape_store.store.locating import METADATA, has_root
from reshape_store.system.threads import parallel_for

# On these filesystems, each machine may give the same file another inode.
_UNSTABLE_INODES = ("fuse", "cifs", "smb")


class Snapshot(NamedTuple):
    files: dict[str, Identity]  # By their paths inside the folder. A single file has the path "".
    folders: list[str]  # Parents first. The list is empty for a single file.
    # Only for a store at a URL, which cannot be listed: its root's checksum, which covers all its files.
    checksum: object = None

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())

    @property
    def version(self) -> str:
        """A digest that is the same on every node, and differs after any change."""
        return digest(sorted(self.files.items()), self.folders, self.checksum)


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=10).hexdigest()


def take_snapshot(source: Location | Path) -> Snapshot:
    """Take a snapshot of a file or a folder. Symbolic links are followed, as they are in copying."""
    source = as_location(source)
    if not (path := source.local):
        return _of_url(source)
    status = current_status(path)
    if stat.S_ISDIR(status.st_mode):
        snapshot = _of_folder(path)
    elif stat.S_ISREG(status.st_mode):
        snapshot = Snapshot({"": Identity.of(status)}, [])
    else:
        raise Error("it is neither a regular file nor a folder", file=path)
    settle({name: file.ctime_ns for name, file in snapshot.files.items()}, path)
    if source.mount().type.startswith(_UNSTABLE_INODES):
        return Snapshot(
            {name: file.without_inode() for name, file in snapshot.files.items()}, snapshot.folders
        )
    return snapshot


def _of_url(url: Location) -> Snapshot:
    if (foreign := foreign_root(url)) and not foreign.archive:
        raise StagingUnavailableError(
            "it is another tool's Zarr store, whose files cannot be listed at a URL; convert it first"
        )
    if not is_zip_name(url) and has_root(url):
        from reshape_store.store.manifest import read_manifest

        manifest = read_manifest(url)
        root = Identity(manifest.identity.size, manifest.identity.mtime_ns)
        return Snapshot({METADATA: root}, [""], manifest.root["checksum"])
    identity = url.identity()
    if not identity.mtime_ns:
        raise StagingUnavailableError(
            "its server tells neither a time nor an ETag, so a stale copy would go unnoticed"
        )
    return Snapshot({"": identity}, [])


def _of_folder(root: Path) -> Snapshot:
    files: dict[str, Identity] = {}
    folders: list[str] = []
    paths: list[str] = []

    def identify(path: str) -> None:
        files[path] = Identity.of(current_status(root / path))

    try:
        for names, entries in walk(root, enter=lambda _, entry: entry.is_dir()):
            folders.append("/".join(names))
            for name, entry in entries.items():
                # NFS gives such a name to a file that was deleted while open.
                if re.fullmatch(r"\.nfs[0-9a-f]{16,}", name):
                    continue
                if entry.is_file():
                    paths.append("/".join((*names, name)))
                else:
                    _require_folder(entry, root, names)
        # In parallel, so that the round trips to a file server overlap.
        parallel_for(identify, paths)
    except Error as error:
        if not folders or isinstance(error, StagingUnavailableError):
            raise
        # The job may not need a member that is unreadable or has just been deleted, so let it fall back.
        raise StagingUnavailableError(error.message) from error
    except OSError as error:
        raise StagingUnavailableError(str(error.strerror), file=error.filename) from error
    return Snapshot(files, sorted(folders))


def _require_folder(entry: os.DirEntry[str], root: Path, parents: tuple[str, ...]) -> None:
    """Raise unless an entry is a folder that can be copied."""
    if not entry.is_dir():
        raise StagingUnavailableError(f"{entry.path} is a broken link, a pipe or a device")
    if entry.is_symlink():
        target, ancestors = Path(entry.path).resolve(), Path(*parents, entry.name).parents
        if any((root / each).resolve().is_relative_to(target) for each in ancestors):
            raise StagingUnavailableError(f"{entry.path} is a link that leads in a circle")
