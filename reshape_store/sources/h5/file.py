"""An HDF5 file's superblock, which says where its addresses count from and how wide they are."""

from typing import ClassVar

import numpy as np

from reshape_store import display
from reshape_store.errors import Error
from reshape_store.io.files import File
from reshape_store.kernels.hdf5 import are_intact, checksum
from reshape_store.kernels.ranges import Bytes, Indices, Ranges
from reshape_store.sources.h5.block import Block
from reshape_store.sources.h5.cursor import Cursor, MalformedError
from reshape_store.sources.h5.heaps import POINTER, Heaps
from reshape_store.sources.h5.signature import SIGNATURE
from reshape_store.sources.read_cache import ReadCache
from reshape_store.sources.session import Session

# The flags that are set while a file is open for writing, alone or with readers (SWMR).
_WRITING = 0b101
# Some tools pad a file with zeros or line ends. Up to this many bytes of them are ignored.
_PADDING = 4096
_MAX_SUPERBLOCK = 256
_MISMATCH = "its metadata does not match its checksum, so the file is damaged"


def _check_size(file: File, end: int, session: Session) -> None:
    """Compare a file's size with the one that its superblock records."""
    if end > file.size:
        raise Error(f"it is cut short: it has {file.size:,} of its {end:,} bytes", file=file.path)
    if end < file.size and (file.size - end > _PADDING or file.read(end, _PADDING).strip(b"\0\r\n")):
        extra = display.counted(file.size - end, "byte")
        session.diagnostics.omit(f"{file.path}: it has {extra} after its recorded end, which no store holds")


class H5File:
    """Addresses are as stored: they count from `base`, and an undefined one is -1."""

    cache_class: ClassVar[type[ReadCache]] = ReadCache

    def __init__(
        self, file: File, start: bytes, base: int, session: Session, *, is_jld2: bool = False
    ) -> None:
        """`start` is the file's first bytes, if they have been read, and `base` the superblock's offset."""
        self.file = file
        self.base = base
        self.session = session
        superblock = (
            start[base:] if len(start) >= base + _MAX_SUPERBLOCK else file.read(base, _MAX_SUPERBLOCK)
        )
        try:
            end = self._superblock(Cursor(superblock, len(SIGNATURE)))
        except MalformedError as error:
            raise Error(f"its HDF5 header is damaged or cut short: {error.cause}", file=file.path) from None
        if self._is_open:
            raise Error(
                "its writer has not closed it: it is still being written, or the program was killed, "
                "and what was not flushed would read as zeros",
                file=file.path,
                hint="to convert what is there, run `h5clear --status --increment` on a copy",
            )
        _check_size(file, end, session)
        self.cache = self.cache_class(file, session)
        self.heaps = Heaps(self.cache, base, session, size_includes_header=not is_jld2)

    def _superblock(self, cursor: Cursor) -> int:
        version = cursor.number(1)
        if version > 3:
            raise MalformedError(f"it is of the unknown version {version}")
        cursor.take(4 if version < 2 else 0)
        self.address_width, self.length_width = cursor.take(2)
        if not {self.address_width, self.length_width} <= {2, 4, 8}:
            raise MalformedError("its addresses are not 2, 4 or 8 bytes wide")
        cursor.take(5 if version < 2 else 0)
        flags = cursor.take((4, 8, 1, 1)[version])[0]
        # Early libraries left both of the two lowest flags set in every file.
        self._is_open = bool(flags & _WRITING) and not (version < 2 and flags & 2)
        stored_base, self.extension, end = (self.address(cursor) for _ in range(3))
        if version < 2:
            if self.address(cursor) != -1:
                raise Error(
                    "it is one part of a family or split HDF5 file",
                    file=self.file.path,
                    hint="join the parts with h5repart or h5repack",
                )
            self.length(cursor)
        self.root = self.address(cursor)
        if version >= 2 and checksum(cursor.data[: cursor.at]) != cursor.number(4):
            raise MalformedError(_MISMATCH)
        return end - stored_base + self.base

    def address(self, cursor: Cursor) -> int:
        found = cursor.number(self.address_width)
        return -1 if found == (1 << 8 * self.address_width) - 1 or found >> 62 else found

    def length(self, cursor: Cursor) -> int:
        """A size or a count. A damaged one is capped, so that it still fits in int64."""
        return min(cursor.number(self.length_width), 1 << 62)

    def ranges(self, addresses: Indices, lengths: Indices | int) -> Ranges:
        """Convert stored addresses to byte ranges of the file."""
        starts = np.where(addresses < 0, -1, addresses + self.base)
        return Ranges.each(starts, lengths) if isinstance(lengths, int) else Ranges(starts, lengths)

    def block(self, addresses: Indices, lengths: Indices | int, signature: bytes) -> tuple[Block, Indices]:
        """Read structures that start with a signature. Returns their bytes, and the offset of each."""
        ranges = self.ranges(addresses, lengths)
        block, at = Block(self.cache.gather(ranges)), ranges.offsets[:-1]
        if (block.number(at, len(signature)) != int.from_bytes(signature, "little")).any():
            raise MalformedError(f"its {signature.decode()} block is missing, so the file is damaged")
        return block, at

    def checked(self, address: int, length: int, signature: bytes = b"") -> Cursor:
        """Read `length` bytes and test the checksum that follows. The cursor starts after the signature."""
        data = self.cache.read(self.base + address, length + 4) if address >= 0 else b""
        if not data or not data.startswith(signature):
            raise MalformedError(f"its {signature.decode()} block is missing, so the file is damaged")
        if checksum(data[:-4]) != int.from_bytes(data[-4:], "little"):
            raise MalformedError(_MISMATCH)
        return Cursor(data, len(signature), length)

    def locate(self, pointers: Bytes, itemsize: int, is_prefix: bool = False) -> Ranges:
        """Where the items of variable-length values lie in the file."""
        if (width := pointers.shape[1] - 8) < 8:
            wide = np.zeros((len(pointers), POINTER.itemsize), np.uint8)
            wide[:, : 4 + width], wide[:, 12:] = pointers[:, :-4], pointers[:, -4:]
            pointers = wide
        return self.heaps.locate(pointers, itemsize, is_prefix)


def verify(block: Block, at: Indices, lengths: Indices) -> None:
    """Raise unless each of these structures ends with its own checksum."""
    if not are_intact(block.data, Ranges(at, lengths)):
        raise MalformedError(_MISMATCH)
