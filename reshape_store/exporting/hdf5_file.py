"""Create the HDF5 file of an export, so that a failed write is an error and not a crash."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
from h5py import h5f, h5p


@contextlib.contextmanager
def new_file(
    path: Path, *, oldest: int = h5f.LIBVER_V18, track_order: bool = False, user_block: int = 0
) -> Iterator[Any]:
    """Yield an h5py file. The default format, that of HDF5 1.8, is the first that holds large attributes."""
    access, creation = h5p.create(h5p.FILE_ACCESS), h5p.create(h5p.FILE_CREATE)
    access.set_libver_bounds(oldest, h5f.LIBVER_V18)
    # File locks fail on some clusters.
    access.set_file_locking(False, False)
    # Buffered values are written as their dataset is freed. h5py only prints a failure there, and HDF5
    # crashes later.
    access.set_sieve_buf_size(0)
    access.set_cache(0, 0, 0, 0)
    creation.set_obj_track_times(False)
    creation.set_userblock(user_block)
    if track_order:
        creation.set_link_creation_order(order := h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
        creation.set_attr_creation_order(order)
    with _as_os_errors():
        file = h5py.File(h5f.create(os.fsencode(path), fcpl=creation, fapl=access))
        try:
            yield file
            file.flush()
        except BaseException:
            _abandon(file)
            raise
        file.close()


def _abandon(file: Any) -> None:
    """Close a file that will be deleted. What HDF5 still has to write goes nowhere, so it cannot fail."""
    with Path(os.devnull).open("r+b") as nowhere:
        os.dup2(nowhere.fileno(), file.id.get_vfd_handle(), inheritable=False)
    with contextlib.suppress(OSError, RuntimeError):
        file.close()


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    """HDF5 reports a failed system call at length, and h5py picks the class by what HDF5 was doing."""
    try:
        yield
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        if not (found := re.search(r"errno = (\d+)", str(error))):
            raise
        raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
