"""HDFStores against pandas.read_hdf, and PyTables's variable-length rows against PyTables."""

import datetime
import os
import pickle
import random
import zoneinfo

import h5py
import numpy as np
import pandas as pd
import pytest
import tables
from click.testing import CliRunner

import reshape_store as rs
from reshape_store.build.builders import collect
from reshape_store.cli import commands
from reshape_store.columns.ragged import Ragged
from reshape_store.errors import UnreadableError
from reshape_store.sources.hdf5.conventions.pickled import unpickled_rows
from reshape_store.sources.hdf5.conventions.pickled_text import pickled_text
from reshape_store.sources.python.placeholders import Objects
from reshape_store.sources.session import Session
from tests.faults.fuzzing import mutate
from tests.sources.conventions.oracles import (
    assert_same_as_pandas,
    assert_same_as_pytables,
    assert_same_frame,
    converted,
    plain,
)
from tests.support import shared_files

pytestmark = pytest.mark.filterwarnings(
    "ignore::pandas.errors.PerformanceWarning",
    "ignore:.*pickle",
    "ignore::tables.NaturalNameWarning",
    "ignore::tables.PerformanceWarning",
)
FORMATS = pytest.mark.parametrize("format", ["fixed", "table"])
TIMES = pd.to_datetime(["2020-01-01", "2021-06-03", None])
DAYS = pd.date_range("2020-03-28", periods=3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.h5"


def assert_agrees(path, folder=None):
    store = converted(path, folder)
    assert_same_as_pandas(store, path)
    return store


@FORMATS
def test_columns_of_every_type(path, format):
    frame = pd.DataFrame(
        {
            "id": [1, 2, 3],
            "größe m": np.array([1.5, np.nan, 3], "f4"),
            "name": ["a", None, "Köln"],
            "other": ["", "bb", "c"],
            "count": [4, 5, 6],
            "flag": [True, False, True],
            "z": [1j, 2, 3],
            "when": TIMES,
            "paris": TIMES.tz_localize("Europe/Paris"),
            "utc": TIMES.tz_localize("UTC"),
            "tokyo": TIMES.tz_localize(zoneinfo.ZoneInfo("Asia/Tokyo")),
            "east": TIMES.tz_localize(datetime.timezone(datetime.timedelta(hours=2))),
            "span": pd.to_timedelta([1, None, 3], "s"),
        }
    )
    if format == "fixed":
        frame["trace"], frame["mixed"] = [np.ones(3), np.ones(5), np.zeros(0)], [1, "two", np.nan]
        frame.to_hdf(path, key="df")
    else:
        frame["kind"] = pd.Categorical(["u", "v", None], ["v", "u", "w"], ordered=True)
        frame["grade"], frame["none"] = pd.Categorical([3, 1, 3]), pd.Categorical([None] * 3)
        frame.to_hdf(path, key="df", format=format, data_columns=["name", "grade"], complevel=1)
    assert_agrees(path)
    assert rs.verify(f"{path}.zarr")["bytes"] < 2000


@FORMATS
def test_indexes_labels_and_series(path, format):
    indexes = [
        pd.Index([5, 6, 7]),
        pd.Index([0, 1, 2], name="No."),
        pd.Index(["a", "b", "é"], name="key"),
        pd.Index([0.5, 1.5, 2.5]),
        DAYS.tz_localize("Europe/Paris"),
        pd.period_range("2020", periods=3, freq="M"),
        pd.MultiIndex.from_arrays([["a", "a", "b"], DAYS], names=["k", None]),
    ]
    options = {"format": format, "index": False}
    for at, index in enumerate(indexes):
        pd.DataFrame({"x": [1, 2, 3]}, index).to_hdf(path, key=f"indexed/f{at}", **options)
    pd.DataFrame(np.eye(3)).to_hdf(path, key="numbered", **options)
    pd.DataFrame(np.eye(3), columns=DAYS).to_hdf(path, key="dated", **options)
    pairs = pd.MultiIndex.from_product([["a"], [1, 2, 3]])
    pd.DataFrame(np.eye(3), columns=pairs).to_hdf(path, key="paired", **options)
    pd.Series(["a", "b", "c"]).to_hdf(path, key="series", **options)
    pd.Series([1, 2, 3], indexes[-1], name="n").to_hdf(path, key="named", **options)
    pd.DataFrame({"s": ["é", "?"]}).to_hdf(path, key="latin", encoding="latin-1", nan_rep="?", **options)
    assert_agrees(path)


@FORMATS
def test_times_keep_their_unit(path, format):
    """pandas 2 reads these as nanoseconds, so the frame that was written is the answer."""
    frame = pd.DataFrame({"when": TIMES.as_unit("ms"), "there": TIMES.as_unit("s").tz_localize("Asia/Tokyo")})
    frame.to_hdf(path, key="df", format=format, index=False)
    assert_same_frame(rs.load(path)["df"], frame)


@FORMATS
@pytest.mark.parametrize("index", [pd.Index(DAYS.date), pd.timedelta_range("1h", periods=3, freq="h")])
def test_an_index_of_dates_or_durations(path, format, index):
    """pandas 2 reads these from a table as integers and as periods."""
    (frame := pd.DataFrame({"x": [1, 2, 3]}, index)).to_hdf(path, key="df", format=format, index=False)
    assert rs.to_python(rs.load(path)["df"]["index"]) == list(frame.index)


@FORMATS
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_period_is_the_time_at_which_it_starts(path, format):
    for at, frequency in enumerate(["W-SUN", "W-WED", "B", "Q-DEC", "Q-MAR", "Y-JUN"]):
        index = pd.period_range("1969-12-22", periods=9, freq=frequency).insert(3, pd.NaT)
        pd.Series(range(10), index).to_hdf(path, key=f"s{at}", format=format, index=False)
    assert_agrees(path)


@FORMATS
def test_a_key_below_another_key_is_kept(path, format):
    for key, value in {"run": 1, "run/fit": 2}.items():
        pd.DataFrame({"x": [value]}).to_hdf(path, key=key, format=format)
    assert rs.to_python(converted(path)["run"]) == {"table": {"x": [1]}, "fit": {"x": [2]}}


@FORMATS
def test_the_attributes_that_a_user_added_are_kept(path, format):
    notes = {"metadata": {"source": "lab", "runs": [1, 2]}, "nothing": None, "sentence": "It ends."}
    loop = []
    loop.append(loop)
    with pd.HDFStore(path) as file:
        file.put("df", pd.DataFrame({"x": [1]}), format=format)
        array = file.root._v_file.create_array("/", "array", [1, 2])
        for name, value in notes.items():
            file.get_storer("df").attrs[name] = array.attrs[name] = value
        array.attrs.code, array.attrs.loop = Command("true"), loop
    store = converted(path)
    assert store["df"].attrs == notes
    assert {name: store["array"].attrs[name] for name in notes} == notes
    assert all(store["array"].attrs[name].endswith(".") for name in ("code", "loop"))


@pytest.mark.parametrize("odd", ["é😀\0한", "long" * 100, None, np.nan], ids=range(4))
def test_pickled_text_needs_no_python_strings(path, odd, monkeypatch):
    monkeypatch.setattr("reshape_store.sources.python.packed.Packed.__iter__", None)
    words = [*(f"word {at}" for at in range(1000)), "", odd]
    pd.DataFrame({"a": words, "b": words[::-1], "none": None}).to_hdf(path, key="df")
    pd.Series(words[-3:], dtype=object).to_hdf(path, key="few")
    assert_agrees(path)


@pytest.mark.parametrize(
    "odd", [1.5, b"bytes", "|", "long" * 20_000, "\udc80", ("a", "b", "c", "d"), ["a"]], ids=range(7)
)
def test_other_objects_among_pickled_text(path, odd):
    pd.Series(["a", odd]).to_hdf(path, key="s")
    assert plain(rs.to_python(rs.load(path)["s"]["values"])) == plain(["a", odd])


def test_damaged_pickled_text_is_read_or_refused():
    whole, session = pickle.dumps(np.array(["ab", None, np.nan, "c" * 300, "ab"], object), 5), Session()
    refused = 0
    for seed in range(500):
        data, rng = bytearray(whole), random.Random(seed)
        mutate(data, rng, [(len(whole) - 340, len(whole) - 305), (len(whole) - 12, len(whole))])
        rows = Ragged(np.array([0, len(data)]), rs.Dense(np.frombuffer(data, np.uint8)))
        try:
            (array,) = unpickled_rows(rows, session, pack_from=0)
        except UnreadableError:
            array = None
        text = pickled_text(array, session) if isinstance(array, Objects) else None
        refused += text is None
        assert text is None or len(collect(text.evolve(source_shape=None))) == 5
    assert 0 < refused < 500


def test_an_empty_frame_has_no_rows(path):
    columns = {"a": np.array([], float), "b": np.array([], object), "c": np.array([], "M8[ns]")}
    pd.DataFrame(columns).to_hdf(path, key="empty")
    pd.DataFrame().to_hdf(path, key="nothing")
    assert len(assert_agrees(path)["empty"]) == 0


@FORMATS
@pytest.mark.parametrize("is_own_file", [True, False])
def test_many_like_frames_are_each_a_table(path, format, is_own_file):
    if not is_own_file:
        h5py.File(path, "w").close()
    for at in range(9):
        pd.DataFrame({"x": [at]}).to_hdf(path, key=f"run{at}/result", format=format, index=False)
    assert rs.to_python(rs.load(path)["run8/result"]["x"]) == [8]


@FORMATS
def test_rows_across_batches(path, format):
    count = 300_000
    frame = pd.DataFrame({"a": np.arange(count), "b": np.arange(count) * 2, "c": np.arange(count) / 2})
    frame.index = np.append(np.arange(count - 1), 0)
    frame.to_hdf(path, key="df", format=format, index=False)
    rs.convert(path, f"{path}.zarr", memory="256MB")
    pd.testing.assert_frame_equal(rs.to_pandas(rs.open(f"{path}.zarr")["df"]), frame.reset_index())
    assert list(rs.load(path, select="df/b")["df"].fields) == ["b"]


def test_analyze_reports_a_pickled_column(path):
    pd.DataFrame({"trace": [np.ones(at % 5) for at in range(20_000)]}).to_hdf(path, key="df")
    (source,) = rs.analyze(path)["sources"]
    assert "pickled" in [each["code"] for each in source["findings"]]


def test_analyze_does_not_call_a_small_pickled_column_healthy(path):
    pd.DataFrame({"name": ["a", "b"]}).to_hdf(path, key="df")
    shown = CliRunner().invoke(commands, ["analyze", str(path)]).output
    assert "pickled: df" in shown
    assert 'format="table"' in shown
    assert "Healthy" not in shown


class Command:
    def __init__(self, line):
        self.line = line

    def __reduce__(self):
        return os.system, (self.line,)


def test_no_pickle_runs_code(path, tmp_path):
    command = Command(f"touch {tmp_path}/ran")
    pd.DataFrame({"x": [command]}).to_hdf(path, key="column")
    pd.Series([1]).to_hdf(path, key="label")
    with tables.open_file(path, "a") as file:
        file.root.label._v_attrs.name = command
    for key, cause in (("column", "system"), ("label", "label")):
        with pytest.raises(rs.Error, match=f"a pandas frame or series.*{cause}.*hdf5"):
            rs.load(path, select=key)
    assert "block0_values" in rs.load(path, format="hdf5")["column"]
    assert not (tmp_path / "ran").exists()


def test_a_frame_that_lacks_a_part_is_an_error(path):
    pd.DataFrame({"x": [1]}).to_hdf(path, key="df")
    with h5py.File(path, "a") as file:
        del file["df"].attrs["nblocks"]
    with pytest.raises(rs.Error, match=r"df: it is a pandas frame or series.*nblocks"):
        rs.load(path)


def test_pytables_text_and_objects_are_what_they_were(path):
    rows = {
        "raw": (tables.VLStringAtom(), [b"ab", b"", b"\xff\0"]),
        "text": (tables.VLUnicodeAtom(), ["é", "", "x😀"]),
        "objects": (tables.ObjectAtom(), [{"a": 1}, [1, 2], "s", None, np.arange(3)]),
    }
    with tables.open_file(path, "w") as file:
        for name, (atom, values) in rows.items():
            array = file.create_vlarray("/", name, atom)
            for value in values:
                array.append(value)
        file.create_table("/", "events", np.array([(1,), (2,)], [("n", "i4")])).cols.n.create_index()
    store = converted(path)
    with tables.open_file(path) as file:
        assert plain(rs.to_python(store)) == {leaf.name: plain(leaf.read()) for leaf in file.root}


@pytest.mark.parametrize("source", shared_files("faults/public/*employees.h5"))
def test_a_file_that_others_wrote(source, tmp_path):
    assert assert_agrees(source, tmp_path)


def test_a_time64_is_its_seconds(path):
    with tables.open_file(path, "w") as file:
        file.create_table("/", "events", {"t": tables.Time64Col()}).append([(1700000000.25,)])
    assert rs.to_python(converted(path)["events"]["t"]) == [1700000000.25]


# PyTables itself cannot read the files that need LZO, or that have a type which it does not support.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", shared_files("public/hdf5/PyTables__PyTables__[beftv]*"))
def test_a_pytables_file_that_others_wrote(source, tmp_path):
    with tables.open_file(source) as file:
        assert_same_as_pytables(converted(source, tmp_path), file)
