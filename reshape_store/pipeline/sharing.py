"""Make the identity table of a built tree, from the ids that its source gave to rows and nodes."""

from collections import Counter

import numpy as np

from reshape_store.build.buffers import Sink
from reshape_store.build.filling import INT64
from reshape_store.columns.arrays import Array, rows_of
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.identity import IdentityTable, NodePath
from reshape_store.columns.resolving import Root, rebuilt
from reshape_store.external.repeats import repeats
from reshape_store.kernels.ranges import offsets_of
from reshape_store.sources.session import Session


def with_identity(tree: Root, sink: Sink, session: Session) -> Root:
    """Add the identity table, if any id occurs twice.

    An object's number is the index of its first entry, counting whole nodes first. So it does not depend on
    the ids themselves, which for Python values differ from run to run.
    """
    nodes, columns = _ids_in(tree)
    node_paths, column_paths = list(nodes), list(columns)
    arrays = [np.array(list(nodes.values()), np.int64), *columns.values()]
    starts = offsets_of(np.array([len(each) for each in arrays]))
    row_buffer, first_buffer, counts = sink.buffer(INT64), sink.buffer(INT64), Counter[int]()
    for positions, firsts in repeats(arrays, session):
        lengths = np.diff(np.searchsorted(positions, starts))
        counts.update({at: int(lengths[at]) for at in np.flatnonzero(lengths).tolist()})
        row_buffer.append(positions - np.repeat(starts[:-1], lengths))
        first_buffer.append(firsts)
    if not counts:
        return tree
    rows, entries, node_count = row_buffer.finish(), sink.buffer(INT64), counts.pop(0, 0)
    numbers: dict[NodePath, int] = {}
    for positions, firsts in repeats([first_buffer.finish()], session):
        pairs = np.column_stack([rows_of(rows, int(positions[0]), int(positions[-1]) + 1), firsts])
        of_nodes = max(0, node_count - int(positions[0]))
        numbers |= {node_paths[at]: number for at, number in pairs[:of_nodes].tolist()}
        entries.append(pairs[of_nodes:].reshape(-1))
    by_column = {column_paths[at - 1]: count for at, count in counts.items()}
    identity = IdentityTable(entries.finish().reshape((counts.total(), 2)), by_column, numbers)
    return tree.evolve(identity=identity)  # type: ignore[return-value]


def _ids_in(tree: Root) -> tuple[dict[NodePath, int], dict[NodePath, Array]]:
    nodes: dict[NodePath, int] = {}
    columns: dict[NodePath, Array] = {}

    def note(path: NodePath, node: Node) -> Node:
        if node.object_id is not None:
            nodes[path] = node.object_id
        if isinstance(node, Column) and node.object_ids is not None:
            columns[path] = node.object_ids
        if isinstance(node, Dense):
            columns.update({(*path, str(depth)): ids for depth, ids in sorted(node.inner_ids.items())})
        return node

    rebuilt(tree, note)
    return nodes, columns
