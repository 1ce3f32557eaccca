"""Find the variables of a MAT file of v5 to v7, and read their bytes whether or not they are compressed."""

import functools
import io
import struct
import threading
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from reshape_store.errors import Error, UnreadableError, os_errors
from reshape_store.io.files import PIECE, File
from reshape_store.sources.session import Session

MATRIX, OPAQUE = 14, 17
_COMPRESSED = 15
_FILE_HEADER = 128
# Enough for the start of a variable, with the longest name that MATLAB allows.
_VARIABLE_HEADER = 4096
# Deflate cannot pack more tightly than this.
_MAX_RATIO = 1040
# A variable has less than 2^32 bytes. Its address is its number shifted by this, so that no read spans two.
_SHIFT = 33


class Variable(NamedTuple):
    name: str
    # Where it lies in the file, without the tag of a compressed element.
    start: int
    stop: int
    # Its bytes once it is inflated.
    size: int
    is_compressed: bool


class Variables(File):
    """The variables as one file in which all are inflated, and which has zeros between them.

    A large variable is inflated into a temporary file when it is first read, and a small one into memory.
    """

    def __init__(self, file: File, start: bytes, session: Session) -> None:
        self._file, self._session = file, session
        self.order = "<" if start[126:128] == b"IM" else ">"
        self._variables = list(self._listed())
        self._describe(file.path, len(self._variables) + 1 << _SHIFT)
        self.is_compressed = any(each.is_compressed for each in self._variables)
        self.is_local = self.is_compressed or file.is_local
        session.expansion.add_source(sum(each.size for each in self._variables if each.is_compressed))

        (subsystem_start,) = struct.unpack_from(f"{self.order}Q", start, 116)
        # The address of the subsystem, or 0; and that of each variable.
        self.subsystem, self.addresses = 0, dict[str, int]()
        for number, each in enumerate(self._variables, 1):
            if not each.name and each.start - 8 * each.is_compressed == subsystem_start:
                self.subsystem = number << _SHIFT
                continue
            if (name := each.name or "data") in self.addresses:
                session.diagnostics.omit(
                    f"{file.path}: all but the last variable named {name!r} are left out"
                )
            self.addresses[name] = number << _SHIFT

        self._lock = threading.Lock()
        self._small = functools.lru_cache(2)(lambda variable: b"".join(self._inflated(variable)))
        self._spilled: dict[Variable, int] = {}
        session.on_close(self._small.cache_clear)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        number, at = divmod(offset, 1 << _SHIFT)
        buffer, count = buffer.cast("B"), 0
        if number and at < (variable := self._variables[number - 1]).size:
            count = min(len(buffer), variable.size - at)
            if not variable.is_compressed:
                self._file.read_into(variable.start + at, buffer[:count])
            else:
                with self._lock:
                    self._read_inflated(variable, at, buffer[:count])
        gap = min(len(buffer), (1 << _SHIFT) - at)
        buffer[count:gap] = bytes(gap - count)
        if gap < len(buffer):
            self.read_into(offset + gap, buffer[gap:])

    def _read_inflated(self, variable: Variable, at: int, buffer: memoryview) -> None:
        if variable.size <= self._session.budget.max_batch:
            buffer[:] = memoryview(self._small(variable))[at : at + len(buffer)]
            return
        with os_errors(self.path, "inflate a variable into a temporary file"):
            if variable not in self._spilled:
                start = self._spill.seek(0, io.SEEK_END)
                self._spill.writelines(self._inflated(variable))
                self._spilled[variable] = start
            self._spill.seek(self._spilled[variable] + at)
            self._spill.readinto(buffer)  # type: ignore[attr-defined]

    @functools.cached_property
    def _spill(self) -> BinaryIO:
        return self._session.spill_file()

    def _inflated(self, variable: Variable) -> Iterator[bytes]:
        """All of a variable's bytes. It raises unless they have the right size and checksum."""
        inflater, total = zlib.decompressobj(), 0
        try:
            for at in range(variable.start, variable.stop, PIECE):
                packed = self._file.read(at, min(PIECE, variable.stop - at))
                while total <= variable.size and (piece := inflater.decompress(packed, PIECE)):
                    packed, total = inflater.unconsumed_tail, total + len(piece)
                    yield piece
        except zlib.error as error:
            raise UnreadableError(f"its compressed data is damaged ({error})") from None
        if total != variable.size or not inflater.eof:
            raise UnreadableError("its compressed data has the wrong size, so the file is damaged")

    def _listed(self) -> Iterator[Variable]:
        file, at = self._file, _FILE_HEADER
        while at < file.size:
            # Deflate may put its tables of codes before the first bytes.
            head = file.read(at, 2 * _VARIABLE_HEADER)
            kind, length = struct.unpack_from(f"{self.order}2I", head.ljust(8, b"\0"))
            if (stop := at + 8 + length) > file.size:
                raise Error(f"it ends before byte {stop:,}", file=file.path, hint="was it cut short?")
            try:
                if is_compressed := kind == _COMPRESSED:
                    head = zlib.decompressobj().decompress(head[8 : 8 + length], _VARIABLE_HEADER)
                kind, size = struct.unpack_from(f"{self.order}2I", head)
                name = (
                    self._name(head[: 8 + size]) if kind == MATRIX and size <= _MAX_RATIO * length else None
                )
            except (zlib.error, struct.error):
                name = None
            if name is None:
                raise Error(f"no variable starts at byte {at:,}, so it is damaged", file=file.path)
            yield Variable(name, at + 8 * is_compressed, stop, 8 + size, is_compressed)
            at = stop

    def _name(self, head: bytes) -> str:
        """The name follows the tag, the flags and, unless the variable is an object, its dimensions."""
        (flags,), at, name = struct.unpack_from(f"{self.order}I", head, 16), 24, b""
        for _ in range(1 if flags & 0xFF == OPAQUE else 2):
            kind, size = struct.unpack_from(f"{self.order}2I", head, at)
            start, size = (at + 4, kind >> 16) if kind >> 16 else (at + 8, size)
            (name,), at = struct.unpack_from(f"{size}s", head, start), start + size + 7 & ~7
        return name.decode(errors="surrogateescape")
