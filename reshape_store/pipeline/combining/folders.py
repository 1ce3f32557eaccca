"""Load a folder of files as one table, and check a combined store against its files."""

import dataclasses
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reshape_store.columns.records import Record
from reshape_store.columns.resolving import resolved
from reshape_store.errors import Error
from reshape_store.pipeline.combining.combination import Combination
from reshape_store.pipeline.combining.comparing import compare_files
from reshape_store.pipeline.combining.finding import find
from reshape_store.pipeline.combining.parts import Part
from reshape_store.pipeline.combining.reading import FileReader, Outcome
from reshape_store.pipeline.combining.records import row_order
from reshape_store.pipeline.combining.scheduling import Schedule
from reshape_store.pipeline.combining.stores import part_of, tree_of
from reshape_store.pipeline.compare import lacking
from reshape_store.pipeline.comparison import MismatchError
from reshape_store.pipeline.load import into_memory
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.selection import OptionalPattern
from reshape_store.pipeline.sharing import with_identity
from reshape_store.sources.session import Session
from reshape_store.store.manifest import Manifest
from reshape_store.store.reader import open_store
from reshape_store.store.values import decode
from reshape_store.system.budget import Budget


def load_folder(folder: Path, options: Options) -> Record:
    """Return what combining a folder and loading the store would. Raises if any file cannot be read."""
    found = find([folder])
    run = Combination([folder], found, options, concat=False)
    for manifest in found.stores:
        run.take_rows(manifest, is_destination=False)
    run.plan(found.files)
    with Session() as session:
        how = into_memory(options, session, "combine it, and rs.open reads the store piece by piece")
        rows = run.build(how, session)
        run.require_all_read()
        tree = with_identity(tree_of(rows, how), how.sink, session)
    for warning in run.result["warnings"]:
        warnings.warn(warning, stacklevel=4)
    return resolved(tree)


def compare_with_files(manifest: Manifest, source: Path, on_share: Callable[[float], None]) -> dict[str, Any]:
    """Raise if a file of the source differs from its rows. Returns what the store lacks of the source.

    The store may also have rows of files that are gone, or that are in other folders.
    """
    stored, recorded = part_of(manifest), Options.from_json(manifest.root["options"])
    options = dataclasses.replace(recorded, exclude=tuple(map(OptionalPattern, recorded.exclude)))
    found = find([source], manifest.folder.local)
    by_path = {record.provenance.path: at for at, record in enumerate(stored.records)}
    by_name = defaultdict(list)
    for at, record in enumerate(stored.records):
        by_name[record.name].append(at)
    left_out = [each["error"] for each in found.failed]
    files, candidates = [], {}
    for number, file in enumerate(found.files):
        # A copy of the folder is matched by the names of its files.
        own = [by_path[file.real_path]] if file.real_path in by_path else by_name.get(file.name)
        if own:
            files.append(file._replace(number=number))
            candidates[file.real_path] = own
        else:
            left_out.append(f"{file.name}: this file is not in the store")
    if not files and not found.stores:
        raise Error(f"none of its files is in {manifest.folder}", file=source)
    done = 0

    def note(outcome: Outcome) -> None:
        nonlocal done
        if outcome.failed:
            raise Error(outcome.failed[0]["error"])
        left_out.extend(
            [*outcome.left_out, *(f"{each}: it is of no known format" for each in outcome.ignored)]
        )
        done += len(outcome.part.records)
        on_share(done / len(files))

    files.sort(key=lambda file: row_order(file.name, file.real_path))
    for part in Schedule(FileReader(options, stored.concat, Budget.within(None))).parts(files, note):
        _compare(part, stored, [candidates[each.provenance.path] for each in part.records])
    for other in found.stores:
        part = part_of(other)
        _compare(part, stored, [by_name.get(each.name, []) for each in part.records])
    left_out += [f"{each['path']}: {each['cause']}" for each in decode(manifest.root["skipped"])]
    return lacking(manifest, open_store(manifest), left_out, [])


def _compare(part: Part, stored: Part, candidates: list[list[int]]) -> None:
    """Raise unless each file of a part equals one of its candidates among the store's files."""

    def difference(start: int, first: int, count: int) -> MismatchError | None:
        try:
            compare_files(part, start, stored, first, count)
        except MismatchError as error:
            return error
        return None

    firsts = [own[0] if own else -1 for own in candidates]
    is_one_run = firsts and firsts[0] >= 0 and firsts == list(range(firsts[0], firsts[0] + len(firsts)))
    if is_one_run and not difference(0, firsts[0], len(firsts)):
        return
    for at, own in enumerate(candidates):
        errors = [difference(at, first, 1) for first in own]
        if None not in errors:
            error = next(filter(None, errors), MismatchError("its list of files"))
            raise Error(error.cause, file=part.records[at].provenance.path, object=error.object)
