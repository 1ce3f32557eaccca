"""Combine files into a new store, or bring a combined store up to date."""

import contextlib
import dataclasses
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reshape_store import display
from reshape_store.build.builders import Building
from reshape_store.columns import summary
from reshape_store.columns.records import Record
from reshape_store.errors import Error
from reshape_store.io.identity import Identity
from reshape_store.io.location import LocalPath
from reshape_store.io.modes import Access, restrict
from reshape_store.io.publish import recover
from reshape_store.pipeline.combining.comparing import compare_files
from reshape_store.pipeline.combining.finding import Found, find
from reshape_store.pipeline.combining.parts import ID_BITS, Part, PartBuilder
from reshape_store.pipeline.combining.reading import Outcome, Reader, SourceFile
from reshape_store.pipeline.combining.records import FileRecord, Key, records_to_json, row_order
from reshape_store.pipeline.combining.scheduling import Schedule
from reshape_store.pipeline.combining.stores import irregular_columns, is_combined, part_of, tree_of
from reshape_store.pipeline.comparison import MismatchError
from reshape_store.pipeline.exclusions import shared_exclusions
from reshape_store.pipeline.freshness import confirm
from reshape_store.pipeline.identity import identify_source
from reshape_store.pipeline.info import describe_store
from reshape_store.pipeline.losses import first_lost_in
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.sharing import with_identity
from reshape_store.pipeline.sweep_parts import is_in_part
from reshape_store.pipeline.writing import Contents, check_destination, write_new_store
from reshape_store.sources.session import Session
from reshape_store.spelling import option, option_name
from reshape_store.store.checking import find_damage
from reshape_store.store.contents import is_complete
from reshape_store.store.geometry import Sizes
from reshape_store.store.manifest import Manifest, is_store, read_manifest
from reshape_store.store.parts import StoreSink
from reshape_store.store.provenance import Provenance
from reshape_store.system.budget import Budget
from reshape_store.system.threads import parallel_for

# The options that change how values are stored, and not which.
_STORAGE_OPTIONS = ("layout", "fill", "compress", "skip_unreadable")


class Row(NamedTuple):
    """One file's place in a part."""

    part: Part
    at: int

    @property
    def record(self) -> FileRecord:
        return self.part.records[self.at]

    @property
    def order(self) -> tuple[Any, ...]:
        return row_order(self.record.name, self.record.provenance.path)

    @property
    def outline(self) -> Record:
        return self.part.outline(self.at)


class _NothingToWriteError(Exception):
    pass


