"""The files of a store in a folder, in a zip or at a URL, and zarr-python's view of them."""

import asyncio
import functools
import json
from collections.abc import Iterator
from typing import Any, NoReturn

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype

from reshape_store.errors import Error, UnreadableError
from reshape_store.io.folders import list_folder
from reshape_store.io.location import Location
from reshape_store.io.zips import ZipMember
from reshape_store.sources.session import Session
from reshape_store.store.foreign import WHOLE, read_if_present

# A folder's entries by name: the size of a file, or another folder.
Tree = dict[str, Any]


class Files:
    def __init__(self, root: Location, session: Session) -> None:
        self._root = root
        self._session = session
        self.is_local = root.mount().is_local
        # Each part of a compressed shard takes all of it to read.
        self._inflated = functools.lru_cache(2)(lambda key: read_if_present(root / key))
        self.is_listed = bool(root.local or root.archive)
        # At a URL, which cannot be listed, it has just the folders that the consolidated metadata names.
        self.tree: Tree = {}
        for names, size in self._listing() if self.is_listed else self._consolidated():
            folder = self.tree
            for name in names[:-1]:
                if not isinstance(folder := folder.setdefault(name, {}), dict):
                    raise Error(f"{name!r} is both a file and a folder in it", file=root)
            folder.setdefault(names[-1], size)
            session.expansion.add_source(size)

    def read(self, key: str, part: slice = WHOLE) -> bytes | None:
        """Part of a file, or None if there is no such file."""
        if self.is_listed and not self._has(key):
            return None
        file = self._root / key
        if isinstance(file, ZipMember) and file.is_compressed and part != WHOLE:
            data = (self._inflated(key) or b"")[part]
        elif (found := read_if_present(file, part)) is None:
            return None
        else:
            data = found
        self._session.count_read(len(data))
        return data

    def document(self, key: str) -> dict[str, Any] | None:
        """A metadata file's JSON object, or None if there is no such file."""
        if (data := self.read(key)) is None:
            return None
        try:
            document = json.loads(data)
        except ValueError as error:
            raise UnreadableError(f"its {key.rpartition('/')[2]} is damaged: {error}") from None
        if not isinstance(document, dict):
            raise UnreadableError(f"its {key.rpartition('/')[2]} is not a JSON object")
        return document

    def _has(self, key: str) -> bool:
        found: Any = self.tree
        for name in key.split("/"):
            found = found.get(name) if isinstance(found, dict) else None
        return isinstance(found, int)

    def _listing(self) -> Iterator[tuple[tuple[str, ...], int]]:
        if isinstance(self._root, ZipMember):
            return ((tuple(name.split("/")), size) for name, size in self._root.sizes().items())
        assert self._root.local
        return ((names, size) for names, (size, _) in list_folder(self._root.local).members.items())

    def _consolidated(self) -> Iterator[tuple[tuple[str, ...], int]]:
        """Only the names are taken from the consolidated metadata, since it may be out of date."""
        if root := self.document("zarr.json"):
            if root.get("node_type") == "array":
                return
            found, ending = root.get("consolidated_metadata"), "/zarr.json"
        elif self.document(".zarray"):
            return
        else:
            found, ending = self.document(".zmetadata"), ""
        if not (isinstance(found, dict) and isinstance(keys := found.get("metadata"), dict)):
            raise UnreadableError(
                "it has no consolidated metadata, and a folder at a URL cannot be listed",
                hint="copy it to a disk, or run zarr.consolidate_metadata on it",
            )
        for key in keys:
            names = tuple(f"{key}{ending}".split("/"))
            if {"", ".", ".."} & set(names):
                raise UnreadableError(f"its consolidated metadata names {key!r}, which is no path inside it")
            yield names, 0


def files_below(tree: Tree, prefix: str = "") -> Iterator[tuple[str, int]]:
    """The relative path and the size of each file."""
    for name, entry in tree.items():
        if isinstance(entry, dict):
            yield from files_below(entry, f"{prefix}{name}/")
        else:
            yield prefix + name, entry


class ChunkStore(Store):
    """One array's chunks for zarr-python, which needs only `get` to read them."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, files: Files, prefix: str) -> None:
        super().__init__(read_only=True)
        self._files = files
        self._prefix = prefix

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        match byte_range:
            case RangeByteRequest():
                part = slice(byte_range.start, byte_range.end)
            case OffsetByteRequest():
                part = slice(byte_range.offset, None)
            case SuffixByteRequest():
                part = slice(-byte_range.suffix, None)
            case _:
                part = WHOLE
        read = functools.partial(self._files.read, self._prefix + key, part)
        # Threads overlap the round trips of a network, and would only slow a local disk down.
        data = read() if self._files.is_local else await asyncio.to_thread(read)
        return None if data is None else prototype.buffer.from_bytes(data)

    def _unsupported(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("this store only reads chunks")

    get_partial_values = exists = set = delete = list = list_prefix = list_dir = _unsupported
