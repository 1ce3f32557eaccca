"""Compare a source's batches with a store, value by value, with no help from the builder or the writer."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from reshape_store.columns import summary
from reshape_store.columns.arrays import BLOCK, Array, as_bytes, pick, pick_bounds
from reshape_store.columns.choices import Absence, Categorical, Nullable, Union, absent
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text, unstacked
from reshape_store.columns.records import Keyed, Record, Table
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import Mixed, Stream, take_apart
from reshape_store.errors import Error, ObjectError
from reshape_store.io.identity import Identity
from reshape_store.io.location import Location
from reshape_store.kernels.ranges import Ranges
from reshape_store.pipeline.omissions import unread
from reshape_store.pipeline.opening import opened
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.selection import OptionalPattern
from reshape_store.pipeline.walk import Names, Walk
from reshape_store.sources.session import Session
from reshape_store.store.manifest import Manifest
from reshape_store.store.provenance import Provenance
from reshape_store.store.reader import open_store
from reshape_store.store.values import decode, encode


class MismatchError(ObjectError):
    def __init__(self, what: str) -> None:
        super().__init__(f"the store differs from the source in {what}")


class Comparison:
    def __init__(self, store: Record | Keyed, on_batch: Callable[[], None]) -> None:
        self._store = store
        self._on_batch = on_batch

    def visit(self, path: Names, entry: Column | Keyed) -> Node:
        stored: Any = self._store
        for name in path:
            stored = getattr(stored.rest if isinstance(stored, Keyed) else stored, "fields", {}).get(name)
        _require(isinstance(stored, Keyed if isinstance(entry, Keyed) else Column), "what it is")
        if isinstance(entry, Column):
            self._variable(entry, stored)
            return entry
        _require(entry.role == stored.role and (entry.rows is None) == (stored.rows is None), "what it is")
        self._variable(entry.key_column, stored.key_column)
        if entry.rows is not None:
            self._variable(entry.rows, stored.rows)
        return entry

    def _variable(self, column: Column, stored: Column) -> None:
        shape = column.source_shape
        if shape and stored.source_shape is None and isinstance(stored, Dense):
            _require(stored.shape[: len(shape)] == shape, "its shape")
            stored = stored.evolve(block=stored.block.reshape((len(column), *stored.shape[len(shape) :])))
        else:
            _require(shape == stored.source_shape, "its shape")
        _require(len(column) == len(stored), "its number of rows")
        self._rows(column, stored, Ranges.span(0, len(stored)))

    def _rows(self, batch: Column, stored: Column, rows: Ranges) -> None:
        """Compare a batch with as many rows of a stored column."""
        if not len(batch):
            return
        if isinstance(batch, Stream):
            done = 0
            for part in batch.read(0, len(batch)):
                self._rows(part, stored, rows.cut(done, done + len(part))[1])
                done += len(part)
                self._on_batch()
        elif isinstance(batch, Mixed | Nullable | Union):
            mask, parts = take_apart(batch)
            if mask is not None:
                _require(
                    isinstance(stored, Nullable) and _equal(mask, pick(stored.mask, rows)), "what is absent"
                )
            indices = rows.indices()
            for own, part in parts:
                self._rows(part, stored, Ranges.each(indices[own]).joined())
        elif isinstance(stored, Nullable):
            _require(not pick(stored.mask, rows).any(), "what is absent")
            self._rows(batch, stored.slots, rows)
        elif isinstance(stored, Union):
            tags = pick(stored.tags, rows)
            _require((tags == tags[0]).all() and 0 <= tags[0] < len(stored.variants), "a row's type")
            self._rows(batch, stored.variants[tags[0]], Ranges.each(pick(stored.index, rows)).joined())
        else:
            self._plain(batch, stored, rows)

    def _plain(self, batch: Column, stored: Column, rows: Ranges) -> None:
        match batch, stored:
            case Dense(), Dense():
                _require((batch.shape[1:], batch.meaning) == (stored.shape[1:], stored.meaning), "its shape")
                _numbers(batch.block, stored.block, rows)
            case Text(), Text() if batch.kind == stored.kind:
                self._ragged(batch, stored, rows)
            case Ragged(), Ragged() | Padded() | Dense() if Text not in (type(batch), type(stored)):
                self._ragged(batch, stored, rows)
            case Table(role="group"), Table(role="group") if batch.fields.keys() <= stored.fields.keys():
                lacking = absent(len(batch), Absence.NO_MEMBER)
                for name, field in stored.fields.items():
                    self._rows(batch.fields.get(name, lacking), field, rows)
            case Table(), Table() if batch.signature == stored.signature:
                for name, field in batch.fields.items():
                    self._rows(field, stored.fields[name], rows)
            case Categorical(), Categorical() if batch.ordered == stored.ordered:
                _numbers(batch.codes, stored.codes, rows)
                self._variable(batch.categories, stored.categories)
            case Sparse(), Sparse() if batch.shape[-1] <= stored.shape[-1]:
                for own, theirs in ((batch.indices, stored.indices), (batch.data, stored.data)):
                    self._ragged(Ragged(batch.indptr, own), Ragged(stored.indptr, theirs), rows)
            case _:
                raise MismatchError("a row's type")

    def _ragged(self, batch: Ragged, stored: Column, rows: Ranges) -> None:
        if isinstance(stored, Dense):
            _require(bool(stored.stacked), "a row's type")
            stored = unstacked(stored)
        elif isinstance(stored, Padded):
            stored = stored.as_ragged()
        assert isinstance(stored, Ragged)
        _require(batch.role == stored.role, "a row's type")
        lengths, entries = pick_bounds(stored.offsets, rows)
        shapes, items = lengths[:, None] if stored.shapes is None else pick(stored.shapes, rows), stored.items
        wanted = batch.lengths[:, None] if batch.shapes is None else np.asarray(batch.shapes)
        # Dimensions that all rows share have moved to the values.
        if (moved := wanted.shape[1] - shapes.shape[1]) > 0 and isinstance(items, Dense):
            shared = items.shape[1 : 1 + moved]
            shapes = np.column_stack([shapes, np.tile(shared, (len(shapes), 1))])
            block = items.block.reshape((len(items) * math.prod(shared), *items.shape[1 + moved :]))
            items, entries = items.evolve(block=block), entries.scaled(math.prod(shared))
        _require(np.array_equal(wanted, shapes) and entries.total == len(batch.items), "a row's length")
        self._rows(batch.items, items, entries)


def compare_with_source(
    manifest: Manifest, path: Location, on_share: Callable[[float], None], identity: Identity | None = None
) -> tuple[dict[str, Any], Provenance]:
    """Raise unless the store's values equal the source's, read with the options that the store records.

    Returns what the store lacks, since the source may be about to be deleted, and the source's record.
    `on_share` is told the fraction of the source that has been read.
    """
    store, session, skipped = open_store(manifest), Session(), decode(manifest.root["skipped"])
    recorded = Options.from_json(manifest.root["options"])
    exclude = tuple(map(OptionalPattern, recorded.exclude))
    options = dataclasses.replace(recorded, exclude=exclude, skip_unreadable=False)
    causes = {each["path"]: each["cause"] for each in skipped}
    walk = Walk(path, options, causes, can_skip=False)
    session.expansion.starts += len(skipped)
    with opened(path, session, options, identity) as (source, found):
        comparison = Comparison(store, lambda: on_share(min(1, session.bytes_read / found.size)))
        tree = walk.tree(source.root(), comparison.visit)
        omitted = [*session.diagnostics.omissions, *unread(path, source.format, options.format_options)]
    try:
        compare_structure(tree, store)
    except MismatchError as error:
        raise Error(error.cause, file=path) from None
    described = summary.described(store)
    left_out = [
        *(
            f"{each}: {causes.get(each, 'it is excluded or not selected')}"
            for each in sorted(walk.passed_over)
        ),
        *(f"{each or '/'}: some or all of it is kept only as a description" for each in described),
        *omitted,
    ]
    chosen = {"select": list(recorded.select), "exclude": list(recorded.exclude)}
    report = chosen | {"skipped": skipped, "described": described, "left_out": left_out}
    return report, Provenance.of(path, found, session.inputs)


def compare_structure(tree: Node, stored: Node, path: Names = ()) -> None:
    """Compare names, their order and attributes. `tree` is the result of a walk with `Comparison.visit`."""
    where = "/".join(path) or "the root"
    _require(encode(dict(tree.attrs)) == encode(dict(stored.attrs)), f"the attributes of {where}")
    if isinstance(tree, Keyed) and isinstance(stored, Keyed):
        ours, theirs = (encode(dict(getattr(each.rows, "attrs", {}))) for each in (tree, stored))
        _require(ours == theirs, f"the attributes of the members of {where}")
        compare_structure(tree.rest or Record({}), stored.rest or Record({}), path)
    elif isinstance(tree, Record) or (isinstance(tree, Table) and tree.role == "frame"):
        if not isinstance(stored, type(tree)) or (tree.role, *tree.fields) != (stored.role, *stored.fields):
            raise MismatchError(f"the members of {where}")
        for name, child in tree.fields.items():
            compare_structure(child, stored.fields[name], (*path, name))


def _numbers(values: Array, stored: Array, rows: Ranges) -> None:
    _require(values.dtype == stored.dtype, "its type of number")
    width = math.prod(values.shape[1:])
    flat, theirs, indices = values.reshape((values.size,)), stored.reshape((stored.size,)), rows.scaled(width)
    step = BLOCK // values.dtype.itemsize
    for start in range(0, values.size, step):
        own = indices.cut(start, min(start + step, values.size))[1]
        ours, found = flat[start : start + step], pick(theirs, own)
        if not _equal(ours, found):
            at = int(np.argmax(as_bytes(ours) != as_bytes(found))) // values.dtype.itemsize
            raise MismatchError(f"value {int(own.indices()[at]):,}, which is {found[at]} and not {ours[at]}")


def _equal(ours: Any, theirs: Any) -> bool:
    """Whether they are equal to the bit, so that NaNs and the two zeros are told apart."""
    if ours.dtype == bool:
        # Any byte but 0 is true, and is stored as 1.
        return np.array_equal(as_bytes(ours) != 0, as_bytes(theirs) != 0)
    return np.array_equal(as_bytes(ours), as_bytes(theirs))


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise MismatchError(what)
