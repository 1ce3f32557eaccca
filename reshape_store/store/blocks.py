"""Blocks: many like fields of a record, stored in one set of arrays. docs/store-format.md describes them."""

import bisect
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Array, LazyArray, Reader, read_only
from reshape_store.columns.packing import DIMENSIONS
from reshape_store.columns.ragged import text_column
from reshape_store.columns.records import RESERVED
from reshape_store.kernels.ranges import Ranges
from reshape_store.store.geometry import Sizes
from reshape_store.store.manifest import OURS, Json
from reshape_store.store.shards import Shards
from reshape_store.store.values import decode

_MIN_MEMBERS = 64
_MAX_MEMBER_BYTES = 1 << 20

# Each node's metadata and array, by its path. A node is followed by those below it.
Nodes = dict[str, tuple[Json, Array | None]]


class Joined(Reader):
    """The members' arrays, concatenated. Each is read whole, so that one from a store is checked."""

    def __init__(self, parts: Sequence[Array]) -> None:
        self.parts = parts
        self._bounds = [0, *accumulate(part.size for part in parts)]

    def read(self, start: int, stop: int) -> NDArray[Any]:
        first, last = bisect.bisect_right(self._bounds, start) - 1, bisect.bisect_left(self._bounds, stop)
        joined = np.concatenate([np.asarray(part).reshape(-1) for part in self.parts[first:last]])
        return joined[start - self._bounds[first] : stop - self._bounds[first]]


class Window(Reader):
    """One member's part of a block's array: the elements from `start` up to `stop`."""

    def __init__(self, shards: Shards, start: int, stop: int) -> None:
        self.shards = shards
        self.start = start
        self.stop = stop

    def read(self, start: int, stop: int) -> NDArray[Any]:
        if stop - start == self.stop - self.start:
            return read_only(self.shards.read_checked(self.start, self.stop).copy())
        return self.shards.read(self.start + start, self.start + stop)

    def gather(self, ranges: Ranges) -> NDArray[Any]:
        return self.shards.gather(Ranges(ranges.starts + self.start, ranges.lengths))

    def where(self) -> str:
        return self.shards.where()


def sizes_for(array: Array, sizes: Sizes) -> Sizes:
    """A block's arrays get small chunks, since a member is checked by reading the chunks that hold it."""
    is_block = isinstance(array, LazyArray) and isinstance(array.reader, Joined)
    return sizes._replace(small_chunks=True) if is_block else sizes


def shards_behind(part: object) -> Shards | None:
    """The data files that hold an array of an opened store."""
    reader = part.reader if isinstance(part, LazyArray) else None
    return reader.shards if isinstance(reader, Window) else reader if isinstance(reader, Shards) else None


def member_arrays(array: LazyArray, lengths: Sequence[int]) -> Iterator[LazyArray]:
    """Cut a block's array into its members' parts, which have these numbers of rows."""
    assert isinstance(array.reader, Shards)
    width = array.size // max(1, len(array))
    for length, stop in zip(lengths, accumulate(lengths)):
        window = Window(array.reader, (stop - length) * width, stop * width)
        yield LazyArray(window, (length, *array.shape[1:]), array.dtype)


def read_together(parts: Iterable[object]) -> dict[Reader, NDArray[Any]]:
    """Read the parts that are arrays of a block's members, with one read for each run of neighbours."""
    by_array: dict[Shards, list[Window]] = defaultdict(list)
    for part in parts:
        if isinstance(part, LazyArray) and isinstance(part.reader, Window) and part.size:
            by_array[part.reader.shards].append(part.reader)
    found: dict[Reader, NDArray[Any]] = {}
    for shards, windows in by_array.items():
        runs: list[list[Window]] = []
        for window in sorted(windows, key=lambda each: each.start):
            if not runs or window.start - runs[-1][-1].stop > shards.chunk_length:
                runs.append([])
            runs[-1].append(window)
        for run in runs:
            first = run[0].start
            values = shards.read_checked(first, run[-1].stop)
            found |= {each: values[each.start - first : each.stop - first] for each in run}
    return found


