"""What the metadata must have, and must not have, for xarray to open a store."""

from collections.abc import Container
from typing import Any

import numpy as np

from reshape_store.columns.arrays import Shape
from reshape_store.columns.lookup import unused_name


def dimension_names(shape: Shape, node_names: Container[str]) -> list[str]:
    """Name each axis after its number and length, since xarray requires that a name has one length.

    No name is a node's, which xarray would take for that dimension's coordinate.
    """
    return [unused_name(f"axis{axis}_{length}", node_names) for axis, length in enumerate(shape)]


def can_break_xarray(name: str, value: Any, dtype: np.dtype[Any] | None) -> bool:
    """Whether xarray may fail on an attribute. `value` is its JSON form, and `dtype` is None for a group."""
    if name == "coordinates":
        return not isinstance(value, str)
    if dtype is None:
        return False
    match name:
        case "units":
            return not isinstance(value, str) or "since" in value
        case "scale_factor" | "add_offset" | "missing_value":
            number = value[0] if isinstance(value, list) and len(value) == 1 else value
            return type(number) not in (int, float) or dtype.kind not in "iuf"
        case "_FillValue":
            return type(value) is not int or dtype.kind not in "iu"
    return name in ("_Encoding", "_Unsigned", "dtype")
