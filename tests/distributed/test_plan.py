"""However workers share the rows, the store is the one that a local run writes."""

import functools
import importlib.util
import json
import shutil

import h5py
import numpy as np
import pytest

import reshape_store as rs
from benchmarks.jld2_writer import write_rows
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.session import Session
from reshape_store.store.geometry import Sizes
from reshape_store.system.budget import Budget
from tests.support import CORPUS, TWINS, data_files, need

need(importlib.util.find_spec("distributed"), "dask.distributed")

import distributed  # noqa: E402

from reshape_store.distributed.conversion import Cluster  # noqa: E402

# Files with many kinds of rows.
NAMES = (
    "any_mixed",
    "cycle_array",
    "dataframe_missing",
    "dataframe_pooled",
    "dict_keys",
    "eltypes_special",
    "matrix_of_vectors",
    "namedtuple_results",
    "nested_deep",
    "ragged_zero_rows",
)
SOURCES = [
    *(CORPUS / f"{name}.jld2" for name in NAMES),
    *CORPUS.glob("sparse*.jld2"),
    *CORPUS.glob("union*.jld2"),
    TWINS / "groups.jld2",
    TWINS / "sharing.jld2",
]
SMALL = functools.partial(Session, Budget(batch=4096, gap=1024, work_memory=1 << 16))


@pytest.fixture(scope="module")
def client():
    """Its workers are threads, but all that they are sent and return is pickled."""
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        processes=False,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address="127.0.0.1:0",
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def both(client, source, folder, sizes=(256, 4096), session=SMALL, **options):
    """Convert with and without Dask. Returns Dask's summary, or the error that both gave."""
    results = []
    for name, cluster in (("local", None), ("dask", Cluster(client, session, None))):
        try:
            summary = convert_source(
                source, folder / name, Options(**options), session(), sizes=Sizes(*sizes), cluster=cluster
            )
            results.append(summary)
        except rs.Error as error:
            results.append(str(error))
    assert not list(folder.glob(".*"))
    local, ours = results
    if isinstance(local, str) or isinstance(ours, str):
        assert ours == local
        assert not (folder / "dask").exists()
        return ours
    assert data_files(folder / "dask") == data_files(folder / "local")
    assert json.loads((folder / "dask/zarr.json").read_bytes()) == json.loads(
        (folder / "local/zarr.json").read_bytes()
    )
    for key in ("variables", "skipped", "warnings", "bytes", "files"):
        assert ours[key] == local[key]
    return ours


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_corpus(client, source, tmp_path):
    assert both(client, source, tmp_path, (1024, 32768), skip_unreadable=True)["variables"]


@pytest.mark.parametrize("compress", ["none", "zstd"])
def test_blocks_and_small_chunks(client, tmp_path, compress):
    table = np.arange(70 * 200.0).view([(f"c{number}", "f8") for number in range(70)])
    np.savez(tmp_path / "in.npz", table=table, rows=np.arange(300_000.0).reshape(-1, 3))
    summary = both(client, tmp_path / "in.npz", tmp_path, (1 << 20, 1 << 21), Session, compress=compress)
    assert summary["files"] < 20


def test_a_column_whose_pieces_cannot_be_joined_is_built_whole(client, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        number, text = (
            file.create_dataset("number", data=[1, 2]).ref,
            file.create_dataset("text", data="a").ref,
        )
        file.create_dataset(
            "rows", data=[number] * 300 + [text, h5py.Reference()] * 150, dtype=h5py.ref_dtype
        )
    both(client, tmp_path / "in.h5", tmp_path, (1024, 32768))
    rows = rs.open(tmp_path / "dask")["rows"]
    assert (rows[0].tolist(), rows[300], rows[301]) == ([1, 2], "a", None)


@pytest.mark.parametrize(
    "options", [{}, {"layout": "csr", "compress": "zstd"}, {"layout": "padded", "fill": -1}]
)
@pytest.mark.parametrize(
    "rows", ["ragged", "equal", "equal but the last", "wider than a chunk", "empty at first"]
)
def test_the_layout_and_the_cut_follow_from_all_rows(client, rows, options, tmp_path):
    lengths = {
        "ragged": np.arange(200) % 7 + 3,
        "equal": np.full(200, 5),
        "equal but the last": np.append(np.full(200, 5), 4),
        "wider than a chunk": np.full(20, 67),
        "empty at first": np.append(np.zeros(150, int), np.arange(100) % 7 + 3),
    }[rows]
    both(client, write_rows(tmp_path / "in.jld2", lengths), tmp_path, **options)
    last = len(lengths) - 1
    assert rs.open(tmp_path / "dask")["vecs"][last].tolist() == [last + j / 8 for j in range(lengths[-1])]


@pytest.fixture
def hdf5(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["cube"] = np.arange(6 * 70 * 11.0).reshape(6, 70, 11)
        file.create_dataset(
            "matrix", data=np.arange(6000).reshape(200, 30), chunks=(64, 8), compression="gzip"
        )
        file["table"] = np.array([(i, i / 2) for i in range(3000)], [("n", "i4"), ("half", "f8")])
        for i in range(12):
            file[f"runs/{i}/x"], file[f"runs/{i}/y"] = np.arange(i + 1.0), np.arange(3) + i
            file[f"rows/{i}"] = np.arange(i + 1)
    return tmp_path / "in.h5"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"select": ("table/half", "runs/*/x")},
        {"exclude": ("table/n", "runs/3", "cube")},
        {"select": ("table/hlaf",)},
        {"select": ("matrix",), "transpose": ("matrix",)},
        {"layout": "padded", "fill": 0.5},
    ],
)
def test_options(client, hdf5, options, tmp_path):
    both(client, hdf5, tmp_path, (1024, 1 << 17), **options)


