"""Plain values as strict JSON, exact to the bit. What JSON cannot hold becomes a tagged string."""

import base64
import math
import re
from typing import Any

import numpy as np

from reshape_store.columns.column import ObjectPath

_TAGGED = re.compile(r"\$(float|int|bytes|text|ref):(.*)", re.DOTALL)
_EXACT = 2**53


def encode(value: Any) -> Any:
    match value:
        case None | bool():
            return value
        case ObjectPath():
            return f"$ref:{value}"
        case str():
            if _TAGGED.match(value) or (not value.isascii() and re.search("[\ud800-\udfff]", value)):
                return f"$text:{base64.b64encode(value.encode(errors='surrogateescape')).decode()}"
            return str(value)
        case bytes():
            return f"$bytes:{base64.b64encode(value).decode()}"
        case float() | np.floating():
            if math.isfinite(value):
                return float(value)
            return f"$float:{np.asarray(value).tobytes()[::-1].hex()}"
        case int():
            return value if abs(value) <= _EXACT else f"$int:{value}"
        case complex() | np.complexfloating():
            return [encode(value.real), encode(value.imag)]
        case np.datetime64() | np.timedelta64():
            return encode(int(value.view(np.int64)))
        case np.generic():
            return encode(value.item())
        case dict():
            return {encode(key): encode(item) for key, item in value.items()}
        case np.ndarray() if not value.ndim:
            return encode(value[()])
    return [encode(item) for item in value]


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if isinstance(value, dict):
        return {decode(key): decode(item) for key, item in value.items()}
    if not isinstance(value, str) or not (tagged := _TAGGED.match(value)):
        return value
    tag, text = tagged.groups()
    if tag == "float":
        number = np.frombuffer(bytes.fromhex(text)[::-1], f"<f{len(text) // 2}")[0]
        return float(number) if len(text) == 16 else number
    if tag == "int":
        return int(text)
    if tag == "ref":
        return ObjectPath(text)
    data = base64.b64decode(text)
    return data if tag == "bytes" else data.decode(errors="surrogateescape")


def decode_number(value: Any, dtype: np.dtype[Any]) -> Any:
    """Decode one number of this dtype, as an array of no dimensions."""
    if dtype.kind == "c":
        return np.array(decode(value), np.finfo(dtype).dtype).view(dtype).reshape(())
    return (
        np.array(decode(value), np.int64).view(dtype)
        if dtype.kind in "mM"
        else np.array(decode(value), dtype)
    )