def with_blocks(nodes: Nodes, nbytes: Callable[[Array], float] = lambda array: array.nbytes) -> Nodes:
    """Replace each record's many like fields by blocks. `nbytes` gives the size of an array."""
    packed, paths = dict(nodes), list(nodes)
    for at, path in enumerate(paths):
        is_wide = len(nodes[path][0]["attributes"][OURS].get("fields", ())) >= _MIN_MEMBERS
        # References name the object tables, so those must stay in the root's list of fields.
        if is_wide and path in packed and path != f"{RESERVED}/objects":
            prefix = f"{path}/" if path else ""
            children: dict[str, Nodes] = defaultdict(dict)
            for below in paths[at + 1 :]:
                if not below.startswith(prefix):
                    break
                key, slash, rest = below.removeprefix(prefix).partition("/")
                children[key][slash + rest] = nodes[below]
            _pack_record(packed, path, children, nbytes)
    return packed


def _pack_record(
    nodes: Nodes, path: str, children: Mapping[str, Nodes], nbytes: Callable[[Array], float]
) -> None:
    """Make one record's blocks. `children` has each child's nodes, by what their paths add to its own."""
    metadata, prefix = nodes[path][0], f"{path}/" if path else ""
    ours = metadata["attributes"][OURS]
    fields = ours["fields"]
    alike: dict[str, list[int]] = defaultdict(list)
    for position, field in enumerate(fields):
        if "key" not in field or DIMENSIONS in children[field["key"]][""][0]["attributes"]:
            continue  # xarray would not find a netCDF variable in a block.
        if _can_be_member(children[field["key"]], nbytes):
            alike[_signature(children[field["key"]])].append(position)
    taken, keys, moved = {key.casefold() for key in children}, list[str](), set[int]()
    for positions in alike.values():
        if len(positions) < _MIN_MEMBERS:
            continue
        key = f"block{len(keys)}"
        while key in taken:
            key += "_"
        members = [fields[position] for position in positions]
        for member in members:
            for rest in children[member["key"]]:
                del nodes[prefix + member["key"] + rest]
        names = [decode(member["name"]) for member in members]
        block = _block(names, positions, [children[member["key"]] for member in members])
        nodes |= {prefix + key + rest: node for rest, node in block.items()}
        keys.append(key)
        moved.update(positions)
    if keys:
        ours = ours | {"fields": [each for at, each in enumerate(fields) if at not in moved], "blocks": keys}
        nodes[path] = metadata | {"attributes": metadata["attributes"] | {OURS: ours}}, None


def _can_be_member(member: Nodes, nbytes: Callable[[Array], float]) -> bool:
    if any(metadata["attributes"][OURS]["layout"] == "sparse" for metadata, _ in member.values()):
        return False
    return sum(nbytes(array) for _, array in member.values() if array is not None) <= _MAX_MEMBER_BYTES


def _signature(member: Nodes) -> str:
    """Everything about a member but the lengths and values of its arrays."""
    return json.dumps(
        [
            (rest, metadata, None if array is None else (array.dtype.str, array.shape[1:]))
            for rest, (metadata, array) in member.items()
        ]
    )


def _block(names: list[str], positions: list[int], members: list[Nodes]) -> Nodes:
    arrays, values, index = [], Nodes(), [positions]
    for rest, (metadata, array) in members[0].items():
        if array is not None:
            parts = [part for member in members if (part := member[rest][1]) is not None]
            index.append([len(part) for part in parts])
            arrays.append(f"values{rest}")
            array = LazyArray(Joined(parts), (sum(index[-1]), *array.shape[1:]), array.dtype)
        values[f"/values{rest}"] = metadata, array
    text = text_column([name.encode(errors="surrogateescape") for name in names], "string")
    return {
        "": (_metadata(layout="block", arrays=arrays), None),
        "/names": (_metadata(layout="text", kind="string"), None),
        "/names/values": (_metadata(layout="dense"), np.asarray(text.items)),
        "/names/offsets": (_metadata(layout="dense"), text.offsets),
        "/index": (_metadata(layout="dense"), np.stack(index, axis=1, dtype=np.int64)),
    } | values


def _metadata(**ours: Any) -> Json:
    return {"zarr_format": 3, "node_type": "group", "attributes": {OURS: ours}}
