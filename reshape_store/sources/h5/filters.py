"""Parse a dataset's filter pipeline, and reverse it: for a whole chunk at once, or as a stream."""

import bz2
import io
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.sources.h5.cursor import Cursor, MalformedError, text

Data = bytes | bytearray | memoryview

# How many bytes to ask of a stream at a time.
READ_SIZE = 1 << 20

_DEFLATE, _SHUFFLE, _FLETCHER32, _BZIP2, _BLOSC, _LZ4, _ZSTD = 1, 2, 3, 307, 32001, 32004, 32015
_BLOSC_SNAPPY = 3
_LZ4_FRAME = b"\x04\x22\x4d\x18"
_WRONG_SIZE = "it has the wrong size"


class FilterError(UnreadableError):
    """The bytes are not what their filter could have written. The caller adds which bytes they are."""


class Filter(NamedTuple):
    number: int
    options: tuple[int, ...]
    name: str = ""

    @property
    def label(self) -> str:
        return f"{self.number} ({self.name})" if self.name else str(self.number)

    @property
    def is_supported(self) -> bool:
        """Whether this module can reverse it. The Blosc in numcodecs is built without Snappy."""
        if self.number == _BLOSC and self.options[6:7] == (_BLOSC_SNAPPY,):
            return False
        return self.number in _CHUNK_DECODERS or self.is_streamed

    @property
    def is_streamed(self) -> bool:
        """Whether it can be reversed without the whole chunk in memory."""
        return self.number in _STREAM_DECODERS


def parse_filters(body: Cursor) -> tuple[Filter, ...]:
    version, count = body.take(2)
    if version not in (1, 2):
        raise MalformedError(f"its filters are of the unknown version {version}")
    body.take(6 if version == 1 else 0)
    filters = []
    for _ in range(count):
        number = body.number(2)
        name_size = body.number(2) if number >= 256 or version == 1 else 0
        _, options = body.number(2), body.number(2)
        name = text(body.take(name_size).partition(b"\0")[0])
        filters.append(Filter(number, tuple(body.number(4) for _ in range(options)), name))
        body.take(4 if version == 1 and options % 2 else 0)
    return tuple(filters)


def applied(filters: tuple[Filter, ...], mask: int) -> tuple[Filter, ...]:
    """The filters that a chunk went through. Its mask has a bit set for each that was skipped."""
    return tuple(each for bit, each in enumerate(filters) if not mask >> bit & 1) if mask else filters


def decode_chunk(data: Data, filters: tuple[Filter, ...], size: int) -> Data:
    """Reverse supported filters on a chunk that had `size` bytes before them."""
    limit = _size_limit(size)
    for each in reversed(filters):
        data = _CHUNK_DECODERS.get(each.number, _read_stream)(data, each, limit)
    if len(data) != size:
        raise FilterError(_WRONG_SIZE)
    return data


def decode_stream(stream: Any, filters: tuple[Filter, ...], size: int) -> Any:
    """Wrap a file-like chunk, which had `size` bytes before these filters, in one that reverses them."""
    limit = _size_limit(size)
    for each in reversed(filters):
        if each.is_streamed:
            stream = _STREAM_DECODERS[each.number](stream)
        else:
            stream = _BufferReader(_CHUNK_DECODERS[each.number](_read_all(stream, limit), each, limit))
    return stream


def _size_limit(size: int) -> int:
    """The most that one filter may produce. A damaged chunk must not fill the memory, but filters do add."""
    return size + size // 4 + 1024


def _read_all(stream: Any, limit: int) -> bytearray:
    data = bytearray()
    while more := stream.read(min(limit, READ_SIZE)):
        data += more
        if len(data) > limit:
            raise FilterError(_WRONG_SIZE)
    return data


def _read_stream(data: Data, codec: Filter, limit: int) -> Data:
    return _read_all(_STREAM_DECODERS[codec.number](io.BytesIO(data)), limit)


def _inflate(data: Data, _: Filter, limit: int) -> Data:
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(data, limit)
    except zlib.error as error:
        raise FilterError(str(error)) from None
    if not inflater.eof:
        raise FilterError("it does not end where it should")
    return data


