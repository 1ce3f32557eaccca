"""Write a store from another: only some of its variables, or uncompressed."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from reshape_store.columns.arrays import Array, LazyArray
from reshape_store.columns.column import Node
from reshape_store.columns.records import Keyed, Record
from reshape_store.errors import Error
from reshape_store.pipeline.load import select_from
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.selection import Selection
from reshape_store.staging.copying import Progress, Transfer, copy_files
from reshape_store.staging.scratch_cache import on_disk
from reshape_store.store.geometry import Geometry, Sizes
from reshape_store.store.manifest import Manifest
from reshape_store.store.parts import StoreSink
from reshape_store.store.reader import open_store
from reshape_store.store.shards import Shards
from reshape_store.store.writer import lay_out, write_store


class _CopyingSink(StoreSink):
    """Files that can stay as they are get copied. Compressed chunks carry checksums of their own."""

    def __init__(self, folder: Path, zstd: bool, origin: Manifest) -> None:
        super().__init__(folder, zstd, Sizes())
        self.transfers: list[Transfer] = []
        self._origin = origin.folder
        self._checksums_of_origin = origin.files

    def place(self, array: Array, path: str) -> Geometry:
        shards = self.same_files(array)
        if shards is None:
            return super().place(array, path)
        for number, (name, _) in enumerate(shards.files):
            key = f"{path}/{shards.geometry.key(number)}"
            (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
            self.files[key] = self._checksums_of_origin[name]
            self.transfers.append(Transfer(self._origin / name, self.folder / key, *self.files[key]))
        return shards.geometry

    def same_files(self, array: Array) -> Shards | None:
        shards = array.reader if isinstance(array, LazyArray) else None
        if isinstance(shards, Shards) and shards.zstd == self.zstd and shards.geometry.shape == array.shape:
            return shards
        return None

    def size_of(self, array: Array) -> int:
        shards = self.same_files(array)
        return sum(on_disk(size) for _, size in shards.files) if shards else on_disk(array.nbytes)


def rewrite_store(
    manifest: Manifest,
    folder: Path,
    select: tuple[str, ...],
    *,
    decompress: bool,
    claim: Callable[[int], None],
    progress: Progress | None,
) -> None:
    """Fill an empty folder. `claim` is told the size before anything large is written."""
    tree, had = _selected(manifest, select), Options.from_json(manifest.root["options"])
    options = dataclasses.replace(
        had, select=select or had.select, compress="none" if decompress else had.compress
    )
    # A choice from a choice may be less than the same choice from the source, and must not pass for that.
    is_described = not had.select or set(select) <= set(had.select)
    facts = {
        "source": manifest.root["source"] if is_described else None,
        "options": options.to_json(),
    } | {key: manifest.root[key] for key in ("skipped", "inputs") if key in manifest.root}
    sink = _CopyingSink(folder, options.compress == "zstd", manifest)
    with sink:
        claim(sum(sink.size_of(array) for _, array in lay_out(tree).values() if array is not None))
        write_store(tree, sink, facts)
    copy_files(sink.transfers, progress)


def can_select(manifest: Manifest, select: tuple[str, ...]) -> bool:
    """If not, only the source can give the selection, or say what is wrong with it."""
    try:
        _selected(manifest, select)
    except Error:
        return False
    return True


def _selected(manifest: Manifest, select: tuple[str, ...]) -> Record | Keyed:
    store, selection = open_store(manifest), Selection.of(select, ())
    if (divided := _divided(store, selection, "")) is not None:
        raise Error(
            f"{manifest.folder}: {divided or '/'}: its members are stored as one column; "
            "select all of it, or select from the source with --convert"
        )
    return select_from(manifest.folder, store, Options(select=select))


def _divided(node: Node, selection: Selection, path: str) -> str | None:
    """The path of a keyed node that the selection leads into. Its rows would have to pass through memory."""
    if isinstance(node, Keyed):
        return path if selection.select else None
    if not isinstance(node, Record):
        return None
    here = selection.among(node.fields)
    for name, child in node.fields.items():
        below = here.below(name, set())
        if below and (found := _divided(child, below, f"{path}/{name}".lstrip("/"))) is not None:
            return found
    return None
