"""Remove what we wrote. Freeing a gigabyte takes a third of a second, which Ctrl-C should not wait for."""

import contextlib
import os
import shutil
import stat
import sys
import threading
from pathlib import Path

from reshape_store.io.files import parallel_for
from reshape_store.system.mounts import mount_of

_LARGE = 8 << 20
# Few enough to work under `ulimit -n 64`.
_MAX_OPEN = 32


def remove(path: Path) -> None:
    """A file or a folder, as far as it can be."""
    if isinstance(sys.exception(), KeyboardInterrupt | SystemExit):
        with contextlib.suppress(OSError):
            _unlink_quickly(path)
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _unlink_quickly(path: Path) -> None:
    if path.is_symlink():
        return
    found = ((each, each.lstat()) for each in (path, *path.rglob("*")))
    large = [each for each, status in found if stat.S_ISREG(status.st_mode) and status.st_size >= _LARGE]
    # NFS would keep a name for a deleted file that is open.
    if mount_of(path).kind not in ("local", "memory"):
        parallel_for(Path.unlink, large)
        return
    for start in range(0, len(large), _MAX_OPEN):
        _free_elsewhere(large[start : start + _MAX_OPEN])


def _free_elsewhere(paths: list[Path]) -> None:
    """A file is freed by whoever closes it last: here a child, which ends as soon as we have let go."""
    import subprocess

    with contextlib.ExitStack() as stack:
        end_of_input, ours = os.pipe()
        stack.callback(os.close, ours)
        stack.callback(os.close, end_of_input)
        held = [stack.enter_context(path.open("rb", 0)).fileno() for path in paths]
        quiet = subprocess.DEVNULL
        child = subprocess.Popen(["cat"], stdin=end_of_input, stdout=quiet, stderr=quiet, pass_fds=held)
        threading.Thread(target=child.wait, name="reshape-store-free", daemon=True).start()
        for path in paths:
            path.unlink()
