"""Columns that are made straight from a pickle's nodes."""

import collections
import datetime
import json
import pickle
import random

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.sources.numpy.node_values import NodeValues
from tests.numpy_support import assert_isomorphic, assert_same, converted_within, objects

CONSTANT = (224, "px")
SHARED = [[1, 2], [], {"a": [3.5]}, np.arange(3.0), {4}, ([5], "x")]
LEAVES = [
    lambda r: None,
    lambda r: r.random() < 0.5,
    lambda r: r.choice([0, 255, 256, -1, 65_536, 2**31, -(2**31) - 1, 2**63 - 1, -(2**63)]),
    lambda r: r.choice([1, 2**63]),
    lambda r: r.choice([r.random(), -0.0, float("inf"), float("nan")]),
    lambda r: r.choice([r.random(), np.float64(2.5)]),
    lambda r: "".join(r.choices("aé한😀\0", k=r.choice([0, 1, 3, 100]))),
    lambda r: r.choice(["a", "\udc80"]),
    lambda r: r.randbytes(r.choice([0, 1, 5, 5, 5, 300])),
    lambda r: r.choice([np.float32, np.int8, np.bool_, np.complex64])(r.randrange(3)),
    lambda r: np.datetime64(r.randrange(9), r.choice(["s", "D"])),
    lambda r: np.arange(r.choice([0, 1, 3, 40]), dtype=r.choice(["u1", ">i2"])),
    lambda r: np.array([r.randrange(9) for _ in range(r.randrange(3))]),
    lambda r: np.arange(6.0).reshape(r.choice([(2, 3), (6, 1), (6,)]), order=r.choice("CCCF")),
    lambda r: datetime.date(2020, 1, r.randrange(1, 9)),
    lambda r: datetime.datetime(2020, 2, 29, r.randrange(24), microsecond=r.randrange(2)),
    lambda r: datetime.timedelta(seconds=r.uniform(-1e9, 1e9)),
    lambda r: CONSTANT,
    lambda r: r.choice([*SHARED[:2], [7]]),
    lambda r: r.choice(SHARED),
    lambda r: set(r.sample(range(8), r.randrange(3))),
]


def generator(r, depth=3):
    """A function that makes random values of one random structure."""
    if not depth or r.random() < 0.2:
        return r.choice(LEAVES)
    a, b, c = (generator(r, depth - 1) for _ in range(3))
    fields = {"a": a, "b": b, "é": c}
    return r.choice(
        [
            lambda r: r.choice([a, b])(r),
            lambda r: [a(r) for _ in range(r.randrange(4))],
            lambda r: objects([a(r) for _ in range(r.randrange(3))]),
            lambda r: tuple(each(r) for each in (a, b, a)[: r.randrange(4)]),
            lambda r: {name: each(r) for name, each in fields.items()},
            lambda r: collections.OrderedDict(b=b(r), a=a(r)),
            lambda r: {name: fields[name](r) for name in r.sample(list(fields), r.randrange(4))},
            lambda r: {f"k{r.randrange(20)}": a(r) for _ in range(r.randrange(3))},
            lambda r: {r.randrange(20): a(r) for _ in range(r.randrange(3))},
        ]
    )


def random_pickle(seed):
    r = random.Random(seed)
    make = generator(r)
    rows = [make(r) for _ in range(r.choice([2, 40]))]
    named = {f"row{at}": row for at, row in enumerate(rows)}
    value = r.choice([rows, objects(rows), named, dict(enumerate(rows)), {"a": rows[:1], "b": rows[1:]}])
    return pickle.dumps(value, r.choice([0, 2, 3, 4, 4, 5, 5]))


@pytest.mark.parametrize("seed", range(40))
def test_random_pickles_agree_with_pickle_loads_and_with_their_unpacked_values(seed, tmp_path, monkeypatch):
    (path := tmp_path / "a.pkl").write_bytes(data := random_pickle(seed))
    monkeypatch.setattr("reshape_store.sources.numpy.array_table._MIN_NODES", 0)
    monkeypatch.setattr("reshape_store.sources.pickled.source.MANY_NODES", 0)
    assert_same(rs.load(path)["data"], pickle.loads(data))
    rs.convert(path)
    monkeypatch.setattr("reshape_store.sources.pickled.source.MANY_NODES", 10**9)
    rs.verify(tmp_path / "a.zarr", path)


