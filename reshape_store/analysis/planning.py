"""Run a conversion's own walk and builders on samples, to learn what it would write and meet."""

import math
from dataclasses import dataclass, replace
from typing import Any

from reshape_store.analysis.sampling import SamplingSink, sampled_buffer
from reshape_store.build.builders import Building
from reshape_store.columns import summary
from reshape_store.columns.arrays import Array, Computed, LazyArray
from reshape_store.columns.choices import Nullable
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import RESERVED, Keyed, Names, Record
from reshape_store.columns.references import Reference
from reshape_store.columns.resolving import rebuilt
from reshape_store.columns.streams import Stream
from reshape_store.io.location import Location
from reshape_store.pipeline.opening import opened
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.pooling import Pooled
from reshape_store.pipeline.sharing import with_identity
from reshape_store.pipeline.walk import Walk, built
from reshape_store.sources.diagnostics import Slowdown
from reshape_store.sources.session import Session
from reshape_store.store.blocks import Joined, sizes_for, with_blocks
from reshape_store.store.geometry import Sizes, geometry_of
from reshape_store.store.writer import lay_out, require_few_nodes

# A file up to this size is read whole. Of a larger one, about this much is read of each variable.
_EXACT = 16 << 20
_SAMPLE = 4 << 20
# Python, NumPy and this package.
_INTERPRETER = 38_000_000


@dataclass(frozen=True)
class Variable:
    """What the sample of one variable showed, scaled to all of it."""

    path: Names
    node: Node
    rows: int | None
    is_flat: bool  # A stream of rows, not of an N-d array.
    objects: int
    overhead: int
    payload: int
    slowdowns: dict[str, Slowdown]
    is_estimate: bool
    memory: int
    scatter: int  # The widest span of the source over which rows lay out of order.
    is_object_table: bool

    @property
    def column(self) -> Node:
        """The rows themselves, without their keys or their mask."""
        inner = (
            (self.node.key_column if self.node.rows is None else self.node.rows)
            if isinstance(self.node, Keyed)
            else self.node
        )
        return inner.slots if isinstance(inner, Nullable) else inner


@dataclass(frozen=True)
class Plan:
    format: str
    source_bytes: int
    bytes_read: int
    tree: Record | Keyed
    variables: list[Variable]
    skipped: list[dict[str, str]]
    pooled: list[Pooled]
    flags: list[str]  # The format options, which any command on this source needs too.


class _Restarts:
    """Forgets the parts of a variable that were sampled before it turned out to need a census."""

    def __init__(
        self, variables: list[Variable], sink: SamplingSink, session: Session, real: Session
    ) -> None:
        self._variables = variables
        self._sink = sink
        self._session = session
        self._sampling, self._real = session.budget, replace(real.budget, threads=0)
        self._counts: dict[str, int] = {}

    def begin_variable(self, name: str) -> bool:
        self._counts[name] = len(self._variables)
        self._session.budget = self._sampling
        return False

    def restart_variable(self, name: str) -> None:
        del self._variables[self._counts[name] :]
        self._sink.take_tally()
        # A census reads all of the variable, for which the small reads of sampling would be slow.
        self._session.budget = self._real


def plan_of(path: Location, options: Options, real: Session, *, takes_census: bool = True) -> Plan:
    """Plan a conversion that would run with the budget of the session `real`.

    Without `takes_census`, the plan leaves out graphs, which cannot be planned from samples.
    """
    session = Session(real.budget.for_sampling(), planning=True)
    # Transposing changes no size, and even a sample of it would read the whole matrix.
    options = replace(options, transpose=())
    walk = Walk(path, options)
    variables: list[Variable] = []
    with opened(path, session, options) as (source, identity):
        if identity.size <= _EXACT:
            session.budget = replace(real.budget, threads=0)
        sink = SamplingSink(session, math.inf if identity.size <= _EXACT else _SAMPLE)

        def visit(names: Names, entry: Column | Keyed) -> Node:
            node = built(entry, Building(sink, options.layout, options.fill, read=sink.batches))
            objects, overhead, is_estimate = sink.take_tally()
            overhead = min(overhead, identity.size)  # A shared object is counted for each use.
            rows = entry.row_count
            if is_table := names[:1] == (RESERVED,) and session.reading.has_census:
                names = (f"({node.source_type})",)
            is_flat = isinstance(entry, Stream) and entry.source_shape is None
            payload = round(sum(map(_full_bytes, _leaves(node))))
            learned = session.diagnostics.take_variable()
            needed = max(learned.memory_needed, min(session.diagnostics.sort_memory, real.budget.work_memory))
            memory = _memory(real, payload, objects, overhead, learned.scatter, needed)
            variables.append(
                Variable(
                    names,
                    node,
                    rows,
                    is_flat,
                    objects,
                    overhead,
                    payload,
                    learned.slowdowns,
                    is_estimate,
                    memory,
                    learned.scatter,
                    is_table,
                )
            )
            return node

        restarts = _Restarts(variables, sink, session, real)
        tree = walk.tree(source.root(), visit, sink=sink, restarts=restarts, takes_census=takes_census)
        if sink.has_all_ids and takes_census:
            tree = with_identity(tree, sink, session)
    return Plan(
        source.format,
        identity.size,
        session.bytes_read,
        tree,
        variables,
        walk.skipped,
        walk.pooling.found,
        options.format_options.flags,
    )


