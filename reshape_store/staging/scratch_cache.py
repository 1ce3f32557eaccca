"""One user's folder on one scratch disk, and the copies in it.

`reshape-store-UID` is locked while any lease or record changes. Each copy has a folder in it, with a record,
its leases, and a lock that its maker holds. The copy grows in `partial`, which becomes `copy` once whole.
"""

import contextlib
import fcntl
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from reshape_store.io.removing import remove
from reshape_store.staging.contents import Sealed, files_below, seal, unseal
from reshape_store.staging.jobs import LiveJobs
from reshape_store.staging.leases import Lease, is_locked
from reshape_store.staging.scratch import StagingUnavailableError, no_room, room
from reshape_store.system import processes
from reshape_store.system.mounts import mount_of

_KEY = re.compile(r"[0-9a-f]{20}")
_BLOCK = 4096
_WRITTEN = "written-"


class Links(NamedTuple):
    """The files that a copy's HDF5 files led to, or would have led to had they existed."""

    folder: str  # The one that the source was opened in.
    versions: dict[str, str]  # By path.


NO_LINKS = Links("", {})


class Entry:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.leases = folder / "leases"
        self.lock = folder / "lock"
        self.partial = folder / "partial"
        self.copy = folder / "copy"
        self._record = folder / "record.json"
        self._draft = folder / "record.new"
        self._contents = folder / "sealed.json"

    def create(self, record: dict[str, Any]) -> None:
        self.leases.mkdir(parents=True, exist_ok=True)
        self.lock.touch()
        if self.record:
            self.touch()
        else:
            self.update(**record, bytes=0)

    @property
    def record(self) -> dict[str, Any]:
        return _load(self._record)

    def update(self, **changes: Any) -> None:
        self._draft.write_text(json.dumps(self.record | changes))
        self._draft.rename(self._record)

    def touch(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._record)

    @property
    def used(self) -> float:
        return self._record.stat().st_mtime if self._record.exists() else 0

    def live_leases(self, census: LiveJobs) -> list[Lease]:
        """The lapsed ones are deleted."""
        live = []
        for lease in self.all_leases():
            if lease.is_live(census):
                live.append(lease)
            else:
                lease.path.unlink()
        return live

    def all_leases(self) -> list[Lease]:
        return [Lease(path) for path in self.leases.glob("*")]

    @property
    def is_being_made(self) -> bool:
        return self.partial.exists() and self.lock.exists() and is_locked(self.lock)

    def is_whole(self) -> bool:
        """Whether the copy is as it was made. A job or a cleaner of /tmp may have changed it."""
        contents = _load(self._contents)
        # A copy is never synced, so it counts for one boot only.
        if contents.get("boot") != processes.boot() or not self.copy.exists():
            return False
        sealed = self._sealed(contents)
        try:
            return set(files_below(self.copy)) == sealed.keys() and all(
                file.is_untouched(path) for path, file in sealed.items()
            )
        except OSError:
            return False

    @property
    def links(self) -> Links:
        """Those of a whole copy."""
        return Links(*_load(self._contents)["links"])

    def begin(self) -> None:
        self._empty()
        self.partial.mkdir()

    def seal(self, checksums: Mapping[Path, int], links: Links) -> None:
        """Make the finished copy read-only: jobs share it, and what one wrote there would be lost."""
        files = seal(self.partial, checksums)
        self._contents.write_text(json.dumps({"boot": processes.boot(), "files": files, "links": links}))

    def publish(self) -> None:
        self.partial.rename(self.copy)

    def abandon(self) -> None:
        unseal(self.partial)
        remove(self.partial)

    def written_files(self) -> list[Path]:
        """The files that a job has added or changed. Root can, and so can the owner after a chmod."""
        sealed = self._sealed(_load(self._contents))
        found = []
        for path in files_below(self.copy):
            try:
                if path not in sealed or not sealed[path].has_same_data(path):
                    found.append(path)
            except FileNotFoundError:
                continue
            except OSError:
                found.append(path)
        return found

    def remove(self) -> Path | None:
        """Returns where the files now are that a job wrote into the copy or beside it, if there are any."""
        written = self._empty()
        remove(self.folder)
        return written

    def _empty(self) -> Path | None:
        """Delete our files. Any others move to a folder of their own, which is returned."""
        self.abandon()
        unseal(self.copy)
        written, rescue = set(self.written_files()), self.folder.with_name(_WRITTEN + os.urandom(4).hex())
        for path in set(files_below(self.copy)) & self._sealed(_load(self._contents)).keys() - written:
            path.unlink(missing_ok=True)
        if any(files_below(self.copy)):
            self.copy.rename(rescue)
        else:
            remove(self.copy)
        self._contents.unlink(missing_ok=True)
        for path in set(self.folder.glob("*")) - {self.leases, self.lock, self._record, self._draft}:
            rescue.mkdir(exist_ok=True)
            path.rename(rescue / f"{self.folder.name}-{path.name}")
        return rescue if rescue.exists() else None

    def _sealed(self, contents: dict[str, Any]) -> dict[Path, Sealed]:
        return {self.copy / name: Sealed(*facts) for name, facts in contents.get("files", {}).items()}

    def can_make_way_for(self, new: "Entry", census: LiveJobs) -> bool:
        """The source of a copy may itself be a copy."""
        is_source = Path(new.record.get("source", "")).is_relative_to(self.folder)
        return not is_source and not self.live_leases(census)


