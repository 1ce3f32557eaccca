"""Graphs and shared objects that JLD2.jl wrote become object tables with the same values and links."""

import lzma
import shutil

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.graph import census
from reshape_store.sources.session import Session
from reshape_store.store.checkpoint import Checkpoint
from reshape_store.store.geometry import Sizes
from reshape_store.system.budget import Budget
from tests.support import TWINS, data_files, shared_files

LINKED = TWINS / "linked.jld2"


def convert(store, batch=1 << 23, threads=0, source=LINKED, options=None, **more):
    session = Session(Budget(batch=batch, gap=min(batch // 2, 1 << 17), threads=threads))
    convert_source(source, store, options or Options(), session, sizes=Sizes(1024, 8192), **more)
    return store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return convert(tmp_path_factory.mktemp("linked") / "linked.zarr")


@pytest.fixture(scope="module", params=["store", "source"])
def linked(request, store):
    return rs.to_python(rs.open(store) if request.param == "store" else rs.load(LINKED))


def table_sizes(tree):
    return {table.source_type: len(table) for table in tree.objects.values()}


def follow(node, field):
    while node is not None:
        yield node
        node = node[field]


def test_a_ring_is_one_ring_across_variables(linked):
    for ring in (linked["ring"], linked["other_ring"]):
        for at, node in enumerate(ring):
            assert node["id"] == at
            assert node["previous"] is ring[at - 1]
            assert ring[at - 1]["next"] is node
    assert linked["seventh"] is linked["ring"][7]


def test_types_may_refer_to_each_other_through_containers(linked):
    people = linked["people"]
    papers = {title: paper for person in people for title, paper in person["papers"].items()}
    assert [person["name"] for person in people] == [f"p{i}" for i in range(12)]
    for i in range(30):
        paper = papers[f"t{i}"]
        assert paper["year"] == 2000 + i
        for k, (author, share) in enumerate(paper["authors"]):
            assert author is people[(i + k) % 12]
            assert (share, author["papers"][f"t{i}"] is paper) == (k / 4, True)
        assert [each["year"] for each in paper["cites"]] == ([1999 + (i + 1) // 2] if i else [])


def test_an_immutable_struct_may_recur_through_a_dictionary(linked):
    def trie(depth):
        return {"depth": depth, "below": {letter: trie(depth + 1) for letter in ("ab" if depth < 4 else "")}}

    assert linked["trie"] == trie(0)


def test_a_pooled_struct_keeps_its_sparse_matrices_and_views(store):
    level = rs.open(store)["levels"]
    for i in (4, 3, 2, 1):
        assert list(level["window"]) == [i - 1, i]
        assert sorted(level["operator"].data) == [0.5, 1.5]
        level = level["coarser"]
    assert level is None


def test_containers_alone_may_nest_deeply_or_close_a_cycle(linked):
    assert [each[0] for each in follow(linked["nested"], 1)] == list(range(150, 0, -1))
    knot, same = linked["knots"]
    assert same is knot
    assert knot[1]["back"] is knot
    assert (knot[0], knot[1]["n"]) == (1, 2)


def test_chains_are_whole(linked):
    assert [each["id"] for each in follow(linked["chain"], "next")] == list(range(1199, -1, -1))
    for name, head in linked["steps"].items():
        assert [each["id"] for each in follow(head, "next")] == list(range(int(name) - 1, -1, -1))


def test_only_what_is_much_shared_is_pooled(store):
    tree = rs.open(store)
    assert table_sizes(tree)["Vector{Float64}"] == 2
    assert (tree["before"].layout, tree["trials/own"].layout) == ("csr", "dense")
    assert np.array_equal(tree["trials"][5]["grid"], np.arange(1000) + 1)


def test_the_store_verifies(store):
    assert rs.verify(store, LINKED)["left_out"] == []


def test_a_chain_is_followed_many_links_at_a_time(monkeypatch):
    levels, describe = [], census._Traversal._describe
    monkeypatch.setattr(
        census._Traversal, "_describe", lambda *args, **more: levels.append(1) or describe(*args, **more)
    )
    assert table_sizes(rs.load(LINKED, select="chain")) == {"Link": 1200}
    assert len(levels) < 30


@pytest.mark.parametrize(("batch", "threads"), [(16384, 3)])
def test_batches_and_threads_change_nothing(store, tmp_path, batch, threads):
    assert data_files(convert(tmp_path / "out", batch, threads)) == data_files(store)


@pytest.mark.parametrize("share", [0.4, 0.9])
def test_resuming_gives_the_same_files(store, tmp_path, monkeypatch, share):
    monkeypatch.setattr(Checkpoint, "is_busy", False)
    calls, stop_at = [], None

    def progress(done, total):
        calls.append(done)
        if len(calls) == stop_at:
            raise SystemExit

    convert(tmp_path / "whole", 1 << 17, progress=progress)
    calls, stop_at = [], int(share * len(calls))
    with pytest.raises(SystemExit):
        convert(tmp_path / "out", 1 << 17, progress=progress)
    assert data_files(convert(tmp_path / "out", 1 << 17, resume=True)) == data_files(store)


def test_a_selection_brings_along_what_it_refers_to_and_nothing_else():
    assert table_sizes(rs.load(LINKED, select="seventh")) == {"Ring": 40}
    diaries = rs.load(LINKED, select="people/diary")
    assert "Paper" not in table_sizes(diaries)
    old = {"text": "private old", "earlier": None}
    assert rs.to_python(diaries["people"])[3] == {"diary": {"text": "private 3", "earlier": old}}
    names = rs.load(LINKED, select="people/name")
    assert (table_sizes(names), list(names["people"].fields)) == ({}, ["name"])
    ids = rs.to_python(rs.load(LINKED, select=["seventh/id", "seventh/next/id"]))["seventh"]
    assert (ids["id"], ids["next"]["id"], "previous" in ids) == (7, 8, False)


@pytest.mark.parametrize(("field", "secret"), [("password", b"hunter"), ("diary", b"private")])
def test_an_excluded_field_is_written_for_no_object_of_its_type(store, tmp_path, field, secret):
    out = tmp_path / "out.zarr"
    result = rs.convert(LINKED, out, select="people", exclude=f"people/{field}")
    assert any(secret in data for data in data_files(store).values())
    assert not any(secret in path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert f"{field} left out of every Person" in "".join(result["warnings"])
    assert rs.open(out)["people"][0]["papers"]["t0"]["authors"][1][0]["name"] == "p1"
    assert f"people/{field}: " in "".join(rs.verify(out, LINKED, partial=True)["left_out"])


def test_analyze_says_what_a_graph_becomes(store):
    (report,) = rs.analyze(LINKED)["sources"]
    found = {each["path"]: (each["code"], each.get("tables")) for each in report["findings"]}
    assert found["ring"] == ("graph", [{"type": "Ring", "rows": 40}])
    assert found["trials"] == ("shared", [{"type": "Vector{Float64}", "rows": 2}])
    layouts = {each["path"]: (each["layout"], each["rows"]) for each in report["plan"]["variables"]}
    assert (layouts["ring"], layouts["(Ring)"]) == (("reference", 40), ("record", 45))
    assert not [path for path in layouts if path.startswith("chain/")]


def test_a_census_that_cannot_fit_is_refused(tmp_path):
    session = Session(Budget(work_memory=50_000, memory=50_000))
    with pytest.raises(rs.Error, match="chain: listing its objects and their references needs"):
        convert_source(LINKED, tmp_path / "out", Options(select=("chain",)), session)


def row(i, n=None):
    return [i % 1000 + j / 8 for j in range(i * 7919 % 21 if n is None else n)]


def check_agents(tree):
    agents = tree["agents"]
    for i, agent in enumerate(agents):
        assert (agent["id"], list(agent["history"])) == (i, row(i))
        assert list(map(id, agent["friends"])) == [id(agents[i // 50 * 50 + (i + k) % 50]) for k in (1, 2, 3)]
    assert len(agents) == 100_000


def check_tree(tree):
    branches = [tree["root"]]
    for i, branch in enumerate(branches):
        assert branch["id"] == i
        assert branch["parent"] is (branches[(i - 1) // 2] if i else None)
        branches += branch["children"]
    assert len(branches) == 65_535


def check_ensemble(tree):
    members = tree["members"]
    assert [(each["seed"], list(each["u"])) for each in members] == [(i, row(i, 100)) for i in range(1000)]
    mesh = members[0]["mesh"]
    assert all(each["mesh"][name] is mesh[name] for each in members for name in ("nodes", "cells"))
    assert np.array_equal(mesh["nodes"], np.reshape(row(0, 90_000), (-1, 3)))
    assert list(map(list, mesh["cells"])) == [list(range(i, i + 3 + i % 2)) for i in range(20_000)]


def check_terms(tree):
    def term(k, depth):
        if depth == 0 or k % 7 == 0:
            return {"value": k / 8}
        return {
            "left": term((31 * k + 1) % 10_007, depth - 1),
            "right": term((17 * k + 5) % 10_007, depth - 1),
        }

    assert tree["terms"] == [term(i, 8) for i in range(1000)]


def check_lineages(tree):
    found = [[each["id"] for each in follow(cell, "parent")] for cell in tree["cells"]]
    assert found == [list(range(1000 * i + 300, 1000 * i - 1, -1)) for i in range(100)]


CHECKS = (check_agents, check_tree, check_ensemble, check_terms, check_lineages)


@pytest.mark.parametrize(
    "packed", [each for check in CHECKS for each in shared_files(f"shapes/{check.__name__[6:]}.jld2.xz")]
)
def test_shapes_match_their_formulas_in_few_files(packed, tmp_path):
    source = tmp_path / packed.stem
    with lzma.open(packed) as reader, source.open("wb") as writer:
        shutil.copyfileobj(reader, writer)
    rs.convert(source)
    files = [path for path in source.with_suffix(".zarr").rglob("*") if path.is_file()]
    assert len(files) < 100
    assert sum(path.stat().st_size for path in files) <= source.stat().st_size
    (check,) = (each for each in CHECKS if each.__name__ == f"check_{source.stem}")
    check(rs.to_python(rs.open(source.with_suffix(".zarr"))))


@pytest.mark.parametrize("source", shared_files("faults/public/mercush__ToMProj__data.jld2"))
def test_expression_trees_take_one_table_for_each_type(source, tmp_path):
    rs.convert(source, tmp_path / "out.zarr")
    rs.verify(tmp_path / "out.zarr", source)
    files = data_files(tmp_path / "out.zarr")
    assert len(table_sizes(rs.open(tmp_path / "out.zarr"))) == 18
    assert len(files) < 100
    assert sum(map(len, files.values())) <= source.stat().st_size


@pytest.mark.parametrize(
    ("options", "agent_fields"),
    [
        ({"exclude": "t/df/who"}, None),
        ({"exclude": "t/df/who/secret"}, ["id", "friends", "w"]),
        ({"exclude": "t/df/x"}, ["id", "friends", "secret", "w"]),
        ({"select": ["t/df/who/id", "t/next"]}, ["id", "friends", "secret", "w"]),
    ],
)
def test_a_selection_leads_through_a_data_frame_in_a_pooled_object(tmp_path, options, agent_fields):
    source, store = TWINS / "frames_in_graph.jld2", tmp_path / "out.zarr"
    rs.convert(source, store, **options)
    rs.verify(store, source, partial=True)
    written = b"".join(each.read_bytes() for each in store.rglob("*") if each.is_file())
    assert (b"SECRET" in written) == ("secret" in (agent_fields or ()))
    assert table_sizes(rs.open(store)).get("Agent") == (agent_fields and 6)
    for team in rs.to_python(rs.open(store))["t"] if agent_fields else ():
        assert [(list(each), each["id"]) for each in team["df"]["who"]] == [(agent_fields, i) for i in (1, 2)]
