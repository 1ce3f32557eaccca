"""Recognize a Zarr store that another tool wrote, and read its files. This module loads no NumPy."""

import json
from typing import Any

from reshape_store.errors import Error
from reshape_store.io.folders import ZARR_METADATA
from reshape_store.io.location import Location, NotFoundError
from reshape_store.io.suffixes import KNOWN_SUFFIXES
from reshape_store.store.locating import METADATA, OURS

WHOLE = slice(None)
# Our root starts with its attributes, and may go on for many megabytes.
_HEAD = slice(0, 4096)


def foreign_root(path: Location) -> Location | None:
    """The folder with the root's metadata, if this is a folder, a zip or a URL of another tool's store."""
    try:
        if path.is_dir():
            root = path
        elif path.suffix.lower() == ".zip":
            root = _root_in_zip(path)
        elif path.is_remote and path.suffix.lower() not in KNOWN_SUFFIXES - {".zarr"}:
            root = path
        else:
            return None
        for name in ZARR_METADATA:
            if (root.is_remote or (root / name).exists()) and (head := read_if_present(root / name, _HEAD)):
                return root if _is_foreign(root / name, head) else None
    except Error:
        pass  # Reading it as whatever else it may be will name the fault.
    return None


def read_if_present(file: Location, part: slice = WHOLE) -> bytes | None:
    """Read part of a file, or return None if a server or a zip has no such file."""
    try:
        if file.archive:
            from reshape_store.io.zips import ZipMember

            assert isinstance(file, ZipMember)
            if part == WHOLE or file.is_compressed:
                return file.read()[part]
        opened = file.open()
    except NotFoundError:
        return None
    try:
        start, stop, _ = part.indices(opened.size)
        return opened.read(start, stop - start)
    finally:
        opened.close()


def _root_in_zip(path: Location) -> Location:
    """The top of a zip or, as `zip -r` leaves it, the one folder there."""
    from reshape_store.io.zips import Archive, ZipMember

    archive = Archive(path)
    tops = {name.partition("/")[0] for name in archive.entries} - {"__MACOSX"}
    return ZipMember(archive, tops.pop() if len(tops) == 1 and tops.isdisjoint(ZARR_METADATA) else "")


def _is_foreign(file: Location, head: bytes) -> bool:
    if file.name != METADATA and not file.is_remote:
        return True
    # A server may answer any name below a file's with the file.
    if not head.lstrip().startswith(b"{"):
        return False
    if f'"{OURS}"'.encode() in head.partition(b'"consolidated_metadata"')[0]:
        return False
    try:
        document: Any = json.loads(head if len(head) < _HEAD.stop else read_if_present(file) or b"")
        attributes = document.get("attributes") or {}
        nodes = (document.get("consolidated_metadata") or {}).get("metadata", {})
        # A root that has lost our attribute is damaged, and its nodes still say that they are ours.
        marks = [each.get("attributes", {}).get(OURS) for key, each in nodes.items() if "/" not in key]
        is_ours = OURS in attributes or any(mark and "version" not in mark for mark in marks)
        return "zarr_format" in document and not is_ours
    except (ValueError, RecursionError, AttributeError, TypeError):
        return False
