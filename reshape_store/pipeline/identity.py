"""The identity of a source, which may be a store. This module loads no NumPy."""

from reshape_store.io.identity import Identity, identify, identify_before_reading
from reshape_store.io.location import Location, is_zip_name
from reshape_store.store.locating import has_root
from reshape_store.store.manifest import read_manifest


def is_store_source(path: Location) -> bool:
    """Whether a source is a store. A URL is judged by its name, which saves a request."""
    return has_root(path) if path.local else path.suffix == ".zarr" or is_zip_name(path)


def identify_source(path: Location, *, revalidate: bool = False) -> Identity:
    return _of_store(path) if is_store_source(path) else identify(path, revalidate=revalidate)


def identify_source_before_reading(path: Location) -> Identity:
    """An identity that can be recorded, since any later write will change it."""
    return _of_store(path) if is_store_source(path) else identify_before_reading(path)


def _of_store(path: Location) -> Identity:
    """The times of the root, which holds every file's checksum, and the size of the root and the data."""
    manifest = read_manifest(path)
    size = manifest.identity.size + sum(file.size for file in manifest.files.values())
    return manifest.identity._replace(size=size)
