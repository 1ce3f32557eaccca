"""Where the references lie in a stored value, and what they are to it, for the decoder and for a census."""

import dataclasses
from typing import NamedTuple

from reshape_store.kernels.ranges import Indices
from reshape_store.sources.batching import Trail
from reshape_store.sources.h5.headers import Header
from reshape_store.sources.jld2.adapters import arrays, column_adapter, containers, scalars, value_adapter
from reshape_store.sources.jld2.catalog import TYPES
from reshape_store.sources.jld2.encoded import Encoded
from reshape_store.sources.jld2.julia import Encoding, Schema

_PAIRS = ("Core.Pair", "Base.Pair")
_JLD2_ATTRIBUTES = {"julia_type", "dimensions", "Memory"}


class StoredReference(NamedTuple):
    offset: int
    field: tuple[str, ...]
    is_part: bool


def user_attributes(header: Header) -> list[str]:
    """The names of an object's attributes, without those that JLD2 writes for itself."""
    if header.datatype is not None and not header.is_dataset:
        return []
    return [name for name in header.attributes if name not in _JLD2_ATTRIBUTES]


def references_in(encoding: Encoding) -> list[StoredReference]:
    """The references in one value, except those that only describe a type."""
    if encoding.datatype.family == "reference":
        return [StoredReference(0, (), has_parts(encoding))]
    if not encoding.has_references or encoding.written.name in TYPES:
        return []
    is_adapted, is_whole = column_adapter(encoding) is not None, has_parts(encoding)
    return [
        StoredReference(
            offset + inner.offset,
            inner.field if is_adapted else (name, *inner.field),
            is_whole or inner.is_part,
        )
        for name, (offset, field) in encoding.fields.items()
        for inner in references_in(field)
    ]


def has_parts(encoding: Encoding) -> bool:
    """Whether an adapter needs what the value refers to, such as the arrays of a sparse matrix."""
    return column_adapter(encoding) not in (None, scalars.either, arrays.static)


def refers_to_parts(schema: Schema) -> bool:
    """Whether a dataset has the pairs of a dictionary, or only stands for the object that it refers to."""
    return schema.encoding.datatype.family == "reference" and (
        schema.element.name in _PAIRS or not schema.rank
    )


def with_parts(encoded: Encoded) -> Encoded:
    """The values as their adapter needs them."""
    is_whole = encoded.encoding.has_references and has_parts(encoded.encoding)
    return dataclasses.replace(encoded, trail=encoded.trail.inlined()) if is_whole else encoded


def inside(trail: Trail, addresses: Indices, schema: Schema) -> Trail:
    """The trail of what some datasets hold."""
    trail = trail.descend(addresses, schema.encoding if holds_structs(schema.encoding) else None)
    return trail.inlined() if refers_to_parts(schema) else trail


def is_struct(encoding: Encoding) -> bool:
    """Whether it is a struct that is decoded as a record of its fields."""
    is_container = encoding.role == "tuple" or encoding.written.name in (*_PAIRS, "Core.NamedTuple")
    is_record = bool(encoding.fields) or (encoding.datatype.family == "opaque" and not encoding.size)
    return is_record and not (is_container or column_adapter(encoding))


def holds_structs(encoding: Encoding) -> bool:
    """Whether it is a struct with references, or has one in its own bytes."""
    return encoding.has_references and (
        is_struct(encoding) or any(holds_structs(each.encoding) for each in encoding.fields.values())
    )


def can_be_single_reference(schema: Schema) -> bool:
    """Whether a pooled object becomes a reference even outside a column. An array is opened in any case."""
    encoding = schema.encoding
    is_collection = value_adapter(encoding) in (containers.dictionary, containers.set_of)
    return not schema.rank and (is_collection or column_adapter(encoding) is None)
