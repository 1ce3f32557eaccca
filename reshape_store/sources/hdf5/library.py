"""What is left to the HDF5 library: rarer filters, virtual datasets and regions. Each use is counted."""

import contextlib
import functools
import gc
import io
import math
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from reshape_store.columns.arrays import Shape
from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Table
from reshape_store.columns.streams import mixed
from reshape_store.errors import UnreadableError
from reshape_store.extras import how_to_install
from reshape_store.io.files import Seekable
from reshape_store.kernels.boxes import boxes
from reshape_store.kernels.ranges import Bytes, Indices, offsets_of
from reshape_store.sources.h5.block import Block
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.h5.filters import Data, Filter

# The name under which the summary counts the objects that needed the library.
USES = "h5py_fallbacks"
# Bitshuffle's filter number, and the number of options that it puts before those given for a new dataset.
_BITSHUFFLE, _BITSHUFFLE_ADDS = 32008, 3
_PAUSE_LOCK = threading.RLock()


class Library:
    def __init__(self, h5file: H5File) -> None:
        self._h5file = h5file
        self._lock = threading.RLock()
        self._used: set[int] = set()
        self._dataset = functools.lru_cache(8)(self._open)

    def chunk(self, address: int, filters: tuple[Filter, ...], position: Sequence[int], edges: Shape) -> Data:
        with self._use(address, filters):
            dataset = self._dataset(address, False)
            corner = tuple(each * edge for each, edge in zip(position, edges))
            shape = tuple(min(edge, size - low) for edge, size, low in zip(edges, dataset.shape, corner))
            return _read(dataset, corner, shape, edges).data

    def decompress(
        self, address: int, compressed: Data, filters: tuple[Filter, ...], edges: Shape, size: int
    ) -> Data:
        """Decompress a chunk of pointers. It goes through an opaque dataset, or HDF5 would follow them."""
        with self._use(address, filters) as h5py, h5py.File(io.BytesIO(), "w") as file:
            options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            options.set_chunk(edges)
            for each in filters:
                own = each.options[_BITSHUFFLE_ADDS:] if each.number == _BITSHUFFLE else each.options
                options.set_filter(each.number, h5py.h5z.FLAG_OPTIONAL, own)
            datatype, space = h5py.h5t.create(h5py.h5t.OPAQUE, size), h5py.h5s.create_simple(edges)
            origin = (0,) * len(edges)
            h5py.h5d.create(file.id, b"chunk", datatype, space, options).write_direct_chunk(
                origin, bytes(compressed)
            )
            return _read(h5py.h5d.open(file.id, b"chunk"), origin, edges, edges).data

    def virtual_sources(self, address: int) -> list[tuple[str, str, Shape]]:
        """What a virtual dataset is made of: files, the datasets in them, and how far into those it reads."""
        with self._use(address) as h5py:
            options = self._dataset(address, False).get_create_plist()
            return [
                (
                    options.get_virtual_filename(at),
                    options.get_virtual_dsetname(at),
                    _min_shape(h5py, options.get_virtual_srcspace(at)),
                )
                for at in range(options.get_virtual_count())
            ]

    def check_source(self, address: int) -> None:
        """Raise unless HDF5 can open a virtual dataset's source. It would take a locked one for missing."""
        with self._use(address):
            self._dataset(address, True)

    def virtual(self, address: int, dims: Shape, start: int, stop: int) -> Bytes:
        """A range of elements. Its sources must have been checked, for the library opens any file."""
        with self._use(address):
            dataset = self._dataset(address, True)
            if dataset.shape != dims:
                raise UnreadableError(
                    "it is a virtual dataset whose size follows its sources, which is not read"
                )
            found = [_read(dataset, *box, box[1]) for box in boxes(dims, start, stop)]
            return np.concatenate(found) if found else np.empty(0, np.uint8)

    def regions(self, raw: Bytes, paths: Callable[[Indices], Column]) -> Column:
        """Decode region references: each dataset's path, and the corners of each block or point selected."""
        is_null = ~raw.any(axis=1)
        rows, blocks = np.flatnonzero(~is_null), []
        if not len(rows):
            return absent(len(raw), Absence.UNDEFINED)
        width = self._h5file.address_width
        targets = self._region_targets(raw[rows, : width + 4])
        with self._use(int(targets[0])) as h5py:
            for reference in _references(h5py, raw[rows], h5py.regionref_dtype):
                blocks.append(_corners(h5py, h5py.h5r.get_region(reference, self._file(False).id)))
        shapes = np.array([each.shape for each in blocks])
        corners = Dense(np.concatenate([each.reshape(-1) for each in blocks]).astype(np.int64))
        fields = {
            "target": paths(targets),
            "blocks": Ragged(offsets_of(shapes.prod(axis=1)), corners, shapes),
        }
        nulls = np.flatnonzero(is_null), absent(int(is_null.sum()), Absence.UNDEFINED)
        return mixed(len(raw), [nulls, (rows, Table(fields, len(rows), source_type="region"))])

    def _region_targets(self, pointers: Bytes) -> Indices:
        """The addresses of the datasets of regions. Each is the start of the region's heap object."""
        width, counted = self._h5file.address_width, np.zeros((len(pointers), 4), np.uint8)
        counted[:, 0] = width
        ranges = self._h5file.locate(np.hstack([counted, pointers]), 1, is_prefix=True)
        return Block(self._h5file.cache.gather(ranges)).address(ranges.offsets[:-1], width)

    @contextlib.contextmanager
    def _use(self, address: int, filters: tuple[Filter, ...] = ()) -> Iterator[Any]:
        import h5py

        has_plugins = _register_plugins()
        for each in filters:
            if not h5py.h5z.filter_avail(each.number):
                raise _missing_filter(each, has_plugins)
        is_remote = self._h5file.file.path.is_remote
        with self._lock, _garbage_collection_paused() if is_remote else contextlib.nullcontext():
            self._h5file.session.diagnostics.add_counts({USES: int(address not in self._used)})
            self._used.add(address)
            try:
                yield h5py
            except (OSError, KeyError, ValueError, RuntimeError) as error:
                hint = None
                if "locking flag" in str(error):
                    hint = "this process has it open in h5py, so close it"
                elif not has_plugins and re.search("filter|plugin", str(error)):
                    # Only the library sees the filters of a virtual dataset's sources.
                    hint = f"it may need a filter of hdf5plugin: {how_to_install('hdf5plugin')}"
                raise UnreadableError(f"the HDF5 library cannot read it: {error}", hint=hint) from error

    def _open(self, address: int, by_name: bool) -> Any:
        import h5py

        raw = np.array([[address]], "<i8").view(np.uint8)
        return h5py.h5r.dereference(_references(h5py, raw, h5py.ref_dtype)[0], self._file(by_name).id)

    def _file(self, by_name: bool) -> Any:
        return self._named_file if by_name else self._counted_file

    @functools.cached_property
    def _counted_file(self) -> Any:
        """The file in h5py, read through our descriptor so that it is counted and never locked."""
        return self._opened(Seekable(self._h5file.file))

    @functools.cached_property
    def _named_file(self) -> Any:
        """The file in h5py, opened by name, which HDF5 needs to find the sources of a virtual dataset."""
        if not (path := self._h5file.file.path.local):
            raise UnreadableError(
                "it is a virtual dataset, which cannot be read from a URL", hint="copy the file to a disk"
            )
        return self._opened(path)

    def _opened(self, source: Any) -> Any:
        import h5py

        file = h5py.File(source, "r", locking=False)
        # Left open, the library would call into Python after that has shut down.
        self._h5file.session.on_close(weakref.finalize(self, file.close))
        return file


