"""netCDF-4: its real variables, at their real lengths, with their dimensions."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.packing import DEFAULT_FILLS
from reshape_store.columns.streams import as_stream, chained, mixed, sliced, stepwise
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import distinct
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.batching import address_batches
from reshape_store.sources.expansion import fill_cost
from reshape_store.sources.h5.datatypes import Datatype
from reshape_store.sources.hdf5 import attributes
from reshape_store.sources.hdf5.conventions.base import Convention, Item, with_members
from reshape_store.sources.hdf5.decoder import Decoder
from reshape_store.sources.hdf5.objects import Scan
from reshape_store.sources.hdf5.storage import fill_values
from reshape_store.sources.netcdf.variables import SCALING, variable
from reshape_store.sources.reshaping import rows_per_batch

_LINKING = ("CLASS", "NAME", "DIMENSION_LIST", "_Netcdf4Dimid", "_Netcdf4Coordinates")
_HIDDEN = {*_LINKING, "REFERENCE_LIST", "_NCProperties", "_nc3_strict"}
# netCDF gives this NAME to a dataset that only stands for a dimension.
_NO_VARIABLE = "This is a netCDF dimension but not a netCDF variable"
# A variable gets this prefix if a dimension has its name, but it is not that dimension's coordinate.
_RENAMED = "_nc4_non_coord_"
# Files from before netCDF 4.4.1 have no mark on the root, so this many of its members are looked at.
_PROBED_MEMBERS = 64


class _Dataset(NamedTuple):
    path: str
    shape: list[int]
    is_unlimited: list[bool]
    attrs: dict[str, Any]

    @property
    def is_variable(self) -> bool:
        return not str(self.attrs.get("NAME")).startswith(_NO_VARIABLE)


def convention(decoder: Decoder) -> Convention:
    """The netCDF-4 convention for one file. It applies to the whole file, so it has no marks."""
    return Convention("netCDF-4", (), _File(decoder).decode)


class _File:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder

    def decode(self, item: Item) -> Entry | None:
        if not self._is_netcdf:
            return None
        if item.objects.what == "group":
            return self._group(item)
        is_known = int(item.objects.addresses[0]) in self._datasets and isinstance(item.entry, Column)
        return self._variable(item) if is_known else None

    @functools.cached_property
    def _is_netcdf(self) -> bool:
        h5file = self._decoder.h5file
        root = Scan(h5file, np.array([h5file.root]))
        if any(root.attributes(["_NCProperties", "_nc3_strict"])):
            return True
        members = root.links.addresses[:_PROBED_MEMBERS]
        if not len(members := distinct(members[members > 0])):
            return False
        marks = ["_Netcdf4Dimid", "_Netcdf4Coordinates", "NAME"]
        marks += ["DIMENSION_LIST"] if h5file.file.path.name.endswith((".nc", ".nc4")) else []
        try:
            found = list(Scan(h5file, members).attributes(marks))
        except UnreadableError:
            return False  # The damaged member is reported when it is opened.
        return any(each.name != "NAME" or _NO_VARIABLE.encode() in each.raw.tobytes() for each in found)

    @functools.cached_property
    def _datasets(self) -> dict[int, _Dataset]:
        """All the datasets of the file by address, since a dimension is as long as its longest variable."""
        decoder, found = self._decoder, {}
        paths, waiting = {decoder.h5file.root: ""}, [decoder.h5file.root]
        while waiting:
            level, waiting = np.array(sorted(waiting)), []
            for start, stop in address_batches(level, decoder.session):
                classes = decoder.scan(level[start:stop])
                scan = classes[0].scan
                attrs: list[dict[str, Any]] = [{} for _ in scan.addresses]
                for name, owner, value in attributes.values(decoder, scan, _LINKING):
                    attrs[owner][name] = value
                for objects in (each for each in classes if each.what == "dataset" and each.rank >= 0):
                    for row, shape, limits in zip(objects.rows, objects.dims.tolist(), objects.limits):
                        address = int(scan.addresses[row])
                        found[address] = _Dataset(paths[address], shape, (limits == -1).tolist(), attrs[row])
                links = scan.links
                for owner, name, address in zip(links.owners, links.names, links.addresses.tolist()):
                    if address > 0 and address not in paths:
                        paths[address] = f"{paths[int(scan.addresses[owner])]}/{name}"
                        waiting.append(address)
        return found

    @functools.cached_property
    def _paths_by_id(self) -> dict[int, str]:
        scales = (each for each in self._datasets.values() if each.attrs.get("CLASS") == "DIMENSION_SCALE")
        return {_single(each.attrs.get("_Netcdf4Dimid", -1)): each.path for each in scales}

    def _dimensions(self, dataset: _Dataset) -> list[str | None]:
        """The path of each axis's dimension, or None if it has none."""
        attrs, rank = dataset.attrs, len(dataset.shape)
        if attrs.get("CLASS") == "DIMENSION_SCALE" and rank:
            others = attrs.get("_Netcdf4Coordinates", [None] * rank)[1:rank] if rank > 1 else []
            return [dataset.path, *map(self._paths_by_id.get, others)]
        return [
            str(each[-1]) if each and each[-1] else None for each in attrs.get("DIMENSION_LIST", [[]] * rank)
        ]

    @functools.cached_property
    def _lengths(self) -> dict[str | None, int]:
        lengths: dict[str | None, int] = {}
        for dataset in (each for each in self._datasets.values() if each.is_variable):
            for path, length in zip(self._dimensions(dataset), dataset.shape):
                lengths[path] = max(length, lengths.get(path, 0))
        return lengths

    def _group(self, item: Item) -> Group:
        ((_, _, links),) = item.objects.by_names()
        kept = [
            index
            for index, address in enumerate(links[0].tolist())
            if address <= 0 or self._is_content(address)
        ]
        group = with_members(item.group, kept)
        names = [name.removeprefix(_RENAMED) for name in group.names]
        if len(set(names)) < len(names):
            raise UnreadableError("two of its variables have one name")
        return dataclasses.replace(group, names=names, bulk=None, attrs=_attributes(item.attrs))

    def _is_content(self, address: int) -> bool:
        """Whether an object is a variable or a group, and not a dimension or a type."""
        if address in self._datasets:
            return self._datasets[address].is_variable
        return self._decoder.scan(np.array([address]))[0].what != "datatype"

    def _variable(self, item: Item) -> Column:
        dataset, attrs = self._datasets[int(item.objects.addresses[0])], _attributes(item.attrs)
        dimensions = [
            (f"phony_dim_{axis}_{length}", length)
            if path is None
            else (path.rpartition("/")[2], self._lengths[path] if is_unlimited else length)
            for axis, (path, length, is_unlimited) in enumerate(
                zip(self._dimensions(dataset), dataset.shape, dataset.is_unlimited, strict=True)
            )
        ]
        item.session.unlimited_dimensions.update(
            name for (name, _), is_unlimited in zip(dimensions, dataset.is_unlimited) if is_unlimited
        )
        elements, dtype = item.column, _dtype(item.objects.datatype)
        if not dimensions and item.objects.datatype.family in ("list", "array"):
            return elements.evolve(attrs=attrs)
        if (shape := [length for _, length in dimensions]) != dataset.shape:
            elements = _extended(item, dataset.shape, shape, dtype, attrs)
        scaling = [_dtype(each.datatype) for each in item.objects.scan.attributes(SCALING)]
        types = [each for each in scaling if each is not None]
        return variable(elements, dtype, dimensions, attrs, types, item.session).evolve(
            object_id=item.entry.object_id
        )


