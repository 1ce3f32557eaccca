"""One Zarr array as a variable. zarr-python decodes it, once its codecs are known to run no code."""

import base64
import contextlib
import math
import re
import struct
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import StorePath

from reshape_store import display
from reshape_store.columns.arrays import Shape
from reshape_store.columns.column import Column
from reshape_store.columns.packing import DIMENSIONS, ZARR_VARIABLE
from reshape_store.columns.ragged import Ragged, text_column
from reshape_store.columns.streams import Stream
from reshape_store.errors import Error, ObjectError, UnreadableError
from reshape_store.kernels.ranges import offsets_of
from reshape_store.sources.diagnostics import SmallChunks
from reshape_store.sources.expansion import fill_cost
from reshape_store.sources.python.dtypes import elements_column, strings_column
from reshape_store.sources.session import Session
from reshape_store.sources.zarr.elements import Elements
from reshape_store.sources.zarr.files import ChunkStore, Files, Tree, files_below
from reshape_store.sources.zarr.string_chunks import with_checks

# These only transform bytes and numbers. `pickle` runs code, and so may the codec of any installed package.
_SAFE_CODECS = {
    *("bytes", "endian", "transpose", "sharding_indexed", "vlen-utf8", "vlen-bytes", "vlen-array"),
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "pcodec", "zfpy", "shuffle"),
    *("astype", "base64", "bitround", "categorize", "delta", "fixedscaleoffset", "packbits", "quantize"),
    *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
}
_METADATA = ("zarr.json", ".zarray", ".zattrs")
_MAX_RANK = 32
# What a string takes in memory beside its text, as an object and in the arrays that hold it.
_STRING_BYTES = 128
# `analyze` reports an array with this many files, of at most this size on average.
_MANY_FILES, _SMALL_FILE = 100, 1 << 20
# zarr-python takes about as long for this many missing chunks as other decoders do for a step.
_MISSING_CHUNKS_PER_STEP = 500


