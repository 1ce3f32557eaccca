"""`show`, `info` and `repr` print first values, and read little else."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse

import reshape_store as rs
from reshape_store.cli import commands
from reshape_store.io.files import File
from tests.support import CORPUS, SAMPLES


def printed(*arguments, status=0):
    result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return [" ".join(line.split()) for line in result.output.splitlines()]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("show") / "x.zarr"
    variables = {
        "rows": [[1, 2, 3, 4], [], [5], [6]],
        "table": pd.DataFrame({"id": range(9), "<b>": ["<i>\x1b[2J"] * 9}),
        "settings": {"dt": 0.25},
        "steps": {str(at): float(at) for at in range(10)},
        "matrix": sparse.csr_array(np.eye(3)),
    }
    rs.save(variables, path)
    return path


def test_show_prints_the_first_rows(path):
    assert printed("show", path, "rows", "-n", 2) == ["rows:", "0 [1, 2, 3, ...]", "1 []", "..."]
    assert printed("show", path, "table")[1:3] == ["id <b>", "0 0 '<i>\\x1b[2J'"]
    assert printed("show", path, "table/id", "-n", 1) == ["table/id:", "0 0", "..."]
    assert printed("show", path, "settings/dt") == printed("show", path, "settings") == ["settings/dt = 0.25"]
    assert printed("show", path, "steps/3") == ["steps/3 = 3.0"]
    assert {"'4' 4.0", "2 {2: 1.0}"} <= set(printed("show", path))
    assert "rows" in printed("show", path, "row", status=1)[0]


def test_reprs_and_info_have_values(path):
    store = rs.open(path)
    assert repr(store["rows"]).endswith("> [[1, 2, 3, ...], [], [5], ...]")
    for lines in (printed("info", path), repr(store).splitlines()):
        assert next(line for line in lines if line.startswith("settings/dt")).endswith(" 0.25")
    page = store["table"]._repr_html_()
    assert page.count("<tr>") == 10 and "<th>&lt;b&gt;</th>" in page and "<i>" not in page


@pytest.mark.parametrize("name", ["x.npy", "x.zarr"])
def test_show_reads_a_small_part(tmp_path, monkeypatch, name):
    np.save(tmp_path / "x.npy", np.arange(2_000_000.0).reshape(-1, 4))
    rs.convert(tmp_path / "x.npy", tmp_path / "x.zarr")
    monkeypatch.setattr("reshape_store.system.mounts._KINDS", {})
    sizes, read, read_into = [], File.read, File.read_into
    monkeypatch.setattr(File, "read", lambda file, at, size: sizes.append(size) or read(file, at, size))
    monkeypatch.setattr(File, "read_into", lambda f, at, to: sizes.append(len(to)) or read_into(f, at, to))
    assert printed("show", tmp_path / name)[2] == "1 [4.0, 5.0, 6.0, ...]"
    assert 0 < sum(sizes) < 100_000


@pytest.mark.parametrize(
    "source",
    [CORPUS / f"{name}.jld2" for name in SAMPLES],
    ids=lambda path: path.stem,
)
def test_a_source_shows_as_its_store_does(source, tmp_path):
    rs.convert(source, tmp_path / "x.zarr")
    assert printed("show", source, "-n", 2) == printed("show", tmp_path / "x.zarr", "-n", 2)
    assert not any("cannot be read" in repr(node) for _, node in rs.open(tmp_path / "x.zarr").walk())


def test_a_time_with_no_unit_is_shown_as_its_count(tmp_path):
    np.save(tmp_path / "times.npy", np.array([12345, 678]).view("M8"))
    assert "12345" in " ".join(printed("show", tmp_path / "times.npy"))