def _extended(
    item: Item, stored: list[int], shape: list[int], dtype: np.dtype[Any] | None, attrs: Mapping[str, Any]
) -> Column:
    """A variable that was written for only a part of its dimensions, with its fill value in the rest."""
    column, total, step = as_stream(item.column), math.prod(shape), rows_per_batch(item.session, len(shape))
    datatype = item.decoder.datatype(item.objects)
    item.session.spend(fill_cost((total - len(column)) * datatype.size))

    def fill(count: int) -> Column:
        if dtype is not None and dtype.name in DEFAULT_FILLS:
            value = attrs.get("_FillValue", DEFAULT_FILLS[dtype.name])
            return Dense(np.full(count, value, dtype), source_type=datatype.name)
        raw = np.tile(fill_values(item.objects)[0], (count, 1))
        return item.decoder.elements.column(
            datatype, raw, item.trail.repeat(count).for_new_batch(item.session)
        )

    if stored[1:] == shape[1:]:
        return chained([column, stepwise(total - len(column), step, lambda start, stop: fill(stop - start))])

    def batch(start: int, stop: int) -> Column:
        position = np.array(np.unravel_index(np.arange(start, stop), shape))
        is_stored = (position < np.array(stored)[:, None]).all(axis=0)
        inside, outside = np.flatnonzero(is_stored), np.flatnonzero(~is_stored)
        if not len(inside):
            return fill(stop - start)
        first = int(np.ravel_multi_index(tuple(position[:, inside[0]]), stored))
        parts = [(inside, sliced(column, first, first + len(inside))), (outside, fill(len(outside)))]
        return mixed(stop - start, parts)

    return stepwise(total, step, batch)


def _dtype(datatype: Datatype) -> np.dtype[Any] | None:
    if datatype.family in ("int", "uint", "float") and datatype.size in (1, 2, 4, 8) and not datatype.bits:
        return np.dtype(f"{datatype.family}{8 * datatype.size}")
    return np.dtype("S1") if datatype.family == "text" and datatype.size == 1 else None


def _single(value: Any) -> Any:
    """netCDF stores a single value as an array of one, and an empty string as no value."""
    return value[0] if isinstance(value, list) and len(value) == 1 else "" if value is None else value


def _attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _single(value) for name, value in attrs.items() if name not in _HIDDEN}
