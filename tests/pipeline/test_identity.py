"""One object stays one object: in links, in the identity table, through another store, and for `verify`."""

import dataclasses
import shutil

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.build.buffers import MemorySink
from reshape_store.build.builders import Builder, Building, build
from reshape_store.columns.column import NO_ID
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Link, Record, Table
from reshape_store.columns.references import Reference
from reshape_store.columns.resolving import rebuilt
from reshape_store.external.repeats import repeats
from reshape_store.pipeline.rewriting import rewrite_store
from reshape_store.pipeline.sharing import with_identity
from reshape_store.pipeline.writing import Contents, write_new_store
from reshape_store.sources.session import Session
from reshape_store.store.manifest import read_manifest
from reshape_store.store.reader import open_store
from reshape_store.system.budget import Budget
from tests.support import CORPUS, ROOT, convert_small, data_files

SHARED, CYCLE = CORPUS / "shared_references.jld2", CORPUS / "cycle.jld2"
VERSION_1 = ROOT / "tests" / "stores" / "version1_sharing"


def converted(source, store, **options):
    rs.convert(source, store, **options)
    return rs.open(store)


@pytest.mark.parametrize("memory", [1 << 10, 1 << 14, 1 << 24])
@pytest.mark.parametrize("case", ["rising", "one repeat", "shuffled", "many repeats"])
def test_repeats_equal_those_that_a_dictionary_finds(case, memory):
    random = np.random.default_rng(5)
    ids = (np.arange(900) * 64 + (1 << 46)).reshape(300, 3).T.copy()
    if case == "one repeat":
        ids[2, 299] = ids[0, 1]
    elif case != "rising":
        ids = random.choice(ids.reshape(-1), ids.shape, replace=case == "many repeats")
    ids[1, ::7] = NO_ID
    seen = {}
    for position, each in enumerate(ids.reshape(-1).tolist()):
        seen.setdefault(each, []).append(position)
    del seen[NO_ID]
    expected = sorted((at, own[0]) for own in seen.values() if len(own) > 1 for at in own)
    with Session(Budget(batch=512, gap=256, work_memory=memory)) as session:
        found = repeats([ids[0], ids[1][:0], ids[1], ids[2]], session)
        assert [pair for part in found for pair in zip(*part)] == expected


@pytest.mark.parametrize("layout", ["auto", "csr", "padded"])
def test_rows_and_variables_that_are_one_object_have_one_number(layout, tmp_path):
    for store in (converted(SHARED, tmp_path / "a.zarr", layout=layout), rs.load(SHARED, layout=layout)):
        number = store["first_name"].object_id
        assert list(store["repeated"].object_ids) == [number] * 50
        # The last row has the same values, but is a copy.
        assert list(store["interleaved"].object_ids) == [number, NO_ID, number, NO_ID]
        links = store.fields["second_name"], *store["record"].fields.values()
        assert [link.path for link in links] == [("first_name",)] * 3
    rs.verify(tmp_path / "a.zarr", SHARED)


def test_batches_do_not_change_the_identity_table(tmp_path):
    convert_small(SHARED, tmp_path / "small.zarr", batch=128)
    convert_small(SHARED, tmp_path / "large.zarr", batch=1 << 20)
    assert data_files(tmp_path / "small.zarr") == data_files(tmp_path / "large.zarr")


@pytest.mark.parametrize("role", [None, "struct", "group"])
def test_ids_survive_resuming_and_merging(role):
    def batch(ids):
        rows = Ragged(np.arange(3), Dense(np.zeros(2)))
        rows = Table({"x": rows}, 2, role) if role else rows
        return rows.evolve(object_ids=None if ids is None else np.array(ids))

    how = Building(MemorySink())
    first, second = Builder(how), Builder(how)
    first.append(batch(None))
    first.append(batch([5, 6]), np.array([True, False, True]))
    second.append(batch(None))
    second.append(batch([7, 5]))
    second.append(batch(None))
    resumed = Builder.from_state(first.state(), how)
    resumed.merge(Builder.from_state(second.state(), how))
    ids = resumed.finish().object_ids
    assert (len(ids), {row: each for row, each in enumerate(ids) if each != NO_ID}) == (
        11,
        {2: 5, 4: 6, 7: 7, 8: 5},
    )


