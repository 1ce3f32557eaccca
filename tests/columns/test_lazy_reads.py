"""A lazy array reads only what was asked for."""

import numpy as np
import pytest
from scipy import sparse

import reshape_store as rs
from reshape_store.columns.arrays import LazyArray, Reader
from reshape_store.io.files import File

# Even its mask is larger than a chunk. A file of one chunk is read whole when it is opened, to check it.
MATRIX = np.arange(136 * 8192.0).reshape(136, 8192)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("lazy") / "x.zarr"
    rows = [row[at:] for at, row in enumerate(MATRIX[:3])]
    masked = np.ma.masked_equal(MATRIX, 5)
    rs.save({"dense": MATRIX, "masked": masked, "rows": rows, "sparse": sparse.csr_array(MATRIX + 1)}, path)
    return path


@pytest.fixture
def store(path, monkeypatch):
    """As on a network filesystem, where every read goes through `File`."""
    monkeypatch.setattr("reshape_store.system.mounts._KINDS", {})
    return rs.open(path)


@pytest.fixture
def reads(store, monkeypatch):
    """The size of each read of a file."""
    sizes, read, read_into = [], File.read, File.read_into
    monkeypatch.setattr(File, "read", lambda file, at, size: sizes.append(size) or read(file, at, size))
    monkeypatch.setattr(
        File, "read_into", lambda file, at, to: sizes.append(len(to)) or read_into(file, at, to)
    )
    return sizes


@pytest.mark.parametrize("name", ["dense", "masked"])
@pytest.mark.parametrize(
    "operation",
    [
        lambda m: m[[1, 2], :],
        lambda m: m[..., 0],
        lambda m: m[:, 10:20],
        lambda m: m[None, 3],
        lambda m: m[np.array([[1], [9]])],
        lambda m: m[[1, 9], [7, 8000]],
        lambda m: m[np.arange(len(MATRIX)) == 3, ...],
        lambda m: m[MATRIX == 9000],
        lambda m: m.T[7],
        lambda m: np.take(m, [1, 2], axis=0),
        lambda m: np.take(m, 7, axis=1),
        lambda m: np.take(m, [7, -1]),
    ],
)
def test_an_index_reads_what_it_names(store, reads, name, operation):
    expected = operation(MATRIX)
    assert np.array_equal(np.asarray(operation(store[name])), expected)
    # A masked array also reads its mask, where the gaps between elements are small enough to be bridged.
    assert 0 < sum(reads) <= 2 * expected.nbytes + (MATRIX.size if name == "masked" else 0) + 4096


def test_a_sparse_element_reads_one_row(store, reads):
    assert store["sparse"][3, 5] == MATRIX[3, 5] + 1
    assert 0 < sum(reads) <= 3 * MATRIX[3].nbytes


def test_asking_about_an_array_reads_nothing(store, reads):
    for array in (store["dense"], store["masked"], store["dense"].values, store["rows"].values):
        assert all(hasattr(array, name) for name in ("T", "sum", "copy", "astype", "tolist", "to_numpy"))
        assert (np.shape(array), np.ndim(array), np.size(array)) == (array.shape, array.ndim, array.size)
        assert not np.iscomplexobj(array)
        with pytest.raises(ValueError, match="ambiguous"):
            bool(array)
    assert reads == []


def test_a_column_of_a_long_array_is_read_in_bounded_parts():
    spans = []

    class Counting(Reader):
        def read(self, start, stop):
            return np.arange(start, stop)

        def gather(self, ranges):
            spans.append(8 * int(ranges.stops.max() - ranges.starts.min()))
            return ranges.indices()

    array = LazyArray(Counting(), (100_000, 200), np.dtype(np.int64))
    assert np.array_equal(array[:, 3:5], np.arange(100_000)[:, None] * 200 + [3, 4])
    assert max(spans) <= 32 << 20
