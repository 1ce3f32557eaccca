"""Appending gives what one save of all the rows gives."""

import random
from itertools import pairwise

import numpy as np
import pytest

import reshape_store as rs


def plain(value):
    """A value as nested lists and dictionaries, with the types of its numbers."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        return [value.dtype.name, value.shape, value.tolist()]
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, list | tuple | np.ndarray) else repr(value)


def layouts(node):
    if not isinstance(node, rs.Node):
        return node.shape, node.dtype
    return node.layout, {name: layouts(child) for name, child in node.children().items()}


def row_maker(rng, depth=0):
    """A function from a row's number to a random row of one type. Later rows may differ in shape."""
    numbers = np.random.default_rng(rng.getrandbits(32))
    kind = rng.choice(
        ["float", "int", "text", "vector", "vector", "matrix", "matrix", "list", "dict"][: 9 - depth]
    )
    varies_from, absent_from = (rng.choice([0, 20, 60, 999, 999]) for _ in range(2))
    dtype, width, axis = rng.choice(["f8", "i2", "c8"]), rng.choice([1, 3, 32, 50, 300]), rng.randrange(2)
    inner = [row_maker(rng, depth + 2) for _ in range(2)] if kind in ("list", "dict") else []

    def row(at):
        size = rng.randrange(5) if at >= varies_from else 2
        if at >= absent_from and rng.random() < 0.2:
            return None
        match kind:
            case "float":
                return rng.random()
            case "int":
                return rng.randrange(1000)
            case "text":
                return "é" * size + str(at)
            case "vector":
                return numbers.integers(0, 99, size * width).astype(dtype)
            case "matrix":
                return numbers.integers(0, 99, (size, width) if axis else (width, size)).astype(dtype)
            case "list":
                return [inner[0](at) for _ in range(size)]
        return {"a": inner[0](at), "b": inner[1](at)}

    return row


@pytest.mark.parametrize("seed", range(12))
def test_appends_give_what_one_save_gives(tmp_path, small_shards, seed):
    rng = random.Random(seed)
    options = {
        "layout": rng.choice(["auto", "auto", "csr", "padded"]),
        "compress": rng.choice(["none", "zstd"]),
    }
    data = {name: list(map(row_maker(rng), range(80))) for name in "xy"}
    data["array"] = np.arange(80 * (width := rng.choice([1, 5, 32, 70, 331]))).reshape(80, width)
    rs.save(data, tmp_path / "whole.zarr", **options)
    cuts = sorted([0, 80, *(rng.randrange(81) for _ in range(6))])
    writer = rs.writer(tmp_path / "grown.zarr", append=True, **options)
    for start, stop in pairwise(cuts):
        writer.append({name: rows[start:stop] for name, rows in data.items()})
        if rng.random() < 0.4:
            writer.commit()
    writer.close()
    rs.verify(tmp_path / "grown.zarr")
    whole, grown = rs.open(tmp_path / "whole.zarr"), rs.open(tmp_path / "grown.zarr")
    assert plain(rs.to_python(grown)) == plain(rs.to_python(whole))
    assert layouts(grown) == layouts(whole)
