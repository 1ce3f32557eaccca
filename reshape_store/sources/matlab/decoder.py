"""Decode the matrices of a MAT file of v5 to v7 a column at a time, into the columns that v7.3 gives."""

from functools import cached_property

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Table
from reshape_store.columns.streams import MixedPart, flagged, mixed, stepwise
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.batching import Trail
from reshape_store.sources.following import OBJECT_COST, TooLargeError, pooled, referenced
from reshape_store.sources.graph.protocol import ObjectType
from reshape_store.sources.h5.block import rows_by_key
from reshape_store.sources.matlab.arrays import Arrays
from reshape_store.sources.matlab.classes import CLASSES, decode_objects, with_objects
from reshape_store.sources.matlab.elements import Elements, Matrices
from reshape_store.sources.matlab.properties import left_out
from reshape_store.sources.matlab.subsystem import NO_SUBSYSTEM, Subsystem, is_enumeration
from reshape_store.sources.matlab.values import as_scalar, as_variable, lists, loaded_integers, without_data
from reshape_store.sources.matlab.variables import Variables
from reshape_store.sources.reshaping import only_row
from reshape_store.sources.session import Session


def object_type(matrices: Matrices) -> ObjectType:
    if matrices.fields:
        return ObjectType(matrices.name, frozenset(matrices.fields), is_struct=True)
    return ObjectType(matrices.type_name)


