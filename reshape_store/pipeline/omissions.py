"""Name the content that a store lacks though its walk left nothing out."""

import os
from collections.abc import Iterator

from reshape_store.io.folders import all_files, list_folder
from reshape_store.io.location import Location
from reshape_store.pipeline.options import Options
from reshape_store.sources.format_options import FormatOptions
from reshape_store.store.contents import foreign_files
from reshape_store.store.manifest import Manifest
from reshape_store.store.values import decode

# XGBoost and LightGBM load these with the data file whose name they extend.
_SIDE_FILES = (".group", ".query", ".weight", ".base_margin", ".init", ".position")


def unread(source: Location, format: str, format_options: FormatOptions) -> Iterator[str]:
    """One line for each part of the source that a store of it cannot hold."""
    if format == "store":
        names = foreign_files(source.local) if source.local else []
        yield from (f"{name}: this file is no part of the store, and is not converted" for name in names)
    elif format != "zarr" and source.local and source.is_dir():
        others = set(all_files(source.local)) - set(map("/".join, list_folder(source.local).members))
        yield from (f"{name}: this file of the folder is not converted" for name in sorted(others))
    if format != "libsvm":
        return
    if format_options.given.get("dtype") == "float32":
        yield "features: its values are rounded to float32"
    for suffix in _SIDE_FILES if source.local else ():
        if os.path.lexists(f"{source}{suffix}"):
            yield f"{source.name}{suffix}: this side file is not converted"


def inherited_omissions(manifest: Manifest) -> list[dict[str, str]]:
    """What a store lacks of its own source, as the `skipped` entries of any store that is made from it."""
    options = Options.from_json(manifest.root["options"])
    entries: list[dict[str, str]] = decode(manifest.root["skipped"])
    parts = [f"{each!r} was selected" for each in options.select if "/" not in options.select]
    parts += [f"{each!r} was excluded" for each in options.exclude]
    if parts:
        cause = f"{manifest.folder.name} holds only a part of its own source: {', '.join(parts)}"
        entries.append({"path": "/", "cause": cause})
    return entries
