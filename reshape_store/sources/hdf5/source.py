"""Open an HDF5 file, and the files beside it that it leads to."""

import dataclasses
import functools
import os
import resource
import threading
from pathlib import Path

import numpy as np

from reshape_store.errors import Error, UnreadableError
from reshape_store.io.files import File
from reshape_store.io.inputs import Input, input_at
from reshape_store.io.location import LocalPath, Location
from reshape_store.sources.base import Group
from reshape_store.sources.batching import Trail
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.h5.messages import Messages
from reshape_store.sources.h5.signature import find_superblock
from reshape_store.sources.hdf5.decoder import Decoder
from reshape_store.sources.hdf5.entries import open_object
from reshape_store.sources.hdf5.jld import JldDecoder
from reshape_store.sources.hdf5.library import USES
from reshape_store.sources.hdf5.link_graph import link_graph
from reshape_store.sources.hdf5.matlab import MatlabDecoder
from reshape_store.sources.hdf5.objects import damage
from reshape_store.sources.hdf5.paths import BrokenLinkError
from reshape_store.sources.hdf5.searching import Search, raw_data, require_trusted, trusted_folders
from reshape_store.sources.session import Session

# What a format writes at the start of the user block.
_DECODERS: dict[bytes, type[Decoder]] = {
    b"MATLAB ": MatlabDecoder,
    b"Julia data file (HDF5)": JldDecoder,
    b"": Decoder,
}
# These mark anndata and NWB. Their data is flat, and their labels must be variable-length strings.
_FLAT_FORMATS = {"encoding-type", "nwb_version"}
_CACHE_IMAGE = 24  # The kind of message that says where one lies.
# Left for the store, and for the library, which takes a file that it cannot open for a missing one.
_SPARE_DESCRIPTORS = 100


class Hdf5Source:
    def __init__(self, file: File, start: bytes, base: int, session: Session) -> None:
        session.diagnostics.counts[USES] += 0
        self._decoder = Files(file.path, session).add(file, start, base)
        self.format = self._decoder.format
        if self.format == Decoder.format and _has_user_data(file, start, base, session.budget.batch):
            session.diagnostics.omit(
                f"{file.path}: its user block, the first {base:,} bytes, is not HDF5 and is left out"
            )

    def root(self) -> Group:
        h5file = self._decoder.h5file
        try:
            root = open_object(self._decoder, h5file.root, Trail.start())
        except UnreadableError as error:
            raise Error(f"{h5file.file.path}: its root group cannot be read: {error.args[0]}") from None
        if not isinstance(root, Group):
            raise Error(f"{h5file.file.path}: its root is not a group, so the file is damaged")
        if root.attrs.keys() & _FLAT_FORMATS:
            self._decoder.cells = dataclasses.replace(self._decoder.cells, tallied=("list",))
        return dataclasses.replace(root, link_graph=functools.partial(link_graph, self._decoder))


class Files:
    """Each file is opened once, however many links lead to it."""

    def __init__(self, source: Location, session: Session) -> None:
        self._folders = trusted_folders(source.local) if source.local else []
        self._session = session
        self._decoders: dict[Path, Decoder] = {}
        self._files: dict[Path, File] = {}
        self._inputs: dict[Path, Input] = {}
        self._end = 0  # Of the files so far, if they lay end to end.
        self._lock = threading.Lock()

    def add(self, file: File, start: bytes, base: int) -> Decoder:
        kind = next(each for signature, each in _DECODERS.items() if start.startswith(signature))
        h5file = H5File(file, base, self._session)
        _refuse_cache_image(h5file)
        decoder = kind(h5file, self, self._end)
        self._end += file.size
        if path := file.path.resolve().local:
            self._decoders[path] = decoder
        return decoder

    def linked(self, origin: Decoder, name: str, search: Search) -> Decoder:
        path = self._find(origin, name, search)
        with self._lock:
            if path not in self._decoders:
                file = self._open(path)
                if (base := find_superblock(file, start := file.read(0, 1024))) is None:
                    raise BrokenLinkError("is not an HDF5 file")
                self.add(file, start, base)
            return self._decoders[path]

    def data(self, origin: Decoder, name: str) -> File:
        try:
            path = self._find(origin, name, raw_data)
        except BrokenLinkError as cause:
            raise UnreadableError(f"its data is in the external file {name!r}, which {cause}") from None
        with self._lock:
            return self._open(path)

    def _find(self, origin: Decoder, name: str, search: Search) -> Path:
        if not (local := origin.h5file.file.path.local):
            raise UnreadableError(
                f"it needs the file {name!r}, which is not fetched from a URL; copy both to a disk"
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
            file, most = self._session.open(LocalPath(path)), resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            # A file gets the lowest descriptor that is free, so this one tells how many are in use.
            if 0 <= most < file.descriptor + _SPARE_DESCRIPTORS:
                file.close()
                raise UnreadableError(
                    f"it leads to more files than the {most:,} that may be open at once; raise `ulimit -n`"
                )
            self._files[path] = file
        return self._files[path]


def _has_user_data(file: File, start: bytes, base: int, step: int) -> bool:
    """Whether the user block holds anything but zeros. `start` is the file's first bytes."""
    rest = (file.read(at, min(step, base - at)) for at in range(len(start), base, step))
    return any(start[:base]) or any(each.strip(b"\0") for each in rest)


def _refuse_cache_image(h5file: H5File) -> None:
    """The newest metadata is then in the image, and what lies at its own address may be outdated."""
    if h5file.extension == -1:
        return
    try:
        with damage():
            found = Messages(h5file, np.array([h5file.extension])).all(_CACHE_IMAGE)
    except UnreadableError as error:
        raise Error(f"{h5file.file.path}: its HDF5 header cannot be read: {error.args[0]}") from None
    if len(found):
        raise Error(
            f"{h5file.file.path}: its metadata is in a cache image, which is not read; "
            "`h5clear --image` puts it back in place"
        )