class Decoder:
    def __init__(self, variables: Variables, session: Session) -> None:
        self.session = session
        self.elements = Elements(variables, session)
        self._variables = variables
        self._arrays = Arrays(self.elements, session)

    def open(self, address: int, trail: Trail) -> Entry:
        """A variable, or a field of a single struct, with its parts left unread."""
        addresses = np.array([address])
        self.session.spend(0, steps=1)
        if (reference := pooled(addresses, trail, self.session)) is not None:
            return reference
        (matrix,) = self._scan(addresses)
        if matrix.fields and matrix.counts[0] == 1:
            (members,), inside = self.elements.children(matrix), self._descend(matrix, trail)
            return Group(
                "struct",
                matrix.fields,
                lambda at: self.open(int(members[at]), inside),
                source_type=matrix.name,
            )
        if matrix.form == "opaque":
            value = as_variable(self._opaque(matrix, trail.deferred(), is_variable=True))
        elif matrix.form == "numbers":
            value = as_scalar(only_row(self._rows(matrix, trail)))
        else:
            value = as_variable(self._rows(matrix, trail.deferred()))
        # A reader of any other range would have to inflate or step through all that comes before it.
        is_splittable = matrix.form == "numbers" and not self._variables.is_compressed
        return value if is_splittable or not isinstance(value, Column) else flagged(value, splittable=False)

    def members(self, addresses: Indices, trail: Trail) -> Column:
        """One row for each of the matrices at these addresses."""
        return referenced(addresses, trail, self.session, self._targets)

    def _targets(self, addresses: Indices, trail: Trail) -> list[MixedPart]:
        sizes = self.elements.sizes(addresses)
        if len(addresses) > 1 and sizes.sum() > self.session.budget.max_batch:
            raise TooLargeError(sizes)
        return [(each.rows, self._rows(each, trail[each.rows])) for each in self._scan(addresses)]

    def _scan(self, addresses: Indices) -> list[Matrices]:
        found = self.elements.scan(addresses)
        overhead = sum(int((each.starts - each.addresses).sum()) + 8 * len(each) for each in found)
        self.session.diagnostics.count_objects(len(addresses), overhead)
        return found

    def _descend(self, matrices: Matrices, trail: Trail) -> Trail:
        return trail.descend(matrices.addresses, object_type(matrices) if matrices.fields else None)

    def _rows(self, matrices: Matrices, trail: Trail) -> Column:
        match matrices.form:
            case "numbers" | "void":
                parts = [
                    (own, with_objects(rows, trail[own], lambda: self._subsystem))
                    for own, rows in self._arrays.numbers(matrices)
                ]
                return mixed(len(matrices), parts)
            case "char":
                return self._arrays.chars(matrices)
            case "sparse":
                return self._arrays.sparse(matrices)
            case "opaque":
                return self._opaque(matrices, trail)
        if is_enumeration(matrices.fields, trail):
            return left_out("enumeration", len(matrices), self.session, self._variables.path)
        counts = matrices.counts
        groups = rows_by_key(counts == 0, (counts == 1) & (matrices.form == "struct"))
        return mixed(len(matrices), [(own, self._containers(matrices[own], trail[own])) for own in groups])

    def _containers(self, matrices: Matrices, trail: Trail) -> Column:
        """Cells or structs that are all empty, all single structs, or all neither."""
        if not matrices.counts[0] or not matrices.width:
            return without_data(matrices.dims, matrices.name, matrices.fields, self.session)
        inside = self._descend(matrices, trail)
        if matrices.fields and matrices.counts[0] == 1:
            return self._items(matrices, inside)
        return lists(matrices.dims, matrices.name, lambda own: self._items(matrices[own], inside[own]))

    def _items(self, matrices: Matrices, trail: Trail) -> Column:
        """The elements of cell or struct arrays, end to end. Those of one large array become a stream."""

        def column(children: Indices, trail: Trail) -> Column:
            columns = [self.members(each.copy(), trail) for each in children.T]
            if not matrices.fields:
                return columns[0]
            return Table(dict(zip(matrices.fields, columns)), len(children), source_type=matrices.name)

        count, width, end = int(matrices.counts[0]), matrices.width, int(matrices.stops[0])
        cost = end - int(matrices.starts[0]) + OBJECT_COST * int(self.elements.child_counts(matrices)[0])
        step = max(1, count * self.session.budget.batch // cost)
        if len(matrices) > 1 or count <= step:
            return column(self.elements.children(matrices), trail.repeat(matrices.counts))
        # Nothing points to an element, so the address of every step-th one is noted as it is passed.
        marks = {0: int(matrices.starts[0])}

        def batch(start: int, stop: int) -> Column:
            found = []
            for block in range(min(start // step, len(marks) - 1), -(-stop // step)):
                first = block * step
                children = self.elements.walk(marks[block], end, width * min(step, count - first))
                marks[block + 1] = int(children[-1])
                found.append(children[:-1].reshape(-1, width)[max(0, start - first) : stop - first].copy())
            children = np.concatenate([np.empty((0, width), np.int64), *found])
            return column(children, trail.repeat(len(children)).for_new_batch(self.session))

        return stepwise(count, step, batch)

    def _opaque(self, matrices: Matrices, trail: Trail, *, is_variable: bool = False) -> Column:
        """Decode function handles and objects of classes. Each object holds one matrix, its handle."""
        if matrices.name not in CLASSES:
            return left_out(matrices.name, len(matrices), self.session, self._variables.path)
        parts: list[MixedPart] = []
        for handles in self._contents(matrices, "uint32"):
            self.session.require(16 * int(handles.counts.sum()), "its handles")
            for own, rows in self._arrays.numbers(handles):
                loaded, at = Ragged(rows.offsets, Dense(loaded_integers(rows.items))), handles.rows[own]
                parts.append(
                    (at, decode_objects(self._subsystem, loaded, trail[at], is_variable=is_variable))
                )
        return mixed(len(matrices), parts)

    def _contents(self, opaque: Matrices, name: str) -> list[Matrices]:
        """The matrix in each opaque one, which must be of this class."""
        self.elements.tags(opaque.starts, opaque.stops)
        found = self.elements.scan(opaque.starts)
        if any(each.name != name or each.form not in ("numbers", "cell") for each in found):
            raise UnreadableError(NO_SUBSYSTEM)
        return found

    @cached_property
    def _subsystem(self) -> Subsystem:
        """The subsystem is an array of bytes, which are a short header and then a struct."""
        if self._variables.subsystem:
            (array,) = self.elements.scan(np.array([self._variables.subsystem]))
            data = self.elements.tags(array.starts, array.stops).data
            (struct,) = self.elements.scan(
                self.elements.walk(int(data.starts[0]) + 8, int(data.stops[0]), 1)[:1]
            )
            if "MCOS" in struct.fields and struct.counts[0] == 1:
                (wrapper,) = self.elements.scan(
                    self.elements.children(struct)[:, struct.fields.index("MCOS")]
                )
                cells = self.elements.children(self._contents(wrapper, "cell")[0])[:, 0]
                return Subsystem(cells, self.members, self.session, self._variables.path)
        raise UnreadableError(NO_SUBSYSTEM)
