"""Real `dask scheduler` and `dask worker` processes, some of which are killed."""

import functools
import importlib.util
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import reshape_store as rs
from benchmarks.dask_cluster import dask_cluster
from benchmarks.jld2_writer import write_rows
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.session import Session
from reshape_store.store.geometry import Sizes
from reshape_store.store.manifest import read_manifest
from reshape_store.system.budget import Budget
from tests.support import ROOT, TWINS, data_files, need, run

need(importlib.util.find_spec("distributed"), "dask.distributed")

import distributed  # noqa: E402

from reshape_store.distributed.conversion import Cluster  # noqa: E402

BULK = TWINS / "bulk.jld2"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("cluster"), [()] * 3) as started:
        yield started


def test_the_command_takes_an_address_and_a_relative_path(cluster, tmp_path):
    address = json.loads(cluster[0].read_text())["address"]
    (tmp_path / "in.jld2").write_bytes(BULK.read_bytes())
    done = run("convert", "in.jld2", "--scheduler", address, "--json", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    local = rs.convert(BULK, tmp_path / "local")
    assert json.loads(done.stdout).keys() == local.keys()
    assert data_files(tmp_path / "in.zarr") == data_files(tmp_path / "local")


def test_whole_types_come_back_from_workers(cluster, tmp_path):
    source, address = TWINS.parent / "types/types.jld2", json.loads(cluster[0].read_text())["address"]
    assert run("convert", source, tmp_path / "dask.zarr", "--scheduler", address).returncode == 0
    rs.convert(source, tmp_path / "local.zarr")
    on_dask, local = (read_manifest(tmp_path / name) for name in ("dask.zarr", "local.zarr"))
    assert on_dask.root["types"] == local.root["types"]
    assert len(rs.open(tmp_path / "dask.zarr")["cells"].variants) == 2


def test_the_manual_with_a_scheduler_file(cluster, tmp_path):
    page = (ROOT / "docs/dask.md").read_text()
    (tmp_path / "data.jld2").write_bytes(BULK.read_bytes())
    (tmp_path / "scheduler.json").write_bytes(cluster[0].read_bytes())
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for command, language in ((["sh", "-ec"], "sh"), ([sys.executable, "-c"], "python")):
        blocks = re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
        (code,) = (block for block in blocks if "convert" in block and "scheduler.json" in block)
        subprocess.run([*command, code], cwd=tmp_path, env=environment, check=True)
        rs.verify(tmp_path / "data.zarr", BULK)


def test_a_worker_is_killed_while_it_builds_and_another_while_it_writes_a_shard(cluster, tmp_path):
    source, sizes = write_rows(tmp_path / "in.jld2", np.arange(30_000) % 200), Sizes(1 << 14, 1 << 20)
    session = functools.partial(Session, Budget(batch=1 << 18))
    convert_source(source, tmp_path / "local", Options(), session(), sizes=sizes)

    def arm(name):
        """The worker gets SIGKILL with a file half written, the second time that it would sync one."""
        from reshape_store.distributed import tasks, temporary

        calls = []

        def die(path):
            calls.append(path)
            if len(calls) == 2:
                os.truncate(path, path.stat().st_size // 2)
                os.kill(os.getpid(), 9)

        {"build": temporary, "write": tasks}[name].sync = die

    with distributed.Client(scheduler_file=str(cluster[0]), set_as_default=False) as client:
        for worker, name in zip(client.nthreads(), ("build", "write")):
            client.run(arm, name, workers=[worker])
        convert_source(
            source,
            tmp_path / "dask",
            Options(),
            session(),
            sizes=sizes,
            cluster=Cluster(client, session, None),
        )
    assert sorted(worker.poll() or 0 for worker in cluster[1]) == [-9, -9, 0]
    assert data_files(tmp_path / "dask") == data_files(tmp_path / "local")
    rs.verify(tmp_path / "dask", source)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dask", "in.jld2", "local"]


def test_a_scheduler_that_dies_midway_is_named(tmp_path):
    with (
        dask_cluster(tmp_path, [()]) as (file, _),
        distributed.Client(scheduler_file=str(file), set_as_default=False, timeout=2) as client,
    ):
        scheduler = client.run_on_scheduler(os.getpid)
        with pytest.raises(rs.Error, match=r"^the Dask scheduler was lost"):
            rs.convert(BULK, tmp_path / "out", client=client, progress=lambda *_: os.kill(scheduler, 9))
    assert not list(tmp_path.glob("*out*"))


def test_a_scheduler_that_is_not_there(tmp_path):
    environment = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "0.2s"}
    (tmp_path / "notes.txt").write_text("no JSON")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for scheduler, cause in (
            (f"127.0.0.1:{deaf.getsockname()[1]}", "cannot reach a Dask scheduler"),
            (tmp_path / "none.json", "neither an address"),
            (tmp_path / "notes.txt", "not a Dask scheduler file"),
        ):
            done = run("convert", BULK, tmp_path / "out", "--scheduler", scheduler, env=environment)
            assert done.returncode == 1
            assert cause in done.stderr
            assert "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("flag", ["--resume", "--each"])
def test_flags_that_do_not_go_with_a_scheduler(flag, tmp_path):
    done = run("convert", BULK, tmp_path / "out", "--scheduler", tmp_path / "scheduler.json", flag)
    assert done.returncode == 2
    assert f"--scheduler cannot be used with {flag}" in done.stderr
