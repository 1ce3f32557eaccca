"""The root's `links`: which names were one object in a store's sources. The tree alone cannot tell."""

import base64
import json
import zlib

from reshape_store.errors import Error
from reshape_store.sources.base import LinkEdge, LinkGraph
from reshape_store.store.manifest import METADATA, Manifest


def encode_links(graph: LinkGraph) -> str:
    """One string, since every `open` parses the root, and each of a million rows may have a link."""
    rows = [[group, name, *link] for group, links in graph.items() for name, link in links.items()]
    return base64.b64encode(zlib.compress(json.dumps(rows, separators=(",", ":")).encode())).decode()


def stored_links(manifest: Manifest) -> list[LinkGraph]:
    try:
        return [decode_links(each) for each in manifest.root.get("links", ())]
    except (ValueError, TypeError, zlib.error):
        raise Error(
            "the metadata is damaged: its links cannot be read", file=manifest.folder / METADATA
        ) from None


def decode_links(text: str) -> LinkGraph:
    graph: LinkGraph = {}
    for group, name, target, is_soft in json.loads(zlib.decompress(base64.b64decode(text))):
        graph.setdefault(int(group), {})[str(name)] = LinkEdge(int(target), bool(is_soft))
    return graph
