"""The root of a store: every node's metadata, the source's identity, and every data file's checksum.

This module imports no NumPy, so that commands which only copy a store start quickly.
"""

import json
import struct
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c

from reshape_store.errors import Error, ObjectError
from reshape_store.io.files import open_file
from reshape_store.io.identity import Identity
from reshape_store.io.inputs import first_changed
from reshape_store.io.location import Location, NotFoundError, as_location
from reshape_store.spelling import command
from reshape_store.store.foreign import foreign_root
from reshape_store.store.locating import METADATA as METADATA
from reshape_store.store.locating import OURS as OURS
from reshape_store.store.locating import has_root, root_of
from reshape_store.store.schema import malformed

VERSION = 2
DAMAGED_ATTRIBUTE = "an attribute of the source does not match its checksum"

Json = dict[str, Any]


class DataFile(NamedTuple):
    size: int
    crc32c: int


@dataclass(frozen=True)
class Manifest:
    folder: Location
    nodes: dict[str, Json]  # Each node's Zarr metadata by its path. The root's path is "".
    identity: Identity  # Of the root's file, when it was read.

    @property
    def root(self) -> Json:
        ours: Json = self.nodes[""]["attributes"][OURS]
        return ours

    @property
    def files(self) -> dict[str, DataFile]:
        return {name: DataFile(*entry) for name, entry in self.root["files"].items()}

    @property
    def file_count(self) -> int:
        """The number of files on the disk, which is 1 for a zip."""
        return 1 if self.folder.archive else len(self.root["files"]) + len(self.nodes)

    @property
    def has_intact_attributes(self) -> bool:
        try:
            return bool(
                attributes_checksum(self.nodes, self.root["version"]) == self.root["attributes_checksum"]
            )
        except (OverflowError, RecursionError):
            return False

    @property
    def inputs_are_unchanged(self) -> bool:
        return not first_changed(self.root.get("inputs", ()))


def has_current_inputs(store: Location | Path) -> bool:
    try:
        return read_manifest(store).inputs_are_unchanged
    except Error:
        return False


def is_store(folder: Location | Path) -> bool:
    """Whether we wrote this folder, be it damaged or of a later format."""
    try:
        return has_root(folder) and "version" in _read_json(root_of(folder) / METADATA)["attributes"][OURS]
    except (Error, KeyError, TypeError):
        return False


def read_manifest(folder: Location | Path) -> Manifest:
    """Open a store's root with one read, and check it."""
    folder = as_location(folder)
    # Between the two renames of a commit there is no store.
    for pause in (0.01, 0.1, 1):
        try:
            return _read_root(folder)
        except Error:
            from reshape_store.io.publish import is_being_replaced

            if foreign_root(folder):
                hint = f"convert it first, with `{command('convert')}` and a destination"
                raise Error("it is a Zarr store that another tool wrote", file=folder, hint=hint) from None
            if not (folder.local and is_being_replaced(folder.local)):
                raise
        time.sleep(pause)
    return _read_root(folder)