@pytest.mark.parametrize("name", ["ragged", "structs_mutable", "views"])
def test_a_source_that_shares_nothing_or_only_the_parents_of_views_has_no_identity(name, tmp_path):
    assert converted(CORPUS / f"{name}.jld2", tmp_path / "a.zarr").identity is None


@pytest.mark.parametrize(("layout", "lengths"), [("auto", [2, 2]), ("auto", [1, 3]), ("padded", [1, 3])])
def test_arrays_that_are_stacked_inside_rows_keep_their_identity(layout, lengths, tmp_path):
    inner = Ragged(
        np.arange(5) * 2, Dense(np.array([1, 2, 3, 4, 5, 6, 1, 2])), object_ids=np.array([7, 8, 9, 7])
    )
    rows = Ragged(np.cumsum([0, *lengths]), inner)

    def read(sink):
        return Contents(with_identity(Record({"x": build(rows, Building(sink, layout))}), sink, Session()))

    write_new_store(tmp_path / "a.zarr", read)
    again = converted(tmp_path / "a.zarr", tmp_path / "b.zarr", layout="csr")
    assert list(again["x"].items.object_ids) == [0, NO_ID, NO_ID, 0]
    rs.verify(tmp_path / "a.zarr", tmp_path / "b.zarr")


def test_a_link_goes_to_the_first_name_that_is_selected(tmp_path):
    store = converted(SHARED, tmp_path / "a.zarr", select=["record", "second_name"])
    assert store["record"].fields["b"].path == ("second_name",)
    assert list(store["record/b"]) == list(rs.load(SHARED)["first_name"])
    rs.verify(tmp_path / "a.zarr", SHARED, partial=True)


@pytest.mark.parametrize("turned", ["a", "b"])
def test_only_the_named_occurrence_of_a_matrix_is_transposed(turned, tmp_path):
    matrix = np.arange(6).reshape(2, 3)
    rs.save({"a": matrix, "b": matrix, "c": matrix}, tmp_path / "a.zarr")
    assert isinstance(rs.open(tmp_path / "a.zarr").fields["b"], Link)
    store = converted(tmp_path / "a.zarr", tmp_path / "b.zarr", transpose=[turned])
    for name in "abc":
        assert np.array_equal(store[name], matrix.T if name == turned else matrix)
    assert store.identity is None
    rs.verify(tmp_path / "b.zarr", tmp_path / "a.zarr")


def test_an_excluded_member_does_not_come_back_through_a_cycle(tmp_path):
    settings = {"secret": np.arange(3), "rate": 2}
    settings["itself"] = settings
    rs.save({"settings": settings}, tmp_path / "a.zarr")
    store = converted(tmp_path / "a.zarr", tmp_path / "b.zarr", exclude=["settings/secret"])
    assert set(store["settings/itself/itself"]) == {"rate", "itself"}
    assert not data_files(tmp_path / "b.zarr")


@pytest.mark.parametrize("source", [SHARED, CYCLE, CORPUS / "cycle_array.jld2"], ids=lambda path: path.stem)
def test_a_store_converts_to_the_same_store(source, tmp_path):
    rs.convert(source, tmp_path / "a.zarr")
    rs.convert(tmp_path / "a.zarr", tmp_path / "b.zarr")
    assert data_files(tmp_path / "a.zarr") == data_files(tmp_path / "b.zarr")
    rs.verify(tmp_path / "b.zarr", tmp_path / "a.zarr")
    rs.verify(tmp_path / "b.zarr", source)


