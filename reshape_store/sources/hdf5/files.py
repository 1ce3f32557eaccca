"""Open the files that an HDF5 source names: link targets, sources of virtual datasets, and raw data."""

import os
import resource
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from reshape_store.errors import UnreadableError
from reshape_store.io.files import File
from reshape_store.io.inputs import Input, input_at
from reshape_store.io.location import LocalPath, Location
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.h5.paths import BrokenLinkError
from reshape_store.sources.h5.signature import find_superblock
from reshape_store.sources.hdf5.file_search import Search, raw_data, require_trusted, trusted_folders
from reshape_store.sources.session import Session

D = TypeVar("D")

# File descriptors to leave for the store, and for HDF5, which takes a file it cannot open for a missing one.
_SPARE_DESCRIPTORS = 100


class Files(Generic[D]):
    """Each file is opened once, however many links lead to it."""

    def __init__(
        self, source: Location, session: Session, new_decoder: Callable[[H5File, bytes, "Files[D]", int], D]
    ) -> None:
        """`new_decoder` takes a file, its first bytes, this object, and the total size of earlier files."""
        self._new_decoder = new_decoder
        self.decoders: dict[H5File, D] = {}
        self._folders = trusted_folders(source.local) if source.local else []
        self._session = session
        self._decoders: dict[Path, D] = {}
        self._files: dict[Path, File] = {}
        self._inputs: dict[Path, Input] = {}
        self._end = 0  # Of the files so far, if they lay end to end.
        self._lock = threading.Lock()

    def add(self, file: File, start: bytes, base: int) -> D:
        h5file = H5File(file, start, base, self._session)
        decoder = self.decoders[h5file] = self._new_decoder(h5file, start, self, self._end)
        self._end += file.size
        if path := file.path.resolve().local:
            self._decoders[path] = decoder
        return decoder

    def linked(self, origin: H5File, name: str, search: Search) -> D:
        path = self._find(origin, name, search)
        with self._lock:
            if path not in self._decoders:
                file = self._open(path)
                if (base := find_superblock(file, start := file.read(0, 1024))) is None:
                    raise BrokenLinkError("is not an HDF5 file")
                self.add(file, start, base)
            return self._decoders[path]

    def data(self, origin: H5File, name: str) -> File:
        try:
            path = self._find(origin, name, raw_data)
        except BrokenLinkError as cause:
            raise UnreadableError(f"its data is in the external file {name!r}, which {cause}") from None
        with self._lock:
            return self._open(path)

    def _find(self, origin: H5File, name: str, search: Search) -> Path:
        if not (local := origin.file.path.local):
            raise UnreadableError(
                f"it needs the file {name!r}, which is not fetched from a URL", hint="copy both to a disk"
            )
        path = search(local, name)
        require_trusted(path, name, self._folders)
        with self._lock:
            if path in self._decoders:
                return path
            if path not in self._inputs:
                self._inputs[path] = input_at(path)
                self._session.inputs.add(self._inputs[path])
        if not os.path.isfile(path):  # noqa: PTH113  Path's own raises for a name that is too long.
            raise BrokenLinkError("is missing")
        return path

    def _open(self, path: Path) -> File:
        if path not in self._files:
            file, limit = self._session.open(LocalPath(path)), resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            # A file gets the lowest descriptor that is free, so this one tells how many are in use.
            if 0 <= limit < file.descriptor + _SPARE_DESCRIPTORS:
                file.close()
                raise UnreadableError(
                    f"it leads to more files than the {limit:,} that may be open at once",
                    hint="raise `ulimit -n`",
                )
            self._files[path] = file
        return self._files[path]
