"""References, links and identity as a program sees them, in stores whose tables are written out by hand."""

import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.build.buffers import MemorySink
from reshape_store.build.builders import Builder, Building, build
from reshape_store.columns.choices import Nullable
from reshape_store.columns.dense import Dense
from reshape_store.columns.identity import IdentityTable
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Keyed, Link, Record, Table
from reshape_store.columns.references import Reference, pack
from reshape_store.columns.source_type import Definition, SourceType
from reshape_store.columns.streams import Mixed
from reshape_store.kernels.ranges import offsets_of
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.writing import Contents, fill_folder
from reshape_store.store.geometry import Sizes
from reshape_store.store.parts import StoreSink
from reshape_store.store.shards import Shards
from tests.support import ROOT

# The agents in the order of their table. The variable lists them in another order.
FRIENDS = [[1, 2], [0], [], [3, 0, 1]]
BOSSES = [None, 0, 0, 1]
ORDER = [2, 0, 3, 1]
VECTORS = [[1.0, 2.0], [], [3.0, 4.0, 5.0]]
USES = [2, 0, 2, 1, 0]


def to(table, rows, **fields):
    return Reference(pack(table, rows), **fields)


def csr(rows, items=Dense):
    return Ragged(
        offsets_of(np.array(list(map(len, rows)))), items(np.array([x for row in rows for x in row]))
    )


def maybe(table, rows):
    return Nullable(
        np.array([2 * (row is None) for row in rows], np.uint8), to(table, [row or 0 for row in rows])
    )


def struct(name, role="struct", **fields):
    return Table(fields, len(next(iter(fields.values()))), role, source_type=name)


def write(folder, fields, objects=None, identity=None):
    def read(sink):
        def built(node):
            if isinstance(node, Record):
                return node.evolve(fields={name: built(each) for name, each in node.fields.items()})
            if isinstance(node, Keyed):
                return node.evolve(key_column=built(node.key_column), rows=built(node.rows))
            return node if isinstance(node, Link) else build(node, Building(sink))

        tables = {number: built(each) for number, each in (objects or {}).items()}
        return Contents(
            built(Record(fields)).evolve(objects=tables, identity=identity), Options(), {"source": None}, []
        )

    folder.mkdir(exist_ok=True)
    fill_folder(StoreSink(folder, False, Sizes()), read, folder)
    return folder


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    agents = struct(
        "Agent",
        id=Dense(np.arange(4) * 10),
        friends=csr(FRIENDS, lambda rows: to(3, rows)),
        boss=maybe(3, BOSSES),
    )
    variables = {
        "agents": to(3, ORDER),
        "first": to(3, [0], source_shape=()),
        "vectors": to(5, USES),
        "runs": struct("Run", seed=Dense(np.arange(5)), mesh=to(7, [1, 1, 0, 1, 0])),
        "square": to(7, [0, 1, 1, 1], source_shape=(2, 2)),
        "grid": to(5, [0, 1, 2, 0], source_shape=(2, 2)),
    }
    tables = {3: agents, 5: csr(VECTORS), 7: csr([[1.0, 2.0], [3.0, 4.0]])}
    return write(tmp_path_factory.mktemp("graphs") / "agents.zarr", variables, tables)


@pytest.fixture(params=["open", "load", "pickled"])
def store(request, path):
    found = rs.load(path) if request.param == "load" else rs.open(path)
    return pickle.loads(pickle.dumps(found)) if request.param == "pickled" else found


def test_references_are_followed(store):
    agents = store["agents"]
    assert isinstance(agents, rs.Reference) and agents.keys() == ["id", "friends", "boss"] and "id" in agents
    assert agents[2]["friends"][2]["id"] == 10 and agents[1]["boss"] is None
    assert agents[2]["friends"][0] == agents[2] != agents[1] == store["first"]
    assert len({*agents, *agents[2]["friends"]}) == 4
    assert [each["id"] for each in agents] == agents["id"].tolist() == [20, 0, 30, 10]
    assert agents["id"].take([3, 0]).tolist() == [10, 20] and agents["id"].dtype == np.int64
    assert rs.to_python(agents[agents["id"] > 10]["id"]) == [20, 30]
    assert rs.to_python(agents["friends"]["id"]) == [[10 * x for x in FRIENDS[row]] for row in ORDER]
    assert rs.to_python(agents["boss"]["id"]) == [0, None, 10, 0]
    assert repr(agents[2]) == "<Agent 3: id, friends, boss>" and agents[2].nbytes < 100
    assert (
        "(Agent)/friends" in repr(store)
        and "Agent" in repr(agents)
        and agents.nbytes == 32
        and store.nbytes > 300
    )