def _unshuffle(data: Data, shuffle: Filter, _: int) -> Data:
    width = max(1, shuffle.options[0] if shuffle.options else 1)
    shuffled, count = np.frombuffer(data, np.uint8), len(data) // width
    plain = shuffled.copy()
    if count < 256 or width > 32:
        plain[: count * width].reshape(count, width)[:] = shuffled[: count * width].reshape(width, count).T
    else:
        for byte in range(width):  # NumPy is slow to copy along a short axis.
            plain[byte : count * width : width] = shuffled[byte * count :][:count]
    return plain.data


def _check_fletcher32(data: Data, _: Filter, __: int) -> Data:
    from numcodecs import Fletcher32

    if len(data) <= 4:
        raise FilterError(_WRONG_SIZE)
    try:
        return memoryview(Fletcher32().decode(data))
    except RuntimeError:
        raise FilterError("it does not match its checksum") from None


def _decompress_blosc(data: Data, _: Filter, limit: int) -> Data:
    from numcodecs import blosc

    # Blosc trusts the two sizes in its header, and would read or allocate whatever they say.
    size, stored = (int.from_bytes(data[at : at + 4], "little") for at in (4, 12))
    if not 16 <= stored <= len(data) or size > min(limit, blosc.MAX_BUFFERSIZE):
        raise FilterError(_WRONG_SIZE)
    try:
        return bytes(blosc.decompress(data))
    except RuntimeError as error:
        raise FilterError(str(error)) from None


def _decompress_lz4(data: Data, _: Filter, limit: int) -> Data:
    """HDF5's plugin writes the total size, the block size, and the blocks. JLD2 before 0.6 wrote a frame."""
    import lz4.block
    import lz4.frame

    if data[:4] == _LZ4_FRAME:
        return _read_all(_Decompressing(lz4.frame.open(io.BytesIO(data)), RuntimeError), limit)
    size, block_size = int.from_bytes(data[:8]), int.from_bytes(data[8:12])
    if size > limit or not 0 < block_size < 1 << 31:
        raise FilterError(_WRONG_SIZE)
    plain, at = bytearray(), 12
    for start in range(0, size, block_size):
        wanted, stored = min(block_size, size - start), int.from_bytes(data[at : at + 4])
        block, at = memoryview(data)[at + 4 : at + 4 + stored], at + 4 + stored
        try:
            # A block that would not shrink is stored as it is.
            plain += block if stored == wanted else lz4.block.decompress(block, wanted)
        except lz4.block.LZ4BlockError as error:
            raise FilterError(str(error)) from None
        if len(plain) != start + wanted:
            raise FilterError(_WRONG_SIZE)
    return plain


class _BufferReader:
    """Reads from a buffer without the copy of it that BytesIO would make."""

    def __init__(self, data: Data) -> None:
        self._rest = memoryview(data)

    def read(self, count: int) -> bytes:
        data, self._rest = self._rest[:count], self._rest[count:]
        return bytes(data)


class _Decompressing:
    """Reads from a library's decompressor, and reports the library's `error` as a FilterError."""

    def __init__(self, stream: Any, error: type[Exception]) -> None:
        self._stream = stream
        self._errors = error, EOFError

    def read(self, count: int) -> Any:
        try:
            return self._stream.read(count)
        except self._errors as error:
            raise FilterError(str(error)) from None


class _ZlibReader:
    """The standard library has a file-like reader for gzip, but none for zlib."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._inflater = zlib.decompressobj()

    def read(self, count: int) -> bytes:
        while not self._inflater.eof:
            compressed = self._inflater.unconsumed_tail or self._stream.read(READ_SIZE)
            if data := self._inflater.decompress(compressed, count):
                return data
            if not compressed and not self._inflater.eof:
                raise FilterError("it is cut short")
        return b""


def _zstd_reader(stream: Any) -> _Decompressing:
    import zstandard

    reader = zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
    return _Decompressing(reader, zstandard.ZstdError)


# Each takes the bytes, the filter, and a limit on the size of its result.
_CHUNK_DECODERS: dict[int, Callable[[Data, Filter, int], Data]] = {
    _DEFLATE: _inflate,
    _SHUFFLE: _unshuffle,
    _FLETCHER32: _check_fletcher32,
    _BLOSC: _decompress_blosc,
    _LZ4: _decompress_lz4,
}
_STREAM_DECODERS: dict[int, Callable[[Any], _Decompressing]] = {
    _DEFLATE: lambda stream: _Decompressing(_ZlibReader(stream), zlib.error),
    _BZIP2: lambda stream: _Decompressing(bz2.BZ2File(stream), OSError),
    _ZSTD: _zstd_reader,
}
