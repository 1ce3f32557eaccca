"""Open an HDF5 file, and the files beside it that it leads to."""

import dataclasses
import functools

import numpy as np

from reshape_store.errors import Error, UnreadableError
from reshape_store.io.files import File
from reshape_store.sources.base import Group
from reshape_store.sources.batching import Trail
from reshape_store.sources.h5.fields import MessageType
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.h5.link_graph import link_graph
from reshape_store.sources.h5.messages import Messages
from reshape_store.sources.hdf5.conventions.registry import Interpreter
from reshape_store.sources.hdf5.decoder import Decoder
from reshape_store.sources.hdf5.entries import open_object
from reshape_store.sources.hdf5.exported import exported_root, is_exported
from reshape_store.sources.hdf5.files import Files
from reshape_store.sources.hdf5.jld import JldDecoder
from reshape_store.sources.hdf5.library import USES
from reshape_store.sources.hdf5.matlab import MatlabDecoder
from reshape_store.sources.hdf5.objects import Scan
from reshape_store.sources.session import Session

# What a format writes at the start of the user block.
_DECODERS: dict[bytes, type[Decoder]] = {
    b"MATLAB ": MatlabDecoder,
    b"Julia data file (HDF5)": JldDecoder,
    b"": Decoder,
}
# These mark anndata and NWB. Their data is flat, and their labels must be variable-length strings.
_FLAT_FORMATS = {"encoding-type", "nwb_version"}


class Hdf5Source:
    def __init__(self, file: File, start: bytes, base: int, session: Session, *, raw: bool = False) -> None:
        """With `raw`, objects stay plain HDF5, whatever library or convention wrote them."""
        session.diagnostics.add_counts({USES: 0})
        self._decoder = Files(file.path, session, functools.partial(_new_decoder, raw)).add(file, start, base)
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
            cause = f"its root group cannot be read: {error.cause}"
            raise Error(cause, file=h5file.file.path, hint=error.hint) from None
        if self._decoder.scan(np.array([h5file.root]))[0].what != "group":
            raise Error("its root is not a group, so the file is damaged", file=h5file.file.path)
        if not isinstance(root, Group):  # The root is one value, such as a pandas frame.
            value = dataclasses.replace(root, object_id=None)
            return Group("group", ["data"], lambda _: value)
        if is_exported(root):
            self._decoder.interpret = None  # Its sparse matrices have anndata's attributes, beside ours.
            root = exported_root(root, self._decoder.session, h5file.file.path)
        elif any(Scan(h5file, np.array([h5file.root])).attributes(_FLAT_FORMATS)):
            self._decoder.elements = dataclasses.replace(self._decoder.elements, counted=("list",))
        return dataclasses.replace(
            root, link_graphs=functools.cache(lambda: [link_graph(self._decoder.paths)])
        )


def _new_decoder(raw: bool, h5file: H5File, start: bytes, files: Files[Decoder], origin: int) -> Decoder:
    _refuse_cache_image(h5file)
    if raw:
        return Decoder(h5file, files, origin)
    kind = next(each for signature, each in _DECODERS.items() if start.startswith(signature))
    decoder = kind(h5file, files, origin)
    if kind is Decoder:
        decoder.interpret = Interpreter(decoder)
    return decoder


def _has_user_data(file: File, start: bytes, base: int, step: int) -> bool:
    """Whether the user block holds anything but zeros. `start` is the file's first bytes."""
    rest = (file.read(at, min(step, base - at)) for at in range(len(start), base, step))
    return any(start[:base]) or any(each.strip(b"\0") for each in rest)


def _refuse_cache_image(h5file: H5File) -> None:
    """Refuse a file with a metadata cache image, since the metadata outside the image may be outdated."""
    if h5file.extension == -1:
        return
    try:
        found = Messages(h5file, np.array([h5file.extension])).all(MessageType.CACHE_IMAGE)
    except UnreadableError as error:
        raise Error(f"its HDF5 header cannot be read: {error.cause}", file=h5file.file.path) from None
    if len(found):
        raise Error(
            "its metadata is in a cache image, which is not read",
            file=h5file.file.path,
            hint="`h5clear --image` puts it back in place",
        )
