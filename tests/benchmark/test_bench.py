"""The command and the function, on a local disk."""

import itertools
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

import reshape_store as rs
from reshape_store.benchmark import caches, julia, running, variables
from reshape_store.io.files import File
from tests.support import COMMAND, CORPUS, ROOT, run

CELLS = list(itertools.product(("objects", "load", "store"), ("shared", "local"), ("cold", "warm")))


def cells(report):
    return {(each["reader"], each["place"], each["cache"]): each for each in report["results"]}


def test_the_report_has_every_contender_and_is_json(places, brief):
    steps = []
    report = rs.bench(places[0], local=places[1], rows=50, progress=lambda *step: steps.append(step))
    assert json.loads(json.dumps(report, allow_nan=False)) == report
    assert list(cells(report)) == CELLS
    for (reader, _, cache), result in cells(report).items():
        assert 0 < min(result["runs_s"]) <= result["full_s"] <= max(result["runs_s"])
        assert (result["waiting_s"] is None) == (cache == "warm")
        if reader == "load":
            assert result["p50_us"] is result["p95_us"] is result["p99_us"] is None
        else:
            assert 0 < result["p50_us"] <= result["p95_us"] <= result["p99_us"]
    assert report["host"] == socket.gethostname()
    assert report["source"]["rows"] == report["source"]["sample_rows"] == 50
    assert report["verdict"]["stage"] is None
    assert "on one filesystem" in " ".join(report["verdict"]["summary"])
    assert steps == sorted(steps) and steps[-1] == (100, 100)


def test_the_examples_in_the_manual_run(places, tmp_path, brief):
    page = (ROOT / "docs" / "bench.md").read_text().replace("/nfs/project", str(places[0]))
    shutil.copy(CORPUS / "namedtuple_results.jld2", tmp_path / "data.jld2")
    (line,) = re.findall(r"(?m)^reshape-store (bench .*--plot.*)", page)
    done = run(*shlex.split(line), cwd=tmp_path, env=os.environ | {"RESHAPE_STORE_SCRATCH": str(places[1])})
    assert (done.returncode, done.stderr) == (0, "")
    assert f"local:{places[1]}" in "".join(done.stdout.split())
    assert max(map(len, done.stdout.splitlines())) <= 80 and "…" not in done.stdout
    assert len(re.findall(r"(?m)^(objects|load|store) +(shared|local) +cold", done.stdout)) == 6
    assert f"Verdict on {socket.gethostname()} at 2" in done.stdout
    assert (tmp_path / "bench.png").read_bytes().startswith(b"\x89PNG")
    (code,) = re.findall(r"(?s)```python\n(.*?)```", page)
    exec(code.replace("data.jld2", str(tmp_path / "data.jld2")), names := {})
    report = names["report"]
    keys = [
        *report,
        *report["filesystems"]["shared"],
        *report["source"],
        *report["results"][0],
        *report["verdict"],
    ]
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_names_stay_text_in_a_plot(places, tmp_path, brief):
    source = shutil.copy(CORPUS / "ragged.jld2", tmp_path / "$\\frac$ <b>\x1b.jld2")
    rs.bench(places[0], local=places[1], source=source, plot=tmp_path / "plot.SVG")
    assert ElementTree.parse(tmp_path / "plot.SVG").getroot().tag.endswith("svg")
    assert "\x1b" not in (tmp_path / "plot.SVG").read_text()


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("structs_immutable", "tracks"),
        ("timeseries_groups", "timeseries/u"),
        ("dataframe_vector_column", "df/trace"),
        ("dict_keys", "by_int"),
        ("compress_zstd", "rows"),
        ("strings", "sentences"),
        ("vov_equal_matrix", "x"),
        ("undef_entries", "lazy"),
    ],
)
def test_every_reader_reads_a_part_of_any_jld2_layout(places, brief, name, variable):
    report = rs.bench(places[0], local=places[1], source=CORPUS / f"{name}.jld2", select=variable, rows=2)
    assert list(cells(report)) == CELLS
    assert (report["source"]["variable"], report["source"]["sample_rows"]) == (variable, 2)
    assert report["verdict"]["basis"] == "waiting"
    assert report["verdict"]["extrapolated"] == (report["source"]["rows"] > 2)


