"""Decide which variables gain rows when files are joined, for formats whose variables depend on each other.

Both `convert --append` and `combine --concat` follow these rules.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.column import Column, Node
from reshape_store.columns.packing import DIMENSIONS
from reshape_store.columns.records import Keyed, Names, Record, Table, is_frame
from reshape_store.errors import ObjectError
from reshape_store.spelling import command, option

# The types of NWB whose values are positions in another variable.
_NWB_POSITIONS = ("DynamicTableRegion", "VectorIndex", "TimeSeriesReferenceVectorData")
_SPATIAL_NAMES = ("lat", "latitude", "lon", "longitude", "x", "y", "z")
# The members of an AnnData that have a row for each observation.
_BY_OBSERVATION: tuple[Names, ...] = (("X",), ("obs",), ("obsm",), ("layers",), ("raw", "X"))


@dataclass
class Joining:
    """How a file's variables are joined with those of other files. Any that it does not name gain rows."""

    # The named dimensions that grow.
    dimensions: set[str] = field(default_factory=set)
    # The variables whose rows belong together, so that every file must have all of them.
    aligned: set[Names] = field(default_factory=set)
    # The variables that are stored once, and must be equal in every file.
    static: set[Names] = field(default_factory=set)


def joining_of(tree: Record | Keyed, source_format: str, unlimited: Collection[str]) -> Joining:
    """The rules for one file, which declares the `unlimited` dimensions. Raises if it cannot be joined."""
    if source_format == "edges" or {"neighbors", "edge_ids"} <= _members(tree).keys():
        raise ObjectError(
            "a graph's rows are its nodes, so joining edge lists would add nodes and not edges",
            hint="join the edge lists into one file, and convert that",
        )
    _refuse_positions(tree, ())
    named = _with_dimensions(tree)
    dimensions = _ragged_dimensions(named) or _record_dimension(named, unlimited)
    for path, variable in named.items():
        if inner := dimensions.intersection(variable.attrs[DIMENSIONS][1:]):
            raise _refusal(path, f"has the growing dimension {min(inner)!r}, but not as its first")
    return joining_along(tree, source_format, dimensions)


def joining_along(tree: Record | Keyed, source_format: str, dimensions: set[str]) -> Joining:
    """The rules for a file or a store in which these named dimensions grow."""
    joining = Joining(dimensions)
    for path, variable in _with_dimensions(tree).items():
        (joining.aligned if variable.attrs[DIMENSIONS][0] in dimensions else joining.static).add(path)
    if source_format == "libsvm":
        joining.aligned.update(path for path, _ in _variables(tree))
    if tree.source_type == "AnnData":
        for path, _ in _variables(tree):
            is_aligned = any(path[: len(each)] == each for each in _BY_OBSERVATION)
            (joining.aligned if is_aligned else joining.static).add(path)
    return joining


def unaligned_error(path: Names) -> ObjectError:
    return ObjectError(
        f"only some of the files have {'/'.join(path)!r}, so its rows would not line up with the others'",
        hint=f"leave it out of all files with {option('exclude')}",
    )


def differing_error(path: Names, other: str) -> ObjectError:
    return _refusal(path, f"does not lie along the dimension that grows, and differs from that of {other}")


def _refusal(path: Names, cause: str) -> ObjectError:
    return ObjectError(
        f"{'/'.join(path)!r} {cause}",
        hint=f"leave it out with {option('exclude')}, or have `{command('combine')}` give each file a row",
    )


def _members(node: Node | None) -> Mapping[str, Node]:
    node = node.rest if isinstance(node, Keyed) else node
    return node.fields if isinstance(node, Record | Table) else {}


def _variables(group: Node, path: Names = ()) -> Iterator[tuple[Names, Node]]:
    """All that is below a group and is not one. A frame is one variable."""
    for name, member in _members(group).items():
        if isinstance(member, Record):
            yield from _variables(member, (*path, name))
        else:
            yield (*path, name), member


def _with_dimensions(tree: Node) -> dict[Names, Column]:
    return {
        path: each
        for path, each in _variables(tree)
        if isinstance(each, Column) and isinstance(names := each.attrs.get(DIMENSIONS), list) and names
    }


def _refuse_positions(node: Node, path: Names) -> None:
    """Raise for a variable that holds row numbers of its own file, which would lead to another's rows."""
    attrs, members = node.attrs, _members(node) if isinstance(node, Record | Keyed) or is_frame(node) else {}
    if (
        str(attrs.get("neurodata_type", attrs.get("data_type"))) in _NWB_POSITIONS
        or str(attrs.get("encoding-type")) in ("csr_matrix", "csc_matrix")
        or path[-1:] == ("indptr",)
    ):
        raise _refusal(path, "holds positions within its own file, which would be wrong after joining")
    pairs = members.get("obsp")
    if node.source_type == "AnnData" and (isinstance(pairs, Keyed) or _members(pairs)):
        raise _refusal((*path, "obsp"), "has a column for each observation of its own file")
    for name, member in members.items():
        _refuse_positions(member, (*path, name))


def _ragged_dimensions(named: Mapping[Names, Column]) -> set[str]:
    """The dimensions that grow in the ragged arrays of the CF conventions.

    Counts grow together with their samples. An index grows alone, so that it leads to the same instances.
    """
    lengths = {each.attrs[DIMENSIONS][0]: (each.source_shape or (len(each),))[0] for each in named.values()}
    growing: set[str] = set()
    for path, variable in named.items():
        if isinstance(samples := variable.attrs.get("sample_dimension"), str):
            growing |= {variable.attrs[DIMENSIONS][0], samples}
            if samples in lengths and _total(variable) != lengths[samples]:
                raise _refusal(path, f"has counts that do not add up to the length of {samples!r}")
        elif "instance_dimension" in variable.attrs:
            growing.add(variable.attrs[DIMENSIONS][0])
    for path, variable in named.items():
        if (instances := str(variable.attrs.get("instance_dimension"))) in growing:
            raise _refusal(path, f"holds positions along {instances!r}, which would be wrong after joining")
    return growing


def _total(counts: Column) -> int | None:
    numbers = np.ma.filled(collect(counts).read_array(), 0)
    return int(numbers.sum()) if numbers.dtype.kind in "iuf" else None


def _record_dimension(named: Mapping[Names, Column], unlimited: Collection[str]) -> set[str]:
    """The unlimited dimension, or else that of time, or else the one that is only ever a first axis."""
    if not named:
        return set()
    axes = [list(map(str, each.attrs[DIMENSIONS])) for each in named.values()]
    every = {name for each in axes for name in each}
    times = {name for name in every if name.lower() == "time"}
    spatial = {name for name in every if name.lower() in _SPATIAL_NAMES}
    for path, variable in named.items():
        if variable.attrs[DIMENSIONS] == [path[-1]]:
            axis, units = (str(variable.attrs.get(key)) for key in ("axis", "units"))
            if axis == "T" or " since " in units:
                times.add(path[-1])
            elif axis in ("X", "Y", "Z") or units.startswith("degree"):
                spatial.add(path[-1])
    declared = every.intersection(unlimited)
    outermost = every - spatial - {name for each in axes for name in each[1:]}
    found = declared & times or declared or times or outermost
    if len(found) != 1:
        why = "several are unlimited" if declared else "none is unlimited"
        raise ObjectError(
            f"cannot tell which of the dimensions {', '.join(sorted(found or every))} is to grow, "
            f"since {why}, and {'several are times' if found & times else 'none is a time'}",
            hint=f"make only that one unlimited, take its variables with {option('select')}, "
            f"or have `{command('combine')}` give each file a row",
        )
    return found
