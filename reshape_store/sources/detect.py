"""Tell a source's format by its content."""

from pathlib import Path

from reshape_store.errors import Error, UnknownFormatError
from reshape_store.io.files import File
from reshape_store.io.location import ZIP_START, Location, as_location
from reshape_store.sources import headerless
from reshape_store.sources.base import Source
from reshape_store.sources.format_options import HEADERLESS_ADVICE, FormatOptions
from reshape_store.sources.h5.signature import find_superblock
from reshape_store.sources.hdf5.unsupported_formats import older_format
from reshape_store.sources.jld2.source import NEVER_CLOSED, SIGNATURES, Jld2Source, is_unclosed
from reshape_store.sources.session import Session
from reshape_store.sources.signatures import is_gzip, is_text

# Only to tell a damaged source from a file that never was one.
SUFFIXES = {".jld2", ".jld", ".h5", ".hdf5", ".he5", ".h5ad", ".nc", ".nwb", ".mat", ".npy", ".npz"}


def open_source(
    path: Location | Path,
    session: Session,
    format_options: FormatOptions = FormatOptions(),  # noqa: B008
) -> Source:
    path = as_location(path)
    if format_options.format:
        return headerless.open_stated(session.open(path), format_options, session)
    source = _by_content(path, session, format_options)
    format_options.check(source.format, f"{path}: ")
    return source


def _by_content(path: Location, session: Session, format_options: FormatOptions) -> Source:
    if path.local and path.is_dir():
        from reshape_store.sources.numpy.source import FolderSource

        return FolderSource(path.local, session)
    file = session.open(path)
    start = file.read(0, 1024)
    if not start:
        raise Error(f"{path}: the file is empty")
    if ZIP_START.match(start):
        raise UnknownFormatError(f"{path}: it is a store already; `info` shows what it holds")
    if path.is_remote and start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise Error(
            f"{path}: it is a web page, such as a login or a folder's list, and not data; "
            "only a file or a store can be read from a URL"
        )
    if start.startswith(SIGNATURES):
        return Jld2Source(file, start, session)
    if start.startswith((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")):
        from reshape_store.sources.numpy.source import NumpySource

        return NumpySource(file, start, session)
    if (base := find_superblock(file, start)) is not None:
        from reshape_store.sources.hdf5.source import Hdf5Source

        return Hdf5Source(file, start, base, session)
    if is_unclosed(file, start):
        raise Error(f"{path}: {NEVER_CLOSED}")
    if cause := older_format(start):
        raise Error(f"{path}: {cause}")
    if start.startswith(b"version https://git-lfs"):
        raise Error(f"{path}: it is a Git LFS pointer, not the data; run `git lfs pull`")
    if text := headerless.open_if_libsvm(file, format_options, session):
        return text
    raise UnknownFormatError(
        f"{path}: not a JLD2, HDF5 or NumPy file: it starts with {start[:16]!r}. {_advice(file)}"
    )


def _advice(file: File) -> str:
    if is_gzip(file):
        return "It is gzipped; unpack it first"
    if is_text(file):
        return (
            "It is text, of which only LibSVM in UTF-8 is read (`--from libsvm`); "
            "load a table such as CSV with pandas, and pass it to `rs.save`"
        )
    return HEADERLESS_ADVICE
