"""A store at a URL that is uploaded over gives an error, and never the values of two stores."""

import io
import os
import shutil
import zipfile

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.io.urls import Url

OLD = np.arange(300_000.0)


@pytest.fixture
def stores(tmp_path):
    """Two whose files have equal sizes."""
    (tmp_path / "served").mkdir(exist_ok=True)
    paths = tmp_path / "served/old.zarr", tmp_path / "new.zarr"
    for path, values in zip(paths, (OLD, -OLD)):
        rs.save({"large": values, "small": values[:1000]}, path)
    return paths


def overwrite(old, new, name):
    """Within the same second, as far as a server can tell."""
    status = (old / name / "c/0").stat()
    shutil.copyfile(new / name / "c/0", old / name / "c/0")
    os.utime(old / name / "c/0", ns=(status.st_atime_ns, status.st_mtime_ns ^ 1))


@pytest.mark.parametrize("name", ["large", "small"])
def test_an_upload_that_is_half_done(stores, publish, name):
    overwrite(*stores, name)
    url = publish(stores[0])
    for read in (rs.load, lambda url: rs.open(url)[name][5]):
        with pytest.raises(rs.Error, match="partly overwritten"):
            read(url)


@pytest.mark.parametrize("name", ["large", "small"])
@pytest.mark.parametrize("omitted", [(), ("ETag",), ("ETag", "Last-Modified")])
def test_an_upload_between_two_reads(stores, web, name, omitted):
    web.omitted = omitted
    column = rs.open(f"{web.url}/old.zarr")[name]
    assert column[5] == 5
    overwrite(*stores, name)
    with pytest.raises(rs.Error, match=r"changed|partly overwritten"):
        column[6]


@pytest.mark.parametrize("chain", ["simplecache::", "filecache::", "blockcache::", "zip://a.npy::"])
def test_a_chained_url_gives_the_file_as_it_is_now(tmp_path, web, chain):
    path, identities = tmp_path / "served/a.bin", set()
    for value in (1, 2):
        content = io.BytesIO()
        np.save(content, np.full(3, value))
        path.write_bytes(content.getvalue())
        if chain.startswith("zip"):
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr(zipfile.ZipInfo("a.npy"), content.getvalue())
        os.utime(path, (value, value))
        url = f"{chain}file://{path}" if chain.startswith("zip") else f"{chain}{web.url}/a.bin"
        assert np.array_equal(rs.load(url)["data"], [value] * 3)
        identities.add(Url(url).identity())
    assert len(identities) == 2
