"""The interface that users index."""

import pickle

import numpy as np
import pytest

import reshape_store as rs
from tests.support import CORPUS, TWINS, convert_small, row

ROWS = [row(i, n) for i, n in enumerate([0, 3, 1, 0, 0, 7, 2, 12, 5, 0], 1)]
EQUAL = [row(i, 8) for i in range(1, 101)]


@pytest.fixture(params=["mapped", "read", "zstd", "loaded"])
def opened(request, tmp_path, monkeypatch):
    """Each way that rows are read."""
    if request.param == "read":
        monkeypatch.setattr("reshape_store.system.mounts._KINDS", {})

    def opened(name, **options):
        compress = "zstd" if request.param == "zstd" else "none"
        convert_small(CORPUS / f"{name}.jld2", tmp_path / name, (32, 96), compress=compress, **options)
        return (rs.load if request.param == "loaded" else rs.open)(tmp_path / name)

    return opened


@pytest.mark.parametrize(
    ("name", "layout", "found", "rows"),
    [
        ("ragged", "auto", "csr", ROWS),
        ("ragged", "padded", "padded", ROWS),
        ("vov_equal", "auto", "dense", EQUAL),
    ],
)
def test_three_layouts_share_one_interface(opened, name, layout, found, rows):
    vecs = opened(name, layout=layout)["x"]
    assert (vecs.layout, len(vecs)) == (found, len(rows))
    assert [each.tolist() for each in vecs] == [vecs[at].tolist() for at in range(len(rows))] == rows
    assert vecs[-3].tolist() == rows[-3]
    assert rs.to_python(vecs[2:8]) == rows[2:8]
    assert rs.to_python(vecs[::-3]) == rows[::-3]
    assert rs.to_python(vecs.take([7, 1, 7, 0])) == [rows[at] for at in (7, 1, 7, 0)]
    assert np.asarray(vecs.values).tolist() == [value for each in rows for value in each]
    assert np.diff(vecs.offsets).tolist() == vecs.lengths.tolist() == list(map(len, rows))
    assert isinstance(vecs[7], np.ndarray)
    assert not vecs[7].flags.writeable
    with pytest.raises(IndexError):
        vecs[len(rows)]


def test_padding_has_the_fill(opened):
    block = np.asarray(opened("ragged", layout="padded", fill=-1)["x"])
    assert block.tolist() == [each + [-1] * (12 - len(each)) for each in ROWS]
    assert np.isnan(np.asarray(opened("ragged", layout="padded")["x"])[0]).all()


def test_a_fill_that_does_not_fit_is_refused():
    with pytest.raises(rs.Error, match="uint8: the fill -1 does not fit"):
        rs.load(TWINS / "numbers.jld2", layout="padded", fill=-1)


def test_tables_are_rows_and_columns(opened):
    table = opened("namedtuple_results")["results/train"]
    assert (len(table), table.keys()) == (8, ["id", "time", "converged", "trace"])
    assert table[2]["time"] == table["time"][2] == 0.75
    assert table[2]["trace"].tolist() == row(3, 4)


def test_names_may_hold_slashes(opened):
    store = opened("names_awkward")
    assert store["keys", "a/b"].tolist() == store["keys/a/b"].tolist() == row(1, 1)


def test_a_wrong_name_suggests_near_ones():
    with pytest.raises(KeyError, match="Did you mean 'spikes'"):
        rs.load(CORPUS / "namedtuple_results.jld2")["results/spike"]


def test_repr_tells_layout_rows_and_size(opened):
    store = opened("ragged")
    assert repr(store).splitlines()[1].split() == ["x", "csr", "10", "328", "B", "Vector{Vector{Float64}}"]
    assert repr(store["x"]).startswith("<csr: 10 rows, 328 B, Vector{Vector{Float64}}> [[")


def test_rows_can_be_sent_to_another_process(opened):
    vecs = opened("ragged")["x"]
    assert vecs[7].tolist() == pickle.loads(pickle.dumps(vecs))[7].tolist() == ROWS[7]
