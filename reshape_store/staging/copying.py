"""Copy files with large reads that overlap, checking them on the way."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import google_crc32c

from reshape_store.errors import Error
from reshape_store.fs.files import File, overlap

# One thread reads a run from start to end, so that the kernel reads ahead of it.
_RUN = 8 << 20
_PIECE = 1 << 20
_CRC32C_POLYNOMIAL = 0x82F63B78

# Is called with the bytes done and the bytes in all.
Progress = Callable[[int, int], None]


class Transfer(NamedTuple):
    source: Path
    target: Path
    size: int
    crc32c: int | None = None


def copy_files(transfers: Sequence[Transfer], progress: Progress | None = None) -> None:
    """A fault of a source raises Error, and one of a target OSError."""
    total, done = sum(each.size for each in transfers), 0
    checksums: dict[tuple[Path, int], int] = {}
    reporting, failed = threading.Lock(), threading.Event()

    def copy(job: tuple[Transfer, int]) -> None:
        nonlocal done
        transfer, start = job
        if failed.is_set():
            return
        try:
            checksums[transfer.target, start] = _copy_run(transfer, start)
        except BaseException:
            failed.set()
            raise
        if progress:
            with reporting:
                done += min(_RUN, transfer.size - start)
                progress(done, total)

    overlap(copy, [(each, start) for each in transfers for start in range(0, each.size or 1, _RUN)])
    for each in transfers:
        if each.crc32c is not None:
            whole = 0
            for start in range(0, each.size, _RUN):
                whole = _times(whole, _shift(min(_RUN, each.size - start))) ^ checksums[each.target, start]
            if whole != each.crc32c:
                raise Error(f"{each.source}: it does not match its checksum, so the store is damaged")


def _copy_run(transfer: Transfer, start: int) -> int:
    source, checksum = File(transfer.source), 0
    try:
        if source.size != transfer.size:
            raise Error(f"{transfer.source}: it has {source.size:,} bytes, not {transfer.size:,}")
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(source.descriptor, 0, 0, os.POSIX_FADV_SEQUENTIAL)
        with os.fdopen(os.open(transfer.target, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as target:
            target.seek(start)
            for offset in range(start, min(start + _RUN, transfer.size), _PIECE):
                data = source.read(offset, _PIECE)
                if transfer.crc32c is not None:
                    checksum = google_crc32c.extend(checksum, data)
                target.write(data)
    finally:
        source.close()
    return checksum


# A CRC is a remainder of polynomials, so crc(a + b) = crc(a) * x^(bits of b) + crc(b). Bit 31 is x^0.


def _times(a: int, b: int) -> int:
    product = 0
    for bit in range(31, -1, -1):
        if a >> bit & 1:
            product ^= b
        b = b >> 1 ^ (_CRC32C_POLYNOMIAL if b & 1 else 0)
    return product


@functools.lru_cache(maxsize=256)
def _shift(count: int) -> int:
    """x to the power of the bits in so many bytes."""
    if not count:
        return 1 << 31
    half = _shift(count // 2)
    return _times(_times(half, half), 1 << 31 - 8 * (count % 2))
