"""Open a source, by recognizing its format from its content.

To add a format, write a `Source` (see base.py) and add a row to `FORMATS`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from reshape_store.errors import Error, UnknownFormatError
from reshape_store.io.files import File
from reshape_store.io.location import ZIP_START, Location, as_location
from reshape_store.sources.base import Source
from reshape_store.sources.format_options import FormatOptions
from reshape_store.sources.h5.signature import find_superblock
from reshape_store.sources.session import Session
from reshape_store.sources.signatures import (
    JLD2_SIGNATURES,
    NUMPY_SIGNATURES,
    PICKLE_SUFFIXES,
    TORCH_SUFFIXES,
    is_arrow,
    is_gzip,
    is_text,
    unsupported_format,
)
from reshape_store.spelling import command, option


class Probe(NamedTuple):
    """An open file whose format is being decided."""

    file: File
    # Its first 1024 bytes, or all of a shorter file.
    start: bytes
    session: Session
    options: FormatOptions


class Format(NamedTuple):
    name: str
    # Whether a file is of this format. None for one that is read only if the user names it.
    matches: Callable[[Probe], bool] | None
    # It imports the format's code itself, so that reading one format does not load all.
    open: Callable[[Probe], Source]
    # The usual suffixes. In a folder, such a file that matches no format is reported as damaged, not skipped.
    suffixes: tuple[str, ...] = ()


def _open_jld2(probe: Probe) -> Source:
    from reshape_store.sources.jld2.source import Jld2Source

    return Jld2Source(probe.file, probe.start, probe.session)


def _open_numpy(probe: Probe) -> Source:
    from reshape_store.sources.numpy.source import NumpySource

    return NumpySource(probe.file, probe.start, probe.session)


def _is_torch(probe: Probe) -> bool:
    from reshape_store.sources.pickled.recognizing import is_torch

    return is_torch(probe.file, probe.start)


def _is_pickle(probe: Probe) -> bool:
    from reshape_store.sources.pickled.recognizing import is_pickle

    return is_pickle(probe.file, probe.start)


def _open_pickle(probe: Probe) -> Source:
    from reshape_store.sources.pickled.source import PickleSource

    return PickleSource(probe.file, probe.start, probe.session)


def _is_hdf5(probe: Probe) -> bool:
    return find_superblock(probe.file, probe.start) is not None


def _open_hdf5(probe: Probe) -> Source:
    from reshape_store.sources.hdf5.source import Hdf5Source

    base = find_superblock(probe.file, probe.start)
    if base is None:
        raise Error("it is not an HDF5 file", file=probe.file.path, hint=f"leave out {option('format')}")
    return Hdf5Source(probe.file, probe.start, base, probe.session, raw=probe.options.format == "hdf5")


def _is_netcdf(probe: Probe) -> bool:
    return probe.start.startswith((b"CDF\1", b"CDF\2", b"CDF\5"))


def _open_netcdf(probe: Probe) -> Source:
    from reshape_store.sources.netcdf.classic import ClassicSource

    return ClassicSource(probe.file, probe.session)


def _is_mat5(probe: Probe) -> bool:
    return probe.start[124:128] in (b"\0\1IM", b"\1\0MI")


def _open_mat5(probe: Probe) -> Source:
    from reshape_store.sources.matlab.source import Mat5Source

    return Mat5Source(probe.file, probe.start, probe.session)


def _is_libsvm(probe: Probe) -> bool:
    from reshape_store.sources.libsvm.source import looks_like_libsvm

    return not unsupported_format(probe.file) and looks_like_libsvm(probe.file)


def _open_libsvm(probe: Probe) -> Source:
    from reshape_store.sources.libsvm.source import LibsvmSource

    return LibsvmSource(probe.file, probe.options, probe.session)


def _open_raw(probe: Probe) -> Source:
    from reshape_store.sources.raw import RawSource

    return RawSource(probe.file, probe.options, probe.session)


def _open_edges(probe: Probe) -> Source:
    from reshape_store.sources.edges.source import EdgeSource

    return EdgeSource(probe.file, probe.options, probe.session)


def _open_parquet(probe: Probe) -> Source:
    from reshape_store.sources.arrow.source import ParquetSource

    return ParquetSource(probe.file, probe.session)


def _open_arrow(probe: Probe) -> Source:
    from reshape_store.sources.arrow.source import ArrowSource

    return ArrowSource(probe.file, probe.session)


# The first that matches is used. JLD2 precedes HDF5, of which it is a dialect, and PyTorch
# precedes NumPy, which takes any zip.
FORMATS = [
    Format("jld2", lambda probe: probe.start.startswith(JLD2_SIGNATURES), _open_jld2, (".jld2",)),
    Format("pytorch", _is_torch, _open_pickle, TORCH_SUFFIXES),
    Format("numpy", lambda probe: probe.start.startswith(NUMPY_SIGNATURES), _open_numpy, (".npy", ".npz")),
    Format("netcdf", _is_netcdf, _open_netcdf, (".nc", ".cdf")),
    Format("hdf5", _is_hdf5, _open_hdf5, (".h5", ".hdf5", ".he5", ".h5ad", ".nc", ".nwb", ".mat", ".jld")),
    Format("mat5", _is_mat5, _open_mat5, (".mat",)),
    Format("parquet", lambda probe: probe.start.startswith(b"PAR1"), _open_parquet, (".parquet",)),
    Format("arrow", lambda probe: is_arrow(probe.start), _open_arrow, (".arrow", ".arrows", ".feather")),
    Format("pickle", _is_pickle, _open_pickle, PICKLE_SUFFIXES),
    Format("libsvm", _is_libsvm, _open_libsvm),
    Format("raw", None, _open_raw),
    Format("edges", None, _open_edges),
]
SUFFIXES = {suffix for each in FORMATS for suffix in each.suffixes}


def open_source(
    path: Location | Path,
    session: Session,
    format_options: FormatOptions = FormatOptions(),  # noqa: B008
) -> Source:
    """Open a file of any format in `FORMATS`, or a folder of NumPy files."""
    path = as_location(path)
    if not format_options.format and path.local and path.is_dir():
        from reshape_store.sources.numpy.source import FolderSource

        source: Source = FolderSource(path.local, session)
    else:
        file = session.open(path)
        probe = Probe(file, file.read(0, 1024), session, format_options)
        source = _format_of(probe).open(probe)
    format_options.check(source.format, path)
    return source


def is_headerless(path: Location, format_options: FormatOptions) -> bool:
    """Whether a source is raw numbers, edges or LibSVM. Even a plan of such a source may read all of it."""
    from reshape_store.sources.libsvm.source import looks_like_libsvm

    return format_options.format not in (None, "hdf5") or (path.is_file() and looks_like_libsvm(path.open()))


def _format_of(probe: Probe) -> Format:
    file, start = probe.file, probe.start
    if not start:
        raise Error("the file is empty", file=file.path)
    if probe.options.format:
        if error := unsupported_format(file):
            raise error
        return next(each for each in FORMATS if each.name == probe.options.format)
    if ZIP_START.match(start):
        raise UnknownFormatError(
            "it is a store already", file=file.path, hint=f"`{command('info')}` shows what it holds"
        )
    if file.path.is_remote and start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise Error(
            "it is a web page, such as a login or a folder's list, and not data",
            file=file.path,
            hint="only a file or a store can be read from a URL",
        )
    for each in FORMATS:
        if each.matches and each.matches(probe):
            return each
    raise _unrecognized(file, start)


def _unrecognized(file: File, start: bytes) -> Error:
    """The error for a file that matches no format, with the best guess at what it is."""
    from reshape_store.sources.hdf5.unsupported_formats import older_format
    from reshape_store.sources.jld2.source import NEVER_CLOSED, is_unclosed

    if is_unclosed(file, start):
        return Error(NEVER_CLOSED, file=file.path)
    if cause := older_format(start):
        return Error(cause, file=file.path)
    if start.startswith(b"version https://git-lfs"):
        return Error("it is a Git LFS pointer, not the data", file=file.path, hint="run `git lfs pull`")
    if error := unsupported_format(file):
        return error
    formats = "JLD2, HDF5, MAT, NumPy, pickle, PyTorch, Parquet or Arrow file, nor a Zarr store"
    cause = f"not a {formats}: it starts with {start[:16]!r}"
    if is_gzip(file):
        return UnknownFormatError(
            f"{cause}. It is gzipped",
            file=file.path,
            hint=f"unpack it first, or add `{option('format', 'edges')}` if it is an edge list",
        )
    if is_text(file):
        return UnknownFormatError(
            f"{cause}. It is text, of which only LibSVM (`{option('format', 'libsvm')}`) "
            f"and edge lists (`{option('format', 'edges')}`) are read, in UTF-8",
            file=file.path,
            hint="load a table such as CSV with pandas, and pass it to `rs.save`",
        )
    raw = f"{option('format', 'raw')} {option('dtype', 'float32')} [{option('columns', 100)}]"
    edges = (
        f"{option('format', 'edges')} {option('dtype', 'int32')} "
        f"[{option('nodes', 1000)}] [{option('one_based', True)}]"
    )
    return UnknownFormatError(
        cause,
        file=file.path,
        hint=f"if it has no header, say what it holds: `{raw}` for numbers, or `{edges}` for a graph",
    )
