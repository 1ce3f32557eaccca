"""Make a folder, or a zip of one, appear whole, or not at all."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from reshape_store.errors import Error, os_errors
from reshape_store.io.files import parallel_for
from reshape_store.io.location import is_zip_name
from reshape_store.io.locks import DestinationLock, work_folder
from reshape_store.io.modes import Access, access_to, restrict


class CannotResumeError(Error):
    """What an earlier run left does not fit this one. It is kept for one that it does fit."""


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
        claim, keep = DestinationLock(destination), False
        # A run that was taken for dead may wake up. It must not find its successor's files.
        new, old = claim.folder / f"new.{os.urandom(4).hex()}", claim.folder / "old"
        try:
            _put_back(old, destination)
            to_replace = _stamp(destination) if replace else None
            if resume and (earlier := next(filter(is_resumable, claim.folder.glob("new.*")), None)):
                earlier.rename(new)
            else:
                claim.clear()
                new.mkdir()
            yield new
            limits = [*limits, *([access_to(destination)] if destination.exists() else [])]
            restrict(new, limits)
            if is_zip_name(destination):
                from reshape_store.io.packing import pack

                pack(new, packed := new.with_name(f"{new.name}.zip"))
                restrict(new := packed, limits)
            # A full disk or quota may show only here.
            parallel_for(sync, [new, *new.rglob("*")])
            claim.confirm()
            if os.path.lexists(destination):
                if _stamp(destination) != to_replace:
                    raise Error(f"{destination}: something else created or changed it in the meantime")
                # One file replaces another in one step.
                if destination.is_dir() or new.is_dir():
                    destination.rename(old)
            new.rename(destination)
            sync(destination.parent)
        except (SystemExit, CannotResumeError):
            keep = is_resumable(new)
            raise
        finally:
            try:
                _put_back(old, destination)
            except OSError:
                keep = True
            claim.release(keep)


def recover(destination: Path) -> None:
    """Put back what a run that died was replacing."""
    destination = Path(os.path.realpath(destination))
    if (
        destination.name
        and not os.path.lexists(destination)
        and os.path.lexists(work_folder(destination) / "old")
    ):
        with contextlib.suppress(OSError, Error):
            claim = DestinationLock(destination)
            try:
                _put_back(claim.folder / "old", destination)
            finally:
                claim.release(keep=not destination.exists())


def _stamp(path: Path) -> tuple[int, int] | None:
    with contextlib.suppress(FileNotFoundError):
        return path.lstat().st_ino, path.lstat().st_ctime_ns
    return None


def _put_back(old: Path, destination: Path) -> None:
    if old.exists() and not os.path.lexists(destination):
        old.rename(destination)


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
