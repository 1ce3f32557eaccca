"""Files of JLD.jl, which came before JLD2."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.sources.base import Entry
from reshape_store.sources.batching import Trail
from reshape_store.sources.h5.datatypes import BOOLEAN, Datatype, Member
from reshape_store.sources.h5.fields import NO_DATA
from reshape_store.sources.hdf5 import attributes, entries
from reshape_store.sources.hdf5.decoder import Decoder
from reshape_store.sources.hdf5.elements import MAX_TYPE_LENGTH
from reshape_store.sources.hdf5.objects import Objects, Scan

_TYPE = "julia type"


class JldDecoder(Decoder):
    format = "jld"
    hidden = ("_refs",)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._julia_name = functools.cache(self._read_name)

    def datatype(self, objects: Objects) -> Datatype:
        committed = int(objects.scan.messages.committed[objects.rows[0]])
        name, datatype = self._julia_name(committed) if committed else "", _as_in_julia(objects.datatype)
        if name == "Core.Bool" and datatype.size == 1:
            return BOOLEAN
        return datatype._replace(name=name) if datatype.family in ("compound", "opaque") else datatype

    def _read_name(self, address: int) -> str:
        found = attributes.values(self, Scan(self.h5file, np.array([address])), [_TYPE])
        return next((str(value)[:MAX_TYPE_LENGTH] for _, _, value in found), "")

    def signature(self, objects: Objects) -> Hashable:
        return super().signature(_vectors(objects))

    def entry(self, objects: Objects, trail: Trail) -> Entry:
        return entries.plain(self, _vectors(objects), trail)

    def rows(self, objects: Objects, trail: Trail) -> Column:
        return super().rows(_vectors(objects), trail)


def _vectors(objects: Objects) -> Objects:
    """Treat datasets with a null dataspace as empty vectors, which is how JLD stores those."""
    return dataclasses.replace(objects, rank=1, is_empty=True) if objects.rank == NO_DATA else objects


def _as_in_julia(datatype: Datatype) -> Datatype:
    """Each field's name is stored with an underscore after it, and a symbol as a struct around its text."""
    members = datatype.members
    if datatype.family != "compound" or not all(each.name.endswith("_") for each in members):
        return datatype
    if [(each.name, each.datatype.family, each.datatype.size) for each in members] == [
        ("symbol_", "long text", datatype.size)
    ]:
        return members[0].datatype
    return datatype._replace(
        members=tuple(Member(each.name[:-1], each.offset, _as_in_julia(each.datatype)) for each in members)
    )
