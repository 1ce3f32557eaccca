"""Copy files with large reads that overlap, checking them on the way."""

import contextlib
import fcntl
import functools
import mmap
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import google_crc32c

from reshape_store.errors import Error
from reshape_store.io.files import File, open_file, parallel_for
from reshape_store.io.location import Location

# One thread takes a run of a file, a piece at a time.
_RUN = 8 << 20
_PIECE = 1 << 20
_CRC32C_POLYNOMIAL = 0x82F63B78

# Is called with the bytes done and the bytes in all.
Progress = Callable[[int, int], None]


class Transfer(NamedTuple):
    source: Location
    target: Path
    size: int
    crc32c: int | None = None


def copy_files(transfers: Sequence[Transfer], progress: Progress | None = None) -> dict[Path, int]:
    """Returns the CRC-32C of each target. A fault of a source raises Error, and one of a target OSError."""
    total, done = sum(each.size for each in transfers), 0
    direct = bool(transfers) and _has_small_readahead(transfers[0].source)
    checksums: dict[tuple[Path, int], int] = {}
    reporting, stopped = threading.Lock(), threading.Event()
    openers = {each.target: _Opener(each) for each in transfers}

    def copy(job: tuple[Transfer, int]) -> None:
        nonlocal done
        transfer, start = job
        if stopped.is_set():
            return
        try:
            source = openers[transfer.target].for_run()
            checksums[transfer.target, start] = _copy_run(source, transfer, start, direct, stopped)
            if progress and not stopped.is_set():
                with reporting:
                    done += min(_RUN, transfer.size - start)
                    progress(done, total)
        except BaseException:
            stopped.set()
            raise

    try:
        parallel_for(copy, [(each, start) for each in transfers for start in range(0, each.size or 1, _RUN)])
    finally:
        stopped.set()  # Ctrl-C may come while this thread only waits for the others.
    wholes = {}
    for each in transfers:
        whole = checksums[each.target, 0]
        for start in range(_RUN, each.size, _RUN):
            whole = _times(whole, _shift(min(_RUN, each.size - start))) ^ checksums[each.target, start]
        if each.crc32c not in (None, whole):
            raise Error(f"{each.source}: it does not match its checksum, so the store is damaged")
        wholes[each.target] = whole
    return wholes


class _Opener:
    """Each run has its own descriptor. But a URL is opened once, since a server may only send it whole."""

    def __init__(self, transfer: Transfer) -> None:
        self._source = transfer.source
        self._runs = len(range(0, transfer.size, _RUN))
        self._file: File | None = None
        self._lock = threading.Lock()

    def for_run(self) -> File:
        if self._source.local:
            return self._source.open()
        with self._lock:
            file = self._file or open_file(self._source)
            self._runs -= 1
            self._file = file if self._runs > 0 else None
        return file


def _copy_run(source: File, transfer: Transfer, start: int, direct: bool, stopped: threading.Event) -> int:
    checksum = 0
    offsets = range(start, min(start + _RUN, transfer.size), _PIECE)
    try:
        if source.size != transfer.size:
            raise Error(f"{transfer.source}: it has {source.size:,} bytes, not {transfer.size:,}")
        with os.fdopen(os.open(transfer.target, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as target:
            target.seek(start)
            for data in _pieces(source, offsets, direct):
                checksum = google_crc32c.extend(checksum, data)
                target.write(data)
                if stopped.is_set():
                    break
    finally:
        source.close()
    return checksum


def _pieces(source: File, offsets: range, direct: bool) -> Iterator[bytes]:
    """Direct reads as far as the mount takes them, then ordinary ones, which also report any fault."""
    done = 0
    if direct:
        # A mapping is aligned as direct reads need it.
        with contextlib.suppress(OSError), mmap.mmap(-1, _PIECE) as buffer:
            fcntl.fcntl(source.descriptor, fcntl.F_SETFL, os.O_DIRECT)
            for offset in offsets:
                count = os.preadv(source.descriptor, [buffer], offset)
                if count != min(_PIECE, source.size - offset):
                    break
                yield buffer[:count]
                done += 1
        fcntl.fcntl(source.descriptor, fcntl.F_SETFL, 0)
    for offset in offsets[done:]:
        yield source.read(offset, _PIECE)


def _has_small_readahead(path: Location) -> bool:
    """NFS and FUSE cut a cached read into requests of 128 KiB. Parallel filesystems do better themselves."""
    if not path.local:
        return False
    mount = path.mount()
    return mount.kind == "network" and mount.type.startswith(("nfs", "fuse"))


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
