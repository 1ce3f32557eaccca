"""Copy a part of a store, or decompress it. The copy keeps the layout, and names the same source."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from reshape_store.build.buffers import DiscardingSink, Sink
from reshape_store.build.builders import Building
from reshape_store.columns.arrays import Array, LazyArray
from reshape_store.columns.column import Node
from reshape_store.columns.records import Keyed, Record
from reshape_store.columns.summary import descendants
from reshape_store.errors import Error
from reshape_store.io.location import Location
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.recorded_links import recorded_links
from reshape_store.pipeline.selection import is_built
from reshape_store.pipeline.sharing import with_identity
from reshape_store.pipeline.walk import Walk, built
from reshape_store.pipeline.writing import Contents, fill_folder
from reshape_store.sources.session import Session
from reshape_store.sources.store import StoreSource
from reshape_store.store.codec import codec_for
from reshape_store.store.geometry import Geometry, Sizes
from reshape_store.store.manifest import Json, Manifest
from reshape_store.store.parts import StoreSink
from reshape_store.store.reader import open_store
from reshape_store.store.shards import Shards
from reshape_store.store.values import decode

# A data file to copy: from where, to where, its size and its CRC32C.
FileCopy = tuple[Location, Path, int, int]


class _CopyingSink(StoreSink):
    """Lists the data files that need no change in `transfers`, and writes only the others."""

    def __init__(self, folder: Path, zstd: bool, origin: Manifest) -> None:
        super().__init__(folder, zstd, Sizes())
        self.transfers: list[FileCopy] = []
        self._origin = origin.folder
        self._origin_files = origin.files

    def place(self, array: Array, path: str) -> Geometry:
        shards = self._unchanged_shards(array)
        if shards is None:
            return super().place(array, path)
        for number, (name, _) in enumerate(shards.files):
            key = f"{path}/{shards.geometry.key(number)}"
            (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
            self.files[key] = self._origin_files[name]
            self.transfers.append((self._origin / name, self.folder / key, *self.files[key]))
        return shards.geometry

    def file_sizes(self, array: Array) -> list[int]:
        shards = self._unchanged_shards(array)
        return [size for _, size in shards.files] if shards else [array.nbytes]

    def _unchanged_shards(self, array: Array) -> Shards | None:
        shards = array.reader if isinstance(array, LazyArray) else None
        if not isinstance(shards, Shards) or any(name not in self._origin_files for name, _ in shards.files):
            return None
        has_same_codec = shards.codec == codec_for(shards.geometry, self.zstd)
        return shards if has_same_codec and shards.geometry.shape == array.shape else None


def rewrite_store(
    manifest: Manifest,
    folder: Path,
    select: tuple[str, ...],
    *,
    decompress: bool,
    reserve: Callable[[list[int]], None],
) -> list[FileCopy]:
    """Write the copy into an empty folder, except for the unchanged data files, which are returned.

    `reserve` is told the sizes of the data before anything large is written.
    """
    session = Session(scratch=folder)
    source, recorded = StoreSource(manifest, session, "copy"), Options.from_json(manifest.root["options"])
    options = dataclasses.replace(
        recorded, select=select or recorded.select, compress="none" if decompress else recorded.compress
    )
    provenance: Json = {key: manifest.root[key] for key in ("source", "inputs") if key in manifest.root}
    # A selection from a partial store may lack variables, so drop the source to keep it out of the cache.
    if recorded.select and not set(select) <= set(recorded.select):
        provenance["source"] = None
    sink = _CopyingSink(folder, options.compress == "zstd", manifest)

    def read(_: StoreSink) -> Contents:
        parts = descendants(_selected(source, select, DiscardingSink()))
        reserve([size for each in parts if not isinstance(each, Node) for size in sink.file_sizes(each)])
        tree = _selected(source, select, sink)
        with session:
            tree = with_identity(tree, sink, session) if select else tree
        source.check_streamed_files()
        links = (
            recorded_links(source.root(), Options(select=select), session)
            if select
            else manifest.root.get("links", ())
        )
        return Contents(tree, options, provenance, decode(manifest.root["skipped"]), links)

    fill_folder(sink, read, manifest.folder)
    return sink.transfers


def can_select(manifest: Manifest, select: tuple[str, ...]) -> bool:
    """Whether every pattern matches in the store. If not, only its source can say what is wrong."""
    try:
        _selected(StoreSource(manifest, Session(), "copy"), select, DiscardingSink())
    except Error:
        return False
    return True


def _selected(source: StoreSource, select: tuple[str, ...], sink: Sink) -> Record | Keyed:
    """Whole variables stay in the store. Members picked from a keyed column are built into `sink`."""
    if not select:
        return open_store(source.manifest)
    recorded = Options.from_json(source.manifest.root["options"])
    how = Building(sink, recorded.layout, recorded.fill)
    walk = Walk(source.manifest.folder, Options(select=select), can_skip=False)
    return walk.tree(
        source.root(), lambda _, entry: entry if is_built(entry) else built(entry, how), sink=sink
    )
