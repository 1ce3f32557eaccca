"""Numbers, text, dates, absent values, and what has only a description."""

import decimal
import string
from collections.abc import Callable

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
from reshape_store.sources.jld2.cells import Cells, distinct, expect, split

# Julia counts from the last day of the year 0.
_EPOCH_DAY = 719_163
_DIGITS = {
    digit: value
    for value, digit in enumerate(string.digits + string.ascii_uppercase + string.ascii_lowercase)
}
_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX)
_LONGEST_EXPRESSION = 1 << 20


def nothing(cells: Cells) -> Column:
    return absent(len(cells), Absence.NOTHING)


def missing(cells: Cells) -> Column:
    return absent(len(cells), Absence.MISSING)


def either(cells: Cells) -> Column:
    """An element of an array of a two-way Union."""
    first, second = cells.field("t1"), cells.field("t2")
    if not len(cells):
        return (first if first.kind.size else second).column()
    chosen = cells.field("mask").numbers() != 0
    return split(
        cells, chosen, lambda part: part.field("t2").column(), lambda part: part.field("t1").column()
    )


def complex_numbers(cells: Cells) -> Column:
    real, imaginary = cells.field("re").numbers(), cells.field("im").numbers()
    expect(real.dtype == imaginary.dtype and real.dtype in (np.float32, np.float64))
    return Dense(
        np.column_stack([real, imaginary]).view(f"c{2 * real.itemsize}")[:, 0],
        source_type=cells.kind.julia.text,
    )


def characters(cells: Cells) -> Column:
    """A Char is its UTF-8 bytes, from the high end of four."""
    words = cells.view("<u4")
    lengths = 1 + np.sum([words & mask != 0 for mask in (0xFFFFFF, 0xFFFF, 0xFF)], axis=0)
    data = cells.raw[:, ::-1][np.arange(4) < lengths[:, None]]
    return Text(offsets_of(lengths), Dense(data), kind="char", source_type=cells.kind.julia.text)


def symbols(cells: Cells) -> Column:
    return _heap_text(cells, "symbol")


def big_floats(cells: Cells) -> Column:
    return _heap_text(cells, "bigfloat")


def big_integers(cells: Cells) -> Column:
    return _respelled(cells, "bigint", _in_decimal)


def modules(cells: Cells) -> Column:
    return _respelled(cells, "description", "the module {}".format)


def _heap_text(cells: Cells, kind: TextKind) -> Column:
    expect(cells.kind.datatype.family == "long text")
    return cells.decoder.heap_text(cells, kind)


def _respelled(cells: Cells, kind: TextKind, spell: Callable[[str], str]) -> Column:
    def change(part: Column) -> Column:
        if not isinstance(part, Text):
            return part
        return text_column(list(map(spell, to_python(collect(part)))), kind, part.source_type)

    return transformed(_heap_text(cells, "string"), change)


def _in_decimal(text: str) -> str:
    """From base 62. Halving keeps a million digits quick, where Python's int would refuse them."""

    def number(digits: str) -> decimal.Decimal:
        if len(digits) == 1:
            return decimal.Decimal(_DIGITS[digits])
        half = len(digits) // 2
        return _EXACT.fma(number(digits[:-half]), _EXACT.power(62, half), number(digits[-half:]))

    digits = text.removeprefix("-")
    if not digits or set(digits) - _DIGITS.keys():
        raise UnreadableError(f"a BigInt is stored as {text[:40]!r}, which is not a number")
    return f"{text[: -len(digits)]}{number(digits):f}"


def substrings(cells: Cells) -> Column:
    parent, start, length = (
        cells.field("string"),
        cells.field("offset").integers(),
        cells.field("ncodeunits").integers(),
    )
    expect(parent.kind.datatype.family == "long text")
    whole = cells.decoder.heaps.locate(parent.raw, 1)
    expect((start >= 0) & (length >= 0) & (start + length <= whole.lengths))
    return cells.decoder.text(
        Ranges(whole.starts + start, length), cells.trail, "string", cells.kind.julia.text
    )


def dates(cells: Cells) -> Column:
    return _clock(cells, _EPOCH_DAY, "M8[D]")


def instants(cells: Cells) -> Column:
    return _clock(cells, _EPOCH_DAY * 86_400_000, "M8[ms]")


def times(cells: Cells) -> Column:
    return _clock(cells, 0, "m8[ns]", "time")


def _clock(cells: Cells, epoch: int, dtype: str, meaning: Meaning | None = None) -> Column:
    counts = cells.view("<i8")
    expect(counts > np.iinfo(np.int64).min + epoch)
    return Dense((counts - epoch).view(dtype), meaning=meaning, source_type=cells.kind.julia.text)


def functions(cells: Cells) -> Column:
    julia = cells.kind.julia
    return text_column(
        [f"the function {julia.name.partition('#')[2]}"] * len(cells), "description", julia.text
    )


def types(cells: Cells) -> Column:
    once, which = distinct(cells) if cells.kind.size else (cells[:1], np.zeros(len(cells), np.int64))
    texts = [f"the type {cells.decoder.catalog.constant(cells.kind, raw.tobytes()).text}" for raw in once.raw]
    return text_column(texts, "description", cells.kind.julia.text).gather(Ranges.each(which))


def expressions(cells: Cells) -> Column:
    """As an S-expression. The ones inside it have been through here already."""
    heads, arguments = (to_python(collect(cells.field(name).column())) for name in ("head", "args"))
    expect(all(isinstance(each, list) for each in arguments))
    texts = [
        f"({' '.join(map(str, [head, *inner]))})"[:_LONGEST_EXPRESSION]
        for head, inner in zip(heads, arguments)
    ]
    return text_column(texts, "description", cells.kind.julia.text)
