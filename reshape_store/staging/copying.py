"""Copy files with large reads in parallel, computing their checksums on the way."""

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
from reshape_store.io.files import File, open_file
from reshape_store.io.location import Location
from reshape_store.system.threads import parallel_for

# Each thread copies one segment of a file at a time, in several reads.
_SEGMENT_BYTES = 8 << 20
_READ_BYTES = 1 << 20
_CRC32C_POLYNOMIAL = 0x82F63B78

# Is called with the bytes done and the bytes in all.
Progress = Callable[[int, int], None]


class Transfer(NamedTuple):
    source: Location
    target: Path
    size: int
    crc32c: int | None = None  # The expected checksum, if one is known.


def copy_files(transfers: Sequence[Transfer], progress: Progress | None = None) -> dict[Path, int]:
    """Copy files, and return the CRC-32C of each. A failed read raises Error, and a failed write OSError."""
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
            source = openers[transfer.target].for_segment()
            checksums[transfer.target, start] = _copy_segment(source, transfer, start, direct, stopped)
            if progress and not stopped.is_set():
                with reporting:
                    done += min(_SEGMENT_BYTES, transfer.size - start)
                    progress(done, total)
        except BaseException:
            stopped.set()
            raise

    try:
        parallel_for(
            copy, [(each, start) for each in transfers for start in range(0, each.size or 1, _SEGMENT_BYTES)]
        )
    finally:
        stopped.set()  # Ctrl-C may come while this thread only waits for the others.
    by_target = {}
    for each in transfers:
        combined = checksums[each.target, 0]
        for start in range(_SEGMENT_BYTES, each.size, _SEGMENT_BYTES):
            combined = (
                _multiply(combined, _shift(min(_SEGMENT_BYTES, each.size - start)))
                ^ checksums[each.target, start]
            )
        if each.crc32c not in (None, combined):
            raise Error("it does not match its checksum, so the store is damaged", file=each.source)
        by_target[each.target] = combined
    return by_target


class _Opener:
    """Opens a local file for each segment, but a URL only once, since a server may only send it whole."""

    def __init__(self, transfer: Transfer) -> None:
        self._source = transfer.source
        self._segments_left = len(range(0, transfer.size, _SEGMENT_BYTES))
        self._file: File | None = None
        self._lock = threading.Lock()

    def for_segment(self) -> File:
        if self._source.local:
            return self._source.open()
        with self._lock:
            file = self._file or open_file(self._source)
            self._segments_left -= 1
            self._file = file if self._segments_left > 0 else None
        return file


def _copy_segment(
    source: File, transfer: Transfer, start: int, direct: bool, stopped: threading.Event
) -> int:
    checksum = 0
    offsets = range(start, min(start + _SEGMENT_BYTES, transfer.size), _READ_BYTES)
    try:
        if source.size != transfer.size:
            raise Error(f"it has {source.size:,} bytes, not {transfer.size:,}", file=transfer.source)
        with os.fdopen(os.open(transfer.target, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as target:
            target.seek(start)
            for data in _read(source, offsets, direct):
                checksum = google_crc32c.extend(checksum, data)
                target.write(data)
                if stopped.is_set():
                    break
    finally:
        source.close()
    return checksum


def _read(source: File, offsets: range, direct: bool) -> Iterator[bytes]:
    """Read with O_DIRECT for as long as that works, then with ordinary reads, which also report any error."""
    done = 0
    if direct:
        # A mapping is aligned as direct reads need it.
        with contextlib.suppress(OSError), mmap.mmap(-1, _READ_BYTES) as buffer:
            fcntl.fcntl(source.descriptor, fcntl.F_SETFL, os.O_DIRECT)
            for offset in offsets:
                count = os.preadv(source.descriptor, [buffer], offset)
                if count != min(_READ_BYTES, source.size - offset):
                    break
                yield buffer[:count]
                done += 1
        fcntl.fcntl(source.descriptor, fcntl.F_SETFL, 0)
    for offset in offsets[done:]:
        yield source.read(offset, _READ_BYTES)


def _has_small_readahead(path: Location) -> bool:
    """Whether the mount cuts cached reads into requests of 128 KiB, as NFS and FUSE do."""
    if not path.local:
        return False
    mount = path.mount()
    return mount.kind == "network" and mount.type.startswith(("nfs", "fuse"))


# A CRC is a remainder of polynomials, so crc(a + b) = crc(a) * x^(bits of b) + crc(b). Bit 31 is x^0.


def _multiply(a: int, b: int) -> int:
    product = 0
    for bit in range(31, -1, -1):
        if a >> bit & 1:
            product ^= b
        b = b >> 1 ^ (_CRC32C_POLYNOMIAL if b & 1 else 0)
    return product


@functools.lru_cache(maxsize=256)
def _shift(count: int) -> int:
    """The polynomial x^(8 * count), which moves a CRC past `count` bytes."""
    if not count:
        return 1 << 31
    half = _shift(count // 2)
    return _multiply(_multiply(half, half), 1 << 31 - 8 * (count % 2))
