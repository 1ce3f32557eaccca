"""Drop files from this machine's page cache, and confirm that they are gone."""

import contextlib
import ctypes
import mmap
import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from reshape_store.errors import os_errors
from reshape_store.io.files import File
from reshape_store.kernels.ranges import Ranges

# These filesystems keep a cache of their own, which the kernel neither drops nor shows.
OWN_CACHE = ("zfs", "gpfs", "beegfs")

_RETRY_SECONDS = (0, 0.002, 0.02, 0.2)
_libc = ctypes.CDLL(None)


class Cache:
    """The cached pages of some open files."""

    def __init__(self, files: list[File], extents: Ranges | None, settling: float) -> None:
        # Whether every eviction so far was seen to work. None where that cannot be seen.
        self.confirmed: bool | None = True
        self._files = files
        self._extents = extents
        self._settling = settling
        if files[0].path.mount().type in OWN_CACHE or not all(map(_is_visible, files)):
            self.confirmed = None

    def settle(self) -> None:
        """Wait for readahead to finish, since pages in flight can be neither dropped nor seen."""
        time.sleep(self._settling)

    def evict(self) -> None:
        self.settle()
        for pause in _RETRY_SECONDS:
            time.sleep(pause)
            _unmap({os.fstat(file.descriptor).st_ino for file in self._files})
            for file in self._files:
                if pause:
                    # Dirty pages stay. A filesystem that is read-only has none, and may refuse this.
                    with contextlib.suppress(OSError):
                        os.fdatasync(file.descriptor)
                with os_errors(file.path, "drop it from the cache"):
                    os.posix_fadvise(file.descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            if not self.confirmed:
                return
            try:
                if not any(_is_cached(file, self._extents) for file in self._files):
                    return
            except OSError:
                self.confirmed = None
                return
        self.confirmed = False


@contextlib.contextmanager
def cache_of(path: Path, extents: Ranges | None = None, settling: float = 0) -> Iterator[Cache]:
    """Yield the cache of a file, or of all files in a folder. Eviction is confirmed within `extents`."""
    with contextlib.ExitStack() as stack:
        paths = filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]
        files = [stack.enter_context(contextlib.closing(File(each))) for each in paths]
        yield Cache(files, extents, settling)


def _is_visible(file: File) -> bool:
    """Whether we own or may write the file. To anyone else, `mincore` reports every page as cached."""
    return os.fstat(file.descriptor).st_uid == os.geteuid() or os.access(str(file.path), os.W_OK)


def _is_cached(file: File, extents: Ranges | None) -> bool:
    ranges = Ranges.span(0, file.size) if extents is None else extents
    with mmap.mmap(file.descriptor, 0, access=mmap.ACCESS_READ) as mapping:
        address = np.frombuffer(mapping, np.uint8).ctypes.data
        for start, length in zip(ranges.starts.tolist(), ranges.lengths.tolist()):
            pages = np.zeros(-(-length // mmap.PAGESIZE), np.uint8)
            if _libc.mincore(ctypes.c_void_p(address + start), ctypes.c_size_t(length), pages.ctypes):
                raise OSError("mincore failed")
            if (pages & 1).any():
                return True
    return False


def _unmap(inodes: set[int]) -> None:
    """Release this process's shared, read-only pages of these files: mapped pages cannot be evicted."""
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        if b" r--s " in line and int(line.split()[4]) in inodes:
            start, stop = (int(each, 16) for each in line.split()[0].split(b"-"))
            _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED)
