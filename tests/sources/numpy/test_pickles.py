"""Object arrays: what is read, that nothing is run, and that no pickle does harm."""

import collections
import datetime
import decimal
import io
import os
import pickle
import pickletools
import struct

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as nps

import reshape_store as rs
from reshape_store.sources.numpy.array_table import ArrayUnpickler
from reshape_store.sources.numpy.regions import SMALL
from tests.numpy_support import assert_identical, assert_same, converted, converted_within, objects
from tests.support import data_files, run


class Python2Pickler(pickle._Pickler):
    """Bytes go out as Python 2's strings."""

    dispatch = pickle._Pickler.dispatch.copy()

    def save_bytes(self, data):
        self.write(
            (b"U" + bytes([len(data)]) if len(data) < 256 else b"T" + struct.pack("<I", len(data))) + data
        )
        self.memoize(data)

    dispatch[bytes] = save_bytes


def dumps(value, protocol):
    if protocol != "py2":
        return pickle.dumps(value, protocol)
    Python2Pickler(file := io.BytesIO(), 2).dump(value)
    return file.getvalue()


def write(path, body, shape=(1,)):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": shape})
        file.write(body)
    return path


PROTOCOLS = [2, 3, 4, 5, "py2"]
SAMPLES = [
    [1, -(2**63), 2**70, 2.5, -0.0, float("nan"), 1j, True, None, "é", "x" * 300],
    [[1, 2], [], [3.5] * 2500, [[1], [2, 3]], (1, "a"), (1, 2, 3), ()],
    [np.float32(1.5), np.int8(-3), np.bool_(True), np.str_("é"), np.datetime64("2020-01-01", "ns")],
    [np.arange(6).reshape(2, 3).T, np.arange(3, dtype=">i2"), np.array(["a", "bc"]), np.array(7)],
    [np.zeros(2, "i2,U2,(2,)f4"), np.rec.array([(1, 2.0)]), np.ma.array([1, 2], mask=[0, 1])],
    [np.array([(1, "a", 1.5), (2, [3], 2.5)], "i2,O,f4"), objects([[1], np.ones(2), 3, "a"], (2, 2)).T],
    [{"a": 1, "b": [1]}, {"b": [], "a": 2}, {1: "one"}, {}, {(1, 2): 3}, {3, 4}, frozenset([5])],
    [collections.OrderedDict(z=1), collections.defaultdict(list, k=[1]), collections.Counter("aab")],
    [collections.deque([1]), range(3), decimal.Decimal("1.10"), scipy.sparse.csc_matrix(np.eye(2, 3))],
    [datetime.date(2020, 2, 29), datetime.datetime(1969, 1, 2, 3, 4, 5, 6), datetime.timedelta(1, 2, 3)],
    [datetime.time(1, 2, 3, 4)],
]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("rows", SAMPLES, ids=range(len(SAMPLES)))
def test_plain_data_in_every_protocol(rows, protocol, tmp_path):
    assert_same(
        converted(write(tmp_path / "a.npy", dumps(objects(rows), protocol), (len(rows),)))["data"], rows
    )
    named = {chr(97 + at): row for at, row in enumerate(rows)}
    assert_same(
        converted(write(tmp_path / "a.npy", dumps(objects([named], ()), protocol), ()))["data"], named
    )


def many_rows(kind):
    random = np.random.default_rng(1)
    sizes = random.choice(
        [0, 1, 2, 5, 31, 32, 300, 3000], 3000, p=[0.1, 0.1, 0.3, 0.3, 0.09, 0.09, 0.018, 0.002]
    )
    rows = [random.random(size) for size in sizes]
    match kind:
        case "matrices":
            return [np.stack([row, row], 1).astype("f4") for row in rows]
        case "four axes":
            return [row.reshape(1, -1 if len(row) else 0, 1, 1) for row in rows]
        case "bytes":
            return [(row * 4).astype("u1") for row in rows * 2]
        case "two dtypes":
            return [row.astype("f4") if random.random() < 0.3 else row for row in rows]
        case "own dtypes":
            return [pickle.loads(pickle.dumps(row)) for row in rows]
        case "big-endian":
            return [row.astype(">f8") for row in rows]
        case "shared":
            return [rows[random.integers(at + 1)] if at % 50 == 0 else row for at, row in enumerate(rows)]
        case "nested":
            return [rows[at : at + 7] for at in range(0, len(rows), 7)]
        case "pairs":
            return list(zip(rows[::2], rows[1::2]))
        case "pickles inside":
            # Elements that look like rows themselves.
            inner = pickle.dumps(objects([np.full(3, at, "u1") for at in range(9)]), 4)
            return [np.frombuffer(inner, "u1")[at % 5 :] for at in range(800)]
    return rows


