import gzip
import importlib.util
import json
import lzma

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reshape_store as rs
from reshape_store.build.builders import collect
from reshape_store.columns.streams import sliced
from reshape_store.kernels.numerals import MAX_LENGTH, floats
from reshape_store.pipeline.load import load_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.detect import open_source
from reshape_store.sources.format_options import FormatOptions
from reshape_store.sources.session import Session
from reshape_store.system.budget import Budget
from tests.support import need, run, shared_files

CLEAN = b"1 0:0.5 3:-2\n-1\n1 1:1e-3 2:0\n"
BAD_ENTRIES = b"5 5: :5 5:1:2 -5:1 5.0:1 a:1 5:1,5 5:1_0 5:1.2.3 5:- 5:. 5:1e 5:1e999 5:0x1 qid:1"
MATRIX = [[0.5, 0, 0, -2], [0, 0, 0, 0], [0, 1e-3, 0, 0]]


@pytest.fixture
def sklearn_datasets():
    need(importlib.util.find_spec("sklearn"), "scikit-learn")
    return importlib.import_module("sklearn.datasets")


@pytest.fixture(params=[5, 1 << 20], ids=["tiny blocks", "one block"])
def load(tmp_path, request):
    def load(text, **format_options):
        (tmp_path / "x.txt").write_bytes(text)
        options, session = (
            Options(format_options=FormatOptions(**format_options)),
            Session(Budget(batch=request.param, threads=2)),
        )
        return rs.to_python(load_source(tmp_path / "x.txt", options, session))

    return load


def assert_same(ours, theirs):
    assert ours.shape == theirs.shape
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(ours, part), getattr(theirs, part))


@pytest.mark.parametrize("path", shared_files("public/libsvm/*"))
def test_public_files_equal_scikit_learns_reading(tmp_path, sklearn_datasets, path):
    rs.convert(path, tmp_path / "x.zarr")
    features, labels = sklearn_datasets.load_svmlight_file(path, zero_based=True)
    store = rs.open(tmp_path / "x.zarr")
    assert_same(rs.to_python(store["features"]), features)
    np.testing.assert_array_equal(store["labels"], labels)


@pytest.mark.parametrize("name", ["x.txt", "x.txt.gz"])
def test_what_scikit_learn_writes_is_read_as_it_reads_it(tmp_path, sklearn_datasets, name):
    random, path = np.random.default_rng(0), tmp_path / "x.txt"
    matrix = random.normal(size=(3000, 100)) * 10.0 ** random.integers(-8, 20, (3000, 100))
    matrix[random.random(matrix.shape) < 0.7] = 0
    qid = np.arange(3000) // 7 + 2**60
    sklearn_datasets.dump_svmlight_file(
        matrix, random.normal(size=3000), str(path), zero_based=False, query_id=qid, comment="a: b"
    )
    features, labels, qid = sklearn_datasets.load_svmlight_file(path, zero_based=False, query_id=True)
    if name != path.name:
        (tmp_path / name).write_bytes(gzip.compress(path.read_bytes(), 1))
    rs.convert(tmp_path / name, tmp_path / "x.zarr", one_based=True)
    store = rs.open(tmp_path / "x.zarr")
    assert_same(rs.to_python(store["features"]), features)
    np.testing.assert_array_equal(store["labels"], labels)
    np.testing.assert_array_equal(store["qid"], qid)
    rs.verify(tmp_path / "x.zarr", tmp_path / name, partial=True)  # Its comment is left out.


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        b"\xef\xbb\xbf" + CLEAN,
        b"\xef\xbb\xbf# caf\xe9 1:2\n" + CLEAN,
        CLEAN.replace(b" ", b"\t"),
        b"\n \n" + CLEAN.replace(b" ", b"  ").replace(b"\n", b" \n\n  "),
        CLEAN.replace(b"\n", b"#7:1 x\n"),
        b"+1 00:.5 3:-2.\n-1.0\n+1e0 1:+1E-03 2:-0\n",
        b"1 3:-2 0:0.5\n-1\n1 2:0 1:0.001\n",
        gzip.compress(CLEAN[:9], mtime=0) + gzip.compress(CLEAN[9:], mtime=0),
    ],
)
@pytest.mark.filterwarnings("ignore:.*its comments")
def test_ordinary_variants_give_one_result(load, text):
    found = load(text)
    assert list(found) == ["features", "labels"]
    assert found["features"].toarray().tolist() == MATRIX
    assert found["features"].indices.tolist() == [0, 3, 1, 2]
    assert found["labels"] == [1, -1, 1]


