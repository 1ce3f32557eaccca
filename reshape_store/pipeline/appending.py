"""Append a source's rows to a store, and the walk that finds them."""

import dataclasses
import filecmp
import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from reshape_store.build.builders import Building
from reshape_store.columns import summary
from reshape_store.columns.column import Column, Node
from reshape_store.columns.numbering import name_order
from reshape_store.columns.packing import MASKING_ATTRIBUTES, SCALING_ATTRIBUTES
from reshape_store.columns.records import RESERVED, Keyed, Link, Names, Record, member_at
from reshape_store.columns.references import has_references
from reshape_store.errors import Error, ObjectError, os_errors
from reshape_store.external.spill_sink import SpillSink
from reshape_store.io.folders import access_to_source
from reshape_store.io.identity import Identity, Match, identify, match
from reshape_store.io.location import Location
from reshape_store.io.publish import locked
from reshape_store.kernels.ranges import Ranges
from reshape_store.pipeline.committing import NextVersion, last_version
from reshape_store.pipeline.comparison import Comparison, MismatchError
from reshape_store.pipeline.convert import Progress
from reshape_store.pipeline.freshness import Relation, relation_of
from reshape_store.pipeline.growth import Growth
from reshape_store.pipeline.identity import identify_source_before_reading, is_store_source
from reshape_store.pipeline.joining import differing_error, joining_along, joining_of, unaligned_error
from reshape_store.pipeline.opening import opened
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.recorded_links import recorded_links
from reshape_store.pipeline.selection import OptionalPattern
from reshape_store.pipeline.variable_growth import first_different
from reshape_store.pipeline.walk import Walk, built
from reshape_store.pipeline.writing import check_destination
from reshape_store.sources.base import Group
from reshape_store.sources.graph.reading import NotATreeError
from reshape_store.sources.session import Session
from reshape_store.sources.stored_rows import RowReader
from reshape_store.spelling import option_name
from reshape_store.store.manifest import Json, Manifest
from reshape_store.store.provenance import Provenance, parse_provenance, source_facts


class AppendingWalk(Walk):
    """Groups members as the growing tree does, however few they are."""

    def __init__(self, file: Location, options: Options, growth: Growth, *, from_values: bool) -> None:
        """`from_values` is for a batch of a writer, whose names are variables and recur in the next batch."""
        super().__init__(file, options, can_skip=False, links_only_cycles=from_values)
        self._growth = growth
        self._from_values = from_values

    def append(
        self, root: Group, session: Session, select: Callable[[Record | Keyed], Record | Keyed] | None = None
    ) -> None:
        """Append a source's variables as they are read. Only a graph is read first, to number its objects.

        `select` gives the part of the source's tree that is to be appended.
        """
        how = Building(SpillSink(session), "flat")
        reader, tables = RowReader(session, False, self._growth.objects.moved), {}

        def visit(path: Names, entry: Column | Keyed) -> Node:
            if not session.reading.has_census:
                if self.pooling.attempts and self._growth.has_references(path):
                    session.reading.suspect("the store has its objects in tables")
                return entry
            if has_references(node := built(entry, how)):
                self._growth.graphs.add(path)
            if isinstance(node, Keyed):
                if has_references(node.key_column):
                    raise ObjectError("its keys are objects of a graph, which cannot be appended")
                return node.evolve(rows=None if node.rows is None else reader.variable(node.rows))
            assert isinstance(node, Column)
            if path[0] == RESERVED:
                tables[int(path[1])] = node, reader.stream(node, Ranges.span(0, len(node)))
            return node if node.source_shape == () else reader.variable(node)

        tree = self.tree(root, visit, require_matches=False)
        with self.reporting(()):
            tree = select(tree) if select else tree
            self._growth.objects.add(tables)
        self._growth.add(tree, self.reporting)

    @contextmanager
    def reporting(self, path: Names) -> Iterator[None]:
        with super().reporting(path):
            try:
                yield
            except NotATreeError as error:
                if self.pooling.attempts:
                    raise
                cause = f"it is a graph, since {error.cause}, and the store has no such rows for it"
                raise ObjectError(cause, hint="leave it out") from error

    def _fewest_to_key(self, group: Group, path: Names) -> int:
        if self._growth.unkeyed_names(path) is not None:
            return 1
        is_unkeyed = self._from_values or self._growth.has(path)
        return len(group.names) + 1 if is_unkeyed else super()._fewest_to_key(group, path)

    def _members_to_key(
        self, group: Group, path: Names, names: list[str], signatures: Sequence[Hashable]
    ) -> list[int]:
        if (unkeyed := self._growth.unkeyed_names(path)) is None:
            return super()._members_to_key(group, path, names, signatures)
        rows = [at for at, name in enumerate(names) if name not in unkeyed and signatures[at] is not None]
        return rows if group.ordered else sorted(rows, key=lambda at: name_order(names[at]))