@pytest.mark.parametrize("protocol", [3, 4, "py2"])
@pytest.mark.parametrize(
    "kind",
    [
        "vectors",
        "matrices",
        "four axes",
        "bytes",
        "two dtypes",
        "own dtypes",
        "big-endian",
        "shared",
        "nested",
        "pairs",
        "pickles inside",
    ],
)
def test_runs_of_arrays(kind, protocol, tmp_path):
    rows = many_rows(kind)
    path = write(tmp_path / "a.npy", dumps(objects(rows), protocol), (len(rows),))
    assert path.stat().st_size > SMALL
    store, _ = converted_within(path, batch=100_000, held=1 << 20)
    assert len(store["data"]) == len(rows)
    for found, row in zip(store["data"], rows):
        for ours, theirs in zip(found, row, strict=True) if kind in ("nested", "pairs") else [(found, row)]:
            assert_identical(ours, theirs)


@pytest.mark.parametrize("protocol", [3, 4, "py2"])
@pytest.mark.parametrize("kind", ["vectors", "matrices", "own dtypes"])
def test_arrays_of_numbers_are_not_built_one_by_one(kind, protocol, tmp_path, monkeypatch):
    rows, slow, build = many_rows(kind) + many_rows(kind), [], ArrayUnpickler.build
    monkeypatch.setattr(ArrayUnpickler, "build", lambda *given: slow.append(1) or build(*given))
    rs.load(write(tmp_path / "a.npy", dumps(objects(rows), protocol), (len(rows),)))
    assert len(slow) < len(rows) / 20


def test_a_pickle_with_its_unused_memo_entries_removed(tmp_path):
    rows = many_rows("shared")
    path = write(tmp_path / "a.npy", pickletools.optimize(dumps(objects(rows), 3)), (len(rows),))
    assert_identical(converted(path)["data"].values, np.concatenate(rows))


def test_single_rows_of_a_structured_array_with_objects(tmp_path):
    table = np.array([(1, "a", 1.5), (2, [3], 2.5)], "i2,O,f4")
    np.save(tmp_path / "a.npy", objects(list(table)))
    assert_same(converted(tmp_path / "a.npy")["data"], table)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.ma.array([1, 2], mask=[0, 1]),
        lambda: np.zeros(1, "i2,O"),
        lambda: scipy.sparse.csr_matrix((1, 2)),
    ],
    ids=["masked", "structured", "sparse"],
)
def test_rows_that_compress_well_are_no_expansion(make, tmp_path, monkeypatch):
    monkeypatch.setattr("reshape_store.sources.expansion._FREE_STEPS", 20)
    rows = [make() for _ in range(300)]
    np.savez_compressed(tmp_path / "a.npz", rows=objects(rows))
    assert_same(rs.load(tmp_path / "a.npz")["rows"], rows)
    np.savez_compressed(tmp_path / "shared.npz", rows=objects(rows[:1] * 300))
    with pytest.raises(rs.Error, match="expand past the limit"):
        rs.load(tmp_path / "shared.npz")


def test_a_store_verifies_whatever_the_limit_on_expansion_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr("reshape_store.sources.expansion._FREE_STEPS", 200)
    rows = objects([np.ma.array([1, 2], mask=[0, 1])] * 150)
    np.savez_compressed(tmp_path / "a.npz", a=rows, b=rows, c=rows)
    result = rs.convert(tmp_path / "a.npz", skip_unreadable=True)
    assert [each["path"] for each in result["skipped"]] == ["b"]
    assert rs.verify(tmp_path / "a.zarr", tmp_path / "a.npz", partial=True)["skipped"] == result["skipped"]


@pytest.mark.parametrize("dtype", ["f8", "M8[s]", "U2", "O"])
@pytest.mark.parametrize("is_row", [True, False])
def test_an_empty_array_of_a_vast_shape_converts_but_does_not_become_lists(dtype, is_row, tmp_path):
    empty = np.zeros((2**26 + 1, 0), dtype)
    rows = [{"x": empty}, {"x": np.zeros((1, 1), dtype)}]
    np.save(tmp_path / "a.npy", objects(rows) if is_row else np.array(rows[0]))
    rs.convert(tmp_path / "a.npy")
    with pytest.raises(rs.Error, match="would become 67,108,865 empty lists"):
        rs.to_python(rs.open(tmp_path / "a.zarr"))


