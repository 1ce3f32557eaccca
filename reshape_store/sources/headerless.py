"""Open the formats that have no signature: as the user states, or LibSVM by the look of its lines."""

from pathlib import Path

from reshape_store.errors import Error, Foreign
from reshape_store.fs.files import File, open_file
from reshape_store.sources.reading import Reading
from reshape_store.sources.signatures import unread_format
from reshape_store.sources.source import Source
from reshape_store.sources.stated import Stated


def open_stated(file: File, stated: Stated, reading: Reading) -> Source:
    if not file.size:
        raise Error(f"{file.path}: the file is empty")
    _refuse_unread_format(file)
    if stated.format == "raw":
        from reshape_store.sources.raw import RawSource

        return RawSource(file, stated, reading)
    if stated.format == "edges":
        from reshape_store.sources.edges.source import EdgeSource

        return EdgeSource(file, stated, reading)
    from reshape_store.sources.libsvm.source import LibsvmSource

    return LibsvmSource(file, stated, reading)


def is_headerless(path: Path, stated: Stated) -> bool:
    """Such a source holds nothing whole, and even a plan of it reads all of it."""
    from reshape_store.sources.libsvm.source import looks_like_libsvm

    return bool(stated.format) or (path.is_file() and looks_like_libsvm(open_file(path), Reading()))


def open_if_libsvm(file: File, stated: Stated, reading: Reading) -> Source | None:
    from reshape_store.sources.libsvm.source import LibsvmSource, looks_like_libsvm

    _refuse_unread_format(file)
    if not looks_like_libsvm(file, reading):
        return None
    stated.check(LibsvmSource.format, f"{file.path}: ")
    return LibsvmSource(file, stated, reading)


def _refuse_unread_format(file: File) -> None:
    if cause := unread_format(file):
        raise Foreign(f"{file.path}: {cause}")
