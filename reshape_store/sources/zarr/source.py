"""The groups and arrays of a Zarr store of version 2 or 3."""

from collections.abc import Iterable
from typing import Any

from reshape_store import display
from reshape_store.columns.numbering import name_order
from reshape_store.errors import UnreadableError, file_errors
from reshape_store.io.folders import ZARR_METADATA
from reshape_store.io.location import LocalPath, Location
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.session import Session
from reshape_store.sources.zarr.arrays import ZarrArray
from reshape_store.sources.zarr.files import Files, Tree, files_below
from reshape_store.store.foreign import foreign_root
from reshape_store.store.locating import METADATA, OURS

_GROUP_FILES = (METADATA, ".zgroup", ".zattrs", ".zmetadata")


class ZarrSource:
    format = "zarr"

    def __init__(self, path: Location, root: Location, session: Session) -> None:
        """`root` is the folder of the root's metadata, which is inside `path` if that is a zip."""
        self._path = path
        self._session = session
        if session.local_copy:
            root = foreign_root(LocalPath(session.local_copy[1])) or root
        with file_errors(path):
            self._files = Files(root, session)
            self._document = self._metadata("")
            self._root = None if _is_array(self._document) else self._node("", self._files.tree)

    def root(self) -> Group:
        if isinstance(self._root, Group):
            return self._root
        return Group("group", ["data"], lambda _: self._node("", self._files.tree))

    def _metadata(self, prefix: str) -> dict[str, Any]:
        for name in ZARR_METADATA:
            if (document := self._files.document(prefix + name)) is not None:
                return document
        raise UnreadableError("its metadata is missing")

    def _node(self, prefix: str, tree: Tree) -> Entry:
        document = self._metadata(prefix) if prefix else self._document
        attrs = self._attributes(prefix, document)
        if _is_array(document):
            array = ZarrArray(self._files, prefix, tree, document, self._session)
            self._omit(prefix, array.other_files())
            return array.variable(attrs)
        names = sorted((name for name, entry in tree.items() if _is_node(entry)), key=name_order)
        others = {name: tree[name] for name in tree.keys() - {*names, *_GROUP_FILES}}
        self._omit(prefix, (name for name, _ in files_below(others)))
        return Group(
            "group", names, lambda at: self._node(f"{prefix}{names[at]}/", tree[names[at]]), attrs=attrs
        )

    def _attributes(self, prefix: str, document: dict[str, Any]) -> dict[str, Any]:
        if (version := document.get("zarr_format")) not in (2, 3):
            raise UnreadableError(f"its zarr_format is {str(version)[:20]}, and only 2 and 3 are read")
        attrs = (
            document.get("attributes") if version == 3 else self._files.document(f"{prefix}.zattrs")
        ) or {}
        if not isinstance(attrs, dict):
            raise UnreadableError("its attributes are not a JSON object")
        # Read as plain Zarr, its offsets and masks would pass for data.
        if version == 3 and isinstance(attrs.get(OURS), dict) and "version" in attrs[OURS]:
            raise UnreadableError("it is a store that reshape-store wrote", hint="convert it by itself")
        return attrs

    def _omit(self, prefix: str, names: Iterable[str]) -> None:
        if listed := sorted(names):
            self._session.diagnostics.omit(
                f"{self._path}: {display.counted(len(listed), 'file')} of no array or group left out, "
                f"such as {prefix + listed[0]!r}"
            )


def _is_array(document: dict[str, Any]) -> bool:
    return document.get("node_type") == "array" or "shape" in document


def _is_node(entry: Tree | int) -> bool:
    return isinstance(entry, dict) and any(name in entry for name in ZARR_METADATA)
