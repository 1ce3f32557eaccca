"""Shared objects and cycles, through links and references, against h5py."""

import random
import sys
from itertools import permutations

import h5py
import numpy as np
import pytest

import reshape_store as rs
from tests.sources.hdf5.linked_groups import LINKED_GROUPS, write_linked_groups
from tests.sources.hdf5.matfiles import Cell, mat_file
from tests.sources.hdf5.oracle import assert_same, assert_shares_alike, converted, expected
from tests.support import convert_small, data_files


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.h5"


@pytest.fixture(autouse=True)
def deep_recursion():
    """The oracle follows links by recursion."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10_000)
    yield
    sys.setrecursionlimit(limit)


def assert_isomorphic(path, max_files=100):
    store, summary = converted(path)
    with h5py.File(path) as file:
        ours, theirs = rs.to_python(store), expected(file)
    assert_same(ours, theirs)
    assert_shares_alike(ours, theirs)
    assert rs.verify(summary["store"], source=path) and not summary["described"]
    assert len(data_files(path.with_name(f"{path.name}.zarr"))) < max_files
    return store


@pytest.mark.parametrize("name", LINKED_GROUPS)
def test_links_that_multiply_are_stored_once(path, name):
    assert_isomorphic(write_linked_groups(path, name))


def test_groups_with_many_names_may_all_link_to_each_other(path):
    with h5py.File(path, "w") as file:
        groups = [file.create_group(f"top/n{n}") for n in range(66)]
        for a, b in permutations(range(len(groups)), 2):
            groups[a][f"to{b}"] = groups[b]
        for number, group in enumerate(groups):
            group.attrs["number"] = number
    rows = assert_isomorphic(path, max_files=10)["top"].rows
    table, indices = rows.references()
    assert rows.attrs["number"] == [table.attrs["number"][at] for at in indices] == list(range(66))


def test_runs_that_link_to_one_large_group_share_it(path):
    with h5py.File(path, "w") as file:
        for number in range(70):
            file[f"setup/part{number}"] = np.arange(100.0 + number)
        file["setup/part3"].attrs["unit"] = "m"
        for number in range(100):
            file.update({f"runs/r{number}/setup": file["setup"], f"runs/r{number}/loss": [number / 2]})
    store = assert_isomorphic(path, max_files=20)
    table, indices = store["runs"].rows["setup"].references()
    assert (len(table), indices.tolist(), table.attrs["part3/unit"]) == (1, [0] * 100, "m")


def test_a_graph_may_span_files(path):
    names = [path.name, "other.h5"]
    for side, name in enumerate(names):
        with h5py.File(path.with_name(name), "w") as file:
            for a, b in permutations(range(9), 2):
                file[f"top/n{a}/to{b}"] = h5py.ExternalLink(names[1 - side], f"/top/n{b}")
            file.update({f"top/n{a}/id": 10 * side + a for a in range(9)})
    top = rs.to_python(converted(path)[0])["top"]
    assert [top["n1"]["id"], top["n1"]["to2"]["id"], top["n1"]["to2"]["to3"]["id"]] == [1, 12, 3]
    assert top["n1"]["to2"]["to1"] is top["n1"]


def test_a_chain_of_references_may_be_longer_than_any_depth_limit(path):
    with h5py.File(path, "w") as file:
        nodes = [file.create_group(f"nodes/n{n}") for n in range(400)]
        for number, node in enumerate(nodes):
            node["value"] = number
            node.create_dataset("next", data=nodes[(number + 1) % 400].ref, dtype=h5py.ref_dtype)
    store, summary = converted(path)
    assert rs.verify(summary["store"], source=path)
    first = node = rs.to_python(store)["nodes"]["n0"]
    for number in range(400):
        assert node["value"] == number
        node = node["next"]
    assert node is first


def write_random_graph(path, seed):
    choose, pair = random.Random(seed), np.dtype([("id", "i4"), ("to", h5py.ref_dtype)])
    with h5py.File(path, "w") as file:
        made = []
        for number in range(choose.choice([4, 12, 30])):
            name, length = f"{choose.choice('ab')}/n{number}", choose.randint(1, 3)
            shape, dtype = choose.choice(
                [((length,), "f8"), ((length,), h5py.ref_dtype), ((), pair), ((length,), pair)]
            )
            made.append(file.create_group(name) if number % 2 else file.create_dataset(name, shape, dtype))
        for number, item in enumerate(made):
            if isinstance(item, h5py.Group):
                for name in choose.sample("pqr", choose.randint(0, 3)):
                    target = choose.choice(made)
                    item[name] = choose.choice([target, h5py.SoftLink(target.name), target.ref])
                continue
            for place in np.ndindex(item.shape):
                target = choose.choice(made).ref
                item[place] = (
                    (number, target) if item.dtype.names else number if item.dtype == "f8" else target
                )
    return path


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs(path, seed):
    assert_isomorphic(write_random_graph(path, seed), max_files=300)


def test_batches_do_not_affect_a_graph(path, tmp_path):
    write_random_graph(path, 7)
    for batch in (1024, 1 << 20):
        convert_small(path, tmp_path / f"{batch}.zarr", batch=batch)
    assert data_files(tmp_path / "1024.zarr") == data_files(tmp_path / f"{1 << 20}.zarr")


@pytest.mark.parametrize("exclude", ["secret", "runs/*/secret"])
def test_excluded_data_does_not_return_through_a_cycle(path, exclude):
    with h5py.File(path, "w") as file:
        file["secret"] = np.frombuffer(b"do not publish", "u1")
        for number in range(10):
            file[f"runs/r{number}/secret"] = file["secret"]
            file[f"runs/r{number}/root"], file[f"runs/r{number}/id"] = file["/"], number
    store, _ = converted(path, exclude=exclude)
    assert store["runs"]["r1"]["root"]["runs"]["r2"]["id"] == 2
    stored = path.with_name(f"{path.name}.zarr").rglob("*")
    assert not any(b"do not publish" in each.read_bytes() for each in stored if each.is_file())


def test_matlab_cells_may_nest_past_any_depth_limit(tmp_path):
    cell = tree = "end"
    for number in range(60):
        cell, tree = Cell([cell]), {"value": float(number), "rest": tree}
    (path := tmp_path / "data.mat").write_bytes(mat_file(cell=cell, trees=Cell([tree, tree])))
    store, summary = converted(path)
    assert rs.verify(summary["store"], source=path)
    assert len(data_files(tmp_path / "data.mat.zarr")) < 30
    ours = rs.to_python(store)
    assert ours["cell"] == cell
    node = ours["trees"][1]
    for number in reversed(range(60)):
        assert node["value"] == [[number]]
        node = node["rest"]
    assert node == "end"


def test_an_instrument_that_shares_its_parts_at_each_level(path):
    with h5py.File(path, "w") as file:
        material, tube, instrument = (file.create_group(f"parts/{name}") for name in ("m", "t", "i"))
        material.update(density=1.5, formula="He", mass=np.arange(3), axes=np.eye(2), z=2, cost=np.float32(2))
        tube.update(gas=material, wall=material, window=material, length=1.0)
        for bank in "abcdefghijk":
            instrument.update({f"bank_{bank}/tube": tube, f"bank_{bank}/{bank}": 1})
        instrument["name"] = "x"
        for n in range(4):
            file.update({f"entry{n}/instrument": instrument, f"entry{n}/counts": np.arange(9999)})
            for step in range(3):
                file[f"step{step}/input{n}"] = h5py.SoftLink(f"/entry{n}")
        del file["parts"]
    loaded = rs.to_python(assert_isomorphic(path))
    assert loaded["step2"]["input3"]["instrument"]["bank_k"]["tube"]["window"]["mass"] == [0, 1, 2]