class Combination:
    """One run: the rows that are kept from stores, the files that are read, and what became of each."""

    def __init__(
        self,
        sources: Sequence[Path],
        found: Found,
        options: Options,
        concat: bool,
        *,
        memory: int | None = None,
        client: Any = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> None:
        self.options = options
        self.concat = concat
        self.budget = Budget.within(memory)
        self.result: dict[str, list[Any]] = {
            key: [] for key in ("added", "replaced", "fresh", "failed", "ignored", "warnings")
        }
        self.result["failed"] += found.failed
        self.limits = set(found.limits)
        # Whether a record has changed though its rows have not.
        self.has_new_records = False
        self._where = LocalPath(sources[0])
        exclude = shared_exclusions(self._where, (LocalPath(each.path) for each in found.files), options)
        reader = Reader(dataclasses.replace(options, exclude=exclude), concat, self.budget)
        self.schedule = Schedule(reader, memory, client)
        self._progress = progress
        # The rows that stores have, by the real paths of their files.
        self._kept: dict[str, Row] = {}
        # The rows of the store that is being updated.
        self._existing: Part | None = None
        self._store_count = 0
        self._to_read: list[SourceFile] = []
        self._done = 0
        self._matched: set[str] = set()

    def take_rows(self, manifest: Manifest, is_destination: bool) -> None:
        """Keep the rows of a combined store. Of two rows of one file, the later version stays."""
        ours, theirs = (
            {name: value for name, value in each.to_json().items() if name not in _STORAGE_OPTIONS}
            for each in (self.options, Options.from_json(manifest.root["options"]))
        )
        ours["concat"], theirs["concat"] = self.concat, manifest.root["combined"]["concat"]
        if differing := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
            again = f", or start afresh with {option('overwrite', True)}" if is_destination else ""
            raise Error(
                f"it was combined with another {option_name(differing[0])}",
                file=manifest.folder,
                hint=f"give the same options{again}",
            )
        self._store_count += 1
        part = part_of(manifest, self._store_count << ID_BITS)
        if is_destination:
            self._existing = part
        for at, record in enumerate(part.records):
            path, known = record.provenance.path, self._kept.get(record.provenance.path)
            if known and _age(record.provenance.identity) <= _age(known.record.provenance.identity):
                self.result["fresh"].append(record.name)
            elif is_destination or self._accepts(Row(part, at)):
                self._kept[path] = Row(part, at)

    def _accepts(self, row: Row) -> bool:
        """List a row as added or replaced, or as failed if the store would lose a variable by taking it."""
        path, name = row.record.provenance.path, row.record.name
        known = self._kept.get(path)
        if known and known.part is self._existing and (lost := first_lost_in(known.outline, row.outline)):
            afresh = option("overwrite", True)
            error = Error(
                f"its row is not replaced, since that holds {lost!r}, which the file now lacks or has empty",
                file=path,
                hint=f"rename the file to add it as another row, or start afresh with {afresh}",
            )
            self.result["failed"].append({"source": path, "error": str(error)})
            return False
        self.result["replaced" if known else "added"].append(name)
        return True

    def plan(self, files: Sequence[SourceFile]) -> bool:
        """Decide which files to read. Returns whether there are any."""
        by_name, present = defaultdict(list), {each.real_path for each in files}
        for path, row in self._kept.items():
            if path not in present:
                by_name[row.record.name].append(path)
        identities: dict[Path, Identity] = {}
        unchanged: set[Path] = set()

        def identify(file: SourceFile) -> None:
            path, known = LocalPath(file.path), self._kept.get(file.real_path)
            with contextlib.suppress(Error, OSError):  # Reading it will say what is wrong.
                identity = identities[file.path] = identify_source(path, revalidate=True)
                self.limits |= file.examined().limits
                # This looks the path up again, which is free only right after the first time.
                recorded = known and known.record.provenance
                if recorded and confirm(path, identity, recorded, lambda: None) == recorded:
                    unchanged.add(file.path)

        parallel_for(
            identify, [each for each in files if each.real_path in self._kept or each.name in by_name]
        )
        for number, file in enumerate(files, self._store_count + 1):
            file = file._replace(number=number)
            if known := self._kept.get(file.real_path):
                file, paths = file._replace(name=known.record.name), [file.real_path]
            else:
                # A file that was moved keeps its row. While the first one exists, this is another file.
                paths = [
                    each
                    for each in by_name.get(file.name, ())
                    if each in self._kept and not os.path.lexists(each)
                ]
            identity = identities.get(file.path)
            if file.path in unchanged or (
                identity and any(self._is_fresh(file, identity, each) for each in paths)
            ):
                self.result["fresh"].append(file.name)
            else:
                self._to_read.append(file)
        self._to_read.sort(key=lambda file: row_order(file.name, file.real_path))
        return bool(self._to_read)

    def _is_fresh(self, file: SourceFile, identity: Identity, recorded_path: str) -> bool:
        """Whether a row holds a file as it is now. If so, the row is recorded as that file's."""
        row = self._kept[recorded_path]

        def compare() -> Provenance | None:
            for part in self.schedule.alone(file, lambda outcome: None):
                with contextlib.suppress(MismatchError):
                    if part.records:
                        compare_files(part, 0, row.part, row.at)
                        return part.records[0].provenance
            return None

        now = confirm(LocalPath(file.path), identity, row.record.provenance, compare)
        if now and now != row.record.provenance:
            row.part.records[row.at] = dataclasses.replace(row.record, provenance=now)
            self._kept[now.path], self.has_new_records = self._kept.pop(recorded_path), True
        return now is not None

    def build(self, how: Building, session: Session) -> Part:
        """Read the planned files, and join their rows with those that are kept."""
        builder = PartBuilder(how, session, self.concat)
        kept = deque(sorted(self._kept.values(), key=lambda row: row.order))
        with contextlib.closing(self.schedule.parts(self._to_read, self._note)) as parts:
            for part in parts:
                rows = []
                for at, record in enumerate(part.records):
                    row, real_path = Row(part, at), record.provenance.path
                    if not self._accepts(row):
                        continue
                    while kept and kept[0].order <= row.order:
                        if (earlier := kept.popleft()).record.provenance.path != real_path:
                            rows.append(earlier)
                    rows.append(row)
                for run in _runs(rows):
                    builder.append(*run)
        unmatched = [each for each in self.options.select if each not in self._matched]
        if unmatched and self.result["added"] and not self._kept:
            raise Error(f"nothing to select: no file has {unmatched[0]!r}", file=self._where)
        for run in _runs(kept):
            builder.append(*run)
        return builder.finish()

    def _note(self, outcome: Outcome) -> None:
        self.result["failed"] += outcome.failed
        self.result["ignored"] += outcome.ignored
        self.result["warnings"] += outcome.warnings
        self._matched |= outcome.matched
        self.limits |= outcome.limits
        self._done += len(outcome.part.records) + len(outcome.failed) + len(outcome.ignored)
        if self._progress:
            self._progress(self._done, len(self._to_read))

    def require_all_read(self) -> None:
        """Raise if a file has failed, or if there was none, for a caller that cannot list failures."""
        if failed := self.result["failed"]:
            count = display.counted(len(failed), "file")
            raise Error(f"{count} in it cannot be read, such as {failed[0]['error']}", file=self._where)
        if not self.result["added"]:
            raise Error("it is a folder with no file of a known format in it", file=self._where)


def _age(identity: Identity) -> tuple[int, int]:
    return identity.ctime_ns, identity.mtime_ns


def _runs(rows: Sequence[Row]) -> Iterator[tuple[Part, int, int]]:
    """Join rows that follow each other in one part."""
    run: tuple[Part, int, int] | None = None
    for part, at in rows:
        if run and (run[0] is not part or run[2] != at):
            yield run
            run = None
        run = part, run[1] if run else at, at + 1
    if run:
        yield run


def combine_files(
    sources: Sequence[Path],
    destination: Path,
    options: Options,
    *,
    concat: bool = False,
    overwrite: bool = False,
    part: tuple[int, int] = (0, 1),
    must_read_all: bool = False,
    **running: Any,
) -> dict[str, Any]:
    """Write or update a combined store, and return its summary. `running` is for `Combination`."""

    def require_outside(source: Path) -> None:
        if Path(os.path.realpath(source)).is_relative_to(os.path.realpath(destination)):
            check_destination(LocalPath(source), destination, overwrite)

    recover(destination)
    parallel_for(require_outside, sources if os.path.lexists(destination) else ())
    existing = None if overwrite else _existing_store(destination)
    check_destination(None, destination, overwrite or existing is not None)
    found = find(sources, destination)
    if not (found.files or found.stores or found.failed or existing):
        raise Error("there are no files in it", file=sources[0])
    run = Combination(sources, found, options, concat, **running)
    stores = [*filter(None, [existing]), *found.stores]
    for manifest in stores:
        run.take_rows(manifest, manifest is existing)
    has_files = run.plan([each for each in found.files if is_in_part(each.name, part)])
    facts: dict[str, Any] = {}

    def is_unchanged() -> bool:
        return bool(
            existing
            and not (run.result["added"] or run.result["replaced"] or run.has_new_records)
            and existing.root["options"] == options.to_json()
            and is_complete(existing)
        )

    def read(sink: StoreSink) -> Contents:
        for manifest in stores:
            if problems := find_damage(manifest, lambda count: None):
                count = display.counted(len(problems), "damaged file")
                raise Error(f"{count}, such as {problems[0]}", file=manifest.folder)
        how, run.schedule.scratch = Building(sink, options.layout, options.fill), sink.folder
        with Session(run.budget, sink.folder) as session:
            rows = run.build(how, session)
            # A share of a job array may be empty, and its store is still expected.
            if must_read_all or not (rows.records or run.result["failed"] or part[1] > 1):
                run.require_all_read()
            if is_unchanged() or (run.result["failed"] and not rows.records):
                raise _NothingToWriteError
            tree = with_identity(tree_of(rows, how), sink, session)
        facts.update(irregular_columns(rows), rows=len(rows.records), described=summary.described(tree))
        keys: list[Key] = [*(key for key in rows.columns if isinstance(key, tuple)), *rows.tables.values()]
        skipped = [
            each | {"path": f"{record.name}/{each['path']}"}
            for record in rows.records
            for each in record.skipped
        ]
        root: dict[str, Any] = {"source": None, "combined": records_to_json(rows.records, keys, concat)}
        # Staged copies are judged by these.
        if inputs := sorted({each for record in rows.records for each in record.provenance.inputs}):
            root["inputs"] = inputs
        return Contents(tree, options, root, skipped)

    def approve(new: Path) -> None:
        if existing and read_manifest(destination).root["checksum"] != existing.root["checksum"]:
            raise Error("another run has changed it in the meantime", file=destination, hint="run this again")

    with contextlib.suppress(_NothingToWriteError):
        if has_files or not is_unchanged():
            written = write_new_store(
                destination,
                read,
                open_sink=lambda folder: StoreSink(folder, options.compress == "zstd", Sizes()),
                overwrite=overwrite or existing is not None,
                limits=run.limits,
                approve=approve,
            )
            facts |= written.summary(destination) | {"skipped": written.contents.skipped}
    if not facts:
        facts = _summary_of_unchanged(existing, destination, run.limits)
    run.result["failed"].sort(key=str)
    return facts | run.result


def _existing_store(destination: Path) -> Manifest | None:
    if not (os.path.lexists(destination) and is_store(destination)):
        return None
    if not is_combined(manifest := read_manifest(destination)):
        raise Error(
            "it exists already, and was not made by combining files",
            file=destination,
            hint=f"{option('overwrite', True)} replaces it",
        )
    if not destination.stat().st_mode & 0o222:
        raise Error("it is read-only, as a staged copy is", file=destination, hint="name the original")
    return manifest


def _summary_of_unchanged(
    existing: Manifest | None, destination: Path, limits: set[Access]
) -> dict[str, Any]:
    if existing is None:
        empty: dict[str, Any] = {"bytes": 0, "files": 0, "variables": [], "described": [], "skipped": []}
        return empty | irregular_columns(Part([], {}, False)) | {"rows": 0}
    restrict(destination.resolve(), limits)  # The files may have been made private since.
    described, rows = describe_store(existing), part_of(existing)
    facts = {key: described[key] for key in ("bytes", "files", "variables", "described", "skipped")}
    return facts | irregular_columns(rows) | {"rows": len(rows.records)}