def test_a_link_that_only_a_worker_meets_is_recorded(client, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.update({f"runs/{at}/inner/{name}": np.arange(at + 50) for at in range(9) for name in "xy"})
        del file["runs/8/inner/y"]
        file["runs/8/inner/y"] = h5py.SoftLink("x")
    both(client, tmp_path / "in.h5", tmp_path)
    assert not rs.load(tmp_path / "dask", exclude="runs/*/inner/x")["runs/8/inner"].keys()


def test_numpy_files_and_folders(client, tmp_path):
    (tmp_path / "in").mkdir()
    for i in range(20):
        np.save(tmp_path / f"in/{i}.npy", np.arange(i * 30.0))
    np.save(tmp_path / "in/turned.npy", np.asfortranarray(np.arange(3000).reshape(50, 60)))
    np.savez_compressed(tmp_path / "in/packed.npz", a=np.arange(3000))
    both(client, tmp_path / "in", tmp_path)
    assert rs.open(tmp_path / "dask")["19"].tolist() == list(range(570))


@pytest.mark.parametrize("skip", [False, True])
def test_a_fault_that_a_worker_meets_is_named_or_skipped(client, hdf5, skip, tmp_path):
    with h5py.File(hdf5, "a") as file:
        for i in range(20):
            file.create_dataset(f"packed/{i}", data=np.arange(500) + i, compression="gzip")
        broken = [file["packed/13"].id.get_chunk_info(0), file["matrix"].id.get_chunk_info(9)][: 1 + skip]
    with hdf5.open("r+b") as file:
        for chunk in broken:
            file.seek(chunk.byte_offset)
            file.write(bytes(chunk.size))
    result = both(client, hdf5, tmp_path, (1024, 1 << 17), skip_unreadable=skip)
    if skip:
        assert {each["path"] for each in result["skipped"]} == {"matrix", "packed/13"}
    else:
        assert "in.h5: packed/13: " in result


def test_one_variable_is_shared_out_and_read_about_once(client, tmp_path):
    source = write_rows(tmp_path / "in.jld2", np.arange(2000) % 200)
    with distributed.get_task_stream(client) as stream:
        summary = both(
            client,
            source,
            tmp_path,
            (4096, 1 << 17),
            functools.partial(Session, Budget(batch=1 << 15, gap=1024)),
        )
    for kind in ("build_spans", "write_shards"):
        tasks = [task for task in stream.data if kind in task["key"]]
        assert len({task["worker"] for task in tasks}) == 2
        assert len(tasks) >= 8
    assert summary["bytes_read"] < 1.3 * source.stat().st_size


@pytest.mark.parametrize("name", ["fortran.npy", "packed.npz", "tall.h5", "shuffled.jld2"])
def test_rows_that_cannot_be_read_apart_are_not_shared_out(client, name, tmp_path):
    source, random = tmp_path / name, np.random.default_rng(0)
    numbers = random.integers(1 << 60, size=(1000, 200))
    if name == "fortran.npy":
        np.save(source, np.asfortranarray(numbers))
    elif name == "packed.npz":
        np.savez_compressed(source, a=numbers)
    elif name == "tall.h5":
        with h5py.File(source, "w") as file:
            file.create_dataset("a", data=numbers, chunks=(1000, 4), compression="gzip")
    else:
        write_rows(source, np.full(2000, 100), random.permutation(2000))
    session = functools.partial(Session, Budget(batch=1 << 16, gap=1 << 16, work_memory=8 << 20))
    summary = both(client, source, tmp_path, (1 << 14, 1 << 20), session)
    assert summary["bytes_read"] < 2.2 * source.stat().st_size


def test_shuffled_rows_that_do_not_fit_take_one_worker_and_one_pass(client, tmp_path):
    source = write_rows(tmp_path / "in.jld2", np.full(2000, 100), np.random.default_rng(0).permutation(2000))
    session = functools.partial(Session, Budget(batch=1 << 16, gap=1 << 14, work_memory=1 << 19))
    summary = both(client, source, tmp_path, (1 << 14, 1 << 20), session)
    assert summary["bytes_read"] < 1.3 * source.stat().st_size


def test_a_pickle_is_not_read_again_by_workers(client, tmp_path):
    np.save(tmp_path / "in.npy", np.array([np.arange(at) for at in range(200)], object))
    with distributed.get_task_stream(client) as stream:
        both(client, tmp_path / "in.npy", tmp_path, (1024, 32768))
    assert {task["key"].split("-")[2] for task in stream.data} == {"write_shards"}


def test_the_checksum_of_an_archive_member_is_tested(client, tmp_path):
    np.savez(tmp_path / "in.npz", a=np.arange(300_000))
    with (tmp_path / "in.npz").open("r+b") as file:
        file.seek(100_000)
        file.write(b"wrong")
    assert (
        "checksum"
        in both(client, tmp_path / "in.npz", tmp_path, (1 << 14, 1 << 20), Session).split("in.npz")[1]
    )


def test_a_client_that_closes_midway_is_an_error(client, tmp_path):
    with (
        distributed.Client(client.scheduler.address, set_as_default=False) as own,
        pytest.raises(rs.Error, match="scheduler was lost"),
    ):
        rs.convert(TWINS / "bulk.jld2", tmp_path / "out", client=own, progress=lambda *_: own.close())
    assert list(tmp_path.iterdir()) == []


def test_a_source_that_changes_is_refused(client, tmp_path):
    source = shutil.copy(TWINS / "bulk.jld2", tmp_path / "in.jld2")
    with pytest.raises(rs.Error, match="it changed while"):
        rs.convert(source, client=client, progress=lambda done, total: source.touch())
    assert list(tmp_path.iterdir()) == [source]


def test_progress_rises_to_the_end(client, tmp_path):
    calls = []
    rs.convert(
        TWINS / "bulk.jld2", tmp_path / "out", client=client, progress=lambda *both: calls.append(both)
    )
    assert calls == sorted(calls)
    assert calls[-1] == ((TWINS / "bulk.jld2").stat().st_size,) * 2


def test_what_cannot_work_is_refused(client, tmp_path):
    with pytest.raises(rs.Error, match="cannot be resumed"):
        rs.convert(TWINS / "bulk.jld2", tmp_path / "out", client=client, resume=True)
    with pytest.raises(rs.Error, match=r"must be a dask\.distributed\.Client"):
        rs.convert(TWINS / "bulk.jld2", tmp_path / "out", client="scheduler.json")
    with pytest.raises(rs.Error, match="cannot be staged"):
        rs.convert(TWINS / "bulk.jld2", tmp_path / "out", client=client, stage="always")
    (tmp_path / "in.txt").write_text("1 1:0.5 3:2\n0 2:1\n")
    with pytest.raises(rs.Error, match="all of its libsvm"):
        rs.convert(tmp_path / "in.txt", client=client)
    assert list(tmp_path.iterdir()) == [tmp_path / "in.txt"]


def test_graphs_and_objects_that_only_several_workers_share_are_pooled(client, tmp_path):
    source, options = TWINS / "linked.jld2", Options(select=("ring", "seventh", "people", "trials", "steps"))
    convert_source(source, tmp_path / "local", options, Session(), sizes=Sizes(1024, 1 << 16))
    cluster = Cluster(client, Session, None)
    convert_source(source, tmp_path / "dask", options, Session(), sizes=Sizes(1024, 1 << 16), cluster=cluster)
    assert rs.open(tmp_path / "dask")["trials/grid"].layout == "reference"
    assert data_files(tmp_path / "dask") == data_files(tmp_path / "local")