def as_json(plan: Plan) -> dict[str, Any]:
    size, files = _output(plan.tree)
    return {
        "bytes": size,
        "files": files,
        "memory": max((each.memory for each in plan.variables), default=_INTERPRETER),
        "estimated": any(each.is_estimate for each in plan.variables),
        "variables": list(map(_variable_json, plan.variables)),
    }


def lengths(variable: Variable) -> dict[str, float] | None:
    """The spread of the rows' lengths, if they are arrays."""
    column = variable.column
    if isinstance(column, Dense) and column.stacked:
        size = math.prod(column.shape[column.block.ndim - sum(column.stacked) :])
        return {"shortest": size, "mean": size, "longest": size}
    offsets = (
        sampled_buffer(column.offsets if isinstance(column, Ragged) else column.extents)
        if isinstance(column, Ragged | Padded)
        else None
    )
    if offsets is None or offsets.length < 2 or (isinstance(column, Padded) and column.extents.ndim > 1):
        return None
    return {"shortest": offsets.min_step, "mean": round(offsets.mean_step, 1), "longest": offsets.max_step}


def innermost(variable: Variable) -> tuple[Node, float]:
    """The innermost elements of the variable's nested arrays, and about how many there are."""
    inner, count = variable.column, float(variable.rows or 0)
    while type(inner) is Ragged and (offsets := sampled_buffer(inner.offsets)):
        inner, count = inner.items, offsets.mean_step * (offsets.full_length - 1)
        inner = inner.slots if isinstance(inner, Nullable) else inner
    if isinstance(inner, Dense):
        count = _full_bytes(inner.block) / inner.dtype.itemsize
    return inner, count


def _variable_json(variable: Variable) -> dict[str, Any]:
    # The object tables are listed by themselves, so here references are only numbers.
    alone = rebuilt(
        Record({"": variable.node}),
        lambda _, node: Dense(node.codes) if isinstance(node, Reference) else node,
    )
    size, files = _output(alone)
    entry: dict[str, Any] = variable.node.describe(variable.path) | {"rows": variable.rows}
    if variable.is_flat and entry["shape"]:
        entry["shape"][0] = variable.rows  # The node has only the sampled ones.
        if "dense_bytes" in entry:
            entry["dense_bytes"] = entry["dense_bytes"] // max(1, len(variable.node)) * variable.rows  # type: ignore[arg-type]
    elif entry["shape"]:
        entry["rows"] = entry["shape"][0] if isinstance(variable.node, Dense) else variable.rows
    column, spread, padding = variable.column, lengths(variable), None
    if (
        type(column) is Ragged
        and isinstance(column.items, Dense)
        and not column.role
        and spread
        and spread["mean"]
    ):
        padding = round(_full_bytes(column.items.block) * (spread["longest"] / spread["mean"] - 1))
    facts = {"bytes": size, "files": files - 1, "memory": variable.memory, "padding_bytes": padding}
    return entry | facts | {"estimated": variable.is_estimate}


def _output(tree: Node) -> tuple[int, int]:
    """The bytes of data, and the files, of a store."""
    scales = _padded_scales(tree)

    def full_bytes(array: Array) -> float:
        if isinstance(array, LazyArray) and isinstance(array.reader, Joined):
            return sum(map(full_bytes, array.reader.parts))
        return array.nbytes * scales[id(array)] if id(array) in scales else _full_bytes(array)

    nodes = with_blocks(lay_out(tree), full_bytes)
    require_few_nodes(nodes)
    size, files = 0, len(nodes)
    for _, array in nodes.values():
        if array is not None:
            full = round(full_bytes(array))
            geometry = geometry_of((full,), 1, sizes_for(array, Sizes()))
            size += geometry.chunks_per_line * geometry.chunk_bytes if full else 0
            files += geometry.shard_count
    return size, files


def _padded_scales(tree: Node) -> dict[int, float]:
    """The factor from sampled to full size for each padded block, which follows its number of rows."""
    blocks = (each for each in summary.descendants(tree) if isinstance(each, Padded))
    return {id(each.padded.block): _full_bytes(each.extents) / max(1, each.extents.nbytes) for each in blocks}


def _leaves(node: Node) -> list[Array]:
    """The arrays of values, as they were read."""
    offsets = {id(each.offsets) for each in summary.descendants(node) if isinstance(each, Ragged)}
    arrays = (
        each for each in summary.descendants(node) if not isinstance(each, Node) and id(each) not in offsets
    )
    return [
        each.reader.origin if isinstance(each, LazyArray) and isinstance(each.reader, Computed) else each
        for each in arrays
    ]


def _full_bytes(array: Array) -> float:
    buffer = sampled_buffer(array)
    if buffer is None or not buffer.length:
        return array.nbytes
    if isinstance(array, LazyArray) and array.reader is buffer:
        return buffer.full_length * array.dtype.itemsize
    return array.nbytes * buffer.full_length / buffer.length


def _memory(real: Session, payload: int, objects: int, overhead: int, scatter: int, needed: int) -> int:
    """Estimate the peak: each decoder holds a read cache and a batch, and more wait for the writer."""
    size = payload + overhead
    decoders = min(real.budget.threads + 1, size / real.budget.batch)
    useful = payload / max(1, size)
    working = decoders * real.budget.batch * (2 + useful + (1 - useful) * 1.2 if objects > 1 else 1)
    waiting = min(payload, real.budget.write_queue * useful)
    return round(
        _INTERPRETER + working + waiting + max(needed, scatter if scatter <= real.budget.work_memory else 0)
    )