def test_weights_and_query_ids(load):
    found = load(b"1:0.5 qid:7 2:3\n0:2 qid:9007199254740993\n")
    assert (found["labels"], found["weights"], found["qid"]) == ([1, 0], [0.5, 2], [7, 2**53 + 1])
    assert found["features"].toarray().tolist() == [[0, 0, 3], [0, 0, 0]]


@pytest.mark.parametrize("format_options", [{}, {"format": "libsvm"}])
@pytest.mark.parametrize("text", [b"1:0.5 3:2\n2:4 3:1\n", b" 7:0.5 3:2\n\n 2:4\n"])
def test_rows_with_no_labels_are_refused(load, text, format_options):
    with pytest.raises(rs.Error, match=r"x\.txt: its rows seem to have no labels.* add weighted=True"):
        load(text, **format_options)


def test_weights_must_be_stated_only_where_a_label_could_be_an_index(tmp_path, load):
    assert load(b"1:0.5 3:2\n-1:4 3:1\n")["weights"] == [0.5, 4]
    with pytest.raises(rs.Error, match="leave out weighted=True"):
        load(CLEAN, weighted=True)
    (tmp_path / "x.txt").write_bytes(b"1:0.5 3:2\n0:4 3:1\n")
    assert run("convert", tmp_path / "x.txt", "--weighted").returncode == 0
    store = rs.to_python(rs.open(tmp_path / "x.zarr"))
    assert (store["labels"], store["weights"]) == ([1, 0], [0.5, 4])
    rs.verify(tmp_path / "x.zarr", tmp_path / "x.txt")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"# size\n3\n" + CLEAN, "line 2: '3' is the number of rows"),
        (b"4\n" + CLEAN, "line 1: '4' is the number of columns"),
        (CLEAN + b"3\n\n", "line 4: '3' is the number of rows"),
        (b"3 4\n" + CLEAN, "line 1: '4' is not `index:value`"),
    ],
)
def test_a_line_of_counts_is_not_a_row(load, text, message):
    with pytest.raises(rs.Error, match=message):
        load(text)


@pytest.mark.parametrize("text", [b"3.0\n" + CLEAN, b"2\n" + CLEAN, b"4\n4 1:1\n" + CLEAN + b"0\n"])
def test_a_first_row_may_have_no_features(tmp_path, load, sklearn_datasets, text):
    found = load(text)
    features, labels = sklearn_datasets.load_svmlight_file(tmp_path / "x.txt", zero_based=True)
    assert_same(found["features"], features)
    assert found["labels"] == labels.tolist()


def test_the_width_and_the_type_can_be_stated(load):
    features = load(b"1 1:0.1\n", one_based=True, columns=3, dtype="float32")["features"]
    assert features.toarray().tolist() == [[np.float32(0.1), 0, 0]]
    assert load(b"1\n0\n", format="libsvm")["features"].shape == (2, 0)
    assert load(b"1 1:1\n1 4294967295:2\n")["features"].indices.tolist() == [1, 2**32 - 1]


@pytest.mark.parametrize(
    ("line", "format_options", "message"),
    [
        *[
            (b"1 1:1 " + token, {}, f"'{token.decode()}' is not `index:value`")
            for token in BAD_ENTRIES.split()
        ],
        (b"1 2:3:4 5", {}, "'2:3:4' is not `index:value`"),
        (b"1 " + b"9" * 19 + b":1", {}, "is not `index:value`"),
        (b"1 2:" + b"1" * 500, {}, "at most 128 characters"),
        (b"1 2:1\x00", {}, "is not `index:value`"),
        (b"yes 1:1", {}, "'yes' is not a label"),
        (b"1,2 1:1", {}, "'1,2' is not a label"),
        (b"3:1 4:1", {}, "'3:1' starts a row with a weight"),
        (b"1 qid:1 4:1", {}, "starts a row with a qid"),
        (b"1 4:1 2:1 4:2", {}, "'4:2' repeats an index"),
        (b"1 0:1", {"one_based": True}, "leave out one_based=True"),
        (b"1 9:1", {"columns": 9}, "past the 9 columns .* add one_based=True"),
        (b"1 9:1e40", {"dtype": "float32"}, "too large for float32"),
        (b"1 4294967295:1 2:1", {}, "state columns="),
    ],
)
def test_a_bad_token_is_named_with_its_line(load, line, format_options, message):
    with pytest.raises(rs.Error, match=f"x.txt: .*line 5: .*{message}"):
        load(b"# note\r\n1 1:1\r\n\r\n0 2:1\r\n" + line + b"\r\n1 1:1\r\n", format="libsvm", **format_options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (gzip.compress(CLEAN, mtime=0)[:-9], "cut short"),
        (gzip.compress(CLEAN, mtime=0)[:-8] + bytes(8), "damaged"),
        (CLEAN.decode().encode("utf-16"), "UTF-16"),
        (b"# nothing\n\n", "no rows"),
        (b"1:1 1:1\n1 1:1\n", "line 2: '1' starts a row without a weight"),
    ],
)
def test_broken_files_are_refused(load, text, message):
    with pytest.raises(rs.Error, match=message):
        load(text, format="libsvm")