def _register_plugins() -> bool:
    """Give HDF5 the filters of hdf5plugin. Returns whether that optional library is installed."""
    try:
        import hdf5plugin  # noqa: F401  Importing it registers its filters.
    except ModuleNotFoundError:
        return False
    return True


# bzip2, Blosc, LZ4, Bitshuffle, ZFP, zstd, SZ, FCIDECOMP, SZ3, Blosc2, SPERR and HTJ2K.
_HDF5PLUGIN_FILTERS = {307, 32001, 32004, 32008, 32013, 32015, 32017, 32018, 32024, 32026, 32028, 32033}


def _missing_filter(missing: Filter, has_plugins: bool) -> UnreadableError:
    cause = f"it is compressed with filter {missing.label}"
    if has_plugins or missing.number not in _HDF5PLUGIN_FILTERS:
        return UnreadableError(
            f"{cause}, which neither h5py nor hdf5plugin has",
            hint="put the plugin's folder in HDF5_PLUGIN_PATH",
        )
    return UnreadableError(
        f"{cause}, which needs a plugin",
        hint=f"hdf5plugin has it: {how_to_install('hdf5plugin')}",
    )


@contextlib.contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Prevent a deadlock while the library reads from a URL.

    h5py holds its global lock during a read, which waits for the thread that makes the request. A collection
    on that thread could free an h5py object, ours or the user's, and freeing one waits for the same lock.
    """
    import asyncio

    from fsspec.asyn import get_loop, sync

    with _PAUSE_LOCK:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            sync(get_loop(), asyncio.sleep, 0)  # A collection that has begun on fsspec's thread ends first.
            yield
        finally:
            if was_enabled:
                gc.enable()


def _references(h5py: Any, raw: Bytes, dtype: Any) -> Any:
    """h5py makes references only by reading them, so these pass through a file in memory."""
    with h5py.File(io.BytesIO(), "w") as file:
        dataset = file.create_dataset("references", (len(raw),), dtype)
        dataset.id.write(h5py.h5s.ALL, h5py.h5s.ALL, np.ascontiguousarray(raw), dataset.id.get_type())
        return dataset[:]


def _read(dataset: Any, corner: Shape, shape: Shape, padded_shape: Shape) -> Bytes:
    """A box's bytes as they are stored, at the start of an array of `padded_shape`."""
    import h5py

    datatype, file_space, memory_space = (
        dataset.get_type(),
        dataset.get_space(),
        h5py.h5s.create_simple(padded_shape),
    )
    if shape:
        file_space.select_hyperslab(corner, shape)
        memory_space.select_hyperslab((0,) * len(padded_shape), shape)
    data = np.zeros(math.prod(padded_shape) * datatype.get_size(), np.uint8)
    dataset.read(memory_space, file_space, data, datatype)
    return data


def _min_shape(h5py: Any, space: Any) -> Shape:
    """The smallest shape that holds a selection; or (), for one that follows its dataset's shape."""
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return ()
    if space.is_regular_hyperslab() and any(
        h5py.h5s.UNLIMITED in each for each in space.get_regular_hyperslab()
    ):
        return ()
    return tuple(last + 1 for last in space.get_select_bounds()[1])


def _corners(h5py: Any, space: Any) -> Any:
    """The first and last corner of each selected block, with the shape (blocks, 2, rank)."""
    datatype, rank = space.get_select_type(), len(space.shape)
    if datatype == h5py.h5s.SEL_HYPERSLABS:
        return space.get_select_hyper_blocklist()
    if datatype == h5py.h5s.SEL_POINTS:
        return np.stack([space.get_select_elem_pointlist()] * 2, axis=1)
    whole = np.array([[[0] * rank, [size - 1 for size in space.shape]]])
    return whole if datatype == h5py.h5s.SEL_ALL else whole[:0]
