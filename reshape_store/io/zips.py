"""Read a zip's directory, and read the members of an uncompressed zip in place."""

import functools
import struct
import zipfile
import zlib
from typing import Any, NamedTuple

from reshape_store.errors import Error, UnreadableError, file_errors
from reshape_store.io.files import File, Readable, Seekable, Version, keep_open
from reshape_store.io.identity import Identity
from reshape_store.io.location import Location, NotFoundError
from reshape_store.system.mounts import Mount

# A member's local header: the signature, and the lengths of the name and the extra field that follow.
HEADER = struct.Struct("<4s22xHH")
_SIGNATURE = b"PK\3\4"
_ENCRYPTED = 1
_UTF8 = 0x800
_DAMAGED_HEADER = "its header in the archive is damaged"


class ZipEntry(NamedTuple):
    info: zipfile.ZipInfo
    end: int  # The offset of the next member, or the size of the zip.

    @property
    def is_encrypted(self) -> bool:
        return bool(self.info.flag_bits & _ENCRYPTED)

    def data_start(self, header: bytes) -> int:
        """Check the local header, which `header` starts with, and return its length."""
        info = self.info
        signature, name, extra = HEADER.unpack_from(header.ljust(HEADER.size))
        start: int = HEADER.size + name + extra
        is_resized = info.compress_type == zipfile.ZIP_STORED and info.compress_size != info.file_size
        if (
            signature != _SIGNATURE
            or is_resized
            or info.header_offset + start + info.compress_size > self.end
        ):
            raise UnreadableError(_DAMAGED_HEADER)
        return start


def read_directory(archive: Readable) -> list[ZipEntry]:
    """The entries of a zip in the order of its directory, without those of folders."""
    try:
        with zipfile.ZipFile(Seekable(archive)) as opened:
            listed = opened.infolist()
    except (zipfile.BadZipFile, struct.error, OSError, ValueError, NotImplementedError, OverflowError):
        raise UnreadableError(
            "its list of members is missing or damaged: it was cut short, or is still being written"
        ) from None
    starts = sorted({each.header_offset for each in listed})
    if len(starts) < len(listed) or (starts and not 0 <= starts[0] <= starts[-1] < archive.size):
        raise UnreadableError("its members overlap or lie outside it, so the archive is damaged")
    ends = dict(zip(starts, [*starts[1:], archive.size]))
    return [ZipEntry(each, ends[each.header_offset]) for each in listed if not each.filename.endswith("/")]


class Archive:
    """A zip file. It is opened on first use, and again after it has been released or unpickled."""

    def __init__(self, path: Location) -> None:
        self.path = path
        self._absolute = path.absolute()
        self._file: File | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self._absolute,)

    def file(self) -> File:
        file = self._file
        if not file:
            file = self._file = self._absolute.open()
            keep_open(self)
        return file

    def release(self) -> None:
        self._file = None

    @functools.cached_property
    def entries(self) -> dict[str, ZipEntry]:
        with file_errors(self.path):
            return {_name(each.info): each for each in read_directory(self.file())}


def _name(info: zipfile.ZipInfo) -> str:
    """A member's name, decoded as UTF-8 even without the flag for it, which Unix tools do not set."""
    return info.filename if info.flag_bits & _UTF8 else info.filename.encode("cp437").decode(errors="replace")


class ZipMember(Location):
    """A file or folder in a zip. `inside` is "" for the top level, which is shown as the zip's own path."""

    def __init__(self, archive: Archive, inside: str = "", shown: Location | None = None) -> None:
        self._archive = archive
        self._inside = inside
        self._shown = shown or archive.path

    def __str__(self) -> str:
        return str(self._shown / self._inside)

    def __truediv__(self, name: str) -> "ZipMember":
        return ZipMember(self._archive, f"{self._inside}/{name}".strip("/"), self._shown)

    @property
    def name(self) -> str:
        return self._inside.rpartition("/")[2] or self._shown.name

    @property
    def archive(self) -> Location:
        return self._shown

    @property
    def is_remote(self) -> bool:
        return self._shown.is_remote

    def mount(self) -> Mount:
        return self._shown.mount()

    def absolute(self) -> "ZipMember":
        return ZipMember(self._archive, self._inside, self._shown.absolute())

    def exists(self) -> bool:
        return not self._inside or self._inside in self._archive.entries

    def identity(self) -> Identity:
        return self._shown.identity()

    @property
    def is_compressed(self) -> bool:
        return self._entry().info.compress_type != zipfile.ZIP_STORED

    def sizes(self) -> dict[str, int]:
        """The size in the zip of each file below this folder, by its relative path."""
        prefix = f"{self._inside}/" if self._inside else ""
        return {
            name.removeprefix(prefix): entry.info.compress_size
            for name, entry in self._archive.entries.items()
            if name.startswith(prefix)
        }

    def open(self) -> File:
        if self.is_compressed or self._entry().is_encrypted:
            cause = "it is compressed or encrypted, so it cannot be read in place"
            raise Error(cause, file=self, hint="unzip the store")
        return self._stored()

    def read(self) -> bytes:
        """Read the whole file, which may be deflated, and check it against its checksum."""
        entry = self._entry()
        if entry.is_encrypted or entry.info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Error("it is encrypted, or compressed with other than deflate", file=self, hint="unzip it")
        data = self._stored().read(0, entry.info.compress_size)
        if self.is_compressed:
            try:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, entry.info.file_size + 1)
            except (zlib.error, OverflowError) as error:
                raise Error(f"it is damaged: {error}", file=self) from None
        if zlib.crc32(data) != entry.info.CRC:
            raise Error("it is damaged: it does not match its checksum", file=self)
        return data

    def _entry(self) -> ZipEntry:
        if (entry := self._archive.entries.get(self._inside)) is None:
            raise NotFoundError("it is missing", file=self)
        return entry

    def _stored(self) -> File:
        """The bytes as they are in the zip."""
        whole, entry = self._archive.file(), self._entry()
        name, offset = self._inside.encode(), entry.info.header_offset
        header = whole.read(offset, HEADER.size + len(name))
        with file_errors(self):
            start = entry.data_start(header)
        if header[HEADER.size :] != name or HEADER.unpack_from(header)[1] != len(name):
            raise Error(_DAMAGED_HEADER, file=self)
        return _MemberFile(self, whole, offset + start, entry.info.compress_size)


class _MemberFile(File):
    def __init__(self, member: ZipMember, whole: File, start: int, size: int) -> None:
        self._describe(member, size)
        self._whole = whole
        self.descriptor = whole.descriptor
        self.start = start
        self.shows_changes = whole.shows_changes

    def version(self) -> Version:
        return self._whole.version()._replace(size=self.size)

    def read(self, offset: int, count: int) -> bytes:
        return self._whole.read(self.start + offset, min(count, self.size - offset))

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if offset + len(buffer) > self.size:
            raise self._cut_short(offset + len(buffer))
        self._whole.read_into(self.start + offset, buffer)
