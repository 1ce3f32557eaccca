"""Apply the conventions to each object that is opened. To add one, write a module and list it here."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.column import Column
from reshape_store.columns.streams import Stream
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, distinct
from reshape_store.sources.base import Bulk, Entry, Group
from reshape_store.sources.batching import Trail, address_batches
from reshape_store.sources.hdf5.conventions import anndata, netcdf, nwb, pandas, pytables
from reshape_store.sources.hdf5.conventions.base import Convention, Item
from reshape_store.sources.hdf5.decoder import Decoder
from reshape_store.sources.hdf5.objects import Objects, Scan
from reshape_store.spelling import option

# The first that recognizes an object decodes it.
_CONVENTIONS = (pandas.CONVENTION, pytables.CONVENTION, anndata.CONVENTION, nwb.CONVENTION)
_MARKS = frozenset(mark for each in _CONVENTIONS for mark in each.marks)
# A file whose root has one of these is likely to have marks anywhere.
_ROOT_MARKS = ("PYTABLES_FORMAT_VERSION", "encoding-type", "nwb_version", "data_type")


class Interpreter:
    """Gives the objects of one file their meaning."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._conventions = (netcdf.convention(decoder), *_CONVENTIONS)

    def __call__(self, objects: Objects, trail: Trail, entry: Entry) -> Entry:
        if isinstance(entry, Group) and entry.bulk:
            entry = dataclasses.replace(entry, bulk=_Unmarked(entry.bulk, self._decoder, objects))
        item = Item(self._decoder, objects, trail, entry)
        for convention in self._conventions:
            with _naming(convention):
                decoded = convention.decode(item)
            if decoded is not None:
                return _named(decoded, convention) if isinstance(decoded, Stream) else decoded
        return entry


def _raw_hint() -> str:
    return f"{option('format', 'hdf5')} reads its raw structure"


@contextlib.contextmanager
def _naming(convention: Convention) -> Iterator[None]:
    """Name the convention in an error. A file's attributes may be missing or of any type."""
    what = f"it is {convention.name}, which cannot be decoded"
    try:
        yield
    except UnreadableError as error:
        if error.hint:
            raise
        raise UnreadableError(f"{what}: {error.cause}", hint=_raw_hint()) from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"its structure is not the usual one ({type(error).__name__}: {str(error)[:100]})"
        raise UnreadableError(f"{what}: {cause}", hint=_raw_hint()) from error


def _named(stream: Stream, convention: Convention) -> Stream:
    def read(start: int, stop: int) -> Iterator[Column]:
        with _naming(convention):
            yield from stream.read(start, stop)

    return stream.evolve(read=read)


class _Unmarked:
    """Keeps the members that have a mark, or hold an object with one, out of a keyed column."""

    def __init__(self, bulk: Bulk, decoder: Decoder, group: Objects) -> None:
        self._bulk, self._decoder, self._group = bulk, decoder, group

    def signature(self, indices: Indices) -> Sequence[Hashable]:
        decoder, found = self._decoder, self._bulk.signature(indices)
        ((_, _, links),) = self._group.by_names()
        addresses = decoder.resolved(self._group, links)[0][0, indices]
        # Searching every member would slow plain files down, so there one of each kind stands for all.
        if not any(Scan(decoder.h5file, np.array([decoder.h5file.root])).attributes(_ROOT_MARKS)):
            examples = [at for key, at in dict(zip(found, range(len(found)))).items() if key is not None]
            if not self._hold_marks(addresses[examples]).any():
                return found
        return [None if marked else key for key, marked in zip(found, self._hold_marks(addresses).tolist())]

    def column(self, indices: Indices) -> Column:
        column = self._bulk.column(indices)
        if marks := _MARKS & {name.rpartition("/")[2] for name in column.attrs}:
            raise UnreadableError(
                f"it follows a convention, marked by {min(marks)!r}, among like members that do not",
                hint=_raw_hint(),
            )
        return column

    def _hold_marks(self, members: Indices) -> NDArray[np.bool_]:
        """Search below all the members at once, and then follow the links back from each mark."""
        decoder, waiting = self._decoder, distinct(members[members > 0])
        seen, marked = {*waiting.tolist(), *self._group.addresses.tolist()}, list[int]()
        parents: dict[int, list[int]] = {}
        while len(waiting):
            below = set()
            for start, stop in address_batches(waiting, decoder.session):
                scan = Scan(decoder.h5file, waiting[start:stop])
                for each in scan.attributes(_MARKS):
                    marked += scan.addresses[each.owners].tolist()
                for owner, address in zip(
                    scan.addresses[scan.links.owners].tolist(), scan.links.addresses.tolist()
                ):
                    if address > 0:
                        parents.setdefault(address, []).append(owner)
                        below.add(address)
            waiting = np.array(sorted(below - seen), np.int64)
            seen |= below
        for address in marked:  # The list grows as it is walked.
            marked += parents.pop(address, ())
        return np.isin(members, marked)
