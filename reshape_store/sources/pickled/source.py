"""A pickle file or a PyTorch file as the one variable `data`."""

import io
import lzma
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from reshape_store import display
from reshape_store.errors import UnreadableError
from reshape_store.io.files import File, Seekable
from reshape_store.kernels.ranges import Bytes
from reshape_store.sources.base import Group
from reshape_store.sources.numpy.pickles import MANY_NODES, Unpickled
from reshape_store.sources.numpy.regions import InFile, InSpill, Region
from reshape_store.sources.pickled.recognizing import decompressor, starts_a_pickle
from reshape_store.sources.pickled.torch_files import TorchFiles
from reshape_store.sources.python.entries import root_of_files
from reshape_store.sources.python.placeholders import Deferred, FileGroup
from reshape_store.sources.session import Session
from reshape_store.sources.signatures import OLDER_TORCH, ZIP_SIGNATURES

# As for a zip's members: data that is merely compressed well raises the limit on expansion, but less than
# decompressing it uses up, so the limit still ends a file that decompresses without end.
_COMPRESSED_SHARE = 32
_MAX_RATIO = 1100


class PickleSource:
    def __init__(self, file: File, start: bytes, session: Session) -> None:
        self.format = "pytorch" if start.startswith((*ZIP_SIGNATURES, OLDER_TORCH)) else "pickle"
        self._session = session
        self._content = _Content(file, start, session)

    def root(self) -> Group:
        return root_of_files(FileGroup(["data", self._content]), self._session)


class _Content(Deferred):
    """The file's value. It is unpickled once, however often it is opened."""

    def __init__(self, file: File, start: bytes, session: Session) -> None:
        self._file, self._start, self._session = file, start, session
        self._found: Unpickled | None = None

    def load(self) -> Any:
        if self._found is None:
            self._found = self._unpickled()
        return self._found.value

    @property
    def pickled_objects(self) -> int:
        return self._found.objects if self._found else 0

    @property
    def shares_objects(self) -> bool:
        return bool(self._found and self._found.shares_objects)

    def _unpickled(self) -> Unpickled:
        files = TorchFiles(str(self._file.path), self._session)
        region: Region = InFile(self._file)
        if self._start.startswith(ZIP_SIGNATURES):
            return files.zipped(region)
        if decompressor(self._start):
            region = InSpill(self._decompressed(), self._session)
        first = region.small_read(0, min(len(OLDER_TORCH), region.size))
        # Each call of `pickle.dump` or of the older `torch.save` on an open file appends another value.
        found: list[Unpickled] = []
        offset, start = 0, first
        while not found or (offset < region.size and starts_a_pickle(start, is_text=first[0] != 0x80)):
            if start == OLDER_TORCH:
                found.append(files.sequential(region, offset))
            else:
                found.append(files.pickle(region, offset, is_short=bool(found), pack_from=MANY_NODES))
            offset = found[-1].end
            start = region.small_read(offset, min(len(OLDER_TORCH), region.size - offset))
        if start:
            self._session.diagnostics.omit(
                f"{self._file.path}: the {display.counted(region.size - offset, 'byte')} after its pickle "
                "belong to none, and are left out"
            )
        if len(found) == 1:
            return found[0]
        objects, shares = sum(each.objects for each in found), any(each.shares_objects for each in found)
        return Unpickled([each.value for each in found], offset, objects, shares, [])

    def _decompressed(self) -> Iterator[Bytes]:
        session, opener = self._session, decompressor(self._start)
        assert opener
        allowed = _MAX_RATIO * self._file.size
        try:
            with opener(io.BufferedReader(Seekable(self._file), 1 << 20)) as stream:
                while data := stream.read(session.budget.batch):
                    session.expansion.add_source(min(len(data), allowed) // _COMPRESSED_SHARE)
                    allowed = max(0, allowed - len(data))
                    session.spend(len(data))
                    yield np.frombuffer(data, np.uint8)
        except EOFError:
            raise UnreadableError("it is cut short: its compressed stream has no end") from None
        except (OSError, zlib.error, lzma.LZMAError) as error:
            raise UnreadableError(f"its compressed stream is damaged: {error}") from None