def test_following_reads_only_the_fields_that_are_used(path, monkeypatch):
    agents, seen, read = rs.open(path)["agents"], set(), Shards.read

    def noting(self, *arguments):
        seen.update(re.sub(r".*Agent/|/c/.*", "", name) for name, _ in self.files)
        return read(self, *arguments)

    monkeypatch.setattr(Shards, "read", noting)
    assert agents[2]["friends"][2]["id"] == 10
    assert seen == {"agents", "friends/offsets", "friends/values", "id"}


def test_references_give_indices(store):
    table, order = store["agents"].references()
    assert order.tolist() == ORDER
    assert table["friends"].references()[1].tolist() == [x for row in FRIENDS for x in row]
    assert table["boss"].references()[1].tolist() == [-1, 0, 0, 1]
    friends = store["agents"]["friends"]
    assert friends.references()[0] is table
    assert [each.tolist() for each in np.split(friends.references()[1], friends.offsets[1:-1])] == [
        FRIENDS[row] for row in ORDER
    ]
    assert store["agents"]["boss"]["boss"].references()[1].tolist() == [-1, -1, 0, -1]
    assert store["agents"]["boss"]["friends"].references()[1].tolist() == [1, 2, 0, 1, 2]
    assert store["grid"].references()[1].tolist() == [[0, 1], [2, 0]]
    with pytest.raises(TypeError, match="not references"):
        store["agents"]["id"].references()


def test_pooled_arrays_act_as_rows(store):
    vectors, expected = store["vectors"], [VECTORS[row] for row in USES]
    flat = np.concatenate(expected)
    assert [row.tolist() for row in vectors] == rs.to_python(vectors) == expected
    assert vectors.lengths.tolist() == list(map(len, expected)) and vectors.offsets[-1] == len(flat)
    for key in (slice(None), slice(2, 7), slice(1, None, 3), [9, 0, 4, 5]):
        assert np.array_equal(vectors.values[key], flat[key])
    assert rs.to_python(vectors.take([4, 0])) == [expected[4], expected[0]] and vectors[0, 1] == 4
    assert store["grid"][1, 0].tolist() == VECTORS[2]
    meshes = store["runs"]["mesh"]
    assert meshes.shape == (5, 2) and np.asarray(meshes)[:, 0].tolist() == [3, 3, 1, 3, 1]
    assert np.array_equal(meshes[:, 1], [4, 4, 2, 4, 2]) and meshes[1:3].values[:].tolist() == [3, 4, 1, 2]


def test_to_python_gives_one_object_for_one_object(store):
    plain = rs.to_python(store)
    rows = dict(zip(ORDER, plain["agents"]))
    for row, agent in rows.items():
        assert type(agent) is dict and agent["id"] == 10 * row
        assert list(map(id, agent["friends"])) == [id(rows[each]) for each in FRIENDS[row]]
        assert agent["boss"] is rows.get(BOSSES[row])
    assert plain["first"] is rows[0] and plain["vectors"][0] is plain["vectors"][2] is plain["grid"][1][0]
    one = rs.to_python(store["agents"][2])
    assert one["friends"][0] is one


@pytest.mark.parametrize("role", ["struct", "tuple"])
def test_a_long_chain_needs_no_recursion(tmp_path, role):
    count = 5_000
    order = np.random.default_rng(0).permutation(count)
    successors = dict(zip(order.tolist(), [*order[1:].tolist(), None]))
    links = struct(
        "Link", role, id=Dense(np.argsort(order)), next=maybe(0, [successors[row] for row in range(count)])
    )
    head = rs.open(write(tmp_path, {"head": to(0, order[:1], source_shape=())}, {0: links}))["head"]
    value, following = ("id", "next") if role == "struct" else (0, 1)
    assert head[following][following][value] == 2
    link, seen = rs.to_python(head), []
    while link is not None:
        seen.append(link[value])
        link = link[following]
    assert seen == list(range(count))