@pytest.mark.parametrize("variable", ["varying", "group", "matrix", "cells", "records"])
def test_every_reader_reads_a_part_of_any_hdf5_layout(places, tmp_path, brief, variable):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        rows = [np.arange(i + 1.0) for i in range(12)]
        file.create_dataset("varying", data=np.array(rows, object), dtype=h5py.vlen_dtype(float))
        members = [file.create_dataset(f"group/row{i}", data=row).ref for i, row in enumerate(rows)]
        file.create_dataset("cells", data=np.reshape(members, (2, 6)), dtype=h5py.ref_dtype)
        file.create_dataset("matrix", data=np.arange(48, dtype=">i4").reshape(12, 4), compression="gzip")
        file["records"] = np.array([(i, i / 2) for i in range(12)], [("z", "i2"), ("a", "f4")])
    report = rs.bench(places[0], local=places[1], source=tmp_path / "data.h5", select=variable, rows=7)
    assert list(cells(report)) == CELLS, report["notes"]
    assert (report["source"]["rows"], report["source"]["sample_rows"]) == (12, 7)


def test_the_first_row_alone_may_have_another_layout_than_all(places, tmp_path, brief):
    rows = np.empty(2, object)
    rows[0], rows[1] = [{"a": 1, "b": 2}, {"a": 3, "b": 4}], [None, {"a": 5, "b": 6}]
    np.save(tmp_path / "rows.npy", rows)
    assert rs.bench(places[0], local=places[1], source=tmp_path / "rows.npy")["source"]["sample_rows"] == 2


@pytest.mark.parametrize("variable", ["rows", "group"])
def test_of_a_large_source_only_a_sample_is_read_and_copied(places, tmp_path, brief, monkeypatch, variable):
    source = tmp_path / "large.h5"
    with h5py.File(source, "w") as file:
        rows = [file.create_dataset(f"group/{i:03}", data=np.full(20_000 + i, i)).ref for i in range(200)]
        file.create_dataset("rows", data=rows, dtype=h5py.ref_dtype)
    before, used = source.stat(), []
    monkeypatch.setattr(running, "MAX_BYTES", 4_000_000)

    def look(done, total):
        used.extend(copy.stat().st_blocks * 512 for copy in places[1].glob("*/source"))

    report = rs.bench(places[0], local=places[1], source=source, select=variable, progress=look)
    assert list(cells(report)) == CELLS
    assert 5 < report["source"]["sample_rows"] < 40 and 0 < max(used) < before.st_size / 2
    assert report["verdict"]["extrapolated"] and "of 200 rows" in " ".join(report["notes"])
    assert source.stat().st_mtime_ns == before.st_mtime_ns


def test_an_object_reader_out_of_time_is_marked_as_extrapolated(places, brief, monkeypatch):
    monkeypatch.setattr(running, "max_affordable_rows", lambda limit, seconds, attempt: 10)
    report = rs.bench(places[0], local=places[1], source=CORPUS / "vov_equal.jld2")
    found = {(each["reader"], each["rows_read"], each["extrapolated"]) for each in report["results"]}
    assert found == {("objects", 10, True), ("load", 100, False), ("store", 100, False)}


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("*/source", "different values"), ("*/store/rows/c/0/0", "does not match its checksum")],
)
def test_a_reader_that_gets_other_values_stops_the_run(places, brief, pattern, message):
    with h5py.File(CORPUS / "vov_equal.jld2") as file:
        row = file[file["x"][60]][()].tobytes()

    def damage(done, total):
        for path in places[1].glob(pattern):
            path.write_bytes(path.read_bytes().replace(row, row[::-1]))

    with pytest.raises(rs.Error, match=message):
        rs.bench(places[0], local=places[1], source=CORPUS / "vov_equal.jld2", progress=damage)


def test_with_no_local_scratch_it_reports_the_shared_folder(places, brief, monkeypatch):
    monkeypatch.setenv("RESHAPE_STORE_SCRATCH", str(CORPUS / "ragged.jld2"))
    report = rs.bench(places[0], rows=20)
    assert report["filesystems"]["local"] is None
    assert list(cells(report)) == [cell for cell in CELLS if cell[1] == "shared"]
    assert "No local scratch" in " ".join(report["verdict"]["summary"])


