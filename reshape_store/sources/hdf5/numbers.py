"""Stored numbers, of any byte order and width, as NumPy's."""

from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import text_column
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes
from reshape_store.sources.h5.datatypes import Bits, Datatype

_CODES = {"int": "i", "uint": "u", "bits": "u", "float": "f"}
# As in quadruple precision. There must be a limit, since a float's exact digits grow with its exponent.
_MAX_EXPONENT_BITS = 15


def numbers(datatype: Datatype, raw: Bytes) -> Column:
    """Decode integers or floats, of which `raw` has one in each row of bytes."""
    size, code = datatype.size, _CODES[datatype.family]
    if not datatype.bits and size in (1, 2, 4, 8):
        return Dense(
            native(raw, f"{'>' if datatype.big_endian else '<'}{code}{size}"), source_type=datatype.name
        )
    raw, bits = raw[:, ::-1] if datatype.big_endian else raw, datatype.bits or Bits(0, 8 * size)
    if code == "f":
        is_narrow = size <= 8 and _fits(bits, np.finfo("f8"))
        return Dense(_narrow_floats(_words(raw), bits)) if is_narrow else _wide_floats(raw, bits)
    if size <= 8:
        top = (_words(raw) << 64 - bits.start - bits.length).view(f"{code}8")
        return Dense((top >> 64 - bits.length).astype(f"{code}{1 << (size - 1).bit_length()}"))
    if size == 16 and not datatype.bits:
        return Dense(np.ascontiguousarray(raw).view("<u8"), meaning="int128" if code == "i" else "uint128")
    values = (_field(each, bits.start, bits.length) for each in _integers(raw))
    sign = 1 << bits.length - 1 if code == "i" else 0
    return text_column([str(Decimal((each ^ sign) - sign)) for each in values], "bigint", f"int{bits.length}")


def native(raw: Bytes, dtype: str) -> NDArray[Any]:
    """Each row of bytes as one number, little-endian and contiguous."""
    wanted = np.dtype(dtype).newbyteorder("<")
    return np.ascontiguousarray(raw.view(dtype)[:, 0], wanted) if len(raw) else np.empty(0, wanted)


def _words(raw: Bytes) -> NDArray[np.uint64]:
    wide = np.zeros((len(raw), 8), np.uint8)
    wide[:, : raw.shape[1]] = raw
    return wide.view("<u8")[:, 0]


def _integers(raw: Bytes) -> list[int]:
    return [int.from_bytes(row.tobytes(), "little") for row in raw]


def _field(value: Any, start: int, length: int) -> Any:
    return value >> start & (1 << length) - 1


def _fits(bits: Bits, wider: "np.finfo[Any]") -> bool:
    """Whether an IEEE type has all the digits, the largest value and the smallest."""
    return (
        bits.length <= wider.nmant
        and (1 << bits.exponent_length) - 1 - bits.bias <= wider.maxexp
        and 1 - bits.bias - bits.length >= wider.minexp - wider.nmant
    )


def _narrow_floats(words: NDArray[np.uint64], bits: Bits) -> NDArray[Any]:
    """Widen non-IEEE floats, such as bfloat16, to the first IEEE type that holds them exactly."""
    mantissas = _field(words, bits.start, bits.length).astype(float)
    exponents = _field(words, bits.exponent_start, bits.exponent_length).astype(np.int64)
    whole = mantissas + (exponents > 0) * float(bits.has_hidden_one << bits.length)
    is_special = exponents == (1 << bits.exponent_length) - 1
    exponents[is_special | (exponents == 0)] = 1
    values = np.ldexp(whole, exponents - bits.bias - bits.length + (not bits.has_hidden_one))
    values[is_special] = np.where(mantissas[is_special] == 0, np.inf, np.nan)
    dtype = "f4" if _fits(bits, np.finfo("f4")) else "f8"
    return np.asarray(np.where(_field(words, bits.sign, 1), -values, values), dtype)


def _wide_floats(raw: Bytes, bits: Bits) -> Column:
    """Floats wider than float64, as their exact decimal digits, since Zarr has no long double."""
    if bits.exponent_length > _MAX_EXPONENT_BITS or bits.bias >> _MAX_EXPONENT_BITS or not bits.length:
        raise UnreadableError("its floats have a range wider than quadruple precision")
    fraction = bits.length - (not bits.has_hidden_one)

    def digits(value: int) -> str:
        sign, mantissa = _field(value, bits.sign, 1), _field(value, bits.start, bits.length)
        exponent = _field(value, bits.exponent_start, bits.exponent_length)
        if exponent == (1 << bits.exponent_length) - 1:
            return ("-" if sign else "") + ("NaN" if _field(mantissa, 0, fraction) else "Infinity")
        mantissa |= (bits.has_hidden_one and exponent > 0) << fraction
        zeros = max(0, (mantissa & -mantissa).bit_length() - 1)
        mantissa, power = (
            mantissa >> zeros,
            max(exponent, 1) - bits.bias - fraction + zeros if mantissa else 0,
        )
        whole = mantissa << power if power >= 0 else mantissa * 5**-power
        return str(Decimal((sign, Decimal(whole).as_tuple().digits, min(power, 0))))

    return text_column(list(map(digits, _integers(raw))), "bigfloat", f"float{bits.sign + 1}")