def test_an_array_that_holds_itself(tmp_path):
    store = rs.open(
        write(tmp_path, {"x": to(0, [0], source_shape=())}, {0: csr([[0, 1], []], lambda rows: to(0, rows))})
    )
    plain = rs.to_python(store["x"])
    assert plain[0] is plain and plain[1] == [] and len(store["x"][0][0]) == 2
    assert store["x"].to_numpy().shape == (2,)
    with pytest.raises(KeyError):
        store["x"]["id"]


def test_objects_of_several_types(tmp_path):
    tables = {
        1: struct("Neg", of=to([2, 1], [0, 0])),
        2: struct("Day", value=Dense(np.array([1]))),
        4: struct("Hour", value=Dense(np.array([1]))),
    }
    store = rs.open(
        write(
            tmp_path,
            {"day": to(2, [0]), "all": to([4, 1, 2], [0, 1, 0]), "times": to([2, 4], [0, 0])},
            tables,
        )
    )
    assert store["all"][1]["of"]["of"]["value"] == 1 and store["times"]["value"].tolist() == [1, 1]
    table, indices = store["all"].references()
    assert [table[row].source_type for row in indices] == ["Hour", "Neg", "Day"]
    assert rs.to_python(store["times"][0]) != rs.to_python(store["times"][1])
    plain = rs.to_python(store)
    hour, negated, day = plain["all"]
    assert day is plain["day"][0] is negated["of"]["of"] and day == {"value": 1} == hour and day != hour
    assert repr(day) == "Day({'value': 1})" and pickle.loads(pickle.dumps(day)).source_type == "Day"


def test_structs_of_several_types_differ(tmp_path):
    states = Mixed(
        2, [(np.array([at]), Table({}, 1, source_type=name)) for at, name in enumerate(["Ill", "Well"])]
    )
    store = rs.open(write(tmp_path, {"states": states, "one": Table({}, 1, source_type="Ill")}))
    assert store["one"][0] == store["states"][0] != store["states"][1]
    plain = rs.to_python(store)
    assert plain["states"][0] != plain["states"][1] and type(plain["one"][0]) is dict


def test_values_of_enums_differ(tmp_path):
    types = [("Main", "Color"), ("Main", "Size"), ("Core", "Int32")]
    parts = [
        (
            np.array([at]),
            Dense(np.ones(1, np.int32), source_type=SourceType(name, Definition("type", module, name))),
        )
        for at, (module, name) in enumerate(types)
    ]
    color, size, number = rs.to_python(rs.open(write(tmp_path, {"x": Mixed(3, parts)}))["x"])
    assert color != size and color == size.real == number and type(number) is int
    assert repr(pickle.loads(pickle.dumps(size))) == "Size(1)"


def test_arrays_that_are_stacked_in_rows_keep_their_identity(tmp_path):
    shared = [1.0, 2.0]
    rs.save({"x": [[shared, [1.0, 2.0]], [[3.0, 4.0], shared]]}, tmp_path / "x.zarr")
    x = rs.to_python(rs.open(tmp_path / "x.zarr")["x"])
    assert x[0][0] is x[1][1] is not x[0][1]


def test_typed_values_can_be_saved_again(tmp_path):
    values = {"x": [rs.Struct("A", {"a": 1}), rs.Struct("B", {"a": 2})], "e": [rs.EnumValue("E", 1), 2.5]}
    rs.save(values, tmp_path / "x.zarr")
    assert rs.to_python(rs.open(tmp_path / "x.zarr")) == values


def test_objects_as_keys(tmp_path):
    tables = {0: struct("Node", next=to(0, [1, 0])), 1: struct("Point", x=Dense(np.array([5, 6])))}
    variables = {
        name: Keyed(to(table, [1, 0]), Dense(np.arange(2)), "dict") for table, name in enumerate("ab")
    }
    plain = rs.to_python(rs.open(write(tmp_path, variables, tables)))
    assert plain == {"a": {("Node", 1): 0, ("Node", 0): 1}, "b": {(6,): 0, (5,): 1}}


@pytest.mark.parametrize("read", [rs.open, rs.load])
def test_links_and_identity(tmp_path, read):
    variables = {
        "group": Record({"x": Dense(np.arange(3)), "self": Link(("group",)), "root": Link(())}),
        "again": Link(("group", "x")),
        "rows": csr([[0, 1, 2], [7], [7], [7]]),
    }
    identity = IdentityTable(np.array([[0, 0], [1, 1], [3, 1]]), {("rows",): 3}, {("group", "x"): 0})
    store = read(write(tmp_path, variables, identity=identity))
    assert store["group/self/root/again"].tolist() == [0, 1, 2] and "link to /group/x" in repr(store)
    plain = rs.to_python(store)
    assert plain["group"]["self"] is plain["group"] and plain["group"]["root"] is plain
    assert plain["again"] is plain["group"]["x"] is plain["rows"][0]
    taken = rs.to_python(store["rows"].take([3, 2, 1]))
    assert taken[0] is taken[2] is not taken[1]
    with pytest.raises(rs.Error, match="contains itself"):
        rs.partition(store["group"], 1)


