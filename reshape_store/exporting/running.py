"""Export a store: select its variables, run the format's writer, and publish the file."""

import importlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from reshape_store import display
from reshape_store.build.buffers import DiscardingSink
from reshape_store.columns.column import Column, Node
from reshape_store.columns.packing import unpacked_tree
from reshape_store.columns.records import Keyed, Record
from reshape_store.columns.resolving import resolved
from reshape_store.columns.summary import descendants
from reshape_store.errors import Error, file_errors
from reshape_store.exporting.job import Job
from reshape_store.io.inputs import Input
from reshape_store.io.location import LocalPath, Location
from reshape_store.io.modes import access_to
from reshape_store.io.publish import publishing_file
from reshape_store.pipeline.appending import appended_files
from reshape_store.pipeline.combining.records import records_from_json
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.selection import is_built
from reshape_store.pipeline.walk import Walk
from reshape_store.sources.session import Session
from reshape_store.sources.store import StoreSource
from reshape_store.spelling import option
from reshape_store.store.checking import require_undamaged
from reshape_store.store.manifest import METADATA, Manifest, read_manifest
from reshape_store.store.provenance import parse_provenance
from reshape_store.store.reader import data_files, open_store
from reshape_store.system.budget import Budget

# For each suffix, the module of this package that writes it, and the function there.
_WRITERS = {
    ".h5": ("hdf5", "write_hdf5"),
    ".h5ad": ("h5ad", "write_h5ad"),
    ".mat": ("matlab", "write_mat"),
    ".parquet": ("arrow", "write_parquet"),
    ".arrow": ("arrow", "write_arrow"),
    ".npz": ("npz", "write_npz"),
    ".jld2": ("jld2", "write_jld2"),
}


class _NeedsBuildingError(Exception):
    """A selection takes a part of a variable that cannot be read as it is stored."""


def export_store(
    store: Location,
    destination: Path,
    select: tuple[str, ...],
    overwrite: bool,
    memory: int | None,
    progress: Callable[[int, int], None] | None,
) -> dict[str, Any]:
    """Write the format that the destination's suffix names, and return the summary."""
    suffix, budget = destination.suffix.lower(), Budget.within(memory)
    if suffix not in _WRITERS:
        raise Error("its suffix names no format", file=destination, hint=f"use one of {', '.join(_WRITERS)}")
    module, function = _WRITERS[suffix]
    write = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    manifest, real = read_manifest(store), Path(os.path.realpath(destination))
    _check_destination(manifest, store, real, overwrite)
    parts = [store.local, store.local / METADATA] if store.local and store.is_dir() else [store.local]
    limits = [access_to(each) for each in parts if each]
    with publishing_file(real, replace=overwrite, limits=limits) as file, file_errors(store):
        # Julia reads a whole store, by its path.
        needs_copy = suffix == ".jld2" and (select or not store.local)
        holder, tree = store, None if needs_copy else _selected(manifest, store, select, budget)
        if tree is None:
            holder = LocalPath(temporary := file.parent / "selected.zarr")
            convert_source(store, temporary, Options(select=select), Session(budget))
            tree = open_store(read_manifest(holder))
        else:
            # This reads the files a second time. But a read of less than a chunk is checked only as part of
            # a scan in order, and writers also gather rows, as for references and unions.
            nodes = (tree, *tree.objects.values())
            require_undamaged(manifest, {name for node in nodes for name in data_files(node)})
        tree = unpacked_tree(tree)
        job = Job(holder, budget, tree.nbytes, progress)
        write(tree, file, job)
        job.advance(job.total)
        job.warnings += _losses(tree, suffix, open_store(manifest).identity is not None)
    job.warnings += [
        f"{each['path']} is not in the store: {each['cause']}" for each in manifest.root.get("skipped", ())
    ]
    return {"format": suffix[1:], "bytes": real.stat().st_size, "warnings": job.warnings}


def _check_destination(manifest: Manifest, store: Location, destination: Path, overwrite: bool) -> None:
    another = "name another file"
    if (local := store.resolve().local) and destination.is_relative_to(local):
        raise Error("it is inside the store that is being read", file=destination, hint=another)
    if not os.path.lexists(destination):
        return
    if not destination.is_file():
        raise Error("it exists and is not a file, so it is left alone", file=destination, hint=another)
    if any(Path(os.path.realpath(each)) == destination for each in _sources(manifest)):
        raise Error("it is the store's source, which is never replaced", file=destination, hint=another)
    if not overwrite:
        raise Error("it exists already", file=destination, hint=f"{option('overwrite', True)} replaces it")


def _sources(manifest: Manifest) -> Iterator[str | Path]:
    """The paths of all the files whose data a store holds."""
    yield from (parse_provenance({"source": each}).path for each in appended_files(manifest))
    yield from (Input(*each).path for each in manifest.root.get("inputs", ()))
    if "combined" in manifest.root:
        yield from (each.provenance.path for each in records_from_json(manifest.root["combined"])[0])


def _selected(
    manifest: Manifest, store: Location, select: tuple[str, ...], budget: Budget
) -> Record | Keyed | None:
    """Open the selected variables, or return None if they must be built, as a graph or some keys must."""
    if not select:
        return open_store(manifest)

    def keep(path: tuple[str, ...], entry: Column | Keyed) -> Node:
        if not is_built(entry):
            raise _NeedsBuildingError
        return entry

    try:
        with Session(budget) as session:
            root = StoreSource(manifest, session, "copy").root()
            tree = Walk(store, Options(select=select), can_skip=False).tree(root, keep, sink=DiscardingSink())
        return resolved(tree)
    except _NeedsBuildingError:
        return None


def _losses(tree: Record | Keyed, suffix: str, has_identity: bool) -> list[str]:
    """Warnings about what the store records beside its values, and the file does not."""
    notes = []
    if suffix != ".jld2" and (has_identity or (tree.objects and suffix != ".h5")):
        notes.append("an object that the store holds in several places may be written as equal copies")
    # These mark a table's index, and keep anndata from reading the store.
    held = {"_index", "encoding-type"} if suffix == ".h5ad" else set()
    names = sorted(
        {name for part in descendants(tree) if isinstance(part, Node) for name in part.attrs} - held
    )
    if names and suffix != ".h5":
        notes.append(
            f"{display.counted(len(names), 'attribute')} left out, such as {names[0]!r}; .h5 holds attributes"
        )
    return notes
