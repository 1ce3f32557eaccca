"""Open a JLD2 file, and check that it is whole."""

import re
import struct

from reshape_store.errors import Error, UnreadableError
from reshape_store.io.files import File
from reshape_store.kernels.lookup3 import checksum
from reshape_store.sources.base import Group
from reshape_store.sources.batching import Trail
from reshape_store.sources.h5.file import check_size
from reshape_store.sources.jld2.decoder import Decoder
from reshape_store.sources.session import Session

SIGNATURES = (b"HDF5-based Julia Data Format, version ", b"Julia data file (HDF5), version 0.2.0")

_BASE = 512
# The signature with the version and the widths of numbers; the end of the file; the root; the checksum.
_SUPERBLOCK = struct.Struct("<11s17xqqI")
_START = b"\x89HDF\r\n\x1a\n\x02\x08\x08"
# JLD2 writes the header when it closes a file. Until then there are zeros, and objects after them.
_UNCLOSED = re.compile(rb"\0{560,576}(OHDR|GCOL)")
NEVER_CLOSED = (
    "this JLD2 file was never closed by its writer, so it has no list of its variables: "
    "it is still being written, or the program was killed"
)


def is_unclosed(file: File, start: bytes) -> bool:
    """`start` is the file's first bytes. Where they hold no object, only the suffix tells."""
    return bool(_UNCLOSED.match(start)) or (file.path.suffix.lower() == ".jld2" and not any(start))


class Jld2Source:
    format = "jld2"

    def __init__(self, file: File, start: bytes, session: Session) -> None:
        block = start[_BASE:][: _SUPERBLOCK.size]
        if len(block) < _SUPERBLOCK.size:
            raise Error(f"{file.path}: it is cut short: it ends after {file.size:,} bytes, within its header")
        signature, end, self._root, stored = _SUPERBLOCK.unpack(block)
        if not any(block) or self._root == -1:
            raise Error(f"{file.path}: {NEVER_CLOSED}")
        if signature != _START or checksum(block[:-4]) != stored:
            raise Error(f"{file.path}: its header is damaged")
        check_size(file, end, session)
        self._path = file.path
        self._decoder = Decoder(file, _BASE, session)

    def root(self) -> Group:
        try:
            return self._decoder.values.group(
                self._decoder.matcher.header(self._root), Trail.start(), "_types"
            )
        except UnreadableError as error:
            raise Error(f"{self._path}: its list of variables is lost: {error.args[0]}") from None
