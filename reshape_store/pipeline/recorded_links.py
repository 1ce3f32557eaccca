"""Record a source's links in its store, so that excluding from either leaves out the same data."""

from reshape_store.pipeline.aliases import UNNAMED, shared_part
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.selection import Selection
from reshape_store.sources.base import Group, LinkGraph
from reshape_store.sources.session import Session
from reshape_store.sources.stored_links import encode_links


def recorded_links(root: Group, options: Options, session: Session) -> set[str]:
    """The entries for the root's `links`, once the source has been read."""
    # Listing the links reads every header again, which most sources are spared.
    if not (root.link_graphs and session.diagnostics.has_links):
        return set()
    selection, _ = Selection.of(options.select, options.exclude).through_links(root)
    graphs = map(shared_part, root.link_graphs())
    return {encode_links(_as_selected(each, selection)) for each in graphs if each}


def _as_selected(graph: LinkGraph, selection: Selection) -> LinkGraph:
    """The graph without the names that are left out. Their links stay, and tell which group holds what."""
    if selection.takes_all:
        return graph
    kept, seen, waiting = set(), {(0, selection)}, [(0, selection)]
    while waiting:
        group, here = waiting.pop()
        links = graph.get(group, {})
        here = here.among(links)
        for name, link in links.items():
            if below := here.below(name, set()):
                kept.add((group, name))
                if (link.target, below) not in seen:
                    seen.add((link.target, below))
                    waiting.append((link.target, below))
    return {
        group: {
            name if (group, name) in kept and not name.startswith(UNNAMED) else f"{UNNAMED}{at}": link
            for at, (name, link) in enumerate(links.items())
        }
        for group, links in graph.items()
    }
