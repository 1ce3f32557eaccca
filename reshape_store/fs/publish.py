"""Make a folder appear whole, or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reshape_store.errors import Error, os_errors
from reshape_store.fs.files import overlap


@contextmanager
def publishing(destination: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yield a hidden folder beside the destination, which takes its name once it is safely on disk.

    With `replace`, what is there already is kept until then. After an error nothing is left.
    """
    stem = f".{destination.name[:40]}.{os.urandom(4).hex()}"
    partial, old = destination.with_name(f"{stem}.partial"), destination.with_name(f"{stem}.old")
    try:
        with os_errors(destination, "write it"):
            partial.mkdir()
            yield partial
            _sync_tree(partial)
            try:
                if os.path.lexists(destination):
                    if not replace:
                        raise Error(f"{destination}: something else created it in the meantime")
                    destination.rename(old)
                partial.rename(destination)
            except BaseException:
                if old.exists() and not destination.exists():
                    old.rename(destination)
                raise
            _sync(destination.parent)
        # On NFS a file that is open elsewhere cannot be deleted yet. The new folder is whole anyway.
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _sync_tree(root: Path) -> None:
    """A full disk or quota may show only here."""
    overlap(_sync, [root, *root.rglob("*")])


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