ROWS = {
    "dictionaries": lambda at: {"id": at, "name": f"é{at}", "score": at / 2, "ok": at % 3 == 0 or None},
    "own keys": lambda at: json.loads(f'{{"id": {at}, "tags": ["a", "b{at}"]}}'),
    "optional keys": lambda at: {"b": at, "a": {"c": 1}} if at % 2 else {"a": {}, "b": 0, "z": CONSTANT},
    "numpy": lambda at: {"x": np.arange(at % 5, dtype="f4"), "n": np.int16(at)},
    "tuples": lambda at: (at, str(at), (1.5,) * (at % 4)),
    "dates": lambda at: {
        "day": datetime.date.fromordinal(1 + at * 1739),
        "when": datetime.datetime.min + datetime.timedelta(at * 1739.123456789),
        "took": datetime.timedelta(-at / 7),
    },
    "shared": lambda at: {"id": at, "tags": SHARED[0] if at % 2 else [at], "x": SHARED[3]},
}
HOLDERS = {"list": list, "array": objects, "by number": lambda rows: dict(enumerate(rows))}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("kind", ROWS)
def test_no_python_object_is_made_for_each_row(kind, holder, tmp_path, monkeypatch):
    value, made, make = HOLDERS[holder](list(map(ROWS[kind], range(2100)))), [], NodeValues.values
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(value, 5 if holder == "list" else 4))
    monkeypatch.setattr(NodeValues, "values", lambda self, ids: made.extend(ids) or make(self, ids))
    assert_same(rs.load(path)["data"], value)
    assert 0 < len(made) < 100


def test_like_files_of_many_rows_are_one_column(tmp_path):
    runs = {f"run{run}": [ROWS["dictionaries"](run + at) for at in range(400)] for run in range(9)}
    for name, rows in runs.items():
        np.save(tmp_path / f"{name}.npy", objects(rows))
    assert_same(rs.load(tmp_path), runs)


@pytest.mark.parametrize("protocol", [0, 4])
def test_text_that_is_longer_than_a_window(protocol, tmp_path):
    rows = [{"text": "é" * size} for size in (1, 5000, 40_000, *range(400))]
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(rows, protocol))
    assert_same(converted_within(path, batch=1000, held=1 << 20)[0]["data"], rows)


def test_the_index_takes_about_100_bytes_for_each_array(tmp_path, monkeypatch):
    rows, needs = objects([np.zeros(at % 3 * 20) for at in range(100_000)]), []
    np.save(tmp_path / "a.npy", rows)
    monkeypatch.setattr(
        "reshape_store.system.budget.Budget.require", lambda _, count, what: needs.append(count)
    )
    assert rs.load(tmp_path / "a.npy")["data"].lengths.tolist() == list(map(len, rows))
    assert 50 < max(needs) / len(rows) < 150


def test_one_shared_object_among_many_rows_stays_one(tmp_path):
    rows = [{"id": at, "tags": [at]} for at in range(400)]
    rows[7]["tags"], rows[9]["tags"] = rows[300]["tags"], [rows[9]]
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(rows))
    assert_isomorphic(rs.to_python(rs.load(path))["data"], rows)


@pytest.mark.parametrize("seed", range(12))
def test_random_sharing_is_kept(seed, tmp_path, monkeypatch):
    r, made = random.Random(seed), []

    def value(depth):
        if made and r.random() < 0.15:
            return r.choice(made)
        makers = [lambda: [1.5], lambda: np.arange(2.0)]
        if depth:
            makers += [lambda: [value(depth - 1)], lambda: {f"k{depth}": value(depth - 1)}] * 2
        made.append(r.choice(makers)())
        return made[-1]

    rows = {"rows": [value(3) for _ in range(40)], "lone": value(2), "more": [value(1), value(1)]}
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(rows, 4 + seed % 2))
    monkeypatch.setattr("reshape_store.sources.numpy.array_table._MIN_NODES", 0)
    monkeypatch.setattr("reshape_store.sources.pickled.source.MANY_NODES", 0)
    assert_isomorphic(rs.to_python(rs.load(path))["data"], rows)


