"""The members of a zip archive. zipfile lists and inflates them; the reading of the file is ours."""

import io
import lzma
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes
from reshape_store.sources.batching import Allowance
from reshape_store.sources.numpy.regions import SMALL, OnScratch, Piece, Region
from reshape_store.sources.session import Session

SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")

# The signature, and the sizes of the name and the extra field.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, NotImplementedError)
_WRONG_CHECKSUM = "its checksum is wrong, so the archive is damaged"
# No honest member inflates by more.
_MAX_RATIO = 1100


class _Reader(io.RawIOBase):
    """Part of a region as a file."""

    def __init__(self, region: Region, start: int, stop: int) -> None:
        self._region = region
        self._start, self._stop, self._at = start, stop, start

    def read(self, size: int = -1) -> bytes:
        count = max(0, self._stop - self._at if size < 0 else min(size, self._stop - self._at))
        self._at += count
        return self._region.small_read(self._at - count, count) if count else b""

    def seek(self, offset: int, whence: int = 0) -> int:
        at = offset + (self._start, self._at, self._stop)[whence]
        if at < self._start:
            raise OSError("before the start")
        self._at = at
        return at - self._start


def members_of(archive: Region, session: Session, room: Allowance) -> list[tuple[str, "Member"]]:
    try:
        with zipfile.ZipFile(_Reader(archive, 0, archive.size)) as opened:
            listed = opened.infolist()
    except (*_DAMAGE, struct.error):
        raise UnreadableError(
            "its list of members is missing or damaged: it was cut short, or is still being written"
        ) from None
    starts = sorted({each.header_offset for each in listed})
    ends = dict(zip(starts, [*starts[1:], archive.size]))
    if len(starts) < len(listed) or (starts and not 0 <= starts[0] <= starts[-1] < archive.size):
        raise UnreadableError("its members overlap or lie outside it, so the archive is damaged")
    # The limit on expansion must leave room for what is merely compressed well.
    session.expansion.add_source(
        sum(min(each.file_size, _MAX_RATIO * each.compress_size) for each in listed) // 32
    )
    return [
        (each.filename, Member(archive, each, ends[each.header_offset], session, room))
        for each in listed
        if not each.filename.endswith("/")
    ]


class Member(Region):
    """A small one is unpacked whole. A large one is streamed, and its checksum is worked out on the way."""

    __slots__ = ("_archive", "_end", "_info", "_kept", "_large", "_room", "_session")

    def __init__(
        self, archive: Region, info: zipfile.ZipInfo, end: int, session: Session, room: Allowance
    ) -> None:
        self.size = info.file_size
        self._archive = archive
        self._info = info
        self._end = end
        self._session = session
        self._room = room
        self._kept: bytes | None = None
        self._large: Region | None = None

    def packing(self) -> Piece | None:
        info = self._info
        if self._kept is not None or max(self.size, info.compress_size) > SMALL:
            return None
        most = _LOCAL_HEADER.size + 2 * 0xFFFF + info.compress_size
        return self._archive, info.header_offset, min(self._end - info.header_offset, most)

    def unpack(self, packed: bytes) -> bytes:
        start, info = self._data_start(packed), self._info
        data = packed[start : start + info.compress_size]
        if info.compress_type != zipfile.ZIP_STORED:
            with _inflating():
                data = zipfile.ZipExtFile(io.BytesIO(data), "r", info).read(self.size + 1)
        elif zlib.crc32(data) != info.CRC:
            raise UnreadableError(_WRONG_CHECKSUM)
        if len(data) != self.size:
            raise UnreadableError("it is shorter than the archive says")
        if self._room.take(self.size):
            self._kept = data
        return data

    def read(self, offset: int, count: int) -> Bytes:
        if self._kept is None and not self.packing():
            return self._streamed().read(offset, count)
        return np.frombuffer(self.small_read(offset, count), np.uint8)

    def small_read(self, offset: int, count: int) -> bytes:
        if self._kept is not None:
            return self._kept[offset : offset + count]
        if packing := self.packing():
            return self.unpack(self._archive.small_read(*packing[1:]))[offset : offset + count]
        return self._streamed().small_read(offset, count)

    has_checksum = True

    @property
    def is_seekable(self) -> bool:
        return self.size <= SMALL or self._info.compress_type == zipfile.ZIP_STORED

    def seekable(self) -> Region:
        if not self.is_seekable:
            return OnScratch(self, self._session)
        self.check()
        return self

    def check(self) -> None:
        if self.size > SMALL:
            self._streamed().check()

    def _streamed(self) -> Region:
        if self._large is None:
            info = self._info
            header = self._archive.small_read(
                info.header_offset, min(_LOCAL_HEADER.size, self._end - info.header_offset)
            )
            kind = _Stored if info.compress_type == zipfile.ZIP_STORED else _Compressed
            self._large = kind(
                self._archive, info.header_offset + self._data_start(header), info, self._session.budget.batch
            )
        return self._large

    def _data_start(self, header: bytes) -> int:
        info = self._info
        if info.flag_bits & 1:
            raise UnreadableError("it is encrypted")
        if info.compress_type not in _METHODS:
            raise UnreadableError(
                f"it is compressed by zip method {info.compress_type}, which Python cannot read"
            )
        signature, name, extra = _LOCAL_HEADER.unpack_from(header.ljust(_LOCAL_HEADER.size))
        start: int = _LOCAL_HEADER.size + name + extra
        is_resized = info.compress_type == zipfile.ZIP_STORED and info.compress_size != info.file_size
        if (
            signature != SIGNATURES[0]
            or info.header_offset + start + info.compress_size > self._end
            or is_resized
        ):
            raise UnreadableError("its header in the archive is damaged")
        return start


