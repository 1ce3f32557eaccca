import datetime
import random

import h5py
import numpy as np
import pytest
import scipy.sparse

import reshape_store as rs
from reshape_store.exporting import hdf5
from reshape_store.system.budget import Budget
from tests.exporting.support import NAMES, assert_round_trip, assert_same


def exported(folder, values, **options):
    rs.save(values, folder / "in.zarr", overwrite=True, **options)
    rs.export(folder / "in.zarr", folder / "out.h5", overwrite=True)
    return folder / "out.h5"


@pytest.mark.parametrize("name", NAMES)
def test_the_corpus_converts_back(name, corpus_store, tmp_path):
    assert_round_trip(corpus_store(name), tmp_path)


def test_the_forms_are_those_that_h5py_users_expect(tmp_path):
    matrix = scipy.sparse.random_array((5, 4), density=0.4, format="csr", random_state=1)
    values = {
        "z": np.arange(24).reshape(2, 3, 4),
        "names": ["é", "", "b"],
        "step": 0.5,
        "days": np.array(["2020-01-01"], "M8[D]"),
        "table": [{"id": 1, "ok": True}, {"id": 2, "ok": False}],
        "trials": {f"t{n}": np.arange(n + 1.0) for n in range(70)},
        "matrix": matrix,
    }
    with h5py.File(exported(tmp_path, values)) as file:
        assert list(file) == list(values)
        assert np.array_equal(file["z"], values["z"]) and file["step"][()] == 0.5
        assert file["names"].asstr()[:].tolist() == values["names"]
        assert file["days"][0] == values["days"][0]
        assert file["table/ok"][:].tolist() == [True, False]
        assert file["trials/t2"][:].tolist() == [0, 1, 2]
        parts = tuple(file["matrix"][key][:] for key in ("data", "indices", "indptr"))
        assert (scipy.sparse.csr_array(parts, tuple(file["matrix"].attrs["shape"])) != matrix).nnz == 0


def test_attributes_and_links_survive(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.attrs.update({"title": "é", "reshape_store": 1, "none": h5py.Empty("f8"), "grid": np.eye(2)})
        for n in range(10):
            trial = file.create_group(f"trials/t{n}")
            trial["signal"], trial["id"], trial.attrs["label"] = np.arange(n + 1.0), n, n % 2
            trial["signal"].attrs["unit"] = "mV"
        file["trials/notes"], file["a/x"] = "text", [1, 2]
        file["a/self"], file["b"] = file["a"], file["a/x"]
    rs.convert(tmp_path / "in.h5", tmp_path / "in.zarr")
    store, again = rs.open(tmp_path / "in.zarr"), assert_round_trip(tmp_path / "in.zarr", tmp_path)
    assert again.attrs == store.attrs and again["trials"].rows.attrs == store["trials"].rows.attrs
    with h5py.File(tmp_path / "out.h5") as file:
        assert file.attrs["title"] == "é" and file["trials/t3"].attrs["label"] == 1
        assert file["trials/t3/signal"].attrs["unit"] == "mV"
        assert file["a/self"] == file["a"] and file["b"] == file["a/x"]
    rs.verify(tmp_path / "again.zarr", tmp_path / "out.h5")
    assert rs.load(tmp_path / "out.h5", select="trials/t3")["trials/t3/id"] == 3
    assert rs.analyze(tmp_path / "out.h5")["sources"][0]["format"] == "hdf5"


def test_what_a_user_changes_in_the_file_is_read(tmp_path):
    path = exported(tmp_path, {"a": np.arange(3), "b": 1, "t": [{"x": 1}, {"x": 2}]})
    with h5py.File(path, "r+") as file:
        del file["b"]
        file["a"][0], file["new/names"], file["new/n"], file["t/y"] = 7, ["p", "q"], 4, [5, 6]
    assert rs.to_python(rs.load(path)) == {
        "a": [7, 1, 2],
        "t": [{"x": 1, "y": 5}, {"x": 2, "y": 6}],
        "new": {"n": 4, "names": ["p", "q"]},
    }
    with h5py.File(path, "r+") as file:
        file["t/z"] = [1, 2, 3]
    with pytest.raises(rs.Error, match=r"out\.h5: t: it does not match its attribute"):
        rs.load(path)


def test_small_batches_long_rows_and_padding(tmp_path, monkeypatch):
    monkeypatch.setattr(Budget, "within", lambda memory: Budget(batch=56))
    monkeypatch.setattr(hdf5, "_MAX_ROW_BYTES", 64)
    values = {
        "cube": np.arange(105.0).reshape(3, 5, 7),
        "short": [np.arange(n % 5) for n in range(30)],
        "long": [np.arange(n) for n in range(12)],
        "grid": np.array([f"s{n}" for n in range(30)]).reshape(5, 6),
        "text": ["x" * 100, "y"],
    }
    for layout in ("auto", "padded"):
        with h5py.File(exported(tmp_path, values, layout=layout)) as file:
            assert np.array_equal(file["cube"], values["cube"])
            assert file["grid"].asstr()[:].tolist() == values["grid"].tolist()
            assert list(map(list, file["short"])) == list(map(list, values["short"]))
            assert np.array_equal(file["long/values"], np.concatenate(values["long"]))
        assert_same(rs.to_python(rs.open(tmp_path / "in.zarr")), rs.to_python(rs.load(tmp_path / "out.h5")))


def random_maker(chance, depth):
    """Return a function that makes values of one random type."""

    def text():
        return "".join(chance.choices("ab/.é\0 ", k=chance.randrange(4)))

    dtype = chance.choice(["f8", "f4", "f2", "i1", "u8", "?", "c16", "M8[s]"])
    trailing = chance.choice([(), (), (2,), (0,)])
    leaves = [
        text,
        lambda: text().encode(),
        lambda: chance.choice([0.5, -0.0, float("nan")]),
        lambda: chance.randrange(-9, 9),
        lambda: 10**30 + chance.randrange(9),
        lambda: chance.random() < 0.5,
        lambda: None,
        lambda: datetime.date(2020, 1, chance.randrange(1, 9)),
        lambda: np.full((chance.randrange(3), *trailing), chance.randrange(9)).astype(dtype),
    ]
    if not depth or chance.random() < 0.2:
        return chance.choice(leaves)
    first, second = random_maker(chance, depth - 1), random_maker(chance, depth - 1)
    names, count = (text(), text()), 70 if depth == 1 else 3
    return chance.choice(
        [
            lambda: [first() for _ in range(chance.randrange(4))],
            lambda: [chance.choice([first, second])() for _ in range(4)],
            lambda: (first(), second()),
            lambda: dict(zip(names, (first(), second()))),
            lambda: {chance.randrange(9): first() for _ in range(3)},
            lambda: {f"k{n}": first() for n in range(count)},
            lambda: {text(), text()},
        ]
    )


@pytest.mark.parametrize("seed", range(15))
def test_random_values_convert_back(seed, tmp_path):
    chance = random.Random(seed)
    rs.save({f"v{n}x{seed}": random_maker(chance, n)() for n in range(4)}, tmp_path / "in.zarr")
    assert_round_trip(tmp_path / "in.zarr", tmp_path)
