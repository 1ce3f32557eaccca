"""Many files become one table."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from click.testing import CliRunner

import reshape_store as rs
from reshape_store.cli import commands
from reshape_store.pipeline.combining import reading, scheduling
from tests.support import CORPUS, data_files, shared_files


def write(folder, name, **variables):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("wb") as file:
        np.savez(file, **variables)


def write_runs(folder, numbers):
    for i in numbers:
        write(folder, f"run{i}.npz", i=i, u=np.arange(i % 4) / 2, grid=np.full((2, 3), i))


def run_rows(numbers):
    return [
        {"file": f"run{i}.npz", "i": i, "u": [j / 2 for j in range(i % 4)], "grid": [[i] * 3] * 2}
        for i in numbers
    ]


def rows(store):
    return rs.to_python(rs.open(store)["data"])


def record_reads(monkeypatch):
    """A list that gets the name of each file that is decoded."""
    names, original = [], reading.FileReader.read

    def read(self, file, *more):
        names.append(file.name)
        return original(self, file, *more)

    monkeypatch.setattr(reading.FileReader, "read", read)
    return names


def combine_command(*arguments):
    return CliRunner().invoke(commands, ["combine", *map(str, arguments)])


@pytest.fixture
def runs(tmp_path):
    write_runs(tmp_path / "runs", [1, 2, 10])
    return tmp_path / "runs"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "out.zarr"


@pytest.mark.parametrize("archive", shared_files("shapes/sweep.tar.xz"))
def test_every_value_of_the_sweep_equals_its_formula(archive, tmp_path, store):
    def row(i, n):
        return [i % 1000 + j / 8 for j in range(n)]

    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    rs.combine(tmp_path / "sweep", store)
    assert sum(each.is_file() for each in store.rglob("*")) < 60
    assert rows(store) == [
        {
            "file": f"a={i // 40 / 4}_b={i % 40}.jld2",
            "a": i // 40 / 4,
            "b": i % 40,
            "method": f"rk{i % 4}",
            "loss": row(i, 20 + i % 30),
            "spikes": [row(i + k, (i + k) * 7919 % 21) for k in range(i % 7 + 1)],
        }
        for i in range(2000)
    ]


def test_folders_files_and_patterns_give_rows_in_natural_order(runs, tmp_path):
    (runs / "notes.md").write_text("# Runs")
    for at, sources in enumerate(
        [runs, runs / "run*.npz", sorted(runs.glob("*.npz")), [runs, runs / "*1.npz"]]
    ):
        rs.combine(sources, tmp_path / f"{at}.zarr")
        assert rows(tmp_path / f"{at}.zarr") == run_rows([1, 2, 10])
    with pytest.raises(rs.Error, match="no file matches"):
        rs.combine(runs / "*.h5", tmp_path / "none.zarr")


def test_the_summary_names_lacking_mixed_and_renamed_variables(tmp_path, store):
    write(tmp_path / "in", "deep/b.npz", x="one", y=2.5)
    with h5py.File(tmp_path / "in/a.h5", "w") as file:
        file.update(x=1, file=0.5, file_=2)
    done = combine_command(tmp_path / "in", store)
    assert done.exit_code == 0, done.output
    for line in ("file is stored as file__", "y is lacking in 1 file", "x has values of several types"):
        assert line in done.output
    assert rows(store) == [
        {"file": "a.h5", "x": 1, "file__": 0.5, "file_": 2},
        {"file": "deep/b.npz", "x": "one", "y": 2.5},
    ]
    assert rs.verify(store, tmp_path / "in")["left_out"] == []


def test_a_number_counts_before_the_text_after_it(tmp_path, store):
    names = ["t1.npz", "t2_restart.npz", "t3/a.npz", "t10.npz", "t11_a.npz"]
    for at, name in enumerate(names):
        write(tmp_path / "in", name, t=[at])
    rs.combine(tmp_path / "in", store, concat=True)
    assert list(rs.open(store)["t"]) == list(range(5))


def test_each_zarr_store_of_another_tool_is_one_file(runs, tmp_path):
    for i in (3, 4):
        zarr.open_group(runs / f"run{i}.zarr", mode="w", zarr_format=i - 1)["u"] = np.arange(i)
    expected = [{"file": f"run{i}.zarr", "u": list(range(i))} for i in (3, 4)]
    rs.combine(runs / "*.zarr", tmp_path / "matched.zarr")
    assert rows(tmp_path / "matched.zarr") == expected
    rs.combine(runs, store := tmp_path / "all.zarr")
    assert rows(store) == [*run_rows([1, 2]), *expected, *run_rows([10])]
    zarr.open_group(runs / "run4.zarr")["u"][0] = 7
    assert rs.combine(runs, store)["replaced"] == ["run4.zarr"]


def test_attributes_become_columns(tmp_path, store):
    for i in (1, 2):
        with h5py.File(tmp_path / f"{i}.h5", "w") as file:
            file.attrs["seed"] = i
            file.create_dataset("out/u", data=[i, i]).attrs["unit"] = "m" * i
    rs.combine(tmp_path / "*.h5", store)
    assert rows(store) == [
        {"file": f"{i}.h5", "out": {"u": [i, i]}, "@seed": i, "out.u@unit": "m" * i} for i in (1, 2)
    ]


def test_bad_files_are_listed_and_add_nothing(runs, store):
    (runs / "run3.npz").write_bytes((runs / "run2.npz").read_bytes()[:-40])
    (runs / "run4.jld2").write_bytes((CORPUS / "ragged.jld2").read_bytes()[:900])
    with h5py.File(runs / "run5.h5", "w") as file:
        file["i"], file["group/root"] = 5, file
    done = combine_command(runs, store, "--json")
    assert done.exit_code == 1
    failed = json.loads(done.stdout)["failed"]
    assert [each["source"] for each in failed] == [
        str(runs / n) for n in ("run3.npz", "run4.jld2", "run5.h5")
    ]
    assert "a group or a struct that it is in" in failed[2]["error"]
    assert rows(store) == run_rows([1, 2, 10])


def test_a_second_run_reads_only_new_and_changed_files(runs, store, monkeypatch):
    rs.combine(runs, store)
    before = (store / "zarr.json").stat().st_ino
    assert len(rs.combine(runs, store)["fresh"]) == 3
    assert (store / "zarr.json").stat().st_ino == before
    (runs / "run1.npz").unlink()
    write_runs(runs, [5])
    write(runs, "run2.npz", i=-2, u=[0.5], grid=np.full((1, 1), 7))
    read = record_reads(monkeypatch)
    done = rs.combine(runs, store)
    assert (done["added"], done["replaced"], done["fresh"]) == (["run5.npz"], ["run2.npz"], ["run10.npz"])
    assert read == ["run2.npz", "run5.npz"]
    changed = {"file": "run2.npz", "i": -2, "u": [0.5], "grid": [[7]]}
    assert rows(store) == [*run_rows([1]), changed, *run_rows([5, 10])]
    assert done["unions"] == []


def test_a_file_that_has_become_unreadable_keeps_its_row(runs, store):
    rs.combine(runs, store)
    (runs / "run2.npz").write_bytes(b"PK\x03\x04")
    with pytest.warns(UserWarning, match="1 file could not be combined"):
        rs.combine(runs, store)
    assert rows(store) == run_rows([1, 2, 10])


@pytest.mark.parametrize("options", [{}, {"layout": "padded"}, {"concat": True}])
@pytest.mark.parametrize(
    ("now", "lost"),
    [({"i": 1}, "out"), ({"i": 1, "out/v": 1}, "out/u"), ({"i": 1, "out/u": np.empty(0)}, "out/u")],
)
def test_a_file_that_has_lost_a_variable_keeps_its_row(now, lost, options, tmp_path, store):
    def write_h5(name, variables):
        with h5py.File(tmp_path / name, "w") as file:
            file.update(variables)

    write_h5("1.h5", {"i": 1, "out/u": [1.5, 2.5]})
    write_h5("2.h5", {"i": 2, "out/u": [0.5], "out/w": 2})
    rs.combine(tmp_path / "*.h5", store, **options)
    before = data_files(store)
    write_h5("1.h5", now)
    rs.combine(tmp_path / "1.h5", part := tmp_path / "part.zarr", **options)
    for source in (tmp_path / "*.h5", part):
        with pytest.warns(UserWarning, match=rf"1\.h5: its row is not replaced, since that holds '{lost}"):
            rs.combine(source, store, **options)
        assert data_files(store) == before
    assert rs.combine([store, part], tmp_path / "new.zarr", **options)["replaced"] == ["1.h5"]
    # What only another file has is no loss.
    write_h5("1.h5", {"i": 1, "out/u": [3.5]})
    assert rs.combine(tmp_path / "*.h5", store, **options)["replaced"] == ["1.h5"]


def test_a_file_is_looked_up_once_and_only_shortly_before_it_is_read(tmp_path, store, monkeypatch):
    (tmp_path / "in").mkdir()
    for number in range(24):
        shutil.copy(CORPUS / "ragged.jld2", tmp_path / f"in/{number}.jld2")
    calls = []

    def recording(name):
        original = getattr(os, name)

        def call(path, *more, **options):
            if str(path).endswith(".jld2"):
                calls.append((name, int(Path(path).stem)))
            return original(path, *more, **options)

        return call

    for name in ("stat", "lstat", "open"):
        monkeypatch.setattr(os, name, recording(name))
    monkeypatch.setattr(scheduling, "_GROUP_FILES", 4)
    monkeypatch.setattr(scheduling, "cpus", lambda: 1)
    monkeypatch.setattr("reshape_store.io.identity._WRITEBACK", 0)
    rs.combine(tmp_path / "in", store)
    assert sorted(calls) == [(name, number) for name in ("open", "stat") for number in range(24)]
    assert calls.index(("open", 0)) < calls.index(("stat", 20))


def test_links_are_followed_and_their_files_taken_once(runs, store, tmp_path):
    write_runs(tmp_path / "other", [3])
    (runs / "run3.npz").symlink_to(tmp_path / "other/run3.npz")
    (runs / "same.npz").symlink_to("run1.npz")
    (runs / "dead.npz").symlink_to("nothing")
    with pytest.warns(UserWarning, match=r"1 file could not be combined, such as .*dead\.npz"):
        rs.combine([runs, tmp_path / "other"], store)
    assert rows(store) == run_rows([1, 2, 3, 10])


def test_contents_decide_where_times_do_not(runs, store, tmp_path):
    rs.combine(runs, store)
    status = (runs / "run1.npz").stat()
    write(runs, "run1.npz", i=7, u=np.arange(1) / 2, grid=np.full((2, 3), 1))
    os.utime(runs / "run1.npz", ns=(status.st_atime_ns, status.st_mtime_ns))
    (runs / "run2.npz").chmod(0o640)
    assert rs.combine(runs, store)["replaced"] == ["run1.npz"]
    shutil.copytree(runs, tmp_path / "moved")
    shutil.rmtree(runs)
    assert len(rs.combine(tmp_path / "moved", store)["fresh"]) == 3
    assert [row["i"] for row in rows(store)] == [7, 2, 10]


def test_a_file_of_the_same_name_from_another_folder_never_replaces_a_row(runs, store, tmp_path):
    rs.combine(runs, store)
    shutil.rmtree(runs)
    write(tmp_path / "second", "run1.npz", i=-1)
    assert rs.combine(tmp_path / "second", store)["added"] == ["run1.npz"]
    assert [row["i"] for row in rows(store)] == [1, -1, 2, 10]


def test_a_combined_store_is_kept_from_other_options_and_from_convert(runs, store):
    rs.combine(runs, store)
    for options in ({"select": "i"}, {"concat": True}):
        with pytest.raises(rs.Error, match="combined with another"):
            rs.combine(runs, store, **options)
    with pytest.raises(rs.Error, match="exists already"):
        rs.convert(runs, store, resume=True)
    rs.convert(runs / "run1.npz", store.with_name("one.zarr"))
    with pytest.raises(rs.Error, match="not made by combining"):
        rs.combine(runs, store.with_name("one.zarr"))
    (runs / "run1.npz").unlink()
    rs.combine(runs, store, overwrite=True)
    assert rows(store) == run_rows([2, 10])


def test_a_damaged_store_is_not_carried_forward(runs, store):
    rs.combine(runs, store)
    (store / "data/i/c/0").write_bytes(bytes(24))
    write_runs(runs, [3])
    with pytest.raises(rs.Error, match=r"damaged|checksum"):
        rs.combine(runs, store)


def test_a_selection_needs_to_match_in_some_file_only(runs, store):
    write(runs, "run3.npz", other=1)
    with pytest.raises(rs.Error, match="no file has 'typo'"):
        rs.combine(runs, store, select="typo")
    rs.combine(runs, store, select="i")
    assert [row.get("i") for row in rows(store)] == [1, 2, None, 10]


def test_the_store_allows_no_more_than_its_most_private_file(runs, store):
    (runs / "run2.npz").chmod(0o600)
    rs.combine(runs, store)
    assert not store.stat().st_mode & 0o077


@pytest.mark.parametrize("concat", [False, True])
def test_parts_workers_and_large_files_give_the_same_store(concat, tmp_path, monkeypatch):
    runs = tmp_path / "runs"
    write_runs(runs, range(8))
    rs.combine(runs, tmp_path / "whole.zarr", concat=concat)
    (tmp_path / "parts").mkdir()
    for number in (1, 2, 3):
        rs.combine(runs, tmp_path / f"parts/{number}.zarr", part=(number, 3), concat=concat)
    rs.combine(tmp_path / "parts", tmp_path / "joined.zarr", concat=concat)
    assert len(rs.combine(runs, tmp_path / "joined.zarr", concat=concat)["fresh"]) == 8
    with monkeypatch.context() as patch:
        patch.setattr(reading, "_VALUE_BYTES", 300)
        rs.combine(runs, tmp_path / "large.zarr", concat=concat)
    monkeypatch.setattr(scheduling, "_GROUP_FILES", 2)
    monkeypatch.setattr(scheduling, "cpus", lambda: 1 if concat else 2)
    rs.combine(runs, tmp_path / "grouped.zarr", concat=concat)
    for name in ("joined", "large", "grouped"):
        assert data_files(tmp_path / f"{name}.zarr") == data_files(tmp_path / "whole.zarr"), name


def test_dask_gives_the_same_rows(runs, store):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        rs.combine(runs, store, client=client)
    assert rows(store) == run_rows([1, 2, 10])


def test_concatenating_records_where_rows_came_from(tmp_path, store):
    pieces = {i: np.arange(3.0 * n).reshape(n, 3) + i for i, n in ((1, 2), (2, 0), (10, 4))}
    for i in (1, 10, 2):
        write(tmp_path / "in", f"t{i}.npz", u=pieces[i], dt=i / 10)
        rs.combine(tmp_path / "in", store, concat=True)
    found = rs.open(store)
    np.testing.assert_array_equal(found["u"], np.concatenate(list(pieces.values())))
    assert list(found["dt"]) == [0.1, 0.2, 1.0]
    assert [(row["file"], row["start"]["u"], row["stop"]["u"]) for row in found["files"]] == [
        ("t1.npz", 0, 2),
        ("t2.npz", 2, 2),
        ("t10.npz", 2, 6),
    ]
    assert rs.verify(store, tmp_path / "in")["left_out"] == []


@pytest.mark.parametrize("name", ["namedtuple_results", "sparse", "static_arrays", "dict_keys", "unions"])
def test_rows_from_a_store_have_the_types_of_rows_from_a_file(name, tmp_path, store):
    (tmp_path / "in").mkdir()
    for number in (2, 1):
        shutil.copy(CORPUS / f"{name}.jld2", tmp_path / f"in/{number}.jld2")
        rs.combine(tmp_path / "in", store)
    rs.combine(tmp_path / "in", tmp_path / "once.zarr")
    assert data_files(store) == data_files(tmp_path / "once.zarr")
    expected = rs.to_python(rs.load(CORPUS / f"{name}.jld2"))
    assert repr(rows(store)) == repr([{"file": f"{number}.jld2"} | expected for number in (1, 2)])


@pytest.mark.parametrize(("name", "variable"), [("matrix_of_vectors", "equal"), ("views", "slices")])
def test_concatenated_slices_from_a_store_have_the_type_of_those_from_a_file(name, variable, tmp_path, store):
    (tmp_path / "in").mkdir()
    for number in (2, 1):
        shutil.copy(CORPUS / f"{name}.jld2", tmp_path / f"in/{number}.jld2")
        assert rs.combine(tmp_path / "in", store, concat=True, select=variable)["unions"] == []
    expected = np.asarray(rs.load(CORPUS / f"{name}.jld2")[variable])
    np.testing.assert_array_equal(rs.open(store)[variable], np.concatenate([expected, expected]))


@pytest.mark.parametrize("name", ["ragged", "vov_equal_matrix", "vov_equal_v0.4.55"])
def test_plain_files_of_one_signature_are_decoded_once(name, tmp_path, store, monkeypatch):
    (tmp_path / "in").mkdir()
    for number in range(16):
        shutil.copy(CORPUS / f"{name}.jld2", tmp_path / f"in/{number}.jld2")
    damaged = bytearray((CORPUS / f"{name}.jld2").read_bytes())
    damaged[damaged.index(b"OHDR") + 12] ^= 1
    (tmp_path / "in/7.jld2").write_bytes(damaged)
    read = record_reads(monkeypatch)
    with pytest.warns(UserWarning, match=r"7\.jld2.*checksum"):
        rs.combine(tmp_path / "in", store)
    assert read == ["0.jld2", "7.jld2"]
    expected = rs.to_python(rs.load(CORPUS / f"{name}.jld2"))
    assert rows(store) == [{"file": f"{number}.jld2"} | expected for number in range(16) if number != 7]


def test_graphs_and_shared_objects_stay_within_their_files(tmp_path, store):
    def write_ring(number, length):
        nodes = [[number, at] for at in range(length)]
        for at, node in enumerate(nodes):
            node.append(nodes[(at + 1) % length])
        holder, shared = np.empty(3, object), np.arange(number + 1)
        holder[0], holder[1], holder[2] = nodes[0], shared, shared
        write(tmp_path / "in", f"{number}.npz", x=holder)

    lengths = {1: 3, 2: 4, 3: 2}
    for number, length in lengths.items():
        write_ring(number, length)
    rs.combine(tmp_path / "in", store)
    write_ring(2, 7)
    lengths[2] = 7
    assert rs.combine(tmp_path / "in", store)["replaced"] == ["2.npz"]
    for (number, length), row in zip(lengths.items(), rows(store)):
        first, one, other = row["x"]
        assert one is other
        assert one == list(range(number + 1))
        ring = [first[2]]
        for _ in range(length):
            ring.append(ring[-1][2])
        assert [node[:2] for node in ring] == [[number, at % length] for at in range(1, length + 2)]
        assert ring[-1] is ring[0]
    rs.verify(store, tmp_path / "in")


@pytest.mark.parametrize(("name", "variable"), [("cycle_array", "itself"), ("cycle", "ring")])
def test_a_row_on_a_cycle_is_the_object_that_the_cycle_returns_to(name, variable, tmp_path, store):
    (tmp_path / "in").mkdir()
    for number in (2, 1):
        shutil.copy(CORPUS / f"{name}.jld2", tmp_path / f"in/{number}.jld2")
        rs.combine(tmp_path / "in", store)
    # The text of a list or a dictionary shows where it meets itself.
    expected = repr(rs.to_python(rs.load(CORPUS / f"{name}.jld2")[variable]))
    assert [repr(rs.to_python(row[variable])) for row in rs.open(store)["data"]] == [expected] * 2
    rs.verify(store, tmp_path / "in")


def test_verifying_finds_changed_and_lacking_files(runs, store, tmp_path):
    rs.combine(runs, store)
    shutil.copytree(runs, tmp_path / "copy")
    assert rs.verify(store, tmp_path / "copy")["left_out"] == []
    write_runs(runs, [3])
    with pytest.raises(rs.Error, match=r"run3\.npz: this file is not in the store"):
        rs.verify(store, runs)
    write(runs, "run2.npz", i=2, u=np.array([0, 0.25]), grid=np.full((2, 3), 2))
    with pytest.raises(rs.Error, match=r"run2\.npz: u: the store differs"):
        rs.verify(store, runs, partial=True)


def test_a_folder_is_loaded_staged_and_analyzed_as_a_sweep(tmp_path):
    (folder := tmp_path / "runs").mkdir()
    for i in range(20):
        with h5py.File(folder / f"{i}.h5", "w") as file:
            file["x"] = [i, i]
    expected = [{"file": f"{i}.h5", "x": [i, i]} for i in range(20)]
    assert rs.to_python(rs.load(folder)["data"]) == expected
    (finding,) = rs.analyze(folder)["folders"][0]["findings"]
    assert finding["command"] == f"reshape-store combine {folder} OUT.zarr"
    (tmp_path / "scratch").mkdir()
    with rs.stage(folder, convert=True, scratch=tmp_path / "scratch", require=True) as copy:
        assert rows(copy) == expected
    (folder / "3.h5").write_bytes(b"cut")
    with pytest.raises(rs.Error, match=r"1 file in it cannot be read, such as .*3\.h5"):
        rs.load(folder)


@pytest.mark.parametrize("concat", [False, True])
def test_a_link_has_the_attributes_of_its_target(tmp_path, concat):
    with h5py.File(tmp_path / "1.h5", "w") as file:
        file["a"] = [1, 2]
        file["a"].attrs["unit"] = "m"
        file["g/inner"] = file["a"]
        file["h"] = file["g"]
    rs.combine(tmp_path / "1.h5", tmp_path / "all.zarr", concat=concat)
    columns = rs.open(tmp_path / "all.zarr") if concat else rs.open(tmp_path / "all.zarr")["data"]
    assert [columns[f"{name}@unit"][0] for name in ("a", "g.inner", "h.inner")] == ["m"] * 3


def test_two_attributes_never_share_a_column(tmp_path):
    with h5py.File(tmp_path / "1.h5", "w") as file:
        for name in ("a.b", "a/b"):
            file[name] = 1
            file[name].attrs["unit"] = name
    with pytest.warns(UserWarning, match="both be named 'a.b@unit'"):
        assert rs.combine(tmp_path / "1.h5", tmp_path / "all.zarr")["failed"]
