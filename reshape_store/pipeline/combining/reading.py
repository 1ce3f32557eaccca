"""Read files into parts: many small ones in memory, or one of any size."""

import dataclasses
import os
import stat
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from reshape_store import spelling
from reshape_store.build.buffers import MemorySink, Sink
from reshape_store.build.builders import Building
from reshape_store.columns.column import Column
from reshape_store.columns.records import Record
from reshape_store.columns.resolving import resolved
from reshape_store.columns.source_type import SourceType
from reshape_store.errors import NESTED_TOO_DEEPLY, Error, ObjectError, UnknownFormatError
from reshape_store.io.files import File
from reshape_store.io.identity import Identity, settle
from reshape_store.io.location import LocalPath, is_zip_name
from reshape_store.io.memory import FileInMemory
from reshape_store.io.modes import PRIVATE, Access, access_to
from reshape_store.pipeline.combining.agreement import static_digests
from reshape_store.pipeline.combining.parts import ID_BITS, Part, PartBuilder
from reshape_store.pipeline.combining.plain_runs import can_be_example, part_like
from reshape_store.pipeline.combining.records import FileRecord, Key
from reshape_store.pipeline.combining.rows import FileRows
from reshape_store.pipeline.identity import identify_source_before_reading
from reshape_store.pipeline.joining import joining_of
from reshape_store.pipeline.omissions import unread
from reshape_store.pipeline.opening import opened, with_transposing
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.recorded_links import recorded_links
from reshape_store.pipeline.search import Search
from reshape_store.pipeline.sharing import with_identity
from reshape_store.pipeline.walk import Walk
from reshape_store.sources.base import Source
from reshape_store.sources.detect import SUFFIXES
from reshape_store.sources.jld2.plain import PlainFile, PlainReader
from reshape_store.sources.jld2.source import Jld2Source
from reshape_store.sources.netcdf.unpacking import unpacking
from reshape_store.sources.session import Session
from reshape_store.sources.signatures import JLD2_SIGNATURES
from reshape_store.store.provenance import Provenance
from reshape_store.system.budget import Budget
from reshape_store.system.threads import parallel_for

# The bytes of the files that are read together in memory, and the bytes that their values may take there.
GROUP_BYTES = 4 << 20
_VALUE_BYTES = 4 * GROUP_BYTES
# With fewer files, looking for plain ones does not pay for the import of a compiled checksum.
_MIN_PLAIN = 16


class SourceFile(NamedTuple):
    path: Path
    name: str
    real_path: str
    # Whether the user named it, so that it must be of a known format.
    is_named: bool
    # What the mode of a store with its rows may allow, by the folders above it.
    limits: frozenset[Access] = frozenset()
    size: int = 0
    # Tells its objects from those of every other file and store in this run.
    number: int = 0

    def examined(self) -> "SourceFile":
        """This file with its size, and with its own mode among the limits. It costs a request."""
        try:
            status = self.path.stat()
        except OSError:  # Reading it will say what is wrong.
            return self._replace(limits=frozenset([PRIVATE]))
        # A store is always read by itself.
        size = GROUP_BYTES + 1 if stat.S_ISDIR(status.st_mode) or is_zip_name(self.path) else status.st_size
        return self._replace(size=size, limits=self.limits | {Access.of(status)})


