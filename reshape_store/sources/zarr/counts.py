"""Check the count at the start of a chunk of strings. numcodecs fills an array of that length unchecked."""

from dataclasses import dataclass
from typing import Any

import numcodecs.abc
from zarr.abc.codec import BytesBytesCodec

_COUNTED = ("vlen-utf8", "vlen-bytes")


def with_count_checks(document: dict[str, Any]) -> dict[str, Any]:
    """Add a checking codec to an array's metadata, or to the configuration of its sharding codec."""
    changed = {}
    for key, check in (("filters", _Filter()), ("codecs", _Codec())):
        codecs: list[Any] = []
        for codec in document.get(key) or ():
            name = codec.get("id" if key == "filters" else "name") if isinstance(codec, dict) else codec
            if name == "sharding_indexed":
                codecs.append(codec | {"configuration": with_count_checks(codec["configuration"])})
            else:
                # Codecs are listed in the order of encoding.
                codecs += [codec, check] if name in _COUNTED else [codec]
        if codecs:
            changed[key] = codecs
    return document | changed


def _check(chunk: Any) -> None:
    data = memoryview(chunk).cast("B")
    # Each string has four bytes for its length.
    if 4 + 4 * (count := int.from_bytes(data[:4], "little")) > len(data):
        raise ValueError(f"it is too short for the {count:,} strings that it claims, so it is damaged")


class _Filter(numcodecs.abc.Codec):  # type: ignore[misc]
    """For version 2 of Zarr."""

    codec_id = "count-check"

    def encode(self, buf: Any) -> Any:
        return buf

    def decode(self, buf: Any, out: Any = None) -> Any:
        _check(buf)
        return buf


@dataclass(frozen=True)
class _Codec(BytesBytesCodec):
    """For version 3 of Zarr."""

    is_fixed_size = True

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        return input_byte_length

    async def _decode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        _check(chunk_data.as_numpy_array())
        return chunk_data
