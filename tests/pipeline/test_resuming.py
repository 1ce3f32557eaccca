"""A killed conversion goes on from its checkpoint, and gives the bytes of an unbroken run."""

import os
import pickle
import shutil
import signal
import subprocess
import time

import google_crc32c
import numpy as np
import pytest
import scipy.io
import zarr

import reshape_store as rs
from benchmarks.jld2_writer import write_rows
from reshape_store.io import locks as claims
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.format_options import FormatOptions
from reshape_store.sources.session import Session
from reshape_store.store.checkpoint import Checkpoint
from reshape_store.store.geometry import Sizes
from reshape_store.system.budget import Budget
from tests.support import COMMAND, CORPUS, TWINS, data_files, run

BULK = TWINS / "bulk.jld2"


@pytest.fixture(autouse=True)
def _every_state_is_saved(monkeypatch):
    monkeypatch.setattr(Checkpoint, "is_busy", False)


def convert(source, store, stop_at=None, resume=False, **options):
    """Returns the number of batches. It ends at one of them as it would on SIGTERM."""
    calls = []

    def progress(done, total):
        calls.append(done)
        if len(calls) == stop_at:
            raise SystemExit

    session = Session(Budget(batch=2048, gap=1024))
    convert_source(
        source, store, Options(**options), session, resume=resume, progress=progress, sizes=Sizes(256, 2048)
    )
    return len(calls)


def cut_off(source, store, at, **options):
    with pytest.raises(SystemExit):
        convert(source, store, at, **options)
    assert not store.exists()