@pytest.mark.parametrize("way", ["convert", "load", "stage"])
def test_a_selection_from_a_store_has_the_objects_that_it_refers_to_and_no_others(way, tmp_path):
    whole, part = tmp_path / "a.zarr", tmp_path / "b.zarr"
    assert sum(map(len, converted(CYCLE, whole).objects.values())) == 4

    def selected(name):
        shutil.rmtree(part, ignore_errors=True)
        if way == "load":
            return rs.load(whole, select=[name])
        if way == "convert":
            return converted(whole, part, select=[name])
        part.mkdir()
        copies = rewrite_store(read_manifest(whole), part, (name,), decompress=False, reserve=lambda _: None)
        for origin, copy, _, _ in copies:
            shutil.copy(origin.local, copy)
        rs.verify(part, CYCLE, partial=True)
        return rs.open(part)

    assert not selected("rows").objects
    store = selected("chain")
    assert [len(table) for table in store.objects.values()] == [2]
    assert rs.to_python(store["chain"]) == rs.to_python(rs.load(CYCLE)["chain"])


def assert_differs(source, change, what, tmp_path):
    """Write a changed store, whose checksums are right, and compare it with the source."""
    rs.convert(source, tmp_path / "a.zarr")
    tree = open_store(read_manifest(tmp_path / "a.zarr"))
    write_new_store(tmp_path / "same.zarr", lambda _: Contents(tree))
    rs.verify(tmp_path / "same.zarr", source)
    write_new_store(tmp_path / "changed.zarr", lambda _: Contents(change(tree)))
    rs.verify(tmp_path / "changed.zarr")
    with pytest.raises(rs.Error, match=f"differs from the source in {what}"):
        rs.verify(tmp_path / "changed.zarr", source, partial=True)


@pytest.mark.parametrize("in_table", [False, True])
def test_verify_finds_a_changed_reference(in_table, tmp_path):
    def change(path, node):
        if not (isinstance(node, Reference) and isinstance(path[0], int) == in_table):
            return node
        codes = np.array(node.codes)
        codes[0] ^= 1
        return node.evolve(codes=codes)

    assert_differs(CYCLE, lambda tree: rebuilt(tree, change), "a reference", tmp_path)


@pytest.mark.parametrize("path", [("rows",), ("rows", "values"), (0,), ("record",)])
def test_verify_finds_a_type_of_another_module_under_the_same_name(path, tmp_path):
    def change(own, node):
        if own != path:
            return node
        old = node.source_type
        return node.evolve(source_type=type(old)(old, dataclasses.replace(old.definition, module="Other")))

    source = SHARED if path == ("record",) else CYCLE
    assert_differs(source, lambda tree: rebuilt(tree, change), "a type", tmp_path)


def test_verify_finds_lost_identity(tmp_path):
    assert_differs(SHARED, lambda tree: tree.evolve(identity=None), "which values are one object", tmp_path)


def test_verify_finds_a_copy_that_is_listed_as_the_same_object(tmp_path):
    def change(tree):
        entries = np.array(tree.identity.entries)
        entries[tree.identity.spans()["interleaved",][-1], 0] = 3
        return tree.evolve(identity=tree.identity.evolve(entries=entries))

    assert_differs(SHARED, change, "which values are one object", tmp_path)


def test_verify_finds_a_changed_link(tmp_path):
    def change(tree):
        return tree.evolve(fields={**tree.fields, "second_name": Link(("repeated",))})

    assert_differs(SHARED, change, "the link second_name", tmp_path)


@pytest.mark.parametrize("name", ["shared_references", "cycle", "cycle_array"])
def test_version_1_has_equal_values_but_is_not_whole_if_the_source_shares_objects(name):
    store, source = VERSION_1 / f"{name}.zarr", CORPUS / f"{name}.jld2"
    assert read_manifest(store).root["version"] == 1
    assert any("one object" in each for each in rs.verify(store, source, partial=True)["left_out"])
    with pytest.raises(rs.Error, match="only a part"):
        rs.verify(store, source)


def test_version_1_is_whole_if_the_source_shares_nothing():
    assert not rs.verify(VERSION_1 / "ragged.zarr", CORPUS / "ragged.jld2")["left_out"]
