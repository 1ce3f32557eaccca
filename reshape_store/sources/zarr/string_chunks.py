"""Check a chunk of strings before it is decoded. Its size is not in the metadata, and numcodecs trusts it."""

import bz2
import contextlib
import functools
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numcodecs.abc
import zstandard
from zarr.abc.codec import BytesBytesCodec

# Raises unless a chunk with this many bytes of strings fits in memory.
Require = Callable[[int], None]
_Check = Callable[[memoryview], None]

_COUNTED = ("vlen-utf8", "vlen-bytes")
_PIECE = 1 << 20


def with_checks(document: dict[str, Any], require: Require) -> dict[str, Any]:
    """Add checking codecs to an array's metadata, or to the configuration of its sharding codec."""
    if document.get("zarr_format") != 2:
        return document | {"codecs": _checked(document["codecs"], _Codec, require)}
    filters = document.get("filters") or []
    if not any(_name(each) in _COUNTED for each in filters):
        return document
    # Nothing runs before the compressor, so it becomes the last filter.
    codecs = [*filters, *filter(None, [document.get("compressor")])]
    return document | {"filters": _checked(codecs, _Filter, require), "compressor": None}


def _checked(codecs: list[Any], checking: Callable[[_Check], Any], require: Require) -> list[Any]:
    """Codecs are listed in the order of encoding, so each check runs before the codec that it follows."""
    found: list[Any] = []
    has_strings = False
    for codec in codecs:
        name = _name(codec)
        if name == "sharding_indexed":
            codec = codec | {"configuration": with_checks(codec["configuration"], require)}
        found.append(codec)
        if name in _COUNTED:
            has_strings = True
            found.append(checking(functools.partial(_check_strings, require)))
        elif has_strings and name in _INFLATED_SIZE:
            found.append(checking(functools.partial(_check_compressed, require, _INFLATED_SIZE[name])))
    return found


def _name(codec: Any) -> str:
    name = codec.get("id") or codec.get("name") if isinstance(codec, dict) else codec
    return str(name).removeprefix("numcodecs.")


def _check_strings(require: Require, data: memoryview) -> None:
    # Each string has four bytes for its length.
    if 4 + 4 * (count := int.from_bytes(data[:4], "little")) > len(data):
        raise ValueError(f"it is too short for the {count:,} strings that it claims, so it is damaged")
    require(len(data))


def _check_compressed(require: Require, inflated_size: Callable[[memoryview], int], data: memoryview) -> None:
    # The codec itself reports damage, and knows the forms that need its configuration.
    with contextlib.suppress(OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError):
        require(inflated_size(data))


def _stream_size(open_stream: Callable[[io.BytesIO], Any], data: memoryview) -> int:
    with open_stream(io.BytesIO(data)) as stream:
        return sum(map(len, iter(functools.partial(stream.read, _PIECE), b"")))


def _zlib_size(data: memoryview) -> int:
    inflater, size = zlib.decompressobj(), 0
    # Deflate packs at most about 1,000 bytes into one, so no step gives more than 16 MB.
    for at in range(0, len(data), step := 16 << 10):
        size += len(inflater.decompress(data[at : at + step]))
    return size


def _zstd_size(data: memoryview) -> int:
    if (size := zstandard.frame_content_size(data)) >= 0:
        return size
    reader = functools.partial(zstandard.ZstdDecompressor().stream_reader, read_across_frames=True)
    return _stream_size(reader, data)


_INFLATED_SIZE: dict[str, Callable[[memoryview], int]] = {
    "blosc": lambda data: int.from_bytes(data[4:8], "little"),
    "bz2": functools.partial(_stream_size, bz2.open),
    "gzip": functools.partial(_stream_size, gzip.open),
    "lz4": lambda data: int.from_bytes(data[:4], "little"),
    "lzma": functools.partial(_stream_size, lzma.open),
    "zlib": _zlib_size,
    "zstd": _zstd_size,
}


class _Filter(numcodecs.abc.Codec):  # type: ignore[misc]
    """For version 2 of Zarr."""

    codec_id = "check"

    def __init__(self, check: _Check) -> None:
        self._check = check

    def encode(self, buf: Any) -> Any:
        return buf

    def decode(self, buf: Any, out: Any = None) -> Any:
        self._check(memoryview(buf).cast("B"))
        return buf


@dataclass(frozen=True)
class _Codec(BytesBytesCodec):
    """For version 3 of Zarr."""

    check: _Check
    is_fixed_size = True

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        return input_byte_length

    async def _decode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        self.check(memoryview(chunk_data.as_numpy_array()).cast("B"))
        return chunk_data
