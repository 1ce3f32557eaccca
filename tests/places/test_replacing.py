"""A store at a URL that is uploaded over gives an error, and never the values of two stores."""

import os
import shutil

import numpy as np
import pytest

import reshape_store as rs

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