def append_source(
    source: Location, store: Path, given: Options, session: Session, progress: Progress | None
) -> dict[str, Any]:
    """Add a source's rows and members to an existing store in one commit, and return the summary."""
    check_destination(source, store, overwrite=True)
    with locked(store) as lock:
        if (base := last_version(store)) is None:
            raise Error("no such store", file=store)
        recorded, identity = Options.from_json(base.root["options"]), identify_source_before_reading(source)
        options, record = _reading_options(recorded, given, store), _record_of(source, identity)
        notes = _refuse_repeat(source, record, base, store)

        def on_batch() -> None:
            if progress:
                progress(min(session.bytes_read, identity.size), identity.size)

        with closing(NextVersion(store, lock, base, recorded)) as version, os_errors(store, "write it"):
            session.scratch = version.sink.folder
            version.limits.update(access_to_source(source.local) if source.local else ())
            growth = Growth(version.stored, dataclasses.replace(version.how, on_batch=on_batch))
            walk = AppendingWalk(source, options, growth, from_values=False)
            with opened(source, session, options, identity, check_store=True) as (opened_source, _):
                record["format"] = opened_source.format
                select = functools.partial(_without_static, version.stored, opened_source.format, session)
                walk.append(root := opened_source.root(), session, select)
                version.links |= recorded_links(root, options, session)
            with walk.reporting(()):
                tree = growth.finish()
            written = version.commit(tree, {"appended": [*appended_files(base), record]})
    notes += [
        f"{source}: {'/'.join(path) or '/'}: its attributes differ from the store's, which are kept"
        for path in growth.other_attrs
    ]
    if growth.added:
        notes.append(f"{source}: added names that the store lacked, such as {'/'.join(growth.added[0])!r}")
    return {
        "format": record["format"],
        "source_bytes": identity.size,
        "bytes_read": session.bytes_read,
        **written.summary(store),
        "described": summary.described(tree),
        "skipped": written.contents.skipped,
        "warnings": [*walk.warnings, *session.diagnostics.notes, *notes],
    }


def _without_static(
    stored: Record | Keyed, source_format: str, session: Session, tree: Record | Keyed
) -> Record | Keyed:
    """A source's tree without the static variables that the store has. Raises if the two do not fit."""
    joining = joining_of(tree, source_format, session.unlimited_dimensions)
    ours = joining_along(stored, source_format, joining.dimensions).aligned
    if ours and (unmatched := ours ^ joining.aligned):
        raise unaligned_error(min(unmatched))

    def pruned(node: Record, path: Names) -> Record:
        fields: dict[str, Node] = {}
        for name, member in node.fields.items():
            below = (*path, name)
            if below not in joining.static or (known := member_at(stored, below)) is None:
                fields[name] = pruned(member, below) if isinstance(member, Record) else member
            elif not _is_same_variable(member, known, session):
                raise differing_error(below, "the store")
        return node.evolve(fields=fields)

    return pruned(tree, ()) if joining.static and isinstance(tree, Record) else tree


