"""Read the members of an .npz archive, inflating them and testing their checksums."""

import io
import lzma
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.io.files import Seekable
from reshape_store.io.zips import HEADER, ZipEntry, read_directory
from reshape_store.kernels.ranges import Bytes
from reshape_store.sources.batching import Allowance
from reshape_store.sources.numpy.regions import SMALL, ByteRange, InSpill, Region
from reshape_store.sources.session import Session

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, NotImplementedError)
_WRONG_CHECKSUM = "its checksum is wrong, so the archive is damaged"
# Deflate cannot compress by more than about this, so a larger size is not believed.
_MAX_RATIO = 1100


def members_of(archive: Region, session: Session, allowance: Allowance) -> list[tuple[str, "Member"]]:
    entries = read_directory(archive)
    # The limit on expansion must allow for data that is merely compressed well.
    inflated = sum(min(info.file_size, _MAX_RATIO * info.compress_size) for info, _ in entries)
    session.expansion.add_source(inflated // 32)
    return [(each.info.filename, Member(archive, each, session, allowance)) for each in entries]


class Member(Region):
    """A small member is extracted whole. A large one is streamed, and its checksum computed on the way."""

    __slots__ = ("_allowance", "_archive", "_cached", "_entry", "_info", "_large", "_session")

    def __init__(self, archive: Region, entry: ZipEntry, session: Session, allowance: Allowance) -> None:
        self.size = entry.info.file_size
        self._archive = archive
        self._entry = entry
        self._info = entry.info
        self._session = session
        self._allowance = allowance
        self._cached: bytes | None = None
        self._large: Region | None = None

    def archive_range(self) -> ByteRange | None:
        info = self._info
        if self._cached is not None or max(self.size, info.compress_size) > SMALL:
            return None
        max_size = HEADER.size + 2 * 0xFFFF + info.compress_size
        return self._archive, info.header_offset, min(self._entry.end - info.header_offset, max_size)

    def extract(self, archived: bytes) -> bytes:
        start, info = self._data_start(archived), self._info
        data = archived[start : start + info.compress_size]
        if info.compress_type != zipfile.ZIP_STORED:
            with _inflating():
                data = zipfile.ZipExtFile(io.BytesIO(data), "r", info).read(self.size + 1)
        elif zlib.crc32(data) != info.CRC:
            raise UnreadableError(_WRONG_CHECKSUM)
        if len(data) != self.size:
            raise UnreadableError("it is shorter than the archive says")
        if self._allowance.take(self.size):
            self._cached = data
        return data

    def read(self, offset: int, count: int) -> Bytes:
        if self._cached is None and not self.archive_range():
            return self._streamed().read(offset, count)
        return np.frombuffer(self.small_read(offset, count), np.uint8)

    def small_read(self, offset: int, count: int) -> bytes:
        if self._cached is not None:
            return self._cached[offset : offset + count]
        if archive_range := self.archive_range():
            return self.extract(self._archive.small_read(*archive_range[1:]))[offset : offset + count]
        return self._streamed().small_read(offset, count)

    has_checksum = True

    @property
    def is_seekable(self) -> bool:
        return self.size <= SMALL or self._info.compress_type == zipfile.ZIP_STORED

    def seekable(self) -> Region:
        if not self.is_seekable:
            step = self._session.budget.batch
            parts = (self.read(at, min(step, self.size - at)) for at in range(0, self.size, step))
            return InSpill(parts, self._session)
        self.check()
        return self

    def check(self) -> None:
        if self.size > SMALL:
            self._streamed().check()

    def _streamed(self) -> Region:
        if self._large is None:
            reader = _Stored if self._info.compress_type == zipfile.ZIP_STORED else _Compressed
            self._large = reader(
                self._archive, self.offset_in_archive(), self._info, self._session.budget.batch
            )
        return self._large

    @property
    def lacks_checksum(self) -> bool:
        """Whether it is uncompressed and has 0 for its checksum, as PyTorch may be told to write."""
        return self._info.compress_type == zipfile.ZIP_STORED and not self._info.CRC

    def offset_in_archive(self) -> int:
        start = self._info.header_offset
        return start + self._data_start(
            self._archive.small_read(start, min(HEADER.size, self._entry.end - start))
        )

    def _data_start(self, header: bytes) -> int:
        info = self._info
        if self._entry.is_encrypted:
            raise UnreadableError("it is encrypted")
        if info.compress_type not in _METHODS:
            raise UnreadableError(
                f"it is compressed by zip method {info.compress_type}, which Python cannot read"
            )
        return self._entry.data_start(header)


class _Stored(Region):
    """A large uncompressed member. Its checksum is computed from reads that come in order."""

    def __init__(self, archive: Region, start: int, info: zipfile.ZipInfo, batch: int) -> None:
        self.size = info.file_size
        self._archive, self._start, self._info, self._batch = archive, start, info, batch
        self._lock = threading.Lock()
        self._checked = self._checksum = 0

    def read(self, offset: int, count: int) -> Bytes:
        data = self._archive.read(self._start + offset, count)
        self._update_checksum(offset, data.data)
        return data

    def small_read(self, offset: int, count: int) -> bytes:
        data = self._archive.small_read(self._start + offset, count)
        self._update_checksum(offset, memoryview(data))
        return data

    def check(self) -> None:
        for at in range(self._checked, self.size, self._batch):
            self.read(at, min(self._batch, self.size - at))

    def _update_checksum(self, offset: int, data: memoryview) -> None:
        with self._lock:
            if offset <= self._checked < offset + len(data):
                self._checksum = zlib.crc32(data[self._checked - offset :], self._checksum)
                self._checked = offset + len(data)
        if self._checked == self.size and self._checksum != self._info.CRC:
            raise UnreadableError(_WRONG_CHECKSUM)


class _Compressed(Region):
    """A large compressed member. Reading an earlier offset inflates it again from the start."""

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
                archived: Any = Seekable(self._archive, self._start, self._start + self._info.compress_size)
                stream, self._at = zipfile.ZipExtFile(archived, "r", self._info), 0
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
