"""The ragged arrays of the CF conventions, as rows."""

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.packing import DIMENSIONS
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Record
from reshape_store.errors import Error
from reshape_store.kernels.ranges import Ranges, offsets_of


def cf_rows(group: Record, name: str) -> Ragged:
    """Return a netCDF variable that is a CF ragged array, with one row for each instance, such as a station.

    A contiguous ragged array stays lazy. An indexed one is read into memory.
    """
    variables = {key: each for key, each in group.fields.items() if each.attrs.get(DIMENSIONS)}
    values = variables.get(name)
    if not isinstance(values, Column) or values.source_shape is not None:
        raise Error("it is not a netCDF variable whose rows can be grouped", object=name)
    samples = values.attrs[DIMENSIONS][0]
    for key, each in variables.items():
        if each.attrs.get("sample_dimension") == samples:
            counts = np.ma.filled(each.read_array(), 0).astype(np.int64)
            if counts.ndim != 1 or (counts < 0).any() or counts.sum() > len(values):
                raise Error(f"the counts in {key!r} do not fit it", object=name)
            used = values if counts.sum() == len(values) else values.slice_rows(0, int(counts.sum()))
            return Ragged(offsets_of(counts), used)
    for key, each in variables.items():
        if "instance_dimension" in each.attrs and each.attrs[DIMENSIONS] == [samples]:
            index = np.ma.asarray(each.read_array())
            present, owners = np.flatnonzero(~np.ma.getmaskarray(index)), index.compressed().astype(np.int64)
            if (owners < 0).any():
                raise Error(f"an index in {key!r} is negative", object=name)
            instances = [
                len(other.with_source_shape())
                for other in variables.values()
                if other.attrs[DIMENSIONS][0] == each.attrs["instance_dimension"]
            ]
            counts = np.bincount(owners, minlength=max(instances, default=0))
            order = present[np.argsort(owners, kind="stable")]
            return Ragged(offsets_of(counts), values.gather(Ranges.each(order)))
    raise Error(f"no variable counts or indexes its dimension {samples!r}", object=name)