def test_empty_rows_with_no_type_of_their_own_do_not_make_a_union(tmp_path):
    np.save(tmp_path / "a.npy", objects([np.array(row) for row in ([], [1, 2], [], [3])]))
    rows = converted(tmp_path / "a.npy")["data"]
    assert (rows.layout, rows.values.dtype, list(rows.lengths)) == ("csr", np.int64, [0, 2, 0, 1])


DTYPES = st.sampled_from(["?", "u1", ">i2", "i8", "f4", "f8", "c16", "M8[s]", "U3", "S2"])
SHAPES = nps.array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=3)
TEXT = st.text(st.characters(codec="utf-8"), max_size=3)
ARRAYS = DTYPES.flatmap(
    lambda dtype: nps.arrays(
        dtype, SHAPES, elements=TEXT.map(lambda s: s.rstrip("\0")) if dtype == "U3" else None
    )
)
LIKE_ROWS = st.tuples(st.sampled_from(["f4", "i2"]), st.integers(1, 2)).flatmap(
    lambda kind: st.lists(
        nps.arrays(kind[0], nps.array_shapes(min_dims=kind[1], max_dims=kind[1], min_side=0, max_side=3)),
        max_size=10,
    )
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | TEXT
    | st.binary(max_size=3)
    | ARRAYS
    | LIKE_ROWS,
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.lists(inner, max_size=3).map(tuple)
        | st.lists(inner, max_size=4).map(objects)
        | st.dictionaries(st.sampled_from("abc"), inner)
        | st.dictionaries(st.integers(-3, 3), inner, max_size=3)
    ),
    max_leaves=12,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(VALUES, st.lists(VALUES, max_size=4), st.sampled_from([np.savez, np.savez_compressed]))
def test_random_nested_data_comes_back_in_every_layout(tmp_path_factory, value, rows, save):
    folder, expected = tmp_path_factory.mktemp("nested"), {"value": value, "rows": rows}
    save(folder / "a.npz", value=objects([value], ()), rows=objects(rows))
    for layout in ("auto", "csr", "padded"):
        assert_same(converted(folder / "a.npz", layout=layout), expected)
    rs.save(expected, folder / "saved")
    assert_same(rs.open(folder / "saved"), expected)


class Calls:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("protocol", [2, 4])
def test_code_is_refused_by_name_and_not_run(protocol, tmp_path):
    mark = tmp_path / "ran"
    for name, value in {
        "posix.mkdir": Calls(os.mkdir, (str(mark),)),
        "builtins.eval": Calls(eval, (f"open({str(mark)!r}, 'w')",)),
        "numpy.save": Calls(np.save, (str(mark), 1)),
        "numpy.memmap": Calls(np.memmap, (str(mark), "u1", "w+", 0, 1)),
        "numpy.ndarray": Calls(np.ndarray, ((1,), "O", b"A" * 8)),
        "builtins.float": float,
    }.items():
        with pytest.raises(rs.Error, match=f"data: its pickle holds {name}, which is not plain data"):
            rs.load(write(tmp_path / "a.npy", dumps(objects([value]), protocol)))
    assert list(tmp_path.iterdir()) == [tmp_path / "a.npy"]


def array_of(*state):
    return Calls(*np.empty(0).__reduce__()[:2], (1, *state))


def doubled(levels):
    value = [1]
    for _ in range(levels):
        value = [value, value]
    return value


def holding_itself(container):
    container[0] = container[1] = container
    return container


def one_field(offset, size):
    return Calls(
        np.dtype, ("V8", False, True), (3, "|", None, ("a",), {"a": (np.dtype("f8"), offset)}, size, 1, 16)
    )


def overlapping(count, field):
    names, size = [f"f{n}" for n in range(count)], np.dtype(field).itemsize
    return np.dtype({"names": names, "formats": [field] * count, "offsets": [0] * count, "itemsize": size})


