"""Numbers, text, dates, absent values, and the names of functions, types and modules."""

import string

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense, Meaning
from reshape_store.columns.python import to_python
from reshape_store.columns.ragged import Text, TextKind, text_column
from reshape_store.columns.streams import transformed
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Ranges, offsets_of
from reshape_store.sources.jld2.encoded import Encoded, distinct, expect, split

# Julia counts from the last day of the year 0.
EPOCH_DAY = 719_163
_DIGITS = {
    digit: value
    for value, digit in enumerate(string.digits + string.ascii_uppercase + string.ascii_lowercase)
}


def nothing(encoded: Encoded) -> Column:
    return absent(len(encoded), Absence.NOTHING)


def missing(encoded: Encoded) -> Column:
    return absent(len(encoded), Absence.MISSING)


def either(encoded: Encoded) -> Column:
    """An element of an array of a two-way Union."""
    first, second = encoded.field("t1"), encoded.field("t2")
    if not len(encoded):
        return (first if first.encoding.size else second).column()
    chosen = encoded.field("mask").numbers() != 0
    return split(
        encoded, chosen, lambda part: part.field("t2").column(), lambda part: part.field("t1").column()
    )


def complex_numbers(encoded: Encoded) -> Column:
    real, imaginary = encoded.field("re").numbers(), encoded.field("im").numbers()
    expect(real.dtype == imaginary.dtype and real.dtype in (np.float32, np.float64))
    return Dense(
        np.column_stack([real, imaginary]).view(f"c{2 * real.itemsize}")[:, 0],
        source_type=encoded.encoding.julia.text,
    )


def characters(encoded: Encoded) -> Column:
    """A Char is its UTF-8 bytes, from the high end of four."""
    words = encoded.view("<u4")
    lengths = 1 + np.sum([words & mask != 0 for mask in (0xFFFFFF, 0xFFFF, 0xFF)], axis=0)
    data = encoded.raw[:, ::-1][np.arange(4) < lengths[:, None]]
    return Text(offsets_of(lengths), Dense(data), kind="char", source_type=encoded.encoding.julia.text)


def symbols(encoded: Encoded) -> Column:
    return _heap_text(encoded, "symbol")


def big_floats(encoded: Encoded) -> Column:
    return _heap_text(encoded, "bigfloat")


def big_integers(encoded: Encoded) -> Column:
    def in_decimal(part: Column) -> Column:
        if not isinstance(part, Text):
            return part
        return text_column(list(map(_in_decimal, to_python(collect(part)))), "bigint", part.source_type)

    return transformed(_heap_text(encoded, "string"), in_decimal)


def modules(encoded: Encoded) -> Column:
    return _heap_text(encoded, "name")


def _heap_text(encoded: Encoded, kind: TextKind) -> Column:
    expect(encoded.encoding.datatype.family == "long text")
    return encoded.decoder.heap_text(encoded, kind)


def _in_decimal(text: str) -> str:
    """Convert from base 62. Splitting in halves is quick for a million digits, which int would refuse."""
    import decimal

    exact = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX)

    def number(digits: str) -> decimal.Decimal:
        if len(digits) == 1:
            return decimal.Decimal(_DIGITS[digits])
        half = len(digits) // 2
        return exact.fma(number(digits[:-half]), exact.power(62, half), number(digits[-half:]))

    digits = text.removeprefix("-")
    if not digits or set(digits) - _DIGITS.keys():
        raise UnreadableError(f"a BigInt is stored as {text[:40]!r}, which is not a number")
    return f"{text[: -len(digits)]}{number(digits):f}"


def substrings(encoded: Encoded) -> Column:
    parent, start, length = (
        encoded.field("string"),
        encoded.field("offset").integers(),
        encoded.field("ncodeunits").integers(),
    )
    expect(parent.encoding.datatype.family == "long text")
    whole = encoded.decoder.heaps.locate(parent.raw, 1)
    expect((start >= 0) & (length >= 0) & (start + length <= whole.lengths))
    return encoded.decoder.text(
        Ranges(whole.starts + start, length), encoded.trail, "string", encoded.encoding.julia.text
    )


def dates(encoded: Encoded) -> Column:
    return _clock(encoded, EPOCH_DAY, "M8[D]")


def instants(encoded: Encoded) -> Column:
    return _clock(encoded, EPOCH_DAY * 86_400_000, "M8[ms]")


def times(encoded: Encoded) -> Column:
    return _clock(encoded, 0, "m8[ns]", "time")


def _clock(encoded: Encoded, epoch: int, dtype: str, meaning: Meaning | None = None) -> Column:
    counts = encoded.view("<i8")
    expect(counts > np.iinfo(np.int64).min + epoch)
    return Dense((counts - epoch).view(dtype), meaning=meaning, source_type=encoded.encoding.julia.text)


def functions(encoded: Encoded) -> Column:
    julia = encoded.encoding.julia
    return text_column([f"{julia.module}.{julia.function_name}"] * len(encoded), "name", julia.text)


def types(encoded: Encoded) -> Column:
    once, which = (
        distinct(encoded) if encoded.encoding.size else (encoded[:1], np.zeros(len(encoded), np.int64))
    )
    texts = [encoded.decoder.catalog.constant(encoded.encoding, raw.tobytes()).full_name for raw in once.raw]
    return text_column(texts, "name", encoded.encoding.julia.text).gather(Ranges.each(which))