def test_rows_that_all_refer_to_a_large_object_hold_it_once(tmp_path):
    settings = {"grid": list(range(500))}
    rows = [{"id": at, "x": [at, 1.5], "pair": (at, [at]), "settings": settings} for at in range(600)]
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(rows))
    loaded = rs.load(path)
    assert loaded.nbytes < 100 * len(rows)
    assert_isomorphic(rs.to_python(loaded)["data"], rows)


def test_dates_at_the_edges_of_the_calendar(tmp_path):
    years = (1, 4, 100, 400, 1900, 1969, 2000, 9999)
    days = [datetime.date(year, 1, 1) + datetime.timedelta(at) for year in years for at in range(365)]
    moments = [datetime.datetime.combine(day, datetime.time.max) for day in days]
    spans = [datetime.timedelta(sign * days, 86_399, 999_999) for sign in (1, -1) for days in (0, 10**8)]
    longer = [*spans, datetime.timedelta(10**8 + 1)]
    value = {"days": days, "moments": moments, "spans": spans, "longer": longer, "lone": days[500]}
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(value))
    assert_same(rs.load(path)["data"], value)


def test_datetimes_with_fixed_zones_are_their_iso_text(tmp_path):
    zones = [datetime.timezone(datetime.timedelta(seconds=each)) for each in (0, -19_800, 61, 0.5)]
    rows = [
        datetime.datetime(1 + 8 * at, 3, 1, microsecond=at % 3 * 1000, tzinfo=zones[at % 4])
        for at in range(1200)
    ]
    text, naive = [each.isoformat() for each in rows], datetime.datetime(2020, 1, 1)
    value = {"all": rows, "lone": rows[5], "with naive": [naive, *rows], "with text": ["a", None, *rows]}
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(value))
    expected = {"all": text, "lone": text[5], "with naive": [naive, *text], "with text": ["a", None, *text]}
    assert_same(rs.load(path)["data"], expected)


@pytest.mark.parametrize(
    ("at", "byte"), [(0, 99), (2, 0), (2, 13), (3, 29), (4, 24), (5, 60), (6, 60), (7, 16)]
)
def test_a_date_that_does_not_exist_is_damage(at, byte, tmp_path):
    moment = datetime.datetime(1900, 2, 1)
    (state,) = moment.__reduce__()[1]
    data = pickle.dumps([moment] * 2).replace(state, state[:at] + bytes([byte]) + state[at + 1 :])
    (path := tmp_path / "a.pkl").write_bytes(data)
    with pytest.raises(rs.Error, match="its pickle is damaged"):
        rs.load(path)


@pytest.mark.parametrize("text", [b"\xc0\x80", b"\xe2\x82", b"\xf4\x90\x80\x80", b"\x80", b"\xe0\x9f\xbf"])
def test_text_that_is_not_utf8_is_damage(text, tmp_path):
    data = pickle.dumps([*map(str, range(1100)), "@" * len(text) + "!"], 4)
    (path := tmp_path / "a.pkl").write_bytes(data.replace(b"@" * len(text) + b"!", text + b"!"))
    with pytest.raises(rs.Error, match="its pickle is damaged"):
        rs.load(path)


@pytest.mark.filterwarnings("ignore:.*left out")
def test_damage_to_packed_values_gives_an_error_of_ours_or_a_result(tmp_path, monkeypatch):
    monkeypatch.setattr("reshape_store.sources.numpy.array_table._MIN_NODES", 0)
    monkeypatch.setattr("reshape_store.sources.pickled.source.MANY_NODES", 0)
    r, refused = random.Random(0), 0
    for make in ROWS.values():
        whole = pickle.dumps(objects(list(map(make, range(4)))), 4)
        for _ in range(60):
            data = bytearray(whole)
            data[r.randrange(11, len(data))] = r.choice(whole)
            (tmp_path / "a.pkl").write_bytes(data)
            try:
                rs.load(tmp_path / "a.pkl")
            except rs.Error:
                refused += 1
    assert refused > 150
