import importlib.util
import json
import os

import h5py
import numpy as np
import pytest

from reshape_store.io import remote
from tests.io.servers import Relay, Web, serving
from tests.support import need


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0.001,) * 3)


@pytest.fixture(scope="session")
def rows():
    random = np.random.default_rng(5)
    return [random.random(length) for length in random.integers(0, 400, 3000)]


@pytest.fixture
def source(tmp_path, rows):
    """About 5 MB, written by h5py."""
    (tmp_path / "served").mkdir(exist_ok=True)
    with h5py.File(tmp_path / "served" / "rows.h5", "w") as file:
        file.create_dataset("rows", data=np.array(rows, object), dtype=h5py.vlen_dtype("f8"))
        file["größe"] = np.arange(1000)
    return tmp_path / "served" / "rows.h5"


@pytest.fixture
def web(tmp_path):
    need(importlib.util.find_spec("aiohttp"), "aiohttp")
    (tmp_path / "served").mkdir(exist_ok=True)
    with serving(Web(tmp_path / "served")) as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    """moto's server, behind a relay that can drop connections. Clients are told of no other host or key."""
    need(all(map(importlib.util.find_spec, ("s3fs", "moto", "flask_cors"))), "s3fs and moto's server")
    import fsspec.config
    import s3fs
    from moto.server import ThreadedMotoServer

    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        moto.start()
        with serving(Relay(moto.get_host_and_port()[1])) as relay:
            settings = {"key": "dummy", "secret": "dummy-secret", "endpoint_url": relay.url}
            patch.setenv("FSSPEC_S3", json.dumps(settings))
            patch.setitem(fsspec.config.conf, "s3", settings)
            relay.client = s3fs.S3FileSystem(**settings, skip_instance_cache=True)
            relay.client.mkdir("bucket")
            yield relay
        moto.stop()


@pytest.fixture(params=["ranges", "no ranges", "s3"])
def publish(request, tmp_path):
    """Gives the URL of a file or folder in `served`."""
    if request.param != "s3":
        web = request.getfixturevalue("web")
        web.ranges = request.param == "ranges"
        return lambda path: f"{web.url}/{path.name}"
    client = request.getfixturevalue("s3").client

    def upload(path):
        key = f"bucket/{tmp_path.name}/{path.name}"
        files = [each for each in path.rglob("*") if each.is_file()] if path.is_dir() else [path]
        client.pipe({key + str(each).removeprefix(str(path)): each.read_bytes() for each in files})
        return f"s3://{key}"

    return upload