def _is_same_variable(entry: Node, stored: Node, session: Session) -> bool:
    if not isinstance(entry, Column | Keyed):
        return isinstance(entry, Link) and isinstance(stored, Link) and entry.path == stored.path
    # The same numbers are other values if only one of the two is packed.
    attrs = dict.fromkeys(SCALING_ATTRIBUTES + MASKING_ATTRIBUTES) | dict(entry.attrs)
    try:
        Comparison(Record({}), session, lambda: None).compare(entry, stored)
    except MismatchError:
        return False
    return not first_different(stored.attrs, attrs)


def appended_files(manifest: Manifest) -> list[Json]:
    """The records of the files whose rows a store holds."""
    return [*filter(None, [manifest.root["source"]]), *manifest.root.get("appended", ())]


def require_same_storage(recorded: Options, given: Options, store: Path) -> None:
    """Raise if the user asks for a layout or a compression that the store was not made with."""
    for name in ("layout", "fill", "compress"):
        ours, theirs, default = (repr(getattr(each, name)) for each in (recorded, given, Options()))
        if theirs not in (ours, default):
            raise Error(
                f"it was made with {option_name(name)} {ours}, which appending cannot change",
                file=store,
                hint="leave that option out",
            )


def _reading_options(recorded: Options, given: Options, store: Path) -> Options:
    """The options to read a source with: those of the store's first source, unless the user gives others."""
    require_same_storage(recorded, given, store)
    return dataclasses.replace(
        recorded,
        select=given.select or recorded.select,
        exclude=(*map(OptionalPattern, recorded.exclude), *given.exclude),
        transpose=given.transpose or recorded.transpose,
        skip_unreadable=False,
        format_options=given.format_options if given.format_options.given else recorded.format_options,
    )


def _record_of(source: Location, identity: Identity) -> Json:
    record: Json = source_facts(source, "", Provenance.of(source, identity, ()))["source"]
    # A simulation may write each night's steps to one path, in files of one size.
    if source.local and source.local.is_file() and not is_store_source(source):
        with os_errors(source, "read it"), source.local.open("rb") as file:
            record["sha256"] = hashlib.file_digest(file, "sha256").hexdigest()
    return record


def _is_copy_of(earlier: Json, source: Location) -> bool:
    """Whether a source has the bytes of a recorded file, if that is still in place and unchanged."""
    recorded = parse_provenance({"source": earlier})
    if not (source.local and recorded.path.startswith("/")):
        return False
    try:
        is_unchanged = match(recorded.identity, identify(Path(recorded.path))) is not Match.CHANGED
        return is_unchanged and filecmp.cmp(recorded.path, source.local, shallow=False)
    except (Error, OSError):
        return False


def _refuse_repeat(source: Location, record: Json, base: Manifest, store: Path) -> list[str]:
    """Raise if the store has this source's rows. Returns a warning if it has an earlier file of that path."""

    def has_same(earlier: Json, *keys: str) -> bool:
        return all(key in record and earlier.get(key) == record[key] for key in keys)

    earlier = appended_files(base)
    same = [
        each
        for each in earlier
        if has_same(each, "sha256")
        or (
            "sha256" not in each.keys() & record.keys()
            and has_same(each, "size", "mtime_ns")
            and (has_same(each, "real_path") or (has_same(each, "inode") and source.local))
        )
        or ("sha256" not in each and has_same(each, "size") and _is_copy_of(each, source))
    ]
    if same or relation_of(source, base) is Relation.SAME:
        raise Error(f"it holds the rows of {source} already, from {(same or earlier)[0]['path']}", file=store)
    if any(has_same(each, "real_path") for each in earlier):
        return [f"{source}: an earlier file of this path is in the store too; all rows of both are kept"]
    return []
