"""The datatypes to which PyTables gives a meaning of its own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.sources.h5.datatypes import BOOLEAN, Datatype
from reshape_store.sources.hdf5.objects import Objects

_CLASSES = {b"TABLE", b"ARRAY", b"CARRAY", b"EARRAY", b"VLARRAY"}


def are_leaves(objects: Objects) -> bool:
    """Whether PyTables wrote these datasets. It marks a file's root only if it also created the file."""
    is_marked = np.zeros(len(objects.scan.addresses), bool)
    for each in objects.scan.attributes(["CLASS"]):
        is_marked[each.owners] = [raw.tobytes().rstrip(b"\0") in _CLASSES for raw in each.raw]
    return bool(is_marked[objects.rows].all())


def with_booleans(datatype: Datatype) -> Datatype:
    """PyTables stores a boolean as a bitfield of one byte."""
    if datatype.family == "bits" and datatype.size == 1:
        return BOOLEAN
    members = tuple(each._replace(datatype=with_booleans(each.datatype)) for each in datatype.members)
    return datatype._replace(members=members)


def seconds(times: NDArray[np.int64]) -> NDArray[Any]:
    """A Time64 has whole seconds in its high half and microseconds in its low half, both signed."""
    return np.asarray(1e-6 * times.astype(np.int32) + (times >> 32))