@pytest.mark.parametrize("format_options", [{}, {"format": "libsvm"}])
def test_other_compression_than_gzip_is_named(load, format_options):
    with pytest.raises(rs.Error, match="compressed with xz; unpack it first"):
        load(lzma.compress(CLEAN), **format_options)


def test_a_line_too_long_for_memory_is_refused_early(tmp_path):
    (tmp_path / "x.txt").write_bytes(b"1 " + b"1:1 " * 5_000_000)
    with pytest.raises(rs.Error, match=r"the line at byte 0.* needs .* of memory"):
        rs.convert(tmp_path / "x.txt", memory="200MB")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_any_range_of_rows_can_be_read(tmp_path, pack):
    (tmp_path / "x").write_bytes(pack(b"".join(b"%d %d:%d\n\n" % (i, i % 9, i) for i in range(500))))
    session = Session(Budget(batch=100, work_memory=8000, threads=2))
    root = open_source(tmp_path / "x", session).root()
    for start, stop in [(490, 500), (3, 3), (0, 1), (17, 301)]:
        features, labels = (rs.to_python(collect(sliced(root.open(at), start, stop))) for at in (0, 1))
        assert features.data.tolist() == labels == list(range(start, stop))
    session.close()


def test_info_shows_the_size_sparse_and_dense(tmp_path):
    (tmp_path / "x.txt").write_bytes(CLEAN)
    assert run("convert", tmp_path / "x.txt", "--columns", 1000).returncode == 0
    features = json.loads(run("info", tmp_path / "x.zarr", "--json").stdout)["variables"][0]
    assert (features["bytes"], features["dense_bytes"]) == (4 * 8 + 4 * (4 + 8), 3 * 1000 * 8)
    assert "80 B in memory, and 24 kB if made dense" in run("info", tmp_path / "x.zarr").stdout


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(
        st.floats().map(repr)
        | st.from_regex(r"[-+]?[0-9]{0,18}\.?[0-9]{1,20}", fullmatch=True)
        | st.text("0123456789.+-e", min_size=1, max_size=6),
        min_size=1,
    )
)
def test_numbers_equal_pythons_to_the_bit(words):
    text = np.frombuffer((" " * MAX_LENGTH + " ".join(words) + " ").encode(), np.uint8)
    lengths = np.array([len(word) for word in words])
    stops = MAX_LENGTH + np.cumsum(lengths + 1) - 1
    for word, value, valid in zip(words, *floats(text, stops - lengths, stops)):
        try:
            expected = float(word)
        except ValueError:
            assert not valid
        else:
            assert valid == (abs(expected) != np.inf or "inf" in word)
            assert float(value).hex() == expected.hex()


def test_analyze_plans_a_large_file_with_no_scratch(tmp_path, monkeypatch):
    line = b"1:2 " + b" ".join(b"%d:0.12345" % index for index in range(100)) + b"\n"
    (tmp_path / "x.txt").write_bytes(line * 16_000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    (source,) = rs.analyze(tmp_path / "x.txt", weighted=True)["sources"]
    assert [(each["code"], each["level"]) for each in source["findings"]] == [("text", "warning")]
    features, labels, weights = source["plan"]["variables"]
    assert (features["shape"], features["dense_bytes"]) == ([16_000, 100], 16_000 * 100 * 8)
    assert features["bytes"] == pytest.approx(16_000 * 100 * 12, rel=0.1)
    assert labels["rows"] == weights["rows"] == 16_000
