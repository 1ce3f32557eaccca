"""netCDF's packed numbers: how a variable's attributes turn what is stored into its values."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import blocks, mapped
from reshape_store.columns.choices import Nullable
from reshape_store.columns.column import Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.records import Record
from reshape_store.columns.resolving import Root, resolved

# The attribute that marks a netCDF variable, and lists the names of its dimensions.
DIMENSIONS = "_NetcdfDimensions"
# The type of a variable that unpacks to float32. Its attributes cannot tell, since JSON has one float type.
PACKED_FLOAT32 = "packed float32"
# The type of a variable from another tool's Zarr store. As in xarray, only its own fill values are missing.
ZARR_VARIABLE = "Zarr variable"
# What netCDF holds where nothing was written, unless a variable has a _FillValue.
DEFAULT_FILLS = {
    "int8": -127,
    "uint8": 255,
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
    "int64": -9223372036854775806,
    "uint64": 18446744073709551614,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}
# The attributes that change a variable's numbers, and those that mark some of them as missing.
SCALING_ATTRIBUTES = ("scale_factor", "add_offset", "_Unsigned")
MASKING_ATTRIBUTES = ("_FillValue", "missing_value", "valid_min", "valid_max", "valid_range")


@dataclass(frozen=True)
class Packing:
    """The key `packing` of docs/store-format.md."""

    # The type of the unpacked values.
    dtype: str
    unsigned: bool = False
    missing: tuple[Any, ...] = ()
    min: Any = None
    max: Any = None
    scale: float | None = None
    offset: float | None = None

    def mask(self, stored: NDArray[Any]) -> NDArray[np.bool_]:
        numbers, found = self._numbers(stored), np.zeros(stored.shape, bool)
        for each in self.missing:
            found |= numbers == each if each == each else np.isnan(numbers)
        if self.min is not None:
            found |= numbers < self.min
        if self.max is not None:
            found |= numbers > self.max
        return found

    def values(self, stored: NDArray[Any]) -> NDArray[Any]:
        values = self._numbers(stored).astype(self.dtype)
        with np.errstate(over="ignore", invalid="ignore"):  # A fill value may be near the largest float.
            if self.scale is not None:
                values *= self.scale
            if self.offset is not None:
                values += self.offset
        return values

    @property
    def has_mask(self) -> bool:
        return bool(self.missing) or self.min is not None or self.max is not None

    def _numbers(self, stored: NDArray[Any]) -> NDArray[Any]:
        return stored.view(f"u{stored.itemsize}") if self.unsigned else stored


def packing_of(node: Node) -> Packing | None:
    """How to unpack a netCDF variable, or None if it holds its values as they are.

    The numbers are read as far as the first missing one, so that a variable with none stays a plain array.
    """
    if not (isinstance(node, Dense) and DIMENSIONS in node.attrs) or node.stacked:
        return None
    attrs, stored = node.attrs, node.dtype
    if stored.name not in DEFAULT_FILLS:
        return None
    unsigned = stored.kind == "i" and attrs.get("_Unsigned") in ("true", "True")
    dtype = np.dtype(f"u{stored.itemsize}") if unsigned else stored

    def numbers(name: str) -> list[Any]:
        return list(_exactly(attrs, name, stored).view(dtype).tolist())

    # netCDF's guide assumes no default fill for bytes, whose every value may be in use.
    default = [] if unsigned or stored.itemsize == 1 else [DEFAULT_FILLS[stored.name]]
    missing = (*numbers("missing_value"), *(numbers("_FillValue") or default))
    bounds = numbers("valid_range")
    if len(bounds) != 2:
        bounds = [next(iter(numbers(name)), None) for name in ("valid_min", "valid_max")]
    masking: dict[str, Any] = {"missing": missing, "min": bounds[0], "max": bounds[1]}
    if node.source_type == ZARR_VARIABLE:
        # A NaN stays one, since xarray declares that fill value for every float.
        stated = (*numbers("missing_value"), *numbers("_FillValue"))
        masking = {"missing": tuple(each for each in stated if each == each)}
    trial = Packing(dtype.name, unsigned, **masking)
    if not (trial.has_mask and any(trial.mask(block).any() for block in blocks(node.block))):
        masking = {}
    scale, offset = (
        float(attrs[name]) if isinstance(attrs.get(name), int | float) else None
        for name in ("scale_factor", "add_offset")
    )
    if scale not in (None, 1) or offset not in (None, 0):
        name = "float32" if node.source_type == PACKED_FLOAT32 else "float64"
        return Packing(name, unsigned, scale=scale, offset=offset, **masking)
    return Packing(dtype.name, unsigned, **masking) if unsigned or masking else None


def _exactly(attrs: Mapping[str, Any], name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An attribute's numbers in a variable's type. As in netCDF4, there are none if that changes them."""
    value = attrs.get(name, [])
    items = value if isinstance(value, list) else [value]
    if all(isinstance(each, int | float) for each in items):
        with np.errstate(over="ignore", invalid="ignore"):
            cast = np.array(items).astype(dtype)
        if all(a == b or (a != a and b != b) for a, b in zip(cast.tolist(), items)):
            return cast
    return np.empty(0, dtype)


def fill_character(attrs: Mapping[str, Any]) -> bytes:
    """The byte that stands for a missing value in a char array. There is none if NULs pad it, as is usual."""
    fill = attrs.get("_FillValue")
    return fill.encode(errors="surrogateescape")[:1].rstrip(b"\0") if isinstance(fill, str) else b""


def unpacked(node: Node, packing: Packing | None) -> Node:
    """A variable's values, without the attributes that have been applied. A lazy one stays lazy."""
    if packing is None or not isinstance(node, Dense):
        return node
    attrs = without_packing(node.attrs)
    source_type = "" if node.source_type == PACKED_FLOAT32 else node.source_type
    values = mapped(node.block, packing.values, packing.dtype)
    if not packing.has_mask:
        return node.evolve(block=values, attrs=attrs, source_type=source_type)
    return Nullable(
        mapped(node.block, packing.mask, np.uint8).reshape((values.size,)),
        Dense(values.reshape((values.size,)), source_type=source_type),
        source_shape=node.shape if len(node.shape) > 1 else node.source_shape,
        source_type=source_type,
        attrs=attrs,
        object_id=node.object_id,
    )


def without_packing(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value for name, value in attrs.items() if name not in SCALING_ATTRIBUTES + MASKING_ATTRIBUTES
    }


def unpacked_tree(tree: Root) -> Root:
    """A tree with its netCDF variables unpacked by their attributes."""

    def visit(node: Any) -> Any:
        if not isinstance(node, Record):
            return unpacked(node, packing_of(node))
        fields = {name: visit(each) for name, each in node.fields.items()}
        is_same = all(map(operator.is_, fields.values(), node.fields.values()))
        return node if is_same else node.evolve(fields=fields)

    values: Root = visit(tree)
    return tree if values is tree else resolved(values)
