"""What is to be staged. Most calls find the copy there, so the tools that make one are imported late."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from reshape_store.api.arguments import as_path, store_beside
from reshape_store.errors import Error
from reshape_store.staging.copies import Recipe, Space
from reshape_store.staging.snapshot import Snapshot, take_snapshot

if TYPE_CHECKING:
    from reshape_store.store.manifest import Manifest


class Listener(NamedTuple):
    warn: Callable[[str], None]
    note: Callable[[str], None] = lambda message: None
    progress: Callable[[int, int], None] | None = None


class Order:
    """One source as it is now, and what is wanted of it."""

    def __init__(self, source: Path, convert: bool, select: tuple[str, ...], listener: Listener) -> None:
        self.source = source
        self.listener = listener
        self.snapshot = take_snapshot(source)
        self.store = manifest_of(source, self.snapshot) if convert or select else None
        if select and not convert and not self.store:
            raise Error(f"{source}: only a store can be staged in part; add --convert to make one")
        convert = convert and (not self.store or is_compressed(self.store))
        named = Path(os.path.abspath(source))  # noqa: PTH100 (a link keeps its own name, and so its suffix)
        # The path of a copy is to fit on one line.
        name = re.sub(r"[\x00-\x1f]", "_", (store_beside(named) if convert else named).name) or "data"
        chosen = tuple(sorted(set(select)))
        self.recipe = Recipe(source.resolve(), self.snapshot.version, name, convert, chosen, self._make)

    def fallback(self) -> Path | None:
        """What a job can read in place of a copy."""
        from reshape_store.api.recipes import Maker

        return Maker(self).shared_store() if self.recipe.convert else self.source.absolute()

    def _make(self, target: Path, space: Space) -> None:
        from reshape_store.api.recipes import Maker

        Maker(self).make(target, space)


def manifest_of(folder: Path, snapshot: Snapshot) -> "Manifest | None":
    if not snapshot.folders:
        return None
    from reshape_store.store.manifest import is_store, read_manifest

    return read_manifest(folder) if is_store(folder) else None


def is_compressed(manifest: "Manifest") -> bool:
    return bool(manifest.root["options"].get("compress", "none") != "none")


def cache_folder() -> Path | None:
    return as_path(text).absolute() if (text := os.environ.get("RESHAPE_STORE_CACHE")) else None
