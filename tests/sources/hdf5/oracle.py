"""What h5py makes of a file, in the form that `to_python` gives, and a comparison to the bit."""

import struct
from decimal import Decimal

import h5py
import hdf5plugin  # noqa: F401
import numpy as np

import reshape_store as rs

DESCRIBED = object()


def expected(item, known=None):
    """One list or dict for each object, so that links and references may form cycles."""
    known = {} if known is None else known
    if item is None or isinstance(item, h5py.Datatype):
        return DESCRIBED
    info = h5py.h5o.get_info(item.id)
    if (key := (item.file.filename, info.addr)) in known:
        return known[key]
    if isinstance(item, h5py.Group):
        known[key] = members = {}
        members.update((name, expected(_member(item, name), known)) for name in item)
        return members
    if item.shape or (item.shape == () and item.dtype.names and item.dtype.hasobject):
        known[key] = [] if item.shape else {}
    value = plain(unswapped(item[()], item.dtype), lambda ref: expected(item.file[ref], known), item.file)
    if key not in known:
        return value
    (known[key].extend if item.shape else known[key].update)(value)
    return known[key]


def unswapped(value, dtype):
    """h5py hands over the bytes of big-endian rows as if they were little-endian."""
    if not str(h5py.check_vlen_dtype(dtype)).startswith(">"):
        return value
    rows = np.empty(value.shape, object)
    for place, row in np.ndenumerate(value):
        rows[place] = row.byteswap()
    return rows


def _member(group, name):
    try:
        return group[name]
    except (KeyError, RuntimeError):
        return None


def plain(value, follow, file):
    def inner(each):
        return plain(each, follow, file)

    match value:
        case dict():
            return {name: inner(each) for name, each in value.items()}
        case h5py.Empty():
            return None
        case h5py.RegionReference() if value:
            space = h5py.h5r.get_region(value, file.id)
            if space.get_select_type() == h5py.h5s.SEL_POINTS:
                blocks = [[point, point] for point in space.get_select_elem_pointlist().tolist()]
            else:
                blocks = space.get_select_hyper_blocklist().tolist()
            return {"target": file[value].name, "blocks": blocks}
        case h5py.Reference():
            return follow(value) if value else None
        case np.ndarray() if value.dtype.kind in "biuf" and value.dtype.itemsize <= 8:
            return value.tolist()
        case np.ndarray():
            return list(map(inner, value)) if value.ndim else inner(value[()])
        case np.void() if value.dtype.names:
            fields = {name: inner(value[name]) for name in value.dtype.names}
            return complex(*fields.values()) if list(fields) in (["real", "imag"], ["re", "im"]) else fields
        case np.void():
            return value.tobytes()
        case bytes():
            return value.decode(errors="surrogateescape")
        case np.longdouble():
            return Decimal(np.format_float_positional(value, unique=False, precision=16_000))
        case np.generic():
            return value.item()
    return value


def pairs(value):
    """In an attribute, which is JSON, a complex number is its two parts."""
    if isinstance(value, dict):
        return {name: pairs(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(pairs, value))
    return [value.real, value.imag] if isinstance(value, complex) else value


def attributes(item):
    found = {name: unswapped(value, item.attrs.get_id(name).dtype) for name, value in item.attrs.items()}
    return pairs(plain(found, lambda ref: item.file[ref].name, item.file))


def assert_same(ours, theirs, path="", seen=None):
    seen = set() if seen is None else seen
    if isinstance(theirs, dict | list):
        if (id(ours), id(theirs)) in seen:
            return
        seen.add((id(ours), id(theirs)))
    if theirs is DESCRIBED:
        assert isinstance(ours, str) and ours.startswith("a "), path
    elif isinstance(theirs, dict):
        assert isinstance(ours, dict) and ours.keys() == theirs.keys(), path
        for name in theirs:
            assert_same(ours[name], theirs[name], f"{path}/{name}", seen)
    elif isinstance(theirs, list):
        assert isinstance(ours, list) and len(ours) == len(theirs), path
        for place, pair in enumerate(zip(ours, theirs)):
            assert_same(*pair, f"{path}[{place}]", seen)
    elif isinstance(theirs, float | complex):
        assert isinstance(ours, type(theirs)) and _bits(ours) == _bits(theirs), (path, ours, theirs)
    else:
        assert isinstance(ours, type(theirs)) and ours == theirs, (path, ours, theirs)


def assert_shares_alike(ours, theirs):
    """Where the source has one object, `ours` has one too, and nowhere else."""
    own_of, theirs_of, waiting = {}, {}, [(ours, theirs, "")]
    while waiting:
        own, other, path = waiting.pop()
        if isinstance(other, dict | list):
            is_new = id(other) not in own_of
            assert own_of.setdefault(id(other), own) is own, path
            assert theirs_of.setdefault(id(own), other) is other, path
            keys = other if isinstance(other, dict) else range(len(other))
            waiting += [(own[key], other[key], f"{path}/{key}") for key in keys if is_new]


def _bits(number):
    return struct.pack("dd", number.real, number.imag)


def converted(path, **options):
    """The store and the summary."""
    summary = rs.convert(path, path.with_name(f"{path.name}.zarr"), overwrite=True, **options)
    return rs.open(summary["store"]), summary


def assert_agrees(path, **options):
    store, summary = converted(path, **options)
    with h5py.File(path) as file:
        assert_same(rs.to_python(store), expected(file))
    assert rs.verify(summary["store"], source=path, partial=True)
    return store, summary
