"""Open the formats that have no signature: as the user states, or LibSVM by the look of its lines."""

from reshape_store.errors import Error, UnknownFormatError
from reshape_store.io.files import File, open_file
from reshape_store.io.location import Location
from reshape_store.sources.base import Source
from reshape_store.sources.format_options import FormatOptions
from reshape_store.sources.session import Session
from reshape_store.sources.signatures import unread_format


def open_stated(file: File, format_options: FormatOptions, session: Session) -> Source:
    if not file.size:
        raise Error(f"{file.path}: the file is empty")
    _refuse_unread_format(file)
    if format_options.format == "raw":
        from reshape_store.sources.raw import RawSource

        return RawSource(file, format_options, session)
    if format_options.format == "edges":
        from reshape_store.sources.edges.source import EdgeSource

        return EdgeSource(file, format_options, session)
    from reshape_store.sources.libsvm.source import LibsvmSource

    return LibsvmSource(file, format_options, session)


def is_headerless(path: Location, format_options: FormatOptions) -> bool:
    """Such a source holds nothing whole, and even a plan of it reads all of it."""
    from reshape_store.sources.libsvm.source import looks_like_libsvm

    return bool(format_options.format) or (path.is_file() and looks_like_libsvm(open_file(path), Session()))


def open_if_libsvm(file: File, format_options: FormatOptions, session: Session) -> Source | None:
    from reshape_store.sources.libsvm.source import LibsvmSource, looks_like_libsvm

    _refuse_unread_format(file)
    if not looks_like_libsvm(file, session):
        return None
    format_options.check(LibsvmSource.format, f"{file.path}: ")
    return LibsvmSource(file, format_options, session)


def _refuse_unread_format(file: File) -> None:
    if cause := unread_format(file):
        raise UnknownFormatError(f"{file.path}: {cause}")
