"""What is to be staged. Most calls find the copy there, so the tools that make one are imported late."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from reshape_store.api.arguments import as_path, store_beside
from reshape_store.errors import Error
from reshape_store.io.location import Location, is_zip_name
from reshape_store.staging.copies import Made, Recipe, Space
from reshape_store.staging.linked_files import links_are_current
from reshape_store.staging.scratch_cache import Links
from reshape_store.staging.snapshot import Snapshot, Stamp, take_snapshot
from reshape_store.store.locating import METADATA, has_root

if TYPE_CHECKING:
    from reshape_store.store.manifest import Manifest


class Listener(NamedTuple):
    warn: Callable[[str], None]
    note: Callable[[str], None] = lambda message: None
    progress: Callable[[int, int], None] | None = None


class StageRequest:
    """One source as it is now, and what is wanted of it."""

    def __init__(
        self,
        source: Location,
        convert: bool,
        select: tuple[str, ...],
        listener: Listener,
        *,
        with_links: bool = True,
    ) -> None:
        self.source = source
        self.listener = listener
        self.snapshot = snapshot_of(source)
        if convert and cache_folder():
            from reshape_store.staging.shared_stores import restrict_cached

            # Also where the copy is at hand, since a folder above the source may have been made private.
            restrict_cached(source, self.snapshot)
        # A folder at a URL cannot be listed, so only its manifest tells what to copy.
        is_unlisted = not source.local and self.snapshot.folders
        self.store = manifest_of(source, self.snapshot) if convert or select or is_unlisted else None
        if select and not convert and not self.store:
            raise Error(f"{source}: only a store can be staged in part; add --convert to make one")
        convert = convert and (not self.store or is_compressed(self.store))
        # A link keeps its own name, and so its suffix.
        named = Path(os.path.abspath(source.local) if source.local else source.name)  # noqa: PTH100
        if is_zip_name(named) and (convert or select):
            named = named.with_suffix("")  # What is made from a zip is a folder.
        # The path of a copy is to fit on one line.
        name = re.sub(r"[\x00-\x1f]", "_", (store_beside(named) if convert else named).name) or "data"
        chosen = tuple(sorted(set(select)))
        self.recipe = Recipe(
            source.resolve(),
            self.snapshot.version,
            name,
            convert,
            chosen,
            with_links,
            self._make,
            self._is_current,
        )

    def shared_store(self) -> Path | None:
        """What a job can read in place of a converted copy."""
        from reshape_store.staging.materialize import Maker

        return Maker(self).shared_store()

    def _make(self, target: Path, space: Space) -> Made:
        from reshape_store.staging.materialize import Maker

        return Maker(self).make(target, space)

    def _is_current(self, copy: Path, links: Links) -> bool:
        if self.recipe.convert:
            from reshape_store.store.manifest import has_current_inputs

            return has_current_inputs(copy)
        return links_are_current(links, self.source)


def snapshot_of(source: Location) -> Snapshot:
    """A store at a URL is known by its root, whose checksum covers those of all its files."""
    if source.local or is_zip_name(source) or not has_root(source):
        return take_snapshot(source)
    from reshape_store.store.manifest import read_manifest

    manifest = read_manifest(source)
    stamp = Stamp(manifest.identity.size, manifest.identity.mtime_ns, manifest.root["checksum"], 0o600)
    return Snapshot({METADATA: stamp}, [""])


def manifest_of(folder: Location, snapshot: Snapshot) -> "Manifest | None":
    # A zip goes by its name here: a source whose store is at hand must not be read at all.
    if not snapshot.folders and not is_zip_name(folder):
        return None
    from reshape_store.store.manifest import is_store, read_manifest

    return read_manifest(folder) if is_store(folder) else None


def is_compressed(manifest: "Manifest") -> bool:
    return bool(manifest.root["options"].get("compress", "none") != "none")


def cache_folder() -> Path | None:
    return as_path(text).absolute() if (text := os.environ.get("RESHAPE_STORE_CACHE")) else None