class ZarrArray:
    def __init__(self, files: Files, prefix: str, tree: Tree, document: dict[str, Any], session: Session):
        self._files, self._tree, self._session = files, tree, session
        # The type of the rows' elements, if each element of the array is a vector.
        self._row_dtype: np.dtype[Any] | None = None
        with _reporting("its metadata"), warnings.catch_warnings(action="ignore", category=UserWarning):
            _require_safe_codecs(document)
            document = self._adapted(document) if document.get("zarr_format") == 2 else document
            store = StorePath(ChunkStore(files, prefix))
            self._array = zarr.Array.from_dict(store, with_checks(document, self._require_strings))
            self._shape, self._dtype = self._array.shape, self._array.dtype
            first_key = self._array.metadata.encode_chunk_key((0,) * len(self._shape))
        if len(self._shape) > _MAX_RANK or math.prod([max(1, each) for each in self._shape]) >= 2**63:
            raise UnreadableError(f"its shape, {self._shape}, is too large")
        if all(self._shape) and 0 in self._array.chunks:
            raise UnreadableError("its chunks have no elements")
        self._chunk_key = re.compile(re.escape(first_key).replace("0", r"\d+"))

    def other_files(self) -> Iterator[str]:
        """The files in its folder that are neither its metadata nor its chunks."""
        names = (name for name, _ in files_below(self._tree))
        return (name for name in names if name not in _METADATA and not self._chunk_key.fullmatch(name))

    def variable(self, attrs: dict[str, Any]) -> Column:
        elements = Elements(self._box, self._shape, self._array.chunks, self._dtype, self._session)
        if self._files.is_listed and all(self._shape):
            self._count_chunks()

        def read(start: int, stop: int) -> Iterator[Column]:
            batches = elements.batches(start, stop) if start < stop else [np.empty(0, self._dtype)]
            return map(self._column, batches)

        attrs = self._with_dimensions(attrs)
        return Stream(
            math.prod(self._shape),
            read,
            splittable=elements.is_splittable,
            source_shape=None if len(self._shape) == 1 else self._shape,
            source_type=ZARR_VARIABLE if DIMENSIONS in attrs and self._dtype.kind in "iuf" else "",
            attrs=attrs,
        )

    def _adapted(self, document: dict[str, Any]) -> dict[str, Any]:
        """Restate what zarr-python 2 wrote and zarr-python 3 would refuse or misread."""
        # NestedDirectoryStore did not record its separator, and all its chunks would seem to be missing.
        has_folders = any(name.isdigit() and isinstance(entry, dict) for name, entry in self._tree.items())
        if has_folders and not document.get("dimension_separator"):
            document = document | {"dimension_separator": "/"}
        first, *others = document.get("filters") or [{}]
        if first.get("id") == "vlen-array":
            # Its chunks are those of vlen-bytes, with the bytes of a vector in each element.
            self._row_dtype = np.dtype(first["dtype"])
            document = document | {"filters": [{"id": "vlen-bytes"}, *others]}
        # It wrote 0 for an array of objects that was given no fill value.
        if document.get("dtype") == "|O" and (document.get("fill_value") == 0 or self._row_dtype is not None):
            document = document | {"fill_value": None}
        return document

    def _require_strings(self, size: int) -> None:
        """Raise unless a chunk with this many bytes of strings can be decoded in memory."""
        needed = 4 * size + _STRING_BYTES * math.prod(self._array.chunks)
        self._session.require(needed, f"a chunk of {display.size(size)}")

    def _count_chunks(self) -> None:
        sizes = [size for name, size in files_below(self._tree) if self._chunk_key.fullmatch(name)]
        if self._dtype.kind in "OT" and not self._array.shards:
            self._require_strings(max(sizes, default=0))
        if len(sizes) >= _MANY_FILES and sum(sizes) <= _SMALL_FILE * len(sizes):
            self._session.diagnostics.record_slowdown(SmallChunks(len(sizes)))
        edges, itemsize = self._array.shards or self._array.chunks, max(1, self._dtype.itemsize)
        missing = max(0, math.prod(-(-size // edge) for size, edge in zip(self._shape, edges)) - len(sizes))
        total = math.prod(self._shape) * itemsize
        written = min(total, len(sizes) * math.prod(edges) * itemsize)
        self._session.spend(fill_cost(total - written) + written // 64, missing / _MISSING_CHUNKS_PER_STEP)

    def _with_dimensions(self, attrs: dict[str, Any]) -> dict[str, Any]:
        """The attributes, which are those of a netCDF variable if each axis has a name, as for xarray."""
        metadata, attrs = self._array.metadata, dict(attrs)
        if metadata.zarr_format == 3:
            names = list(metadata.dimension_names or ())
        else:
            names = attrs.get("_ARRAY_DIMENSIONS", [None])
        is_named = isinstance(names, list) and all(isinstance(each, str) for each in names)
        if not is_named or len(names) != len(self._shape):
            return {"dimension_names": names} | attrs if metadata.zarr_format == 3 and any(names) else attrs
        if metadata.zarr_format == 2:
            del attrs["_ARRAY_DIMENSIONS"]
            if metadata.fill_value is not None and self._dtype.kind in "iuf":
                attrs["_FillValue"] = np.asarray(metadata.fill_value).item()
        elif self._dtype.kind == "f" and isinstance(attrs.get("_FillValue"), str):
            with contextlib.suppress(ValueError, struct.error):  # Then it is not xarray's, and stays text.
                (attrs["_FillValue"],) = struct.unpack("<d", base64.b64decode(attrs["_FillValue"]))
        return attrs | {DIMENSIONS: names}

    def _box(self, corner: Shape, shape: Shape) -> NDArray[Any]:
        with _reporting("one of its chunks"):
            values = self._array[tuple(slice(low, low + size) for low, size in zip(corner, shape))]
            return np.asarray(values, self._dtype).reshape(-1)

    def _column(self, values: NDArray[Any]) -> Column:
        if values.dtype.kind == "T":
            return strings_column(values.tolist())
        if values.dtype.kind != "O":
            return elements_column(values)
        with _reporting("one of its chunks"):
            rows = values.tolist()
            if self._row_dtype is None:
                return text_column(rows, "bytes")
            sizes = np.fromiter(map(len, rows), np.int64, len(rows))
            if not self._row_dtype.itemsize or (sizes % self._row_dtype.itemsize).any():
                raise ValueError(f"a row is not a whole number of {self._row_dtype}")
            items = elements_column(np.frombuffer(b"".join(rows), self._row_dtype))
            return Ragged(offsets_of(sizes // self._row_dtype.itemsize), items)


def _require_safe_codecs(document: dict[str, Any]) -> None:
    """Check an array's metadata, or the configuration of its sharding codec."""
    lists = (document.get(key) or () for key in ("filters", "codecs", "index_codecs"))
    for codec in (document.get("compressor"), *(each for listed in lists for each in listed)):
        if codec is None:
            continue
        configuration = codec.get("configuration") or {} if isinstance(codec, dict) else {}
        names = [codec[key] for key in ("id", "name") if key in codec] if isinstance(codec, dict) else [codec]
        for name in (*names, *filter(None, [configuration.get("id")])):
            if name in ("pickle", "numcodecs.pickle"):
                raise UnreadableError(
                    "its codec is pickle, which could run any code",
                    hint="if you trust it, load it with zarr-python 2, and pass the data to `rs.save`",
                )
            if str(name).removeprefix("numcodecs.") not in _SAFE_CODECS:
                raise UnreadableError(f"its codec {str(name)[:60]!r} is not one of those that are read")
        _require_safe_codecs(configuration if "sharding_indexed" in names else {})


@contextlib.contextmanager
def _reporting(what: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except MemoryError:
        raise ObjectError(f"decoding {what} ran out of memory, so it is too large or damaged") from None
    except Exception as error:  # Each codec has exception classes of its own.
        raise UnreadableError(f"zarr-python cannot read {what}: {str(error)[:300] or repr(error)}") from error
