"""Content of a source that no reader looks at, so that `verify` can name it."""

import os
from collections.abc import Iterator
from pathlib import Path

from reshape_store.errors import failed
from reshape_store.io.folders import list_folder
from reshape_store.io.location import Location
from reshape_store.sources.format_options import FormatOptions

# XGBoost and LightGBM load these with the data file whose name they extend.
_SIDE_FILES = (".group", ".query", ".weight", ".base_margin", ".init", ".position")


def unread(source: Location, format: str, format_options: FormatOptions) -> Iterator[str]:
    """One line for each part of the source that a store of it cannot hold."""
    if source.local and source.is_dir():
        yield from (
            f"{name}: this file of the folder is not converted" for name in _other_files(source.local)
        )
    if format != "libsvm":
        return
    if format_options.given.get("dtype") == "float32":
        yield "features: its values are rounded to float32"
    for suffix in _SIDE_FILES if source.local else ():
        if os.path.lexists(f"{source}{suffix}"):
            yield f"{source.name}{suffix}: this side file is not converted"


def _other_files(folder: Path) -> list[str]:
    """All that removing the folder would remove beside its members: hidden files, stores and links too."""

    def refuse(error: OSError) -> None:
        raise failed(error.filename, "list it", error)

    members, found = list_folder(folder).members, []
    for parent, folders, files in os.walk(folder, onerror=refuse):
        above = Path(parent).relative_to(folder).parts
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found += ["/".join((*above, name)) for name in files + links if (*above, name) not in members]
    return sorted(found)
