"""Large inputs in small versions: nothing is held whole, or it is refused with its size."""

import gc
import resource
import subprocess
import sys
import tracemalloc
import weakref
from functools import partial
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import reshape_store as rs
from benchmarks.jld2_writer import row_values, write_rows
from reshape_store import converting
from reshape_store.build.buffers import MemorySink
from reshape_store.cli import sweeps
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.batching import Trail
from reshape_store.sources.session import Session
from reshape_store.store.parts import StoreSink
from reshape_store.system import limits
from reshape_store.system.budget import MIN_MEMORY, Budget
from tests.support import CORPUS, run


@pytest.mark.parametrize("layout", ["auto", "padded"])
def test_one_long_row_is_streamed(layout, tmp_path, monkeypatch):
    sizes, write = [], StoreSink.write
    monkeypatch.setattr(
        StoreSink, "write", lambda sink, writer, data: (sizes.append(len(data)), write(sink, writer, data))
    )
    source = write_rows(tmp_path / "in.jld2", np.array([3, 4_000_000, 0]))
    convert_source(source, tmp_path / "out.zarr", Options(layout), Session(Budget(batch=1 << 20)))
    assert max(sizes) <= 8 << 20
    rows = rs.open(tmp_path / "out.zarr")["vecs"]
    assert rows.lengths.tolist() == [3, 4_000_000, 0]
    assert np.array_equal(rows[1], 1 + np.arange(4_000_000) / 8)


@pytest.mark.parametrize("gap", [1 << 12, 1 << 14, 1 << 17])
def test_shuffled_rows_that_do_not_fit_are_not_read_over_and_over(gap, tmp_path):
    lengths, order = 50 + np.arange(20_000) % 101, np.random.default_rng(0).permutation(20_000)
    source, session = (
        write_rows(tmp_path / "in.jld2", lengths, order),
        Session(Budget(batch=1 << 18, gap=gap, work_memory=1 << 20)),
    )
    result = convert_source(source, tmp_path / "out.zarr", Options(), session)
    assert result["bytes_read"] < 2.2 * result["source_bytes"]
    wanted = np.concatenate([row_values(row, np.arange(lengths[row])) for row in order])
    assert np.array_equal(rs.open(tmp_path / "out.zarr")["vecs"].values, wanted)


@pytest.mark.parametrize(
    ("name", "what"), [("compress_shuffle", "undoing its shuffle"), ("views", "rearranging it")]
)
def test_what_must_be_held_whole_is_refused_with_its_size(name, what, tmp_path):
    with pytest.raises(rs.Error, match=f"{what}.* needs .* of memory, and the limit is 1 MB"):
        convert_source(
            CORPUS / f"{name}.jld2",
            tmp_path / "out.zarr",
            Options(),
            Session(Budget(work_memory=100, memory=10**6)),
        )


def test_loading_more_than_fits_points_to_open(tmp_path):
    source = write_rows(tmp_path / "in.jld2", np.full(150, 1 << 20), dtype="u1")
    rs.convert(source)
    for path in (source, tmp_path / "in.zarr"):
        script = "import sys, reshape_store as rs; rs.load(sys.argv[1])"
        done = subprocess.run(
            [sys.executable, "-c", script, path],
            env={"SLURM_MEM_PER_NODE": "150"},
            capture_output=True,
            text=True,
        )
        assert all(
            word in done.stderr.splitlines()[-1] for word in ("Error", str(path), "of memory", "rs.open")
        )