class _Stored(Region):
    def __init__(self, archive: Region, start: int, info: zipfile.ZipInfo, batch: int) -> None:
        self.size = info.file_size
        self._archive, self._start, self._info, self._batch = archive, start, info, batch
        self._lock = threading.Lock()
        self._checked = self._checksum = 0

    def read(self, offset: int, count: int) -> Bytes:
        data = self._archive.read(self._start + offset, count)
        self._note(offset, data.data)
        return data

    def small_read(self, offset: int, count: int) -> bytes:
        data = self._archive.small_read(self._start + offset, count)
        self._note(offset, memoryview(data))
        return data

    def check(self) -> None:
        for at in range(self._checked, self.size, self._batch):
            self.read(at, min(self._batch, self.size - at))

    def _note(self, offset: int, data: memoryview) -> None:
        with self._lock:
            if offset <= self._checked < offset + len(data):
                self._checksum = zlib.crc32(data[self._checked - offset :], self._checksum)
                self._checked = offset + len(data)
        if self._checked == self.size and self._checksum != self._info.CRC:
            raise UnreadableError(_WRONG_CHECKSUM)


class _Compressed(Region):
    """Going back means starting again."""

    def __init__(self, archive: Region, start: int, info: zipfile.ZipInfo, batch: int) -> None:
        self.size = info.file_size
        self._archive, self._start, self._info, self._batch = archive, start, info, batch
        self._lock = threading.Lock()
        self._stream: Any = None
        self._at = 0
        self._is_checked = False

    def read(self, offset: int, count: int) -> Bytes:
        return np.frombuffer(self.small_read(offset, count), np.uint8)

    def small_read(self, offset: int, count: int) -> bytes:
        with self._lock, _inflating():
            stream, self._stream = self._stream, None
            if stream is None or offset < self._at:
                packed: Any = _Reader(self._archive, self._start, self._start + self._info.compress_size)
                stream, self._at = zipfile.ZipExtFile(packed, "r", self._info), 0
            for at in range(self._at, offset, self._batch):
                stream.read(min(self._batch, offset - at))
            data: bytes = stream.read(count)
            if len(data) < count:
                raise UnreadableError("it is shorter than the archive says")
            self._at = offset + count
            self._is_checked |= self._at == self.size
            # Thousands of members may have had just their headers read, and a stream holds buffers.
            self._stream = stream if SMALL // 16 < self._at < self.size else None
            return data

    def check(self) -> None:
        if not self._is_checked:
            self.small_read(self.size - 1, 1)


@contextmanager
def _inflating() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = (
            _WRONG_CHECKSUM
            if "CRC" in str(error)
            else f"it cannot be inflated, so the archive is damaged: {error}"
        )
        raise UnreadableError(cause) from None