def _read_root(folder: Location) -> Manifest:
    if folder.local and not folder.exists():
        from reshape_store.io.publish import recover

        recover(folder.local)
    folder = root_of(folder)
    path = folder / METADATA
    if path.local and not path.exists():
        if folder.is_dir():
            raise Error(f"not a store: it has no {METADATA}", file=folder)
        if folder.exists():
            raise Error("not a store: it is a file", file=folder, hint="convert it first")
        raise Error("no such store", file=folder)
    try:
        identity = path.identity()
        document = _read_json(path)
    except NotFoundError:
        raise Error(f"no store is there: no {METADATA} lies at its top", file=folder) from None
    try:
        ours = document["attributes"][OURS]
        version = ours["version"]
    except (KeyError, TypeError):
        raise Error("not the root of a store that reshape-store wrote", file=folder) from None
    if version not in (1, VERSION):
        raise Error(
            f"its format is version {version}, and this release reads 1 and {VERSION}",
            file=folder,
            hint="upgrade it",
        )
    try:
        children = document.pop("consolidated_metadata")["metadata"]
        # Nodes that a user added with another Zarr library are not ours to judge.
        nodes = {"": document} | {
            key: node for key, node in children.items() if OURS in node.get("attributes", ())
        }
        if ours["checksum"] != structure_checksum(nodes, version):
            raise Error("the metadata is damaged: it does not match its checksum", file=path)
        is_valid = not malformed(nodes, OURS)
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError, RecursionError):
        is_valid = False
    if not is_valid:
        raise Error("the metadata is damaged: a part is missing or of the wrong type", file=path)
    for name in (*nodes, *ours["files"]):
        if "\0" in name or (name and {"", ".", ".."} & set(name.split("/"))):
            raise Error(f"the metadata is damaged: {name!r} is not a path inside the store", file=path)
    return Manifest(folder, nodes, identity)


def write_manifest(folder: Path, nodes: Mapping[str, Json], facts: Json) -> None:
    """Write the root, with `facts` added to our attribute. It goes last: without it there is no store."""
    root = nodes[""] | {"attributes": nodes[""]["attributes"].copy()}
    ours = root["attributes"][OURS] = root["attributes"][OURS] | facts | {"version": VERSION}
    ours["attributes_checksum"] = attributes_checksum(nodes, VERSION)
    # What no reader would open must not be published.
    if path := malformed({**nodes, "": root}, OURS):
        raise ObjectError("it has a dimension or a whole number that is too large for a store", object=path)
    ours["checksum"] = structure_checksum({**nodes, "": root}, VERSION)
    children = {key: node for key, node in nodes.items() if key}
    root["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": children}
    write_metadata(folder, root)


def write_metadata(folder: Path, node: Json) -> None:
    (folder / METADATA).write_text(json.dumps(node, separators=(",", ":"), allow_nan=False), "ascii")


def read_metadata(folder: Location | Path) -> Any:
    return _read_json(folder / METADATA)


def structure(node: Json) -> Json:
    """The part of a node's metadata that decides what its values are. Users may add to the rest."""
    keys = ("zarr_format", "node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding", "codecs")
    ours = {key: value for key, value in node["attributes"][OURS].items() if key != "checksum"}
    return {key: node[key] for key in keys if key in node} | {OURS: ours}


def written_attributes(node: Json) -> Json:
    """The attributes that we wrote beside our own."""
    return {name: node["attributes"].get(name) for name in node["attributes"][OURS].get("attributes", ())}


def attributes_checksum(nodes: Mapping[str, Json], version: int) -> int:
    return _checksum({key: written_attributes(node) for key, node in nodes.items()}, version)


def structure_checksum(nodes: Mapping[str, Json], version: int) -> int:
    return _checksum({key: structure(node) for key, node in nodes.items()}, version)


def _checksum(value: Json, version: int) -> int:
    if version == 1:
        return int(google_crc32c.value(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()))
    return int(google_crc32c.value(_canonical(value)))


def _canonical(value: Any) -> bytes:
    """A JSON value as bytes that do not depend on its spelling, as docs/store-format.md defines them."""
    if isinstance(value, str):
        return b"s%b\xff" % value.encode(errors="surrogatepass")
    if isinstance(value, dict):
        return b"{%b}" % b"".join([_canonical(key) + _canonical(value[key]) for key in sorted(value)])
    if isinstance(value, list | tuple):
        return b"[%b]" % b"".join([_canonical(item) for item in value])
    if value is None or isinstance(value, bool):
        return b"n" if value is None else b"t" if value else b"f"
    return struct.pack("<cd", b"d", float(value))


def _read_json(path: Location | Path) -> Any:
    file = open_file(path)
    try:
        return json.loads(file.read(0, file.size))
    except (ValueError, RecursionError) as error:
        raise Error(f"the metadata is damaged: {error}", file=path) from None
