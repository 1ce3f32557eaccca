"""Move a folder's files into one uncompressed zip, aligned so that they can be mapped."""

import stat
import struct
import zipfile
from pathlib import Path

from reshape_store.io.files import PIECE, WRITEBACK, start_writeback
from reshape_store.io.zips import HEADER

# The extra field that Android's zipalign pads with: its tag, its length, and the alignment.
_PADDING = struct.Struct("<HHH")
_PADDING_TAG = 0xD935
_ZIP64_FIELD = 20
# A large member starts on a page, so that shards can be mapped end to end. Apple's pages are the larger.
_LARGE = 64 << 10
_PAGE = 16 << 10
_CACHE_LINE = 64


def move_into_zip(folder: Path, target: Path) -> None:
    """Write the zip, and remove each file once it is added, so that only one is on the disk twice."""
    names = [each.relative_to(folder).as_posix() for each in folder.rglob("*") if each.is_file()]
    flushed = 0
    with target.open("wb") as stream, zipfile.ZipFile(stream, "w") as archive:
        # The root's metadata goes first, where it tells a store from any other zip.
        for name in sorted(names, key=lambda name: (name != "zarr.json", name)):
            entry = zipfile.ZipInfo(name)
            status = (folder / name).stat()
            entry.external_attr = (stat.S_IFREG | status.st_mode & 0o644) << 16
            entry.extra = _padding(stream.tell(), name, status.st_size)
            with (folder / name).open("rb", 0) as file, archive.open(entry, "w", force_zip64=True) as member:
                while data := file.read(PIECE):
                    member.write(data)
                    if stream.tell() - flushed >= WRITEBACK:
                        start_writeback(stream, flushed, flushed := stream.tell())
            entry.extra = b""  # The directory at the end would repeat it.
            (folder / name).unlink()


def _padding(offset: int, name: str, size: int) -> bytes:
    alignment = _PAGE if size >= _LARGE else _CACHE_LINE
    zeros = -(offset + HEADER.size + len(name.encode()) + _PADDING.size + _ZIP64_FIELD) % alignment
    return _PADDING.pack(_PADDING_TAG, 2 + zeros, alignment) + bytes(zeros)
