"""Read the members of an uncompressed zip where they lie."""

import functools
import io
import struct
import zipfile
from typing import Any

from reshape_store.errors import Error
from reshape_store.io.files import File, Seekable, Version, keep_open
from reshape_store.io.identity import Identity
from reshape_store.io.location import Location, NotFoundError
from reshape_store.system.mounts import Mount

# A member's own header: the signature, and the lengths of the name and the extra field that follow.
HEADER = struct.Struct("<4s22xHH")
_SIGNATURE = b"PK\3\4"
_ENCRYPTED = 1
_UTF8 = 0x800


class Archive:
    """A zip file. It is opened on first use, also by a process that got it in a pickle."""

    def __init__(self, path: Location) -> None:
        self.path = path
        self._whole_path = path.absolute()
        self._file: File | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self._whole_path,)

    def file(self) -> File:
        file = self._file
        if not file:
            file = self._file = self._whole_path.open()
            keep_open(self)
        return file

    def release(self) -> None:
        self._file = None

    @functools.cached_property
    def entries(self) -> dict[str, zipfile.ZipInfo]:
        try:
            with zipfile.ZipFile(io.BufferedReader(Seekable(self.file()))) as directory:
                return {_name(each): each for each in directory.infolist()}
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError) as error:
            raise Error(f"{self.path}: it is cut short, damaged or no zip: {error}") from None


def _name(entry: zipfile.ZipInfo) -> str:
    """Unix tools write UTF-8 without saying so."""
    return (
        entry.filename if entry.flag_bits & _UTF8 else entry.filename.encode("cp437").decode(errors="replace")
    )


class ZipMember(Location):
    """A file or folder in an archive. The top has the name "", and shows as the archive's own path."""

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

    def open(self) -> File:
        whole, entries = self._archive.file(), self._archive.entries
        if (entry := entries.get(self._inside)) is None:
            raise NotFoundError(f"{self}: it is missing")
        if entry.compress_type != zipfile.ZIP_STORED or entry.flag_bits & _ENCRYPTED:
            raise Error(
                f"{self}: it is compressed or encrypted, so it cannot be read in place; unzip the store"
            )
        name, at = self._inside.encode(), entry.header_offset
        header = whole.read(at, HEADER.size + len(name)) if 0 <= at < whole.size else b""
        if header[HEADER.size :] != name or HEADER.unpack_from(header)[:2] != (_SIGNATURE, len(name)):
            raise Error(f"{self}: its header in the zip is damaged")
        start = at + HEADER.size + sum(HEADER.unpack_from(header)[1:])
        if start + entry.file_size > whole.size:
            raise Error(f"{self}: it runs past the end of the zip, which is damaged")
        return _Member(self, whole, start, entry.file_size)


class _Member(File):
    def __init__(self, place: ZipMember, whole: File, start: int, size: int) -> None:
        self._describe(place, size)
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
