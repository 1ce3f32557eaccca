"""One run of `combine`: decide which rows to keep and which files to read, and join them in order."""

import contextlib
import dataclasses
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reshape_store import display
from reshape_store.build.builders import Building
from reshape_store.columns.records import Record
from reshape_store.errors import Error, ObjectError
from reshape_store.io.identity import Identity
from reshape_store.io.location import LocalPath
from reshape_store.pipeline.combining.agreement import Agreement
from reshape_store.pipeline.combining.comparing import compare_files
from reshape_store.pipeline.combining.finding import Found
from reshape_store.pipeline.combining.parts import ID_BITS, Part, PartBuilder
from reshape_store.pipeline.combining.reading import FileReader, Outcome, SourceFile
from reshape_store.pipeline.combining.records import FileRecord, row_order
from reshape_store.pipeline.combining.scheduling import Schedule
from reshape_store.pipeline.combining.stores import part_of
from reshape_store.pipeline.comparison import MismatchError
from reshape_store.pipeline.exclusions import shared_exclusions
from reshape_store.pipeline.freshness import confirm
from reshape_store.pipeline.identity import identify_source
from reshape_store.pipeline.losses import first_lost_in
from reshape_store.pipeline.options import Options
from reshape_store.sources.session import Session
from reshape_store.spelling import option, option_name
from reshape_store.store.manifest import Manifest
from reshape_store.store.provenance import Provenance
from reshape_store.system.budget import Budget
from reshape_store.system.threads import parallel_for

# The options that change how values are stored, and not which.
_STORAGE_OPTIONS = ("layout", "fill", "compress", "skip_unreadable")


class _FileRow(NamedTuple):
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
        self.links: set[str] = set()
        # Whether a record has changed though its rows have not.
        self.has_new_records = False
        self._where = LocalPath(sources[0])
        exclude = shared_exclusions(self._where, (LocalPath(each.path) for each in found.files), options)
        reader = FileReader(dataclasses.replace(options, exclude=exclude), concat, self.budget)
        self.schedule = Schedule(reader, memory, client)
        self._progress = progress
        # The rows that stores have, by the real paths of their files.
        self._kept: dict[str, _FileRow] = {}
        # The rows of the store that is being updated.
        self._existing: Part | None = None
        self._agreement = Agreement()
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
            for record in part.records:
                self._agreement.add(record)
        for at, record in enumerate(part.records):
            path, known = record.provenance.path, self._kept.get(record.provenance.path)
            if known and _age(record.provenance.identity) <= _age(known.record.provenance.identity):
                self.result["fresh"].append(record.name)
            elif is_destination or self._accepts(_FileRow(part, at)):
                self._kept[path] = _FileRow(part, at)

    def _accepts(self, row: _FileRow) -> bool:
        """List a row as added or replaced, or as failed if it does not fit, or would lose a variable."""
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
        try:
            self._agreement.add(row.record)
        except ObjectError as misfit:
            self.result["failed"].append({"source": path, "error": f"{path}: {misfit}"})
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
        builder = PartBuilder(how, session, self.concat, shares_static=True)
        kept = deque(sorted(self._kept.values(), key=lambda row: row.order))
        with contextlib.closing(self.schedule.parts(self._to_read, self._note)) as parts:
            for part in parts:
                rows = []
                for at, record in enumerate(part.records):
                    row, real_path = _FileRow(part, at), record.provenance.path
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
        self.links |= outcome.links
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


def _runs(rows: Sequence[_FileRow]) -> Iterator[tuple[Part, int, int]]:
    """Join rows that follow each other in one part."""
    run: tuple[Part, int, int] | None = None
    for part, at in rows:
        if run and (run[0] is not part or run[2] != at):
            yield run
            run = None
        run = part, run[1] if run else at, at + 1
    if run:
        yield run
