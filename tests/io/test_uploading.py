"""Writing stores to an S3 server."""

import contextlib
import itertools

import numpy as np
import pytest
import zarr

import reshape_store as rs
from reshape_store.pipeline import uploading


@pytest.fixture
def url(s3, tmp_path):
    return f"s3://bucket/{tmp_path.name}/out.zarr"


def names(s3, url):
    s3.client.invalidate_cache()
    return sorted(each.partition("out.zarr/")[2] for each in s3.client.find(url))


@pytest.mark.parametrize("suffix", ["", ".zip"])
def test_convert_writes_to_a_bucket(suffix, url, source, rows):
    assert rs.convert(source, url + suffix)["store"] == url + suffix
    rs.verify(url + suffix, source)
    assert np.array_equal(rs.open(url + suffix)["rows"][7], rows[7])
    with pytest.raises(rs.Error, match="exists already"):
        rs.convert(source, url + suffix)
    with pytest.raises(rs.Error, match="the source lies there"):
        rs.convert(url + suffix, url + suffix, overwrite=True)
    rs.save({"x": np.arange(3)}, url + suffix, overwrite=True)
    assert rs.to_python(rs.open(url + suffix)) == {"x": [0, 1, 2]}


def test_combine_writes_to_a_bucket(url, tmp_path):
    for number in range(2):
        np.savez(tmp_path / f"{number}.npz", x=np.arange(number + 1))
    assert rs.combine(sorted(tmp_path.glob("*.npz")), url)["store"] == url
    assert rs.to_python(rs.open(url)["data"]["x"]) == [[0], [0, 1]]


def test_a_replacement_shows_the_old_store_then_none_then_the_new(s3, url, monkeypatch):
    old, new, seen = {"x": [1, 2], "gone": [3, 4]}, {"x": [5, 6]}, []
    rs.save(old, url)

    def each(self, work, files):
        for name in files:
            work(name)
            try:
                store = rs.open(url)
            except rs.Error:
                store = None
            seen.append(store and rs.to_python(store))

    monkeypatch.setattr(uploading._Remote, "_each", each)
    rs.save(new, url, overwrite=True)
    order = [[old, None, new].index(each) for each in seen]
    assert order == sorted(order) and set(order) == {0, 1, 2}
    assert names(s3, url) == ["x/c/0", "x/zarr.json", "zarr.json"]
    assert zarr.open_group(url, mode="r")["x"][:].tolist() == [5, 6]


def test_a_failed_upload_opens_as_nothing_or_as_the_old_store(url, monkeypatch):
    put = uploading._Remote.put

    def fail_at_metadata(self, file, name):
        if name.endswith("x/zarr.json"):
            raise rs.Error("the network is down")
        put(self, file, name)

    def save_and_fail(values):
        with monkeypatch.context() as patch, pytest.raises(rs.Error, match="network"):
            patch.setattr(uploading._Remote, "put", fail_at_metadata)
            rs.save(values, url, overwrite=True)

    save_and_fail({"x": [1, 2]})
    with pytest.raises(rs.Error):
        rs.open(url)
    with pytest.raises(rs.Error, match="cut short"):
        rs.save({"x": [3, 4]}, url)
    rs.save({"x": [3, 4]}, url, overwrite=True)
    save_and_fail({"x": [5, 6]})
    assert rs.to_python(rs.open(url)) == {"x": [3, 4]}


@pytest.mark.parametrize("is_replacing", [False, True])
def test_an_upload_that_is_killed_can_be_run_again(is_replacing, s3, url, monkeypatch):
    old, new, request = {"x": [1, 2], "gone": [3, 4]}, {"x": [5, 6]}, uploading._Remote._request

    class Killed(BaseException):
        pass

    def save(fatal):
        """Make only the requests before the fatal one. Returns whether those were all."""
        seen = itertools.count()

        def until_killed(*arguments):
            if next(seen) >= fatal:
                raise Killed
            return request(*arguments)

        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(uploading._Remote, "_request", until_killed)
            return bool(rs.save(new, url, overwrite=True))

    for fatal in itertools.count(4, 5):
        if is_replacing:
            rs.save(old, url, overwrite=True)
        if save(fatal):
            break
        try:
            store = rs.open(url)
        except rs.Error:
            assert "zarr.json" not in names(s3, url)
        else:
            assert rs.to_python(store) in (old, new)
        rs.save(new, url, overwrite=True)
        assert names(s3, url) == ["x/c/0", "x/zarr.json", "zarr.json"]
        s3.client.rm(url, recursive=True)
    assert fatal > 6


def test_other_files_are_never_replaced(s3, url):
    rs.save({"x": [1, 2]}, url)
    s3.client.pipe_file(f"{url}/notes.txt", b"mine")
    with pytest.raises(rs.Error, match=r"notes\.txt"):
        rs.save({"x": [3]}, url, overwrite=True)
    with pytest.raises(rs.Error, match="not a store of ours"):
        rs.save({"x": [3]}, url.rpartition("/")[0], overwrite=True)
    assert "notes.txt" in names(s3, url)


def test_a_protocol_with_folders(tmp_path):
    for values in ({"x": [1, 2]}, {"y": [3, 4]}):
        rs.save(values, f"local://{tmp_path}/out.zarr", overwrite=True)
        assert rs.to_python(rs.open(tmp_path / "out.zarr")) == values
