"""Cycles and shared objects in pickles and in what `save` is given come back as the same graph."""

import dataclasses
import random

import numpy as np
import pandas as pd
import pytest

import reshape_store as rs
from reshape_store.store.checkpoint import Checkpoint
from tests.numpy_support import assert_isomorphic, objects
from tests.pipeline.test_resuming import convert, cut_off
from tests.support import convert_small, data_files

KEY_SETS = [("id", "next"), ("left", "right", "weight"), ("name", "members"), ("id", "next", "extra")]


def random_variables(seed):
    """Three variables that lead into one graph of dictionaries, lists and arrays."""
    chance = random.Random(seed)
    kinds = chance.sample(
        ["struct", "struct", "struct", "list", "objects", "mapping", "array"], chance.randint(2, 5)
    )
    key_sets = chance.sample(KEY_SETS, chance.randint(1, 3))

    def empty(number):
        match chance.choice(kinds):
            case "struct":
                return dict.fromkeys(chance.choice(key_sets))
            case "mapping":
                return dict.fromkeys(chance.sample(range(9), chance.randint(1, 3)))
            case "list":
                return [None] * chance.randint(0, 3)
            case "objects":
                return objects([None] * chance.randint(1, 3))
        return np.arange(number, number + chance.choice([0, 2, 2, 5]), dtype=chance.choice(["i4", "f8"]))

    nodes = [empty(number) for number in range(chance.choice([2, 5, 12, 40]))]
    has_cycles = chance.random() < 0.75
    for number, node in enumerate(nodes):
        if isinstance(node, np.ndarray) and node.dtype != object:
            continue
        targets = nodes if has_cycles else nodes[:number]
        for key in node if isinstance(node, dict) else range(len(node)):
            if targets and chance.random() < 0.6:
                target = chance.choice(targets)
                node[key] = (number, target) if chance.random() < 0.1 else target
            else:
                node[key] = chance.choice([None, number, number / 4, f"node {number}"])
    return {"one": nodes[-1], "some": chance.choices(nodes, k=6), "other": chance.choice(nodes)}


def pickled(path, value):
    np.save(path, objects([value], ()))
    return path


def assert_holds(store, expected):
    assert_isomorphic(rs.to_python(rs.open(store)), expected)


def count_files(store):
    return sum(path.is_file() for path in store.rglob("*"))


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph_is_saved(seed, tmp_path):
    variables = random_variables(seed)
    rs.save(variables, tmp_path / "a.zarr")
    assert_holds(tmp_path / "a.zarr", variables)
    assert_isomorphic(rs.to_python(rs.load(tmp_path / "a.zarr")), variables)
    rs.convert(tmp_path / "a.zarr", tmp_path / "b.zarr")
    assert_holds(tmp_path / "b.zarr", variables)
    rs.save(rs.to_python(rs.open(tmp_path / "b.zarr")), tmp_path / "c.zarr")
    assert_holds(tmp_path / "c.zarr", variables)


@pytest.mark.parametrize("seed", range(12, 24))
def test_a_random_graph_is_read_from_a_pickle(seed, tmp_path):
    expected = {"data": random_variables(seed)}
    source = pickled(tmp_path / "a.npy", expected["data"])
    assert_isomorphic(rs.to_python(rs.load(source)), expected)
    rs.convert(source)
    assert_holds(tmp_path / "a.zarr", expected)
    convert_small(source, tmp_path / "small.zarr", sizes=(256, 1024), batch=64)
    assert_holds(tmp_path / "small.zarr", expected)
    rs.verify(tmp_path / "small.zarr", source)
    convert_small(tmp_path / "a.zarr", tmp_path / "b.zarr", sizes=(256, 1024), batch=64)
    assert_holds(tmp_path / "b.zarr", expected)


def test_the_comparison_tells_a_shared_object_from_a_copy():
    row = [1]
    for found, expected in [([row, row], [[1], [1]]), ([[1], [1]], [row, row]), ([[1]], [[2]])]:
        with pytest.raises(AssertionError):
            assert_isomorphic(found, expected)