@dataclass
class Outcome:
    """What became of some files. Each is in the part, or in one of the lists."""

    part: Part
    failed: list[dict[str, str]] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    # The last ones, from the first whose values did not fit in memory with the others.
    deferred: list[SourceFile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # What the part lacks of its files, apart from what was skipped.
    left_out: list[str] = field(default_factory=list)
    # The patterns of `select` that some file has.
    matched: set[str] = field(default_factory=set)
    # Which names are one object, as `recorded_links` gives them.
    links: set[str] = field(default_factory=set)
    # What the mode of a store with the part's rows may allow.
    limits: set[Access] = field(default_factory=set)


class _TooLargeError(Exception):
    pass


class _Contents(NamedTuple):
    identity: Identity
    data: bytes


@dataclass(frozen=True)
class FileReader:
    """How files are read. It can be pickled, for other processes."""

    options: Options
    concat: bool
    budget: Budget
    # How messages name options, which another process would not know.
    is_command_line: bool = field(default_factory=spelling.is_command_line)

    def read_group(self, files: Sequence[SourceFile]) -> Outcome:
        """Read small files. All are fetched at once, since a network makes each wait."""
        fetched: dict[Path, _Contents | None] = {}
        parallel_for(lambda file: fetched.__setitem__(file.path, _fetch(file.path)), files)
        outcome = Outcome(Part([], {}, self.concat))
        with Session(self.budget) as session, spelling.spelled_for(command_line=self.is_command_line):
            builder = PartBuilder(Building(MemorySink(), "flat"), session, self.concat, shares_static=False)
            for part in self._parts(files, fetched, outcome):
                builder.append(part, 0, len(part.records))
            outcome.part = builder.finish()
        return outcome

    def _parts(
        self, files: Sequence[SourceFile], fetched: dict[Path, _Contents | None], outcome: Outcome
    ) -> Iterator[Part]:
        """Yield the files in order. Of plain JLD2 files with one signature, only the first is decoded."""
        options, free, plain_reader = self.options, _VALUE_BYTES, PlainReader()
        is_whole = not (
            options.select or options.exclude or options.transpose or options.format_options.given
        )
        may_be_plain = is_whole and not self.concat and len(files) >= _MIN_PLAIN
        examples: dict[Hashable, Part] = {}
        run: list[tuple[FileRecord, PlainFile]] = []

        def check(used: int) -> None:
            if used > free:
                raise _TooLargeError

        for at, file in enumerate(files):
            contents = fetched.pop(file.path)
            plain = plain_reader.read(contents.data) if contents and may_be_plain else None
            if run and not (plain and plain.signature == run[0][1].signature):
                yield part_like(examples[run[0][1].signature], run)
                run = []
            if contents and plain and plain.signature in examples:
                run.append((FileRecord(file.name, Provenance(file.real_path, contents.identity, ())), plain))
                outcome.limits |= file.limits
                continue
            try:
                part = self.read(file, MemorySink(check), outcome, contents)
            except _TooLargeError:
                outcome.deferred += files[at:]
                return
            if part:
                if plain and can_be_example(part, plain):
                    examples[plain.signature] = part
                free -= sum(each.nbytes for each in part.columns.values())
                yield part
        if run:
            yield part_like(examples[run[0][1].signature], run)

    def read(
        self,
        file: SourceFile,
        sink: Sink,
        outcome: Outcome,
        contents: _Contents | None = None,
        scratch: Path | None = None,
    ) -> Part | None:
        """Read one file to its end, so that a fault in it reaches no other rows. None if it has one."""
        try:
            with Session(self.budget, scratch) as session:
                return self._read(file, Building(sink, "flat"), session, outcome, contents)
        except UnknownFormatError as error:
            if not file.is_named and file.path.suffix.lower() not in SUFFIXES:
                outcome.ignored.append(str(file.path))
                return None
            message = str(error)
        except (ObjectError, OSError) as error:
            message = f"{file.path}: {error}"
        except Error as error:
            message = str(error)
        except MemoryError:
            message = f"{file.path}: out of memory"
        except RecursionError:
            message = f"{file.path}: {NESTED_TOO_DEEPLY}"
        outcome.failed.append({"source": str(file.path), "error": message})
        return None

    def _read(
        self, file: SourceFile, how: Building, session: Session, outcome: Outcome, contents: _Contents | None
    ) -> Part:
        path, options = LocalPath(file.path), self.options
        with self._opened(path, session, contents) as (source, identity):
            # Each netCDF file may have its own scale and fill value, so the rows hold the unpacked values.
            root = unpacking(source.root(), session)
            # A file need not have all that is selected, and may have none of it.
            lacking = Search(path).unmatched(root, [each for each in options.select if each != "/"], "assume")
            select = tuple(each for each in options.select if each not in lacking)
            walk = Walk(path, dataclasses.replace(options, select=select))
            rows = FileRows(walk, how, session)
            variables, objects = rows.read(root, self.concat) if select or not lacking else ({}, {})
            static, aligned = {}, frozenset[Key]()
            if self.concat:
                joining = joining_of(rows.tree, source.format, session.unlimited_dimensions)
                static = static_digests(joining, rows.tree, variables)
                aligned = frozenset(joining.aligned & variables.keys())
            tree = Record({str(at): each for at, each in enumerate(variables.values())}, objects=objects)
            tree = resolved(with_identity(tree, how.sink, session))
            links = recorded_links(root, options, session)
        tables: dict[int, str] = {}
        for number, table in objects.items():
            name = _type_name(table)
            while name in tables.values():
                name += "~"
            tables[number] = name
        columns: dict[Key, Column] = dict(zip(variables, tree.fields.values()))
        columns |= {name: tree.objects[number] for number, name in tables.items()}
        counts = {key: len(each) for key, each in columns.items() if self.concat or isinstance(key, str)}
        provenance = Provenance(file.real_path, identity, tuple(sorted(session.inputs)))
        outcome.warnings += [*walk.warnings, *session.diagnostics.notes]
        outcome.matched.update(select)
        outcome.links |= links
        outcome.left_out += session.diagnostics.omissions
        if options.select or options.exclude:
            passed_over = sorted(walk.passed_over) if select or not lacking else root.names
            outcome.left_out += [
                f"{file.name}: {each}: it is excluded or not selected" for each in passed_over
            ]
        if source.format != "jld2":
            lines = unread(path, source.format, options.format_options)
            outcome.left_out += [f"{file.name}: {each}" for each in lines]
        outcome.limits.update(
            file.limits, (access_to(each.path) for each in provenance.inputs if each.version)
        )
        record = FileRecord(file.name, provenance, counts, walk.skipped, static, aligned)
        return Part([record], columns, self.concat, tables, file.number << ID_BITS)

    @contextmanager
    def _opened(
        self, path: LocalPath, session: Session, contents: _Contents | None
    ) -> Iterator[tuple[Source, Identity]]:
        if (
            contents is None
            or not contents.data.startswith(JLD2_SIGNATURES)
            or self.options.format_options.given
        ):
            identity = identify_source_before_reading(path)
            with opened(path, session, self.options, identity, check_store=True) as found:
                yield found
            return
        # A JLD2 file leads to no other file, so its bytes are all that is needed.
        session.expansion.add_source(len(contents.data))
        source = Jld2Source(FileInMemory(path, contents.data), contents.data[:1024], session)
        yield with_transposing(source, self.options, path, session), contents.identity


def _fetch(path: Path) -> _Contents | None:
    """A small file's bytes, with one `open`. None leaves it to the usual way, which reports any fault."""
    try:
        file = File(path)
        try:
            identity = Identity.of(os.fstat(file.descriptor))
            if identity.size != file.size or file.size > GROUP_BYTES:
                return None
            settle({"": identity.ctime_ns}, path)
            data = file.read(0, file.size)
            is_unchanged = Identity.of(os.fstat(file.descriptor)) == identity
        finally:
            file.close()
    except (Error, OSError):
        return None
    return _Contents(identity, data) if is_unchanged else None


def _type_name(table: Column) -> str:
    """The name under which the objects of one type are joined across files."""
    source_type = table.source_type
    return f"{source_type.module}.{source_type}" if isinstance(source_type, SourceType) else source_type
