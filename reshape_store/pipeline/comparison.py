"""Compare a source's batches with a store in values, types and identity, with no help from the builder."""

import functools
import math
from collections.abc import Callable
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reshape_store.build.filling import computed
from reshape_store.columns.arrays import BLOCK, Array, as_bytes, pick, pick_bounds
from reshape_store.columns.choices import Absence, Categorical, Nullable, Union, absent
from reshape_store.columns.column import NO_ID, Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text, unstacked
from reshape_store.columns.records import RESERVED, Keyed, Link, Names, Record, Table, member_at
from reshape_store.columns.references import Reference
from reshape_store.columns.source_type import SourceType, holding
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import Mixed, Stream, take_apart
from reshape_store.errors import ObjectError
from reshape_store.external.repeats import repeats
from reshape_store.external.spill import Spill
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.session import Session
from reshape_store.store.values import encode


class MismatchError(ObjectError):
    def __init__(self, what: str) -> None:
        super().__init__(f"the store differs from the source in {what}")


class TypeCheck(NamedTuple):
    """The type of a stored node, and the source's types that it stands for, outermost first.

    There are several where a node is a variable as well as its rows, or rows as well as their stacked items.
    """

    stored: str
    source: tuple[str, ...] = ()

    def holding(self, inner: str) -> "TypeCheck":
        return TypeCheck(self.stored, (*self.source, inner))


