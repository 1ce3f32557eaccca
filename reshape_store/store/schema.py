"""Check the types in a store's metadata. Checksums find damage, and this finds another writer's mistakes."""

import re
from types import UnionType
from typing import Any

# The layouts whose nodes are Zarr arrays.
ARRAY_LAYOUTS = ("dense", "reference", "identity")

_BAD_TAG = re.compile(
    r"\$(int:(?!-?\d{1,4000}\Z)|float:(?!([0-9a-f]{4}|[0-9a-f]{8}|[0-9a-f]{16})\Z)"
    r"|(bytes|text):(?!([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?\Z))",
    re.ASCII,
)
# A string that is still text once it is decoded.
_TEXT = re.compile(r"(?!\$(int|float|bytes):)")


class _Count:
    """A whole number from 0, small enough for any array's size."""


# A dict gives the types of its keys. One that ends in ? may be absent, and * stands for all.
_NODE: dict[str, Any] = {
    "layout": str,
    **dict.fromkeys(["type?", "role?", "kind?", "meaning?", "unit?", "dtype?", "description?"], _TEXT),
    **dict.fromkeys(["shape?", "stacked?", "dims?"], (_Count,)),
    **dict.fromkeys(["rows?", "variants?", "mask?", "type_id?"], _Count),
    **dict.fromkeys(["attrs?", "shadowed?"], dict),
    "attributes?": (_TEXT,),
    "ordered?": bool,
    "packing?": {"dtype": str, "unsigned?": bool, "missing?": (object,)},
    "tables?": (_TEXT,),
    "columns?": ({"table?": _Count, "path": (_TEXT,), "count": _Count},),
    "nodes?": ({"table?": _Count, "path": (_TEXT,), "object": _Count},),
    **dict.fromkeys(["blocks?", "arrays?"], (str,)),
}
_NODE["fields?"] = ({"name": _TEXT, "key?": str, "link?": (_TEXT,), "inline?": _NODE},)
_CODEC = {"name": str, "configuration?": {"chunk_shape?": (_Count,), "codecs?": ({"name": str},)}}
_ARRAY = {
    "shape": (_Count,),
    "data_type": str,
    "chunk_grid": {"configuration": {"chunk_shape": (_Count,)}},
    "codecs": (_CODEC,),
}
_TYPE = {
    **dict.fromkeys(["kind", "text", "module?", "name?", "uplo?"], _TEXT),
    **dict.fromkeys(["type?", "element?"], _Count),
    "parameters?": (_Count,),
    "fields?": (_TEXT,),
}
_SOURCE = {
    **dict.fromkeys(["path", "format", "real_path?"], str),
    "size": _Count,
    **dict.fromkeys(["mtime_ns", "ctime_ns?", "inode?"], re.compile(r"\$int:-?\d+\Z")),
}
_ROOT = {
    "source": _SOURCE,
    "appended?": (_SOURCE,),
    "options": {
        "layout?": str,
        "compress?": str,
        **dict.fromkeys(["select?", "exclude?", "transpose?"], (_TEXT,)),
    },
    "types?": (_TYPE,),
    "combined?": {"concat": bool, "columns": (object,), "folders": (str,), "files": (list,)},
    "links?": (str,),
    "inputs?": ([str, str],),
    "files": {"*": [_Count, _Count]},
    "skipped": ({"path": _TEXT, "cause": _TEXT},),
    "attributes_checksum": _Count,
}
# The attribute that describes an object in an exported HDF5 file, once it is decoded.
_EXPORTED = {
    **dict.fromkeys(["layout?", "kind?", "objects?"], str),
    **dict.fromkeys(["shape?", "stacked?", "dims?", "tables?"], (_Count,)),
    **dict.fromkeys(["rows?", "mask?", "bytes?"], _Count),
    **dict.fromkeys(["role?", "meaning?"], str | None),
    "ordered?": bool,
    "members?": (str,),
    "fields?": ([str, str],),
    "attrs?": ([object, object],),
    "types?": (_TYPE,),
}


def is_exported_description(value: Any) -> bool:
    return _fits(value, _EXPORTED)


def malformed(nodes: dict[str, Any], ours: str) -> str | None:
    """The path of a node that does not fit, if there is one."""
    root = nodes[""]["attributes"][ours]
    if not _fits(root, _ROOT if root.get("source", 0) is not None else _ROOT | {"source": object}):
        return "/"
    for path, node in nodes.items():
        own = node["attributes"][ours]
        if not (
            _fits(own, _NODE)
            and has_valid_tags(own)
            and (own["layout"] not in ARRAY_LAYOUTS or _fits(node, _ARRAY))
        ):
            return path or "/"
    return None


def _fits(value: Any, expected: Any) -> bool:
    """A tuple stands for a list of any length, and a list for one of its own length."""
    if expected is _Count:
        return type(value) is int and 0 <= value < 1 << 56
    if isinstance(expected, type | UnionType):
        return isinstance(value, expected)
    if isinstance(expected, re.Pattern):
        return isinstance(value, str) and bool(expected.match(value))
    if isinstance(expected, tuple):
        return isinstance(value, list | tuple) and all(_fits(each, expected[0]) for each in value)
    if isinstance(expected, list):
        return (
            isinstance(value, list | tuple)
            and len(value) == len(expected)
            and all(map(_fits, value, expected))
        )
    if not isinstance(value, dict):
        return False
    if "*" in expected:
        return all(_fits(each, expected["*"]) for each in value.values())
    known = ((each, expected.get(key) or expected.get(f"{key}?", object)) for key, each in value.items())
    return all(key in value for key in expected if key[-1] != "?") and all(_fits(*pair) for pair in known)


def has_valid_tags(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(has_valid_tags, value.values())) and all(map(has_valid_tags, value))
    if isinstance(value, list):
        return all(map(has_valid_tags, value))
    return not (isinstance(value, str) and _BAD_TAG.match(value))
