"""The identity of a source, which may be a store. This module loads no NumPy."""

from reshape_store.io.identity import Identity, identify, identify_before_reading
from reshape_store.io.location import Location, is_zip_name
from reshape_store.io.suffixes import KNOWN_SUFFIXES
from reshape_store.store.foreign import foreign_root
from reshape_store.store.locating import has_root
from reshape_store.store.manifest import read_manifest


def is_store_source(path: Location) -> bool:
    """Whether a source is our store. A local file is read only if its suffix is that of no known format."""
    may_be_renamed_zip = path.local is not None and path.suffix.lower() not in KNOWN_SUFFIXES - {".zarr"}
    has_zarr_root = _is_evidently_store(path) or (may_be_renamed_zip and has_root(path))
    return has_zarr_root and not foreign_root(path)


def _is_evidently_store(path: Location) -> bool:
    """Whether it is a store by its name or its root. No data is read, as a check for freshness promises."""
    if path.is_dir():
        return has_root(path)
    return is_zip_name(path) or (path.local is None and path.suffix == ".zarr")


def identify_source(path: Location, *, revalidate: bool = False) -> Identity:
    if identity := _of_zarr(path):
        return identity
    return identify(path.local, revalidate=revalidate) if path.local else path.identity()


def identify_source_before_reading(path: Location) -> Identity:
    """An identity that can be recorded, since any later write will change it."""
    if identity := _of_zarr(path):
        return identity
    return identify_before_reading(path.local) if path.local else path.identity()


def _of_zarr(path: Location) -> Identity | None:
    """The identity of a Zarr store, or None for a source that has that of a plain file or folder."""
    if root := foreign_root(path):
        # A folder at a URL cannot be listed. With no size and no time, only its values can show a change.
        return None if root.local or root.archive else Identity(0, 0)
    return _of_store(path) if _is_evidently_store(path) else None


def _of_store(path: Location) -> Identity:
    """The times of the root, which holds every file's checksum, and the size of the root and the data."""
    manifest = read_manifest(path)
    size = manifest.identity.size + sum(file.size for file in manifest.files.values())
    return manifest.identity._replace(size=size)
