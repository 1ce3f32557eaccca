"""List the links of a store, so that what is excluded is left out under all its names."""

from reshape_store.columns.column import Node
from reshape_store.columns.records import Keyed, Link
from reshape_store.sources import base


def link_graph(root: Node) -> base.LinkGraph:
    """A store does not record which links were soft, so all count as hard, which leaves out the most."""
    graph: base.LinkGraph = {}
    numbers: dict[tuple[str, ...], int] = {(): 0}
    waiting: list[tuple[tuple[str, ...], Node]] = [((), root)]
    while waiting:
        path, node = waiting.pop()
        if not (members := node.named_members()):
            continue
        links = graph[numbers.setdefault(path, len(numbers))] = {}
        for name in [*map(str, node.key_column), *members] if isinstance(node, Keyed) else members:
            member = members.get(name)
            target = member.path if isinstance(member, Link) else (*path, name)
            links[name] = base.Link(numbers.setdefault(target, len(numbers)), is_soft=False)
            if member is not None and not isinstance(member, Link):
                waiting.append((target, member))
    return graph
