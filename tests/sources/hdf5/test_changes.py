"""A change in a file that the source leads to counts as a change in the source."""

import h5py
import numpy as np
import pytest

import reshape_store as rs
from reshape_store.api.reading import info
from reshape_store.io.location import LocalPath
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.updating import existing_store
from reshape_store.sources.session import Session
from reshape_store.store.checkpoint import Checkpoint
from reshape_store.store.geometry import Sizes
from reshape_store.system.budget import Budget

COUNT = 20_000


def write_part(source, value):
    with h5py.File(source.with_name("part.h5"), "w") as file:
        file["x"] = np.full(COUNT, value)


@pytest.fixture(params=["link", "virtual"])
def source(tmp_path, request):
    source = tmp_path / "main.h5"
    write_part(source, 1)
    with h5py.File(source, "w") as file:
        if request.param == "link":
            file["x"] = h5py.ExternalLink("part.h5", "x")
        else:
            layout = h5py.VirtualLayout((COUNT,), "i8")
            layout[:] = h5py.VirtualSource("part.h5", "x", (COUNT,))
            file.create_virtual_dataset("x", layout)
    return source


def convert(source, halfway, resume=False):
    calls, store = [], source.with_suffix(".zarr")

    def progress(done, total):
        calls.append(done)
        if len(calls) == 40:
            halfway()

    options = {"resume": resume, "progress": progress, "sizes": Sizes(256, 2048)}
    convert_source(source, store, Options(), Session(Budget(batch=2048, gap=1024)), **options)


def test_a_change_during_a_conversion_fails_it(source):
    def change():
        with source.with_name("part.h5").open("r+b") as file:
            file.seek(-8, 2)
            file.write(b"\2")

    with pytest.raises(rs.Error, match=r"part\.h5: it changed while it was being read"):
        convert(source, change)
    assert not source.with_suffix(".zarr").exists()


def test_resuming_does_not_mix_two_versions(source, monkeypatch):
    def stop():
        raise SystemExit

    monkeypatch.setattr(Checkpoint, "is_busy", False)
    with pytest.raises(SystemExit):
        convert(source, stop)
    write_part(source, 2)
    with pytest.raises(rs.Error, match=r"cannot resume: .*part\.h5 has changed"):
        convert(source, lambda: None, resume=True)


@pytest.mark.parametrize("suffix", [".zarr", ".zarr.zip"])
def test_a_store_becomes_stale(source, suffix):
    rs.convert(source, store := source.with_suffix(suffix))
    assert rs.verify(store, source)
    assert (
        info(store)["source_changed"],
        existing_store(LocalPath(source), store, Options()).is_up_to_date,
    ) == (
        False,
        True,
    )
    write_part(source, 2)
    assert (
        info(store)["source_changed"],
        existing_store(LocalPath(source), store, Options()).is_up_to_date,
    ) == (
        True,
        False,
    )


def test_a_stale_store_beside_the_source_is_not_staged(source, tmp_path):
    rs.convert(source)
    write_part(source, 2)
    (tmp_path / "scratch").mkdir()
    with rs.stage(source, convert=True, scratch=tmp_path / "scratch") as store:
        assert rs.open(store)["x"][0] == 2


def test_a_missing_file_that_arrives_is_a_change(tmp_path):
    with h5py.File(source := tmp_path / "main.h5", "w") as file:
        file["x"] = h5py.ExternalLink("part.h5", "x")
    store = rs.convert(source)["store"]
    assert info(store)["source_changed"] is False
    write_part(source, 1)
    assert info(store)["source_changed"] is True
