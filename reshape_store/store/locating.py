"""Find the folder that holds a store's root: a real one, one at a URL, or the top of a zip."""

from pathlib import Path

from reshape_store.errors import Error
from reshape_store.io.location import ZIP_START, Location, as_location, is_zip_name

METADATA = "zarr.json"
# The attribute that holds our part of a node's metadata.
OURS = "reshape_store"


def root_of(path: Location | Path) -> Location:
    """The folder that holds a store's root: the top of a newly opened zip, or else `path` itself."""
    path = as_location(path)
    if path.archive:
        path = path.archive
    elif not _is_zip(path):
        return path
    from reshape_store.io.zips import Archive, ZipMember

    return ZipMember(Archive(path))


def has_root(path: Location | Path) -> bool:
    """Whether this is to be read as a store, and not as a source."""
    path = as_location(path)
    if _is_zip(path):
        return True
    if path.local:
        return (path / METADATA).exists()
    if path.suffix == ".zarr":
        return True
    try:
        # A server may refuse a name below a file's, or answer it with the file.
        return (path / METADATA).open().read(0, 1) == b"{"
    except Error:
        return False


def _is_zip(path: Location) -> bool:
    """Recognize a zipped store by name, or a local one by its first bytes, as sbcast may rename it."""
    if not path.local:
        return is_zip_name(path)
    if not path.is_file():
        return False
    if is_zip_name(path):
        return True
    return bool(ZIP_START.match(path.open().read(0, 64)))