def test_a_row_past_the_limit_is_refused(places, monkeypatch):
    monkeypatch.setattr(variables, "MAX_BYTES", 10)
    with pytest.raises(rs.Error, match=r"vov_equal\.jld2: x: a row of it is larger than a sample"):
        rs.bench(places[0], local=places[1], source=CORPUS / "vov_equal.jld2", select="x")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fs": "absent"}, "absent: cannot measure it: No such file"),
        ({"local": "absent"}, "absent: cannot measure it: No such file"),
        ({"fs": CORPUS / "ragged.jld2"}, "not a folder"),
        ({"source": CORPUS}, "must be one file"),
        ({"source": "absent.jld2"}, "absent.jld2: cannot open it"),
        ({"source": CORPUS / "ragged_zero_rows.jld2"}, "no variable with rows"),
        ({"source": CORPUS / "structs_immutable.jld2", "select": "trakcs"}, "Did you mean 'tracks'"),
        ({"select": "x"}, "there is no source"),
        ({"with_julia": True}, "needs source= to be a JLD2 file"),
        ({"rows": 0}, "at least 1"),
        ({"rows": 10**9}, "at most 1,000,000"),
        ({"plot": "plot.pdf"}, ".png or .svg"),
        ({"plot": "absent/plot.png"}, "its folder is missing"),
        ({"source": "data.png", "plot": "data.png"}, "it is the source"),
    ],
)
def test_bad_input_is_refused_before_any_work(places, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    steps = []
    with pytest.raises(rs.Error, match=re.escape(message)):
        rs.bench(**{"fs": places[0], "local": places[1]} | options, progress=lambda *step: steps.append(step))
    assert not steps


@pytest.mark.parametrize(
    ("caller", "number", "awaited", "status"),
    [
        ("command", signal.SIGINT, "*/store", 130),
        ("command", signal.SIGTERM, "*/probe", 143),
        ("function", signal.SIGTERM, "*/store", -signal.SIGTERM),
    ],
)
def test_a_signal_leaves_nothing_behind(places, caller, number, awaited, status):
    script = "import sys, reshape_store as rs; rs.bench(sys.argv[1], local=sys.argv[2], rows=300)"
    commands = {
        "command": [*COMMAND, "bench", "--fs", places[0], "--local", places[1], "--rows", "300"],
        "function": [sys.executable, "-c", script, *places],
    }
    with subprocess.Popen(
        commands[caller],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A shell makes its background jobs ignore it.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(places[1].glob(awaited)):
            time.sleep(0.002)
        process.send_signal(number)
        assert process.communicate() == (b"", b"")
    assert process.returncode == status


def test_julias_loads_alternate_cold_and_warm_and_decide_the_verdict(places, tmp_path, brief, monkeypatch):
    source = shutil.copy(CORPUS / "vov_equal.jld2", tmp_path)

    def stand_in(path, variable, before, repeats):
        """It takes 9 s if the file is not in the cache, else 7 s."""
        assert variable == "x"
        seconds = []
        for _ in range(repeats):
            before()
            seconds.append(7 if caches._is_cached(File(path), None) else 9)
            path.read_bytes()
        return seconds

    monkeypatch.setattr(julia, "time_jld2_load", stand_in)
    report = rs.bench(places[0], local=places[1], source=source, select="x", with_julia=True)
    assert [cells(report)["julia", "shared", cache]["full_s"] for cache in ("cold", "warm")] == [9, 7]
    verdict = report["verdict"]
    assert (verdict["action"], verdict["basis"], verdict["cold_s"], verdict["waiting_s"]) == (
        "convert",
        "elapsed",
        9,
        2,
    )


def test_without_julia_it_says_what_is_missing(places, tmp_path, brief, monkeypatch):
    monkeypatch.setenv("PYTHON_JULIACALL_EXE", str(tmp_path / "absent"))
    with pytest.raises(rs.Error, match="with_julia=True needs"):
        rs.bench(
            places[0], local=places[1], source=shutil.copy(CORPUS / "ragged.jld2", tmp_path), with_julia=True
        )


@pytest.mark.parametrize(("variable", "has_object_reader"), [("cells", True), ("structs", False)])
def test_matlabs_cells_have_an_object_reader_and_its_structs_a_note(
    places, tmp_path, brief, variable, has_object_reader
):
    with h5py.File(tmp_path / "data.mat", "w", userblock_size=512) as file:
        rows = [file.create_dataset(f"#refs#/{i}", data=np.ones((1, i + 1))) for i in range(3)]
        rows.append(file.create_dataset("#refs#/empty", data=np.zeros(2, np.uint64)))
        rows[-1].attrs["MATLAB_empty"] = np.uint8(1)
        for name in ("cells", "structs/field"):
            file.create_dataset(name, data=[[row.ref] for row in rows], dtype=h5py.ref_dtype)
        for item, kind in [
            *((row, "double") for row in rows),
            (file["cells"], "cell"),
            (file["structs"], "struct"),
        ]:
            item.attrs["MATLAB_class"] = np.bytes_(kind)
    with (tmp_path / "data.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    report = rs.bench(places[0], local=places[1], source=tmp_path / "data.mat", select=variable)
    assert (("objects", "shared", "cold") in cells(report)) == has_object_reader
    assert any("rs.load stands in" in note for note in report["notes"]) != has_object_reader


def test_data_in_another_file_is_refused(places, tmp_path, brief):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_dataset("x", data=np.arange(9), external=[(str(tmp_path / "x.raw"), 0, 72)])
    with pytest.raises(rs.Error, match=r"data\.h5: x: its data lies in .*x\.raw"):
        rs.bench(places[0], local=places[1], source=tmp_path / "data.h5")