class Comparison:
    """Give `visit` to a walk over the source, and then its result to `finish`."""

    def __init__(self, store: Record | Keyed, session: Session, on_batch: Callable[[], None]) -> None:
        self._store = store
        self._session = session
        self._on_batch = on_batch
        # The source's ids and the store's numbers for the same rows, and the range that each visit added.
        self._spills = Spill(session, BLOCK), Spill(session, BLOCK)
        self._id_count = 0
        self._visits: dict[Names, tuple[int, int]] = {}
        # The ranges of the spills that count. A variable that was begun again has left others.
        self._final: list[tuple[int, int]] = []

    def visit(self, path: Names, entry: Column | Keyed) -> Node:
        start, stored = self._id_count, member_at(self._store, path)
        if stored is None and len(path) == 2 and path[0] == RESERVED and path[1].isdecimal():
            stored = self._store.objects.get(int(path[1]))
        try:
            self.compare(entry, stored)
        except MismatchError as error:
            if self._store.objects:
                # The store may have references where the source has none until a census is taken.
                self._session.reading.suspect(error.cause)
            raise
        self._visits[path] = start, self._id_count
        return entry

    def finish(self, tree: Record | Keyed) -> list[str]:
        """Compare names, attributes, links and identity. Returns what the store's format cannot hold."""
        self._structure(tree, self._store, ())
        require(tree.objects.keys() == self._store.objects.keys(), "its object tables")
        for number, table in tree.objects.items():
            self._structure(table, self._store.objects[number], (RESERVED, str(number)))
        self._compare_identity()
        return []

    def _compare_identity(self) -> None:
        """Check that the same rows and nodes are one object in the source and in the store."""
        for ours, theirs in zip_longest(*(repeats(self._ids(side), self._session) for side in (0, 1))):
            require(ours and theirs and np.array_equal(ours, theirs), "which values are one object")

    def _structure(self, tree: Node, stored: Node, path: Names) -> None:
        where = "/".join(path) or "the root"
        if isinstance(tree, Link) or isinstance(stored, Link):
            require(getattr(tree, "path", None) == getattr(stored, "path", None), f"the link {where}")
            return
        require(encode(dict(tree.attrs)) == encode(dict(stored.attrs)), f"the attributes of {where}")
        start = self._id_count
        self._note_ids(*(None if each.object_id is None else [each.object_id] for each in (tree, stored)))
        self._final += [(start, self._id_count), self._visits.pop(path, (0, 0))]
        if isinstance(tree, Keyed) and isinstance(stored, Keyed):
            ours, theirs = (encode(dict(getattr(each.rows, "attrs", {}))) for each in (tree, stored))
            require(ours == theirs, f"the attributes of the members of {where}")
            self._check_type(TypeCheck(stored.source_type, (tree.source_type,)))
            self._structure(tree.rest or Record({}), stored.rest or Record({}), path)
        elif isinstance(tree, Record) or (isinstance(tree, Table) and tree.role == "frame"):
            if not isinstance(stored, type(tree)) or (tree.role, *tree.fields) != (
                stored.role,
                *stored.fields,
            ):
                raise MismatchError(f"the members of {where}")
            self._check_type(TypeCheck(stored.source_type, (tree.source_type,)))
            for name, child in tree.fields.items():
                self._structure(child, stored.fields[name], (*path, name))

    def _check_type(self, check: TypeCheck) -> None:
        expected = functools.reduce(lambda inner, outer: holding(outer, inner), reversed(check.source))
        is_whole = isinstance(check.stored, SourceType) or not isinstance(expected, SourceType)
        require(is_whole and check.stored == expected, f"a type: it has {check.stored!r} for {expected!r}")

    def _note_ids(self, ours: ArrayLike | None, theirs: ArrayLike | None) -> None:
        if ours is None and theirs is None:
            return
        count = np.size(theirs if ours is None else ours)  # type: ignore[arg-type]
        for spill, ids in zip(self._spills, (ours, theirs)):
            spill.append(np.full(count, NO_ID, np.int64) if ids is None else np.asarray(ids, np.int64))
        self._id_count += count

    def _ids(self, side: int) -> list[Array]:
        """The ids of the source's objects (side 0), or those of the same rows and nodes in the store (1)."""

        def read(first: int, start: int, stop: int) -> NDArray[Any]:
            return self._spills[side].read(8 * (first + start), stop - start, np.dtype(np.int64))

        return [computed(b - a, functools.partial(read, a), np.int64) for a, b in self._final if a < b]

    def compare(self, entry: Column | Keyed, stored: Any) -> None:
        """Compare the values and the types of one variable."""
        require(isinstance(stored, Keyed if isinstance(entry, Keyed) else Column), "what it is")
        if isinstance(entry, Column):
            self._variable(entry, stored)
            return
        require(entry.role == stored.role and (entry.rows is None) == (stored.rows is None), "what it is")
        self._variable(entry.key_column, stored.key_column)
        if entry.rows is not None:
            self._variable(entry.rows, stored.rows)

    def _variable(self, column: Column, stored: Column) -> None:
        shape = column.source_shape
        if shape and stored.source_shape is None and isinstance(stored, Dense):
            require(stored.shape[: len(shape)] == shape, "its shape")
            stored = stored.evolve(block=stored.block.reshape((len(column), *stored.shape[len(shape) :])))
        else:
            require(shape == stored.source_shape, "its shape")
        require(len(column) == len(stored), "its number of rows")
        check = TypeCheck(stored.source_type, (column.source_type,))
        if not len(column):
            self._check_declared_type(check)
        self._rows(column, stored, Ranges.span(0, len(stored)), check)

    def _check_declared_type(self, check: TypeCheck) -> None:
        """Check a container that has no elements to show their type."""
        outer = next(filter(None, check.source), "")
        if isinstance(outer, SourceType):
            self._check_type(TypeCheck(getattr(check.stored, "declared", check.stored), (outer.declared,)))

    def _rows(self, batch: Column, stored: Column, rows: Ranges, check: TypeCheck | None = None) -> None:
        """Compare a batch with as many rows of a stored column."""
        if not len(batch):
            return
        check = check or TypeCheck(stored.source_type)
        if isinstance(stored, Nullable | Union) and any(check.source):
            self._check_type(check)
        if isinstance(batch, Stream):
            done = 0
            for part in batch.read(0, len(batch)):
                self._rows(part, stored, rows.cut(done, done + len(part))[1], check)
                done += len(part)
                self._on_batch()
        elif isinstance(batch, Mixed | Nullable | Union):
            mask, parts = take_apart(batch)
            if mask is not None:
                require(
                    isinstance(stored, Nullable) and _equal(mask, pick(stored.mask, rows)), "what is absent"
                )
            indices = rows.indices()
            for own, part in parts:
                self._rows(part, stored, Ranges.each(indices[own]).joined(), check)
        elif isinstance(stored, Nullable):
            require(not pick(stored.mask, rows).any(), "what is absent")
            self._rows(batch, stored.slots, rows)
        elif isinstance(stored, Union):
            tags = pick(stored.tags, rows)
            require((tags == tags[0]).all() and 0 <= tags[0] < len(stored.variants), "a row's type")
            self._rows(batch, stored.variants[tags[0]], Ranges.each(pick(stored.index, rows)).joined())
        else:
            self._plain(batch, stored, rows, check)

    def _plain(self, batch: Column, stored: Column, rows: Ranges, check: TypeCheck) -> None:
        check = check.holding("" if isinstance(batch, Reference) else batch.source_type)
        if isinstance(batch, Ragged | Table) or (isinstance(batch, Dense) and batch.stacked):
            self._note_ids(
                batch.object_ids, None if stored.object_ids is None else pick(stored.object_ids, rows)
            )
        match batch, stored:
            case Reference(), Reference():
                codes = stored.gather(rows).as_batch().codes
                require(np.array_equal(batch.as_batch().codes, codes), "a reference")
            case Ragged(), Dense() if not isinstance(batch, Text):
                self._ragged(batch, stored, rows, check)
                return
            case Dense(), Dense():
                require((batch.shape[1:], batch.meaning) == (stored.shape[1:], stored.meaning), "its shape")
                _numbers(batch.block, stored.block, rows)
            case Text(), Text() if batch.kind == stored.kind:
                self._ragged(batch, stored, rows)
            case Ragged(), Ragged() | Padded() if Text not in (type(batch), type(stored)):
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
                # Every batch has the same categories, which must not count as sharing.
                apart = type(self)(self._store, self._session, self._on_batch)
                apart.compare(batch.categories, stored.categories)
            case Sparse(), Sparse() if batch.shape[-1] <= stored.shape[-1]:
                for own, theirs in ((batch.indices, stored.indices), (batch.data, stored.data)):
                    self._ragged(Ragged(batch.indptr, own), Ragged(stored.indptr, theirs), rows)
            case _:
                raise MismatchError("a row's type")
        self._check_type(check)

    def _ragged(self, batch: Ragged, stored: Column, rows: Ranges, stacked: TypeCheck | None = None) -> None:
        """Compare rows of varying length. `stacked` is the type check of a dense node, for its items."""
        if isinstance(stored, Dense):
            require(bool(stored.stacked), "a row's type")
            stored = unstacked(stored)
        elif isinstance(stored, Padded):
            stored = stored.as_ragged()
        assert isinstance(stored, Ragged)
        require(batch.role == stored.role, "a row's type")
        lengths, entries = pick_bounds(stored.offsets, rows)
        shapes, items = lengths[:, None] if stored.shapes is None else pick(stored.shapes, rows), stored.items
        wanted = batch.lengths[:, None] if batch.shapes is None else np.asarray(batch.shapes)
        # Dimensions that all rows share have moved to the values.
        if (moved := wanted.shape[1] - shapes.shape[1]) > 0 and isinstance(items, Dense):
            shared = items.shape[1 : 1 + moved]
            shapes = np.column_stack([shapes, np.tile(shared, (len(shapes), 1))])
            block = items.block.reshape((len(items) * math.prod(shared), *items.shape[1 + moved :]))
            items, entries = items.regrouped(block), entries.scaled(math.prod(shared))
        require(np.array_equal(wanted, shapes) and entries.total == len(batch.items), "a row's length")
        if stacked and not entries.total:
            self._check_declared_type(stacked)
        self._rows(batch.items, items, entries, stacked)


def _numbers(values: Array, stored: Array, rows: Ranges) -> None:
    require(values.dtype == stored.dtype, "its type of number")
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


def require(condition: Any, what: str) -> None:
    if not condition:
        raise MismatchError(what)
