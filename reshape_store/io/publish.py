"""Make a folder, a zip of one, or a file appear whole, or not at all."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from reshape_store.errors import Error, os_errors
from reshape_store.io.location import is_zip_name
from reshape_store.io.locks import DestinationLock, work_folder
from reshape_store.io.modes import Access, access_to, restrict
from reshape_store.system.threads import parallel_for

_OLD = "old"


class CannotResumeError(Error):
    """An earlier run's partial output does not match this run. It is kept for a run that does."""


@contextmanager
def publishing(
    destination: Path,
    *,
    replace: bool = False,
    resume: bool = False,
    is_resumable: Callable[[Path], bool] = lambda folder: False,
    limits: Collection[Access] = (),
) -> Iterator[Path]:
    """Yield a hidden folder beside the destination, which takes its name once it is safely on disk.

    A destination named `.zarr.zip` becomes one file that holds what the folder did.
    With `replace`, what is there is kept until then. With `resume`, the folder is as a dead run left it.
    Its mode allows no more than what it replaces does, nor than `limits`, which may grow until it is whole.
    After an error nothing is left, unless the process was told to end and the folder `is_resumable`.
    """
    with os_errors(destination, "write it"):
        lock, keep = DestinationLock(destination), False
        new = lock.new_path()
        try:
            put_back_old(lock, destination)
            to_replace = stamp(destination) if replace else None
            if resume and (earlier := next(filter(is_resumable, lock.folder.glob("new.*")), None)):
                earlier.rename(new)
            else:
                lock.clear()
                new.mkdir()
            yield new
            move_into_place(new, destination, lock, to_replace, limits)
        except (SystemExit, CannotResumeError):
            keep = is_resumable(new)
            raise
        finally:
            try:
                put_back_old(lock, destination)
            except OSError:
                keep = True
            lock.release(keep)


def move_into_place(
    new: Path,
    destination: Path,
    lock: DestinationLock,
    to_replace: tuple[int, int] | None,
    limits: Collection[Access],
) -> None:
    """Sync a finished file or folder and rename it. Whatever is there must have the stamp `to_replace`."""
    limits = [*limits, *([access_to(destination)] if destination.exists() else [])]
    restrict(new, limits)
    if is_zip_name(destination):
        from reshape_store.io.zipping import move_into_zip

        move_into_zip(new, archive := new.with_name(f"{new.name}.zip"))
        restrict(new := archive, limits)
    # A full disk or quota may show only here.
    parallel_for(sync, [new, *new.rglob("*")])
    lock.confirm()
    if os.path.lexists(destination):
        if stamp(destination) != to_replace:
            raise Error("something else created or changed it in the meantime", file=destination)
        # One file replaces another in one step.
        if destination.is_dir() or new.is_dir():
            destination.rename(lock.folder / _OLD)
    new.rename(destination)
    sync(destination.parent)


@contextmanager
def locked(destination: Path) -> Iterator[DestinationLock]:
    """Keep other writers away from a destination, which need not exist yet."""
    real = Path(os.path.realpath(destination))
    with os_errors(destination, "write it"):
        lock = DestinationLock(real)
    try:
        with os_errors(destination, "write it"):
            put_back_old(lock, real)
        yield lock
    finally:
        keep = False
        try:
            put_back_old(lock, real)
        except OSError:
            keep = True
        lock.release(keep)


@contextmanager
def publishing_file(destination: Path, *, replace: bool, limits: Collection[Access]) -> Iterator[Path]:
    """Yield the path of a file to write in a hidden folder. It takes the destination's name once on disk."""
    with locked(destination) as lock, os_errors(destination, "write it"):
        to_replace = stamp(destination) if replace else None
        lock.clear()
        yield (new := lock.new_path())
        move_into_place(new, destination, lock, to_replace, limits)


def recover(destination: Path) -> None:
    """Restore the old destination, if a run was killed in the middle of replacing it."""
    destination = Path(os.path.realpath(destination))
    if (
        destination.name
        and not os.path.lexists(destination)
        and os.path.lexists(work_folder(destination) / _OLD)
    ):
        with contextlib.suppress(OSError, Error):
            lock = DestinationLock(destination)
            try:
                put_back_old(lock, destination)
            finally:
                lock.release(keep=not destination.exists())


def is_being_replaced(destination: Path) -> bool:
    """Whether a run has moved the destination away, and has yet to remove it."""
    real = Path(os.path.realpath(destination))
    with contextlib.suppress(OSError):
        return bool(real.name) and any(work_folder(real).glob(f"{_OLD}*"))
    return False


def stamp(path: Path) -> tuple[int, int] | None:
    with contextlib.suppress(FileNotFoundError):
        return path.lstat().st_ino, path.lstat().st_ctime_ns
    return None


def put_back_old(lock: DestinationLock, destination: Path) -> None:
    """Restore what was being replaced if the destination is missing. Otherwise mark that for removal."""
    old = lock.folder / _OLD
    if old.exists():
        # Its removal may stop halfway, as when a file is open on NFS. What is left must not keep the name.
        old.rename(
            old.with_name(f"{_OLD}.{os.urandom(4).hex()}") if os.path.lexists(destination) else destination
        )


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some filesystems, such as older CIFS, cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP) or not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise
    finally:
        os.close(descriptor)
