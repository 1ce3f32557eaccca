"""Read exported files by the forms in docs/export.md, with each format's library and none of this package.

A reader gives lists, dicts and scalars. `arranged` then puts them in the form of the corpus's JSON.
"""

import datetime
import functools
import json
import math
from decimal import Decimal
from itertools import pairwise

import h5py
import numpy as np
import scipy.sparse

from tests.exporting.support import nest, spell


def hdf5_tree(item):
    """Groups as dicts and datasets as arrays. A reference becomes a function that reads its object."""
    mark = json.loads(item.attrs.get("reshape_store", "{}"))
    if isinstance(item, h5py.Group):
        names = {key: name for name, key in mark.get("fields", ())}
        tree = {names.get(key, key): hdf5_tree(each) for key, each in item.items()}
        if "encoding-type" in item.attrs:
            return tree | {"shape": item.attrs["shape"]}
        return tree | {"shape": np.array(mark["shape"], int)} if "shape" in mark else tree
    if item.shape is None:
        return None
    if tables := mark.get("tables"):
        objects = functools.cache(lambda at: rows(hdf5_tree(item.file[f"_reshape_store/{tables[at]}"])))
        return np.vectorize(lambda code: lambda: objects(code % len(tables))[code // len(tables)], "O")(
            item[()]
        )
    return item[()]


def npz_tree(path):
    tree = {}
    with np.load(path, allow_pickle=False) as file:
        for name, array in file.items():
            *groups, last = name.split("/")
            functools.reduce(lambda group, key: group.setdefault(key, {}), groups, tree)[last] = array
    return tree


def listed(value):
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind == "O":
        return list(map(listed, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def rows(node):
    """The rows of a layout's arrays."""
    if not isinstance(node, dict):
        return listed(node)
    if "dims" in node:
        return columns(node)
    if "indptr" in node:
        return scipy.sparse.csr_array((node["data"], node["indices"], node["indptr"]), tuple(node["shape"]))
    if "offsets" in node:
        values = rows(node.get("values", {}))
        found = [values[a:b] for a, b in pairwise(node["offsets"].tolist())]
        if "shapes" in node:
            found = [nest(each, shape[::-1]) for each, shape in zip(found, node["shapes"].tolist())]
    elif "mask" in node:
        values = rows(node["values"]) if "values" in node else None
        found = [None if code else values[at] for at, code in enumerate(node["mask"].flat)]
        node = {"shape": np.array(node["mask"].shape, int)} | node
    elif "tags" in node:
        variants = {tag: rows(node.get(str(tag), {})) for tag in set(node["tags"].tolist())}
        found = [variants[tag][at] for tag, at in zip(node["tags"].tolist(), node["index"].tolist())]
    elif "codes" in node:
        found = list(map(rows(node["categories"]).__getitem__, node["codes"].tolist()))
    else:
        found = columns(node)
    return nest(found, node["shape"].tolist()[::-1]) if "shape" in node else found


def columns(node):
    """The rows of a table."""
    found = {name: rows(each) for name, each in node.items() if name != "shape"}
    count = min((len(each) for each in found.values() if each is not NO_FIELDS), default=None)
    if count is None:
        return NO_FIELDS
    return [{name: each[at] for name, each in found.items()} for at in range(count)]


class _NoFields:
    """A column of structs with no fields, which has no array to give its length."""

    def __getitem__(self, at):
        return [{}] * (at.stop - at.start) if isinstance(at, slice) else {}


NO_FIELDS = _NoFields()


def member(tree, name):
    if name in tree:
        return tree[name]
    first, slash, rest = name.partition("/")
    if slash and first in tree:
        return member(tree[first], rest)
    if not {"keys", "values"} <= set(tree):
        return {}  # A NumPy archive leaves out what has no members.
    keyed = dict(zip(map(text, rows(tree["keys"])), rows(tree["values"])))
    return member(keyed | tree.get("rest", {}), name)


def from_tree(want, node):
    """The value of a variable. Only the JSON tells a struct of vectors from a vector of structs."""
    want = stored(want)
    if not isinstance(node, dict):
        return listed(node)
    if not is_record(want, node):
        # A single string that ends in a NUL is one row of text.
        return (
            rows(node)[0]
            if isinstance(want, str) and "offsets" in node and "shape" not in node
            else rows(node)
        )
    members = dict(zip(node, want)) if isinstance(want, list) else want
    return {name: from_tree(each, member(node, name)) for name, each in members.items()}


def is_record(want, node):
    if isinstance(want, list):
        return list(node)[:1] == ["1"] and len(want) == len(node) and not isinstance(want[0], list)
    return isinstance(want, dict) and set(node) <= {*want, *(name.split("/")[0] for name in want)}


def from_matlab(want, value):
    """The value of what mat-io gives. An array must have the size that it had in Julia."""
    want = stored(want)
    if isinstance(want, dict) and "$function" in want:
        return None  # It may come back in any form.
    if scipy.sparse.issparse(value):
        return value.T
    if value.dtype.kind == "U":
        # NumPy's strings drop the NULs at their end, and keep the room for them.
        return "".join(each.ljust(value.itemsize // 4, "\0") for each in value.flat)
    if is_shaped(want):
        assert value.shape == (*want["shape"], 1, 1)[: max(2, len(want["shape"]))]
        return nest(from_matlab(want["data"], value.reshape(1, -1, order="F")), want["shape"])
    if isinstance(want, dict) and "$set" in want:
        want = want["$set"]
    if isinstance(want, list):
        assert value.size == len(want) and (not want or value.size in value.shape)
        elements = value.reshape(-1, 1, 1)
        return [from_matlab(a, b) for a, b in zip(want, value.flat if value.dtype == object else elements)]
    if value.dtype.names:
        return {name: from_matlab(want.get(name), value[name].item()) for name in value.dtype.names}
    return {} if want == {} else value.item()


def stored(want):
    return want["$writeas"]["stored"] if isinstance(want, dict) and "$writeas" in want else want


def is_shaped(want):
    return isinstance(want, dict) and list(want) == ["shape", "data"]


def is_scalar(want):
    tags = set(want) - {"$set", "$sparse", "$writeas"} if isinstance(want, dict) else ()
    return not isinstance(want, list | dict) or any(each.startswith("$") for each in tags)


def arranged(want, got):
    """Undo the changes of form that the manual lists. Only the JSON's structure is used."""
    want = stored(want)
    if isinstance(want, dict) and "$cycle" in want:
        return got
    got = got() if callable(got) else got
    if not (isinstance(want, dict) and isinstance(got, dict) and set(want) == set(got)):
        got = variant(got)
    if got is NO_FIELDS:
        got = got[0 : len(want)] if isinstance(want, list) else {}
    if isinstance(got, dict) and list(got) == ["shape", "values"]:
        got = nest(got["values"], got["shape"][::-1])
    if is_shaped(want):
        want = nest(want["data"], want["shape"])
    if isinstance(want, list):
        got = list(got.values()) if isinstance(got, dict) else got
        is_even = isinstance(got, list) and len(got) == len(want)
        return list(map(arranged, want, got)) if is_even else got
    if isinstance(want, str):
        return text(got)
    if not isinstance(want, dict):
        # A union of integers and floats arrives as floats.
        return int(got) if type(want) is int and isinstance(got, float) and got.is_integer() else got
    if len(want) == 1 and (tag := next(iter(want))).startswith("$"):
        return tagged(tag, want[tag], got)
    if isinstance(got, dict):
        # A NumPy archive leaves out a struct with no fields.
        got = {name: {} for name, each in want.items() if each == {}} | got
    if isinstance(got, list) and all(isinstance(each, dict) for each in got):
        if all(list(each) == ["keys", "values"] for each in got) and (got or not want):
            got = {key_text(each["keys"]): each["values"] for each in got}
        else:
            got = {name: [each[name] for each in got] for name in (got[0] if got else want)}
    return (
        {name: arranged(want.get(name), each) for name, each in got.items()} if isinstance(got, dict) else got
    )


def variant(got):
    """In Arrow, a row of a union is a struct of which one field is filled."""
    if not isinstance(got, dict) or len(got) < 2 or "1" in got:
        return got
    filled = [each for each in got.values() if each is not None]
    return filled[0] if len(filled) == 1 else got


def text(got):
    return bytes(got).decode(errors="surrogateescape") if isinstance(got, bytes | list) else got


def key_text(key):
    key = variant(key)
    return spell([text(each) for each in key.values()] if isinstance(key, dict) else text(key))


def tagged(tag, want, got):
    match tag, got:
        case "$char" | "$symbol", _:
            return text(got)
        case "$complex", [real, imaginary]:
            return complex(real, imaginary)
        case "$int", [low, high] if max(low, high) > 255 or not high:
            return (high << 64 | low) - (2**128 if want.startswith("-") else 0)
        case "$int", str() | bytes() | list() | Decimal():
            return int(text(got))
        case "$time", int() | datetime.timedelta():
            since = datetime.timedelta(microseconds=got // 1000) if isinstance(got, int) else got
            return (datetime.datetime.min + since).time()
        case "$set", list():
            items = [each["keys"] if isinstance(each, dict) and "keys" in each else each for each in got]
            return [arranged(want[0], each) for each in items]
        case "$sparse", {"dims": dims, "data": data, "indices": indices, "indptr": indptr}:
            return scipy.sparse.csr_array((data, indices, indptr), (len(indptr) - 1, dims[-1]))
        case "$sparse", list():
            lines = got if len(want["shape"]) == 2 or (got and isinstance(got[0], list)) else [got]
            entries = [each for line in lines for each in line]
            parts = ([each[key] for each in entries] for key in ("value", "index"))
            ends = np.cumsum([0, *map(len, lines)])
            return scipy.sparse.csr_array((*parts, ends), (len(lines), want["shape"][0]))
        case "$sparse", _ if len(want["shape"]) == 1 and hasattr(got, "shape"):
            return got.reshape(1, math.prod(got.shape))
    return got