UNFLAGGED_OBJECTS = Calls(np.dtype, ("O8", False, True), (3, "|", None, None, None, -1, -1, 0))
HARMFUL = {
    "bytes as pointers": dumps(array_of((1,), UNFLAGGED_OBJECTS, False, b"A" * 8), 4),
    "a scalar as a pointer": dumps(Calls(np.float64(1).__reduce__()[0], (UNFLAGGED_OBJECTS, b"A" * 8)), 4),
    "a field outside its struct": dumps(array_of((1,), one_field(1 << 20, 1), False, b"A"), 4),
    "a field whose end overflows": dumps(array_of((1,), one_field(2**31 - 1, 8), False, b"A" * 8), 4),
    "a field of countless empty texts": dumps(np.zeros(100_000, [("a", [("b", "S0")], (2**30,))]), 4),
    "countless fields in one place": dumps([np.zeros(1, overlapping(8000, "V300000"))], 4),
    "overlap within overlap": dumps([np.zeros(1, overlapping(60, (overlapping(60, "V400000"), 2)))], 4),
    "too few objects": dumps(array_of((1000,), np.dtype(object), False, [1]), 4),
    "too few bytes": dumps(array_of((1 << 40,), np.dtype("f8"), False, b"A" * 8), 4),
    "a huge length": b"\x80\x04\x8e" + struct.pack("<Q", 1 << 60) + b".",
    "a huge count of bytes": dumps(Calls(bytes, (1 << 40,)), 4),
    "a huge range": dumps(range(1 << 40), 4),
    "a persistent id": b"\x80\x04K\x01Q.",
}


@pytest.mark.parametrize("name", HARMFUL)
def test_a_harmful_pickle_gets_a_plain_refusal(name, tmp_path):
    result = run("convert", write(tmp_path / "a.npy", HARMFUL[name]), "--memory", "300MB", timeout=60)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "a.npy: data" in result.stderr


TANGLED = {
    "a deep key": b"\x80\x04})" + b"\x85" * 20_000 + b"Ns.",
    "a deep list": b"\x80\x04" + b"]" * 20_000 + b"a" * 19_999 + b".",
    "doubling": dumps(doubled(60), 4),
    "a list in itself": dumps(holding_itself([0, 0]), 4),
    "a dict in itself": dumps(holding_itself({}), 4),
    "an array in itself": dumps(holding_itself(np.empty(2, object)), 4),
}


@pytest.mark.parametrize("name", TANGLED)
def test_a_deep_or_cyclic_pickle_converts_to_few_files(name, tmp_path):
    run("convert", write(tmp_path / "a.npy", TANGLED[name]), "--memory", "300MB", timeout=60, check=True)
    assert len(data_files(tmp_path / "a.zarr")) < 20


def test_fields_may_overlap_as_in_a_union(tmp_path):
    union = np.dtype({"names": ["bits", "value"], "formats": ["u4", "f4"], "offsets": [0, 0]})
    path = write(tmp_path / "a.npy", dumps(objects([np.ones(1, "f4").view(union)]), 4))
    assert rs.to_python(rs.load(path)["data"]) == [[{"bits": 0x3F800000, "value": 1.0}]]


def test_a_bug_of_ours_is_not_reported_as_damage(tmp_path, monkeypatch):
    path = write(tmp_path / "a.npy", dumps(objects([np.ones(3)]), 4))
    monkeypatch.setattr(ArrayUnpickler, "build", lambda *given: [][0])
    with pytest.raises(IndexError):
        rs.load(path)


def test_a_huge_memo_index_costs_nothing(tmp_path):
    assert rs.load(write(tmp_path / "a.npy", b"\x80\x02K\x07r\xff\xff\xff\xff."))["data"] == 7


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("protocol", [4, "py2"])
def test_damage_anywhere_gives_an_error_of_ours_or_a_result(protocol, tmp_path):
    random, refused = np.random.default_rng(0), 0
    for rows in SAMPLES[2:]:
        whole = dumps(objects(rows), protocol)
        for _ in range(int(os.environ.get("RESHAPE_STORE_FUZZ", 100))):
            data = bytearray(whole)
            for _ in range(random.integers(1, 3)):
                data[random.integers(len(data))] = random.choice(
                    [random.integers(256), random.choice(list(whole))]
                )
            try:
                rs.load(write(tmp_path / "a.npy", data))
            except rs.Error:
                refused += 1
        with pytest.raises(rs.Error, match="cut short"):
            rs.load(write(tmp_path / "a.npy", whole[: len(whole) // 2]))
    assert refused > 400
