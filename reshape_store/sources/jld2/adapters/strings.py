"""The string types of InlineStrings.jl and DataStrings.jl, in which CSV.jl returns text."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Text, TextKind
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, gather_bytes, offsets_of
from reshape_store.sources.following import cut_by_size, in_batches
from reshape_store.sources.jld2.encoded import Encoded, expect, split

# A DataStrings payload is an Arrow string view. A short string is stored instead of the last three fields.
_PAYLOAD = np.dtype([("length", "<i4"), ("prefix", "u1", 4), ("buffer", "<i4"), ("offset", "<i4")])
_MAX_INLINE_LENGTH = 12
_MISSING = -1
# The memory that copying one string takes, beside its bytes.
_STRING_COST = 64


def inline_strings(encoded: Encoded) -> Column:
    """InlineStrings 1 stores the length, zeros, and the text reversed.

    InlineStrings 2 stores the text, zeros, and the number of those zeros.
    """
    raw, capacity = encoded.raw, encoded.encoding.size - 1
    expect(capacity >= 0)
    if not capacity:  # The earliest String1 had no length.
        return _inline_text(encoded, raw, np.ones(len(raw), np.int64))
    text, lengths = raw[:, :0:-1], raw[:, 0]
    if (is_second := _is_version_2(raw)).any():
        text = np.where(is_second[:, None], raw[:, :-1], text)
        lengths = np.where(is_second, capacity - raw[:, -1], lengths)
    expect(lengths <= capacity)
    return _inline_text(encoded, text, lengths)


def _inline_text(encoded: Encoded, text: Bytes, lengths: NDArray[Any]) -> Text:
    data = text[np.arange(text.shape[1]) < lengths[:, None]]
    return Text(offsets_of(lengths), Dense(data), source_type=encoded.encoding.julia.text)


def _is_version_2(raw: Bytes) -> NDArray[np.bool_]:
    """Both versions give a type the same name, so only its length byte and its zero padding tell."""
    capacity = raw.shape[1] - 1
    found: NDArray[np.bool_] = raw[:, -1] <= capacity
    rows = np.flatnonzero(found)
    first = raw[rows, :0:-1], raw[rows, 0].astype(np.int64)
    second = raw[rows, :-1], capacity - raw[rows, -1].astype(np.int64)
    found[rows] = fits_second = _is_padded(*second)
    fits_both = fits_second & _is_padded(*first)
    # A few values fit both, such as version 1's "". They follow the other rows. If those do not tell,
    # the wrong reading is the one that takes padding or the length for text.
    lead = int(found.sum() - fits_both.sum() - (~found).sum())
    if lead:
        found[rows[fits_both]] = lead > 0
    else:
        found[rows[fits_both]] = (_count_non_text(*second) < _count_non_text(*first))[fits_both]
    return found


def _is_padded(text: Bytes, lengths: Indices) -> NDArray[np.bool_]:
    is_padding = np.arange(text.shape[1]) >= lengths[:, None]
    return np.asarray((lengths <= text.shape[1]) & ~(is_padding & (text != 0)).any(axis=1))


def _count_non_text(text: Bytes, lengths: Indices) -> Indices:
    """Counts control characters, and twice the bytes that UTF-8 never has."""
    weights = (text < ord(" ")) + 2 * (text > 0xF4)
    return np.asarray(weights.sum(axis=1, where=np.arange(text.shape[1]) < lengths[:, None]))


def data_strings(encoded: Encoded) -> Column:
    """Each DataString has a payload, and a reference to the buffer that holds a long string."""
    payloads, buffers = encoded.field("p").view(_PAYLOAD), encoded.field("data").view("<i8")
    return _viewed_text(encoded, payloads, lambda rows: buffers[rows], encoded.encoding.julia.text)


def string_vector(encoded: Encoded) -> Column:
    """A StringVector has payloads, and a list of the buffers that they number."""
    values = encoded.decoder.values
    buffers = values.elements(encoded.field("buffers")).view("<i8")

    def present(items: Encoded) -> Column:
        payloads = items.view(_PAYLOAD)

        def buffers_of(rows: Indices) -> Indices:
            numbers = payloads["buffer"][rows]
            if ((numbers < 0) | (numbers >= len(buffers))).any():
                raise UnreadableError("one of its strings lies in a buffer that it does not have")
            return np.asarray(buffers[numbers])

        return _viewed_text(
            encoded, payloads, buffers_of, "DataBytes" if _is_binary(encoded) else "DataString"
        )

    def decode(items: Encoded) -> Column:
        if items.encoding.size != _PAYLOAD.itemsize:
            raise UnreadableError(f"its payloads are not {_PAYLOAD.itemsize} bytes each, as in DataStrings")
        is_missing = items.view(_PAYLOAD)["length"] == _MISSING
        return split(items, is_missing, lambda part: absent(len(part), Absence.MISSING), present)

    return values.array(encoded.field("payloads"), decode)


def _is_binary(encoded: Encoded) -> bool:
    return encoded.encoding.julia.name in ("DataStrings.DataBytes", "DataStrings.BytesVector")


def _viewed_text(
    encoded: Encoded, payloads: NDArray[Any], buffers_of: Callable[[Indices], Indices], source_type: str
) -> Column:
    """`buffers_of` gives the addresses of some rows' buffers. Only the bytes that rows use are copied."""
    session, lengths = encoded.decoder.session, payloads["length"].astype(np.int64)
    if (lengths < 0).any():
        raise UnreadableError("one of its strings has a negative length, so the file is damaged")
    session.spend(int(lengths.sum()))

    def batch(start: int, stop: int) -> Text:
        own, sizes = payloads[start:stop], lengths[start:stop]
        data, starts = own.view(np.uint8), np.arange(len(own)) * _PAYLOAD.itemsize + 4
        if len(long := np.flatnonzero(sizes > _MAX_INLINE_LENGTH)):
            session.require(3 * int(sizes.max()), "one of its strings")
            wanted = Ranges(own["offset"][long].astype(np.int64), sizes[long])
            found, offsets = encoded.decoder.buffers.read(buffers_of(start + long), wanted)
            if (found[offsets[:, None] + np.arange(4)] != own["prefix"][long]).any():
                raise UnreadableError("one of its strings differs from its prefix, so the file is damaged")
            starts[long] = len(data) + offsets
            data = np.concatenate([data, found])
        items = Dense(gather_bytes(data, Ranges(starts, sizes)))
        kind: TextKind = "bytes" if _is_binary(encoded) else "string"
        return Text(offsets_of(sizes), items, kind=kind, source_type=source_type)

    costs = lengths + _STRING_COST
    if costs.sum() <= session.budget.batch:
        return batch(0, len(payloads))
    return in_batches(cut_by_size(costs, session.budget.batch), batch, session.budget.threads)
