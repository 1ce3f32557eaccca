"""What is to be staged. Most requests find their copy already there, so this module imports little."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from reshape_store.errors import Error
from reshape_store.io.location import Location, is_zip_name
from reshape_store.io.suffixes import store_path
from reshape_store.spelling import option
from reshape_store.staging.linked_files import links_are_current
from reshape_store.staging.scratch import store_cache_folder
from reshape_store.staging.scratch_cache import Links
from reshape_store.staging.snapshot import Snapshot, digest, take_snapshot

if TYPE_CHECKING:
    from reshape_store.store.manifest import Manifest


class StageOptions(NamedTuple):
    """The options that `stage` and `run` apply to all their sources."""

    scratch: Path | None = None
    convert: bool = False
    select: tuple[str, ...] = ()
    require: bool = False
    this_node: bool = False


class Listener(NamedTuple):
    """The functions through which staging reports to its caller."""

    warn: Callable[[str], None]
    note: Callable[[str], None] = lambda message: None
    progress: Callable[[int, int], None] | None = None


class StageRequest:
    """One source as it is now, and the copy that is wanted of it."""

    def __init__(
        self, source: Location, listener: Listener, *, convert: bool = False, select: tuple[str, ...] = ()
    ) -> None:
        self.source = source
        self.real_source = source.resolve()
        self.listener = listener
        # Whether the copy of an HDF5 file includes the files that it links to.
        self.with_links = True
        self.select = tuple(sorted(set(select)))
        self.snapshot = take_snapshot(source)
        self.version = self.snapshot.version
        if convert and store_cache_folder():
            from reshape_store.staging.shared_stores import restrict_cached

            # This is done even if the copy exists, since a folder above the source may have become private.
            restrict_cached(source, self.snapshot)
        # A folder at a URL cannot be listed, so only its manifest tells what to copy.
        self.is_unlistable = bool(not source.local and self.snapshot.folders)
        # The source's manifest, if it is a store and a plain copy will not do.
        self.store = manifest_of(source, self.snapshot) if convert or select or self.is_unlistable else None
        if select and not convert and not self.store:
            hint = f"add {option('convert', True)} to make one"
            raise Error("only a store can be staged in part", file=source, hint=hint)
        # An uncompressed store needs no converting.
        self.convert = convert and (not self.store or is_compressed(self.store))
        self.name = self._copy_name()

    @property
    def key(self) -> str:
        """Identifies the copy. Requests with the same key share one."""
        source = str(self.real_source)
        return digest(source, self.version, self.name, self.convert, self.select, self.with_links)

    def has_current_links(self, copy: Path, links: Links) -> bool:
        """Whether the files that the source links to are unchanged since a finished copy was made."""
        if self.convert:
            from reshape_store.store.manifest import has_current_inputs

            return has_current_inputs(copy)
        return links_are_current(links, self.source)

    def _copy_name(self) -> str:
        # A symbolic link is not resolved, so that the copy has the name and suffix that the user gave.
        local = self.source.local
        name = (Path(os.path.abspath(local)) if local else self.source).name or "data"  # noqa: PTH100
        if is_zip_name(Path(name)) and (self.convert or self.select):
            name = Path(name).stem  # A store that is rewritten from a zip is a folder.
        if self.convert:
            name = store_path(Path(name)).name
        # The path of a copy is printed, and must fit on one line.
        return re.sub(r"[\x00-\x1f]", "_", name)


def manifest_of(source: Location, snapshot: Snapshot) -> "Manifest | None":
    """The source's manifest, or None if it is not a store."""
    # A zip is recognized by its name, so that a file whose store is cached is never read.
    if not snapshot.folders and not is_zip_name(source):
        return None
    from reshape_store.store.manifest import is_store, read_manifest

    return read_manifest(source) if is_store(source) else None


def is_compressed(manifest: "Manifest") -> bool:
    return bool(manifest.root["options"].get("compress", "none") != "none")