@pytest.mark.parametrize("row", [2, 2**40])
def test_a_reference_past_its_table_is_an_error(tmp_path, row):
    column = rs.open(write(tmp_path, {"x": to(0, [0, row])}, {0: csr([[1], [2, 3]])}))["x"]
    assert column[0].tolist() == [1]
    for use in (lambda x: x[1], list, rs.to_python, lambda x: x.lengths, lambda x: x.references()):
        with pytest.raises(rs.Error, match="damaged"):
            use(column)


@pytest.mark.parametrize(
    ("variables", "tables"),
    [({"x": Link(("y",))}, {}), ({"x": Link(("x",))}, {}), ({"x": to(0, [0])}, {0: to(0, [0])})],
)
def test_what_leads_nowhere_is_refused_on_opening(tmp_path, variables, tables):
    with pytest.raises(rs.Error, match="damaged"):
        rs.open(write(tmp_path, variables, tables))


def test_builders_of_references_resume_and_merge():
    how = Building(MemorySink())
    first, second = Builder(how), Builder(how)
    first.append(to(9, [4, 0]))
    second.append(to([2, 9], [1, 1]))
    resumed = Builder.from_state(first.state(), how)
    resumed.merge(second)
    built = resumed.finish()
    assert built.tables == (2, 9) and built.codes.tolist() == [9, 1, 2, 3]


def test_adapters_take_pooled_rows_and_refuse_graphs(store):
    pytest.importorskip("pyarrow")
    expected = [VECTORS[row] for row in USES]
    assert rs.to_arrow(store["vectors"]).to_pylist() == expected
    assert rs.to_arrow(store["grid"]).to_pylist() == [VECTORS[:2], VECTORS[2::-2]]
    assert rs.to_arrow(store["agents"]["boss"]["boss"]["id"]).to_pylist() == [None, None, 0, None]
    assert [row[0] for row in rs.to_pandas(store["runs"])["mesh"]] == [3, 3, 1, 3, 1]
    assert rs.partition(store["agents"], 2) == [slice(0, 2), slice(2, 4)]
    for graph in (store["agents"], store["agents"]["friends"], store["agents"].references()[0]):
        with pytest.raises(rs.Error, match="is a graph"):
            rs.to_pandas(graph)


def test_training_libraries_take_pooled_rows(path):
    for name in ("dask.dataframe", "torch", "xgboost"):
        pytest.importorskip(name)
    import xgboost

    from reshape_store.integrations.torch import Dataset
    from reshape_store.integrations.xgboost import DataIter

    store = rs.open(path)
    meshes = store["runs"]["mesh"]
    assert rs.to_dask(meshes, block_size=32).compute()[:, 0].tolist() == [3, 3, 1, 3, 1]
    assert list(map(len, rs.to_dask(store["vectors"], block_size=32).compute())) == [3, 2, 3, 0, 2]
    assert rs.to_dask(store["square"], block_size=32).compute().tolist() == rs.to_python(store["square"])
    with pytest.raises(rs.Error, match="list of rows"):
        DataIter(store["grid"])
    assert Dataset(store["vectors"])[2].tolist() == VECTORS[2]
    matrix = xgboost.QuantileDMatrix(DataIter(store["vectors"], store["runs"]["seed"]))
    assert (matrix.num_row(), matrix.num_col(), matrix.num_nonmissing()) == (5, 3, 10)


def test_the_manual(tmp_path, monkeypatch):
    """`agents.jld2` was written by the page's Julia example."""
    shutil.copy(Path(__file__).with_name("agents.jld2"), tmp_path)
    monkeypatch.chdir(tmp_path)
    examples = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs/graphs.md").read_text(), re.DOTALL | re.MULTILINE
    )
    names = {}
    for example in sorted(examples, key=lambda text: "torch_geometric" in text):
        if "torch_geometric" in example:
            pytest.importorskip("torch_geometric")
        exec(example, names)