def rows_in(folder, kind):
    """8 MB in 500 rows."""
    if kind == "jld2":
        return write_rows(folder / "in.jld2", 2000 + np.arange(500) % 2)
    rows = [np.ones(2000 + row % 2) for row in range(500)]
    with h5py.File(folder / "in.h5", "w") as file:
        if kind == "vlen":
            file.create_dataset("vecs", data=np.array(rows, object), dtype=h5py.vlen_dtype("f8"))
        else:
            file.update({f"vecs/{number}": row for number, row in enumerate(rows)})
    return folder / "in.h5"


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("use", [rs.load, partial(rs.convert, overwrite=True)], ids=["load", "convert"])
@pytest.mark.parametrize("kind", ["jld2", "vlen", "group"])
def test_what_was_read_of_a_source_does_not_wait_for_the_collector(kind, use, tmp_path, no_collector):
    source = rows_in(tmp_path, kind)
    use(source)  # It imports what it needs.
    tracemalloc.start()
    try:
        use(source)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 1e6


def test_decoded_batches_do_not_wait_for_the_collector(tmp_path, no_collector):
    source = write_rows(tmp_path / "in.jld2", np.arange(20_000) % 21)
    gc.collect()
    convert_source(source, tmp_path / "out.zarr", Options(), Session(Budget(batch=1 << 15)))
    # Each of the 100 or so batches has trails of its own.
    assert sum(type(each) is Trail for each in gc.get_objects()) < 20


def test_the_caches_of_many_files_do_not_pile_up(tmp_path, monkeypatch, no_collector):
    # On this clock a collection takes no time, so one is always due.
    monkeypatch.setattr(sweeps, "time", SimpleNamespace(monotonic=lambda: 0))
    (tmp_path / "in").mkdir()
    for number in range(3):
        with h5py.File(tmp_path / "in" / f"{number}.h5", "w") as file:
            file["names"] = ["a", "bc"]
    sessions = []

    def convert(source, store, *_):
        sessions.append(weakref.ref(session := Session()))
        return convert_source(source, store, Options(), session)

    monkeypatch.setattr(converting, "_convert", convert)
    how = {"overwrite": True, "resume": False, "memory": MIN_MEMORY, "stage": "never", "scratch": None}
    sweeps.convert_each(tmp_path / "in", tmp_path / "out", (0, 1), False, how)
    assert len(list((tmp_path / "out").glob("*.zarr"))) == 3
    assert [session() for session in sessions] == [None] * 3


def test_a_conversion_runs_under_a_limit_on_address_space(tmp_path):
    source = write_rows(tmp_path / "in.jld2", 100 + np.arange(100_000) % 7)
    done = run("convert", source, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (600 << 20,) * 2))
    assert (done.returncode, done.stderr) == (0, "")


def test_memory_that_the_system_refuses_is_an_error():
    with pytest.raises(rs.Error, match=r"cannot allocate .* for it"):
        MemorySink().buffer(np.dtype("u1")).grow(1 << 60)


@pytest.mark.parametrize(
    ("text", "size"),
    [("512MB", 512 * 10**6), (" 1.5 GiB", 3 << 29), ("4G", 4 << 30), ("200mb", 2 * 10**8), ("77", 77)],
)
def test_sizes_as_people_type_them(text, size):
    assert limits.parse_size(text) == size


def test_a_limit_on_any_cgroup_above_ours_counts(tmp_path):
    for name, text in {
        "job/memory.max": "1000\n",
        "job/task/memory.max": "max\n",
        "memory/old/memory.limit_in_bytes": "70",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "own").write_text("0::/job/task\n4:memory:/old\n3:cpu:/job\n")
    assert limits._cgroup_limits(tmp_path / "own", tmp_path) == [1000, 70]


@pytest.mark.parametrize("layout", ["auto", "padded"])
def test_long_rows_that_are_joined_in_place(layout, tmp_path):
    lengths, order = np.array([3000, 0, 1, 5000] * 150), np.random.default_rng(0).permutation(600)
    source = write_rows(tmp_path / "in.jld2", lengths, order)
    rs.convert(source, layout=layout)
    rs.verify(tmp_path / "in.zarr", source)
    wanted = np.concatenate([row_values(row, np.arange(lengths[row])) for row in order])
    for store in (rs.load(source, layout=layout), rs.open(tmp_path / "in.zarr")):
        assert np.array_equal(store["vecs"].values, wanted)