def agents(count):
    made = [{"id": at, "friends": []} for at in range(count)]
    for at, agent in enumerate(made):
        agent["friends"] += [made[at // 2], made[at // 3]]
    return made


def test_dictionaries_with_the_same_keys_are_one_table_however_many(tmp_path):
    for count in (20, 2000):
        rs.save({"agents": agents(count)}, tmp_path / str(count))
    assert count_files(tmp_path / "20") == count_files(tmp_path / "2000") < 30
    column = rs.open(tmp_path / "2000")["agents"]
    table, indices = column.references()
    assert list(np.asarray(table["id"])[indices]) == list(range(2000))
    assert column[700]["friends"][1]["friends"][0]["id"] == 700 // 3 // 2


@pytest.mark.parametrize(
    "link", [lambda at, rest: {"at": at, "next": rest}, lambda at, rest: [at, rest]], ids=["dicts", "lists"]
)
def test_a_long_chain_needs_no_recursion(link, tmp_path):
    chain = None
    for at in range(5000):
        chain = link(at, chain)
    rs.save({"chain": chain}, tmp_path / "a")
    assert count_files(tmp_path / "a") < 40
    assert_holds(tmp_path / "a", {"chain": chain})


def test_keys_that_are_data_make_no_table_each(tmp_path):
    nodes = [{} for _ in range(200)]
    for at, node in enumerate(nodes):
        node.update({f"to {other}": nodes[other] for other in ((at + 1) % 200, at // 2)})
    rs.save({"nodes": nodes}, tmp_path / "a")
    assert count_files(tmp_path / "a") < 30
    assert_holds(tmp_path / "a", {"nodes": nodes})


@pytest.mark.parametrize("wrap", [lambda x: [x, x], lambda x: {"a": x, "b": x}], ids=["lists", "dicts"])
@pytest.mark.parametrize("is_row", [True, False])
def test_sharing_within_sharing_does_not_multiply(wrap, is_row, tmp_path):
    value = 1
    for _ in range(40):
        value = wrap(value)
    value = [value] if is_row else value
    assert_isomorphic(rs.to_python(rs.load(pickled(tmp_path / "a.npy", value))), {"data": value})


def test_an_object_array_that_its_elements_refer_to(tmp_path):
    everyone = objects([{"id": at} for at in range(3)])
    for each in everyone:
        each["all"] = everyone
    np.save(tmp_path / "a.npy", everyone)
    assert_isomorphic(rs.to_python(rs.load(tmp_path / "a.npy")), {"data": everyone})


def test_a_large_array_that_many_rows_share_is_stored_once(tmp_path):
    mesh = np.arange(20_000.0)
    runs = [{"id": at, "mesh": mesh} for at in range(100)]
    rs.convert(pickled(tmp_path / "a.npy", runs))
    assert sum(map(len, data_files(tmp_path / "a.zarr").values())) < 2 * mesh.nbytes
    assert_holds(tmp_path / "a.zarr", {"data": runs})


def test_a_few_repeats_in_a_run_of_pickled_arrays_stay_contiguous(tmp_path):
    rows = [np.full(40 + at % 3, at, "f8") for at in range(4000)]
    rows += [rows[0], rows[1234]]
    np.save(tmp_path / "a.npy", objects(rows))
    loaded = rs.load(tmp_path / "a.npy")
    assert loaded["data"].layout == "csr"
    assert_isomorphic(rs.to_python(loaded), {"data": rows})


def test_the_members_of_an_archive_share_nothing(tmp_path):
    names = ["first", "second", *(f"run_{at}" for at in range(9))]
    np.savez(tmp_path / "a.npz", **dict.fromkeys(names[:2], objects(agents(5))))
    np.savez(tmp_path / "b.npz", **dict.fromkeys(names[2:], objects(agents(5))))
    for name, members in {"a.npz": names[:2], "b.npz": names[2:]}.items():
        assert_isomorphic(rs.to_python(rs.load(tmp_path / name)), {each: agents(5) for each in members})


def test_resuming_keeps_what_is_shared_and_what_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint, "is_busy", False)
    rows = [np.full(100, at) for at in range(20)]
    members = {"agents": agents(30), "rows": rows + rows[:2], "more": agents(7)}
    source = tmp_path / "a.npz"
    np.savez(source, **{name: objects(each) for name, each in members.items()})
    batches = convert(source, tmp_path / "whole")
    assert_holds(tmp_path / "whole", members)
    for at in (2, batches // 2, batches):
        cut_off(source, tmp_path / str(at), at)
        convert(source, tmp_path / str(at), resume=True)
        assert data_files(tmp_path / str(at)) == data_files(tmp_path / "whole")


def test_values_made_while_saving_are_not_taken_for_one_object(tmp_path):
    """Python reuses the id of a freed object, such as the view of a row of a structured array."""
    tables = {name: np.array([([at, 1], "a")] * 3, "(2,)i4,O") for at, name in enumerate("abc")}
    rs.save(tables, tmp_path / "a")
    expected = {name: [{"f0": [at, 1], "f1": "a"} for _ in range(3)] for at, name in enumerate("abc")}
    assert_holds(tmp_path / "a", expected)


def test_cycles_through_dataclasses_and_frames(tmp_path):
    @dataclasses.dataclass
    class Cell:
        id: int
        sister: object = None

    first = Cell(1)
    first.sister = Cell(2, first)
    rs.save({"cells": pd.DataFrame({"cell": objects([first, first.sister])})}, tmp_path / "a")
    one, two = rs.to_python(rs.open(tmp_path / "a"))["cells"]["cell"]
    assert (one["id"], two["id"]) == (1, 2)
    assert one["sister"] is two
    assert two["sister"] is one


def test_one_field_of_a_graph_is_selected(tmp_path):
    loaded = rs.load(pickled(tmp_path / "a.npy", agents(30)), select="data/id")
    assert rs.to_python(loaded) == {"data": [{"id": at} for at in range(30)]}


def test_a_stores_references_are_refused_with_a_hint(tmp_path):
    rs.save({"agents": agents(9)}, tmp_path / "a")
    store = rs.open(tmp_path / "a")
    for value in (store, store["agents"], store["agents"][3]):
        with pytest.raises(rs.Error, match=r"(of a|in another) store; pass rs\.to_python of it"):
            rs.save({"a": value}, tmp_path / "b")
