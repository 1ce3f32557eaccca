"""Write netCDF variables so that our readers unpack them, and xarray reads them as it does their source."""

import base64
import dataclasses
import functools
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Array, blocks, derived, rows_of
from reshape_store.columns.choices import Nullable
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.packing import DIMENSIONS, fill_character, packing_of
from reshape_store.columns.ragged import Text
from reshape_store.columns.records import Record, Table
from reshape_store.store.blocks import Nodes
from reshape_store.store.manifest import OURS, Json
from reshape_store.store.values import encode

# xarray joins an array of this type into strings along its last axis.
_CHARACTER = {"name": "null_terminated_bytes", "configuration": {"length_bytes": 1}}


def needs_copy(node: Node) -> bool:
    """Whether this is a netCDF variable that is not stored as the Zarr array which xarray expects."""
    if _dimensions(node) is None:
        return False
    return _text(node) is not None or (
        isinstance(node, Dense)
        and node.source_shape == ()
        and node.dtype.kind in "biufc"
        and not node.stacked
    )


def is_variable(node: Node) -> bool:
    return DIMENSIONS in node.attrs


def _text(node: Node) -> Text | None:
    found = node.slots if isinstance(node, Nullable) else node
    if found is not node and isinstance(found, Table):  # A char array in which every element is missing.
        offsets = np.broadcast_to(np.int64(0), len(found) + 1)
        return Text(offsets, Dense(np.empty(0, np.uint8)), kind="bytes")
    return found if isinstance(found, Text) else None


def add_netcdf_metadata(record: Node, nodes: Nodes, path: str = "") -> None:
    """Give the netCDF variables in a record their packing, their dimensions and their copies for xarray."""
    if not isinstance(record, Record):
        return
    prefix = f"{path}/" if path else ""
    for node, field in zip(record.fields.values(), nodes[path][0]["attributes"][OURS]["fields"]):
        own = prefix + field["key"] if "key" in field else None
        if own:
            add_netcdf_metadata(node, nodes, own)
        if (packing := packing_of(node)) is not None:
            keys = {key: value for key, value in dataclasses.asdict(packing).items() if value is not None}
            (nodes[own][0]["attributes"][OURS] if own else field["inline"])["packing"] = encode(keys)
        if "copy" in field:
            nodes[prefix + field["copy"]] = _copy(node)
        elif own and isinstance(node, Dense) and (dimensions := _dimensions(node)):
            metadata, attrs = nodes[own][0], _attributes(node)
            ours = metadata["attributes"][OURS]
            # Our readers take the true values from `shadowed`.
            hidden = {name: value for name, value in attrs.items() if name in ours.get("shadowed", ())}
            metadata["attributes"] |= hidden
            ours["attributes"] = [*ours["attributes"], *hidden]
            metadata["dimension_names"] = dimensions


def _dimensions(node: Node) -> list[str] | None:
    """A netCDF variable's dimensions, if there is a name for each axis."""
    names = node.attrs.get(DIMENSIONS)
    if not (
        isinstance(node, Column) and isinstance(names, list) and all(type(each) is str for each in names)
    ):
        return None
    return names if len(names) == len(_shape(node)) else None


def _shape(node: Column) -> tuple[int, ...]:
    if node.source_shape is not None:
        return node.source_shape
    return node.shape if isinstance(node, Dense) else (len(node),)


def _attributes(node: Node) -> Json:
    """A variable's attributes, in the forms that xarray takes."""
    attrs = {name: value for name, value in node.attrs.items() if name not in (OURS, "_Encoding")}
    found: Json = encode(attrs)
    for name in ("units", "coordinates"):
        if not isinstance(attrs.get(name, ""), str):
            del found[name]
    for name in attrs.keys() & {"_FillValue", "missing_value", "scale_factor", "add_offset"}:
        del found[name]
        value = attrs[name]
        items = value if isinstance(value, list) and name == "missing_value" else [value]
        if not (isinstance(node, Dense) and all(type(each) in (int, float) for each in items)):
            continue
        if name == "_FillValue" and node.dtype.kind == "f":
            found[name] = base64.b64encode(struct.pack("<d", value)).decode()
        elif all(map(math.isfinite, items)):
            found[name] = value
    return found


def _copy(node: Node) -> tuple[Json, Array | None]:
    """A Zarr array of a single number or of text, which only other readers use."""
    attrs, dimensions = _attributes(node), node.attrs[DIMENSIONS]
    array: Array | None = None
    if isinstance(node, Column) and (text := _text(node)) is not None:
        shape, width = _shape(node), _longest(text.offsets)
        if text.kind != "bytes" or width > 1:
            shape, dimensions = (*shape, width), [*dimensions, f"_string{width}"]
        attrs |= {} if text.kind == "bytes" else _string_attributes(node.attrs)
        array = derived(text.offsets, functools.partial(_characters, node, text, width), shape, np.uint8)
        metadata: Json = {"data_type": _CHARACTER, "fill_value": ""}
        if not shape:
            metadata = _single(_CHARACTER, base64.b64encode(np.asarray(array).tobytes()).decode())
            array = None
    else:
        assert isinstance(node, Dense)
        value = node.block[0].item()
        fill = [_number(value.real), _number(value.imag)] if type(value) is complex else _number(value)
        metadata = _single(node.dtype.name, fill)
    attrs[OURS] = {"layout": "copy", "attributes": list(attrs)}
    common = {"zarr_format": 3, "node_type": "array", "attributes": attrs, "dimension_names": dimensions}
    return common | metadata, array


def _string_attributes(attrs: Mapping[str, Any]) -> Json:
    """The attributes by which xarray decodes and masks strings as it does in the source."""
    # xarray refuses a _FillValue for text in Zarr. That of a char array is bytes, and so masks no string.
    names = ("missing_value",) if "_Encoding" in attrs else ("missing_value", "_FillValue")
    missing = [attrs[name] for name in names if isinstance(attrs.get(name), str)]
    return {"_Encoding": "utf-8"} | ({"missing_value": encode(missing)} if missing else {})


def _number(value: float) -> float | str:
    """A number as Zarr spells it in JSON."""
    return (
        value
        if math.isfinite(value)
        else "NaN"
        if math.isnan(value)
        else "Infinity"
        if value > 0
        else "-Infinity"
    )


def _single(data_type: Any, value: Any) -> Json:
    """An array with no dimensions and no data file, which Zarr reads as its fill value."""
    return {
        "shape": [],
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": []}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": value,
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
    }


def _longest(offsets: Array) -> int:
    longest, previous = 1, 0
    for block in blocks(offsets):
        longest, previous = max(longest, int(np.diff(block, prepend=previous).max())), block[-1]
    return longest


def _characters(node: Column, text: Text, width: int, start: int, stop: int) -> NDArray[Any]:
    """A range of the bytes of all the rows, each padded with zeros to `width`."""
    first = start // width
    offsets = rows_of(text.offsets, first, -(-stop // width) + 1)
    grid = np.zeros((len(offsets) - 1, width), np.uint8)
    grid[np.arange(width) < np.diff(offsets)[:, None]] = np.asarray(
        text.items.slice_rows(int(offsets[0]), int(offsets[-1]))
    )
    if isinstance(node, Nullable) and (fill := fill_character(node.attrs)):
        grid[rows_of(node.mask, first, first + len(grid)) != 0, 0] = fill[0]
    return grid.reshape(-1)[start - first * width : stop - first * width]