@pytest.mark.parametrize("options", [{}, {"compress": "zstd"}, {"layout": "padded"}], ids=str)
@pytest.mark.parametrize("source", [BULK, TWINS / "bulk_deflate.jld2"], ids=lambda path: path.stem)
def test_resuming_anywhere_gives_the_same_files(source, options, tmp_path):
    if source != BULK:
        options = options | {"exclude": ("long",)}
    whole = convert(source, tmp_path / "whole", **options)
    for at in np.linspace(2, whole, 6).astype(int):
        store = tmp_path / str(at)
        cut_off(source, store, at, **options)
        left = convert(source, store, resume=True, **options)
        assert data_files(store) == data_files(tmp_path / "whole")
        assert (store / "zarr.json").read_bytes() == (tmp_path / "whole" / "zarr.json").read_bytes()
    assert left < whole / 2
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("name", ["in.mat", "in.zarr", "in.pkl", "in.txt"])
def test_other_formats_resume_with_the_right_values(name, tmp_path):
    source, store, options = tmp_path / name, tmp_path / "out", {}
    rows = [np.arange(at, at + 40.0 + at % 3) for at in range(100)]
    if name == "in.mat":
        cells = np.fromiter((each[None] for each in rows), object)
        scipy.io.savemat(source, {"data": cells}, do_compression=True)
        wanted = {"data": [each[:, None].tolist() for each in rows]}
    elif name == "in.zarr":
        wanted = {"data": list(map(str, rows))}
        zarr.create_array(source, data=np.array(wanted["data"], "T"), chunks=(7,))
    elif name == "in.pkl":
        source.write_bytes(pickle.dumps(rows))
        wanted = {"data": [each.tolist() for each in rows]}
    else:
        source.write_text("".join(f"{at % 1000} {at // 4}\n" for at in range(4000)))
        wanted = {"neighbors": [[at // 4 for at in range(node, 4000, 1000)] for node in range(1000)]}
        options = {"format_options": FormatOptions(format="edges")}
    cut_off(source, store, convert(source, tmp_path / "whole", **options) // 2, **options)
    convert(source, store, resume=True, **options)
    assert wanted.items() <= rs.to_python(rs.open(store)).items()
    assert data_files(store) == data_files(tmp_path / "whole")


def test_a_run_can_be_cut_off_many_times(tmp_path):
    cut_off(BULK, tmp_path / "out", 20)
    for _ in range(3):
        cut_off(BULK, tmp_path / "out", 25, resume=True)
    convert(BULK, tmp_path / "out", resume=True)
    rs.verify(tmp_path / "out", BULK)


def test_a_changed_source_or_other_options_are_refused_and_nothing_is_lost(tmp_path):
    source, store = tmp_path / "in.jld2", tmp_path / "out"
    shutil.copy2(BULK, source)
    cut_off(source, store, 40)
    with pytest.raises(rs.Error, match="options differ"):
        convert(source, store, resume=True, layout="csr")
    source.touch()
    with pytest.raises(rs.Error, match="source has changed"):
        convert(source, store, resume=True)
    assert list(tmp_path.glob(".out.partial/new.*/__parts/*"))
    convert(source, store)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["in.jld2", "out"]


def test_another_file_of_the_same_size_and_time_is_not_joined_to_the_first(tmp_path):
    for number, name in enumerate(("a.npy", "b.npy")):
        np.save(tmp_path / name, np.arange(20_000) + number)
        os.utime(tmp_path / name, ns=(10**18, 10**18))
    cut_off(tmp_path / "a.npy", tmp_path / "out", 30)
    assert list(tmp_path.glob(".out.partial/new.*/__checkpoint/facts.json"))
    (tmp_path / "b.npy").rename(tmp_path / "a.npy")
    convert(tmp_path / "a.npy", tmp_path / "out", resume=True)
    np.testing.assert_array_equal(np.asarray(rs.open(tmp_path / "out")["data"]), np.load(tmp_path / "a.npy"))


def test_a_checkpoint_runs_no_code_and_a_short_part_is_noticed(tmp_path):
    cut_off(BULK, tmp_path / "out", 20)
    (state,) = tmp_path.glob(".out.partial/new.*/__checkpoint/*1")
    good, hostile = state.read_bytes(), pickle.dumps(os.system)
    state.write_bytes(google_crc32c.value(hostile).to_bytes(4, "little") + hostile)
    with pytest.raises(rs.Error, match="damaged: it is not JSON and arrays"):
        convert(BULK, tmp_path / "out", resume=True)
    next(tmp_path.glob(".out.partial/new.*/__checkpoint/*1")).write_bytes(good)
    for part in tmp_path.glob(".out.partial/new.*/__parts/*.0"):
        os.truncate(part, 5)
    with pytest.raises(rs.Error, match="missing or short"):
        convert(BULK, tmp_path / "out", resume=True)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    source = write_rows(tmp_path_factory.mktemp("large") / "large.jld2", 500 + np.arange(50_000) % 300)
    yield source
    source.unlink()


def started(source, store):
    """A conversion that is stopped as soon as it has saved a state."""
    process = subprocess.Popen(
        [*COMMAND, "convert", source, store, "--memory", "200MB"],
        stdout=subprocess.DEVNULL,
        # A job that a shell started in the background ignores SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not list(claims.work_folder(store).glob("new.*/__checkpoint/facts.json")):
        assert process.poll() is None
        time.sleep(0.001)
    process.send_signal(signal.SIGSTOP)
    return process


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name
)
def test_signals_and_a_second_run(large, number, tmp_path):
    store = tmp_path / "out.zarr"
    process = started(large, store)
    try:
        second = run("convert", large, store, "--resume")
    finally:
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
    assert (second.returncode, "another run is writing it" in second.stderr) == (1, True)
    assert process.wait() in (-number, 128 + number)
    assert bool(list(tmp_path.iterdir())) == (number != signal.SIGINT)
    result = rs.convert(large, store, resume=True)
    assert (result["bytes_read"] < 0.9 * result["source_bytes"]) == (number != signal.SIGINT)
    rs.verify(store, large)
    assert list(tmp_path.iterdir()) == [store]
    shutil.rmtree(store)


def test_an_owner_on_another_machine_is_known_by_its_beat(tmp_path, monkeypatch):
    for name, seconds in (("_HEARTBEAT_SECONDS", 0.02), ("_TIMEOUT_SECONDS", 1)):
        monkeypatch.setattr(claims, name, seconds)
    other = claims.DestinationLock(tmp_path / "out.zarr")
    monkeypatch.setattr(claims, "_machine", lambda: "elsewhere")
    # Only the file server's clock counts. This machine's is an hour ahead of it.
    clock = time.time
    monkeypatch.setattr(time, "time", lambda: clock() + 3600)
    with pytest.raises(rs.Error, match="another run"):
        rs.convert(CORPUS / "ragged.jld2", tmp_path / "out.zarr")
    other._ended.set()
    time.sleep(0.1)
    rs.convert(CORPUS / "ragged.jld2", tmp_path / "out.zarr")
    with pytest.raises(rs.Error, match="taken over"):
        other.confirm()
