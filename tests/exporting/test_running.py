import itertools
import json

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import reshape_store as rs
from reshape_store.cli import commands
from reshape_store.system.budget import Budget
from tests.exporting.support import assert_same
from tests.test_docs import blocks


@pytest.fixture
def store(tmp_path):
    trials = {f"t{n}": np.arange(n) for n in range(70)}
    rs.save({"x": np.arange(5), "table": [{"a": 1, "b": 2}], "trials": trials}, tmp_path / "in.zarr")
    return tmp_path / "in.zarr"


def test_the_command_selects_and_replaces_only_when_told(store, tmp_path):
    def export(*options):
        return CliRunner().invoke(commands, ["export", str(store), str(tmp_path / "out.h5"), *options])

    assert json.loads(export("--select", "table/a", "--json").stdout)["format"] == "h5"
    assert "exists already; --overwrite" in export().stderr
    assert rs.to_python(rs.load(tmp_path / "out.h5")) == {"table": [{"a": 1}]}
    assert "Wrote" in export("--select", "trials/t1?", "--overwrite", "--memory", "300MB").stdout
    with h5py.File(tmp_path / "out.h5") as file:
        assert list(file["trials"]) == [f"t{n}" for n in range(10, 20)]
    assert "nothing to select" in export("--select", "y", "--overwrite").stderr
    assert sorted(each.name for each in tmp_path.iterdir()) == ["in.zarr", "out.h5"]


def test_a_selected_graph_is_whole(corpus_store, tmp_path):
    store = rs.open(corpus_store("graphs"))
    name = next(iter(store))
    rs.export(corpus_store("graphs"), tmp_path / "out.h5", select=name)
    assert_same({name: rs.to_python(store[name])}, rs.to_python(rs.load(tmp_path / "out.h5")))


def test_an_interrupted_export_keeps_the_old_file(store, tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    (tmp_path / "out.npz").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        rs.export(store, tmp_path / "out.npz", overwrite=True, progress=interrupt)
    assert (tmp_path / "out.npz").read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_the_file_is_as_private_as_the_store(store, tmp_path):
    store.chmod(0o700)
    calls = []
    rs.export(store, tmp_path / "out.h5", progress=lambda *counts: calls.append(counts))
    assert not (tmp_path / "out.h5").stat().st_mode & 0o077
    assert calls == sorted(calls) and calls[0][0] < calls[-1][0] == calls[-1][1]


def test_destinations_that_are_refused(store, tmp_path):
    rs.export(store, tmp_path / "source.h5")
    rs.convert(tmp_path / "source.h5", store, overwrite=True)
    for name, cause in [("out.csv", "names no format"), ("in.zarr/x.h5", "inside"), ("source.h5", "source")]:
        with pytest.raises(rs.Error, match=cause):
            rs.export(store, tmp_path / name, overwrite=True)


def test_the_manual_runs(tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("docs/export.md", "python")), {})
    assert (tmp_path / "run.h5").exists()


def test_a_file_that_was_combined_or_appended_is_never_replaced(tmp_path):
    for name in ("a", "b"):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["x"] = [ord(name)]
        rs.convert(tmp_path / f"{name}.h5", tmp_path / "grown.zarr", append=True)
    rs.combine([tmp_path / "a.h5", tmp_path / "b.h5"], tmp_path / "combined.zarr")
    for store, source in itertools.product(("grown.zarr", "combined.zarr"), ("a.h5", "b.h5")):
        with pytest.raises(rs.Error, match="never replaced"):
            rs.export(tmp_path / store, tmp_path / source, overwrite=True)


@pytest.mark.parametrize("name", ["out.mat", "out.parquet", "out.arrow"])
def test_a_row_that_does_not_fit_is_refused(name, tmp_path, monkeypatch):
    small = Budget(batch=1 << 12, work_memory=1 << 16, memory=10**6)
    monkeypatch.setattr(Budget, "within", lambda memory: small)
    for store, lengths in {"short.zarr": [1000, 1001] * 20, "long.zarr": [1, 50_000]}.items():
        rs.save({"rows": [np.ones(each) for each in lengths]}, tmp_path / store)
    with pytest.raises(rs.Error, match=r"rows: writing a row of about 400 kB needs .* the limit is 1 MB"):
        rs.export(tmp_path / "long.zarr", tmp_path / name)
    rs.export(tmp_path / "short.zarr", tmp_path / name)
