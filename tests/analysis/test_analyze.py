import json
import shutil

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.analysis import findings, folders, planning
from tests.support import CORPUS, TWINS, run

BULK = TWINS / "bulk.jld2"


def codes(source):
    return {each["path"]: each["code"] for each in rs.analyze(source)["sources"][0]["findings"]}


@pytest.fixture
def strict(monkeypatch):
    """The bundled files are too small for a warning."""
    monkeypatch.setitem(findings._OBJECTS, "warning", (200, 1 << 20))


def test_each_layout_has_its_code():
    wanted = {"rows": "ragged", "events": "records", "boxed": "boxed", "mixed": "boxed"}
    assert wanted.items() < codes(BULK).items()
    assert codes(CORPUS / "vov_equal.jld2") == {"x": "stackable"}
    assert codes(CORPUS / "timeseries_groups.jld2")["timeseries/u"] == "many-datasets"
    assert codes(CORPUS / "views.jld2")["strided"] == "strided"


def test_a_finding_has_its_numbers(strict):
    found = rs.analyze(BULK)["sources"][0]["findings"]
    assert [each["level"] for each in found] == sorted((each["level"] for each in found), reverse=True)
    rows, lengths = (
        next(each for each in found if each["path"] == "rows"),
        [i * 7 % 11 for i in range(1, 301)],
    )
    assert (rows["level"], rows["objects"], rows["payload_bytes"]) == ("warning", 301, 8 * sum(lengths))
    assert rows["lengths"] == {"shortest": 0, "mean": round(sum(lengths) / 300, 1), "longest": 10}
    assert rows["overhead_bytes"] == pytest.approx(300 * 107, rel=0.05)
    assert (rows["command"], "reduce(vcat" in rows["next_time"]) == (f"reshape-store convert {BULK}", True)
    assert rows["next_time"].startswith("ReshapeStore.save(")


@pytest.mark.parametrize("name", ["vov_equal_matrix", "ragged_all_empty", "nested_groups"])
def test_a_healthy_file_is_told_so(name):
    done = run("analyze", CORPUS / f"{name}.jld2", "--check")
    assert (done.returncode, "Healthy" in done.stdout) == (0, True)


@pytest.mark.parametrize("layout", ["auto", "csr", "padded"])
def test_the_plan_of_a_small_file_is_what_convert_writes(layout, tmp_path):
    for source in [*CORPUS.glob("*[^0-9].jld2"), BULK]:
        plan = rs.analyze(source, layout=layout)["sources"][0]["plan"]
        done = rs.convert(source, tmp_path / "out.zarr", layout=layout, overwrite=True)
        assert (plan["bytes"], plan["files"], plan["estimated"]) == (done["bytes"], done["files"], False), (
            source
        )
        written = {each["path"]: (each["layout"], each["rows"]) for each in done["variables"]}
        assert all(written[each["path"]] == (each["layout"], each["rows"]) for each in plan["variables"]), (
            source
        )


def test_padding_is_foretold(tmp_path):
    (variable,) = rs.analyze(CORPUS / "ragged_one_huge_row.jld2")["sources"][0]["plan"]["variables"]
    values = 5000 + sum(i % 3 for i in range(1, 42) if i != 17)
    assert variable["padding_bytes"] == pytest.approx(8 * (41 * 5000 - values), rel=0.01)


@pytest.mark.parametrize("layout", ["auto", "padded"])
def test_any_kind_of_variable_can_be_sampled(layout, monkeypatch, tmp_path):
    monkeypatch.setattr(planning, "_EXACT", 0)
    monkeypatch.setattr(planning, "_SAMPLE", 600)
    for source in [*CORPUS.glob("*[^0-9].jld2"), TWINS / "twins.jld2", TWINS / "groups.jld2"]:
        assert rs.analyze(source, layout=layout)["sources"][0]["plan"]["files"] > 0
    monkeypatch.setattr(planning, "_SAMPLE", 8000)
    plan = rs.analyze(BULK, layout=layout)["sources"][0]["plan"]
    assert plan["estimated"]
    assert plan["bytes"] == pytest.approx(
        rs.convert(BULK, tmp_path / "out.zarr", layout=layout)["bytes"], rel=0.2
    )


def test_check_exits_with_3_and_the_report_fits_80_columns(tmp_path):
    for number in range(3):
        shutil.copy(BULK, tmp_path / f"{number} $x.jld2")
    (tmp_path / "cut.jld2").write_bytes(BULK.read_bytes()[:9000])
    before = sorted(tmp_path.iterdir())
    for arguments, cure in (
        (["."], "convert --each . OUTDIR"),
        (["0 $x.jld2", "1 $x.jld2"], "convert '0 $x.jld2'"),
    ):
        done = run("analyze", *arguments, "--check", cwd=tmp_path)
        assert (done.returncode, cure in done.stdout) == (3, True)
        assert max(map(len, done.stdout.splitlines())) <= 80
    done = run("analyze", "cut.jld2", "0 $x.jld2", "--json", cwd=tmp_path)
    assert (done.returncode, [bool(each["plan"]) for each in json.loads(done.stdout)["sources"]]) == (
        1,
        [False, True],
    )
    assert sorted(tmp_path.iterdir()) == before


def test_a_folder_is_rolled_up_past_what_cannot_be_read(tmp_path):
    (tmp_path / "deeper").mkdir()
    for source, name in (
        (CORPUS / "ragged.jld2", "a.jld2"),
        (BULK, "deeper/b.jld2"),
        (CORPUS / "ragged.json", "notes"),
    ):
        shutil.copy(source, tmp_path / name)
    (tmp_path / "cut.jld2").write_bytes(BULK.read_bytes()[:9000])
    rs.convert(tmp_path / "a.jld2")
    result = rs.analyze(tmp_path)
    (folder,) = result["folders"]
    assert (folder["files"], folder["other_files"]) == (4, 1)
    assert ["cut short" in each.get("error", "") for each in result["sources"]] == [False, True, False]
    ragged = next(each for each in folder["findings"] if each["code"] == "ragged")
    assert ragged["worst"] == [str(tmp_path / "deeper/b.jld2"), str(tmp_path / "a.jld2")]


def test_countless_tiny_files_are_sampled(tmp_path):
    for number in range(1200):
        shutil.copyfile(CORPUS / "vov_equal_matrix.jld2", tmp_path / f"{number}.jld2")
    folder, *files = rs.analyze(tmp_path)["sources"]
    assert len(files) == folders.MAX_EXAMINED
    assert [(each["code"], each["level"], each["files"]) for each in folder["findings"]] == [
        ("many-files", "warning", 1200)
    ]


def test_the_report_on_a_sweep_of_healthy_files_says_to_combine_them(tmp_path):
    for number in range(20):
        np.savez(tmp_path / f"{number}.npz", x=np.arange(3))
    report = run("analyze", tmp_path).stdout
    assert f"Cure:      reshape-store combine {tmp_path} OUT.zarr" in report
    assert "Plan: convert --each would write" in report and "Healthy" not in report


def test_a_folder_of_samples_is_planned_as_the_one_store_that_it_becomes(tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(1000):
        np.save(tmp_path / "in" / f"{number}.npy", np.arange(number % 5))
    folder = rs.analyze(tmp_path / "in")["sources"][0]
    assert [(each["code"], each["command"]) for each in folder["findings"]] == [
        ("many-files", f"reshape-store convert {tmp_path / 'in'}")
    ]
    assert folder["plan"]["files"] == rs.convert(tmp_path / "in", tmp_path / "out.zarr")["files"]