class ScratchCache:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.folder = scratch / f"reshape-store-{os.geteuid()}"

    def create(self) -> None:
        # Leases go by this node's processes, so another node would remove a copy that is in use here.
        if (mount := mount_of(self.scratch)).may_be_shared:
            raise StagingUnavailableError(
                f"{self.scratch} is on a filesystem that other nodes may share ({mount.type})"
            )
        if (mode := self.scratch.stat().st_mode) & stat.S_IWOTH and not mode & stat.S_ISVTX:
            raise StagingUnavailableError(
                f"any user could replace a copy in {self.scratch}, which all may write to and is not sticky"
            )
        with contextlib.suppress(FileExistsError):
            self.folder.mkdir(0o700)
        if not self.is_ours:
            raise StagingUnavailableError(
                f"{self.folder} is a link, or another user's, or open to others' writing"
            )
        self.folder.chmod(0o700)

    @property
    def is_ours(self) -> bool:
        """If it is, no stranger can have put anything inside."""
        try:
            status = self.folder.lstat()
        except OSError:
            return False
        return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o022

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The lock is on the folder itself, which also keeps systemd's cleaner out meanwhile."""
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            # Closing would not be enough if another thread has forked.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def entry(self, key: str) -> Entry:
        return Entry(self.folder / key)

    def entries(self) -> list[Entry]:
        """The longest unused first."""
        found = (
            Entry(each)
            for each in self.folder.iterdir()
            if _KEY.fullmatch(each.name) and not each.is_symlink()
        )
        return sorted((each for each in found if each.folder.is_dir()), key=lambda each: each.used)

    def written_folders(self) -> list[Path]:
        """Where the files went that jobs wrote into copies which have since been removed."""
        return sorted(self.folder.glob(f"{_WRITTEN}*"))

    def sweep(self, new: Entry) -> None:
        """Remove what nobody can want again: abandoned work, and copies of a source as it no longer is."""
        census, ours = LiveJobs(), new.record
        for entry in self.entries():
            record = entry.record
            is_outdated = record.get("source") == ours["source"] and record["version"] != ours["version"]
            if (is_outdated or not entry.copy.exists()) and not entry.live_leases(census):
                entry.remove()

    def claim(self, entry: Entry, total: int) -> None:
        """Make room for a copy to grow to `total` bytes. Nothing is evicted unless that would be enough."""
        written = usage(entry.partial)
        others = [each for each in self.entries() if each.folder != entry.folder]
        sizes = {each: each.record.get("bytes", 0) for each in others}
        promised = sum(max(0, sizes[each] - usage(each.partial)) for each in others if each.is_being_made)
        left = room(self.scratch, sum(sizes.values()) + written - promised) - promised + written
        census, evicted = LiveJobs(), []
        for each in others:
            if left < total and each.can_make_way_for(entry, census):
                evicted.append(each)
                left += sizes[each]
        if left < total:
            raise no_room(self.scratch, total, left)
        for each in evicted:
            each.remove()
        entry.update(bytes=total)

    def evict_oldest(self, new: Entry) -> bool:
        census = LiveJobs()
        for entry in self.entries():
            if entry.can_make_way_for(new, census):
                entry.remove()
                return True
        return False


def usage(folder: Path) -> int:
    """The room that the files below a folder take. They may come and go meanwhile."""
    total = 0
    for path in files_below(folder):
        with contextlib.suppress(FileNotFoundError):
            status = path.lstat()
            total += min(status.st_blocks * 512, on_disk(status.st_size))
    return total


def on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _load(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}
