"""Open a JLD2 file, and check that it is whole."""

import dataclasses
import functools
import re

from reshape_store.errors import Error, UnreadableError
from reshape_store.io.files import File
from reshape_store.sources.base import Group
from reshape_store.sources.batching import Trail
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.h5.link_graph import link_graph
from reshape_store.sources.h5.signature import SIGNATURE
from reshape_store.sources.jld2.decoder import Decoder
from reshape_store.sources.session import Session

BASE = 512
_SUPERBLOCK_SIZE = 48
SUPERBLOCK_START = SIGNATURE + b"\x02\x08\x08"  # Version 2, with 8-byte addresses and lengths.
# JLD2 writes the header when it closes a file. Until then there are zeros, and objects after them.
_UNCLOSED = re.compile(rb"\0{560,576}(OHDR|GCOL)")
NEVER_CLOSED = (
    "this JLD2 file was never closed by its writer, so it has no list of its variables: "
    "it is still being written, or the program was killed"
)


def is_unclosed(file: File, start: bytes) -> bool:
    """Whether a file's first bytes are those of an unclosed JLD2 file. If all are zero, its suffix tells."""
    return bool(_UNCLOSED.match(start)) or (file.path.suffix.lower() == ".jld2" and not any(start))


class Jld2Source:
    format = "jld2"
    # A subclass may replace these to observe what is read.
    file_class = H5File
    decoder_class = Decoder

    def __init__(self, file: File, start: bytes, session: Session) -> None:
        block = start[BASE:][:_SUPERBLOCK_SIZE]
        if len(block) < _SUPERBLOCK_SIZE:
            raise Error(
                f"it is cut short: it ends after {file.size:,} bytes, within its header", file=file.path
            )
        if not any(block):
            raise Error(NEVER_CLOSED, file=file.path)
        if not block.startswith(SUPERBLOCK_START):
            raise Error("its header is damaged", file=file.path)
        self._h5file = self.file_class(file, start, BASE, session, is_jld2=True)
        if self._h5file.root == -1:
            raise Error(NEVER_CLOSED, file=file.path)
        self._decoder = self.decoder_class(self._h5file)

    def root(self) -> Group:
        decoder = self._decoder
        try:
            root = decoder.values.group(decoder.matcher.header(self._h5file.root), Trail.start())
        except UnreadableError as error:
            raise Error(
                f"its list of variables is lost: {error.cause}", file=self._h5file.file.path
            ) from None
        return dataclasses.replace(root, link_graphs=functools.cache(lambda: [link_graph(decoder.paths)]))
