"""Compare the files that are in a store with those that it was written with, by names and sizes alone."""

import re
from pathlib import Path

from reshape_store import display
from reshape_store.errors import Error
from reshape_store.io.folders import all_files
from reshape_store.io.location import Location, as_location
from reshape_store.store.manifest import METADATA, Manifest, read_manifest
from reshape_store.system.threads import parallel_for

# NFS keeps a deleted file that is still open under such a name.
_LEFT_BY_NFS = re.compile(r"(.*/)?\.nfs[0-9a-f]{16,}", re.DOTALL)
_ZARR_NAME = re.compile(r"(.*/)?(zarr\.json|c(/\d+)*)", re.DOTALL)
_MAX_NAMED = 10


def foreign_files(store: Location | Path, listing: list[str] | None = None) -> list[str]:
    """The files in a store that we did not write, by their paths inside it.

    A folder at a URL needs the `listing` of its files.
    """
    names = _names_in(as_location(store)) if listing is None else listing
    names = [name for name in names if not _LEFT_BY_NFS.fullmatch(name)]
    try:
        manifest = read_manifest(store)
    except Error:
        # A damaged store must stay replaceable. Without its list of files, Zarr's naming has to do.
        return sorted(name for name in names if not _ZARR_NAME.fullmatch(name))
    return sorted(set(names) - manifest.files.keys() - set(_metadata_files(manifest)))


def require_no_foreign_files(store: Location | Path, listing: list[str] | None = None) -> None:
    """Refuse to go on with deleting a store that holds files of the user's."""
    if names := foreign_files(store, listing):
        more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
        raise Error(
            f"it is not replaced, since that would delete {display.counted(len(names), 'file')} "
            f"that reshape-store did not write: {', '.join(names[:_MAX_NAMED])}{more}",
            file=store,
            hint="move them out first",
        )


def is_complete(manifest: Manifest) -> bool:
    """Whether every file is there, and every data file has its size."""
    sizes, faults = {name: file.size for name, file in manifest.files.items()}, []

    def check(name: str) -> None:
        path = manifest.folder / name
        try:
            size = path.size()
        except (OSError, Error):
            size = None
        if size is None or size != sizes.get(name, size):
            faults.append(name)

    parallel_for(check, [*sizes, *_metadata_files(manifest)])
    return not faults


def _metadata_files(manifest: Manifest) -> list[str]:
    return [f"{path}/{METADATA}" if path else METADATA for path in manifest.nodes]


def _names_in(store: Location) -> list[str]:
    if store.local and not store.is_file():
        return all_files(store.local)
    from reshape_store.io.zips import Archive

    return list(Archive(store).entries)
