"""convert --append, and what else must treat a store that has grown with care."""

import os
import shutil

import h5py
import numpy as np
import pytest
from scipy.io import netcdf_file

import reshape_store as rs
from tests.support import CORPUS, run


def night(path, steps, dt=0.5, unit="m"):
    with h5py.File(path, "w") as file:
        file["t"], file["dt"] = np.array(steps, float), dt
        file["u"] = np.array(steps)[:, None].repeat(4, axis=1)
        file["u"].attrs["unit"] = unit
        for step in steps:
            file[f"steps/step{step}/v"] = np.arange(step)
            file[f"steps/step{step}"].attrs["seed"] = step
    return path


@pytest.fixture
def store(tmp_path):
    rs.convert(night(tmp_path / "first.h5", range(10)), tmp_path / "run.zarr", append=True)
    return tmp_path / "run.zarr"


def test_rows_and_keyed_members_are_added(store, tmp_path):
    run("convert", "--append", night(tmp_path / "out.h5", [10, 11]), store, check=True)
    done = rs.convert(night(tmp_path / "out.h5", [12]), store, append=True)
    assert "an earlier file of this path" in done["warnings"][0]
    rs.convert(night(tmp_path / "all.h5", range(13)), tmp_path / "all.zarr")
    grown = rs.open(store)
    assert repr(rs.to_python(grown)) == repr(rs.to_python(rs.open(tmp_path / "all.zarr")))
    assert grown["steps"].rows.attrs["seed"] == list(range(13)) and grown["u"].attrs == {"unit": "m"}


def test_repeats_and_differences_are_refused(store, tmp_path):
    rs.convert(second := night(tmp_path / "second.h5", [10]), store, append=True)
    for source, message in [
        (tmp_path / "first.h5", "already, from .*first.h5"),
        (shutil.copy(tmp_path / "first.h5", tmp_path / "again.h5"), "already, from .*first.h5"),
        (second, "already, from .*second.h5"),
        (shutil.copy(second, tmp_path / "copy.h5"), "already, from .*second.h5"),
        (night(tmp_path / "key.h5", [10, 11]), "the key 'step10' already"),
        (night(tmp_path / "unit.h5", [11], unit="km"), "u: its attribute 'unit' differs"),
        (night(tmp_path / "dt.h5", [11], dt=0.25), "dt: it differs"),
        (store, "the source lies there"),
    ]:
        with pytest.raises(rs.Error, match=message):
            rs.convert(source, store, append=True)
    rs.convert(tmp_path / "dt.h5", store, append=True, exclude="dt")
    assert list(rs.open(store)["t"]) == list(range(12))


def test_julia_types_are_kept_and_compared(tmp_path):
    rs.convert(CORPUS / "ragged.jld2", store := tmp_path / "x.zarr")
    rs.convert(store, copy := tmp_path / "copy.zarr")
    before = rs.load(store)["x"]
    rs.convert(copy, store, append=True)
    grown = rs.open(store)["x"]
    assert grown.source_type == before.source_type and len(grown) == 2 * len(before)
    with (
        pytest.raises(rs.Error, match=r"float32.* to float64 \(Float64\)"),
        rs.writer(store, append=True) as writer,
    ):
        writer.append({"x": [np.ones(2, "f4")]})
    done = rs.convert(CORPUS / "vector_of_matrices.jld2", store, append=True)
    assert "that the store lacked, such as 'same'" in done["warnings"][0]


def test_a_link_stays_one_only_while_every_file_has_it(tmp_path):
    def append(value, *links):
        with h5py.File(path := tmp_path / f"{value}.h5", "w") as file:
            file["a"], file["b"] = [value], [-value]
            file.update(dict.fromkeys(links, file["a"]))
        rs.convert(path, tmp_path / "x.zarr", append=True)
        return rs.open(tmp_path / "x.zarr")

    append(1, "c")
    grown = append(2, "c", "d")
    assert grown.fields["c"].layout == "link"
    assert rs.to_python(grown) == {"a": [1, 2], "b": [-1, -2], "c": [1, 2], "d": [2]}
    assert rs.to_python(append(3, "d")) == {"a": [1, 2, 3], "b": [-1, -2, -3], "c": [1, 2], "d": [2, 3]}


@pytest.mark.parametrize("name", ["nested_groups", "strings_awkward", "structs_immutable"])
def test_vectors_gain_rows_and_equal_single_values_stay(name, tmp_path):
    rs.convert(source := CORPUS / f"{name}.jld2", store := tmp_path / "x.zarr")
    (copy := tmp_path / "copy.jld2").write_bytes(source.read_bytes() + bytes(8))
    rs.convert(copy, store, append=True)

    def doubled(value):
        if isinstance(value, dict):
            return {key: doubled(each) for key, each in value.items()}
        return 2 * value if isinstance(value, list) else value

    assert repr(rs.to_python(rs.open(store))) == repr(doubled(rs.to_python(rs.load(source))))


def test_julia_structs_that_refer_to_each_other_gain_rows(tmp_path):
    (source,) = CORPUS.rglob("frames_in_graph.jld2")
    rs.convert(source, store := tmp_path / "x.zarr", select="t")
    (copy := tmp_path / "copy.jld2").write_bytes(source.read_bytes() + bytes(8))
    rs.convert(copy, store, append=True)
    before, after = rs.load(source, select="t"), rs.open(store)
    assert repr(rs.to_python(after["t"])) == repr(2 * rs.to_python(before["t"]))
    assert list(map(len, after.objects.values())) == [2 * len(each) for each in before.objects.values()]


def test_verifying_says_why_one_file_cannot_be_compared(store, tmp_path):
    rs.convert(night(tmp_path / "second.h5", [10]), store, append=True)
    for name in ("first.h5", "second.h5"):
        with pytest.raises(rs.Error, match=f"has been appended to, so it holds more than .*{name}"):
            rs.verify(store, tmp_path / name)
    assert rs.verify(store, night(tmp_path / "all.h5", range(11)))["left_out"] == []


def test_rows_keep_the_triangle_that_defines_them(tmp_path):
    rs.convert(CORPUS / "types/wrappers.jld2", store := tmp_path / "x.zarr", select="hermitian/rows")
    (copy := tmp_path / "copy.jld2").write_bytes((CORPUS / "types/wrappers.jld2").read_bytes() + bytes(8))
    rs.convert(store, grown := tmp_path / "grown.zarr")
    rs.convert(copy, grown, append=True, select="hermitian/rows")
    before, after = (
        [(each.source_type.uplo, len(each)) for each in rs.open(path)["hermitian/rows"].variants]
        for path in (store, grown)
    )
    assert len(before) == 2 and after == [(uplo, 2 * count) for uplo, count in before]


def test_a_grown_store_is_never_fresh_or_replaced(tmp_path):
    (runs := tmp_path / "runs").mkdir()
    source, store = night(runs / "a.h5", range(10)), tmp_path / "out/a.zarr"
    run("convert", "--each", runs, store.parent, check=True)
    rs.convert(night(tmp_path / "more.h5", [10]), store, append=True)
    assert "is not replaced" in (done := run("convert", "--each", runs, store.parent)).stdout + done.stderr
    with pytest.raises(rs.Error):
        rs.convert(source, store, resume=True)
    assert len(rs.open(store)["t"]) == 11


def test_staging_notices_growth(store, tmp_path):
    with rs.stage(store, scratch=tmp_path / "scratch") as copy:
        with pytest.raises(rs.Error, match="read-only"):
            rs.writer(copy, append=True)
        assert len(rs.open(copy)["t"]) == 10
    rs.convert(night(tmp_path / "more.h5", [10]), store, append=True)
    with rs.stage(store, scratch=tmp_path / "scratch") as copy:
        assert len(rs.open(copy)["t"]) == 11


def test_the_cache_neither_uses_nor_evicts_a_grown_store(tmp_path, monkeypatch):
    monkeypatch.setenv("RESHAPE_STORE_CACHE", os.fspath(cache := tmp_path / "cache"))
    source = night(tmp_path / "a.h5", range(10))

    def staged_rows(scratch):
        with rs.stage(source, scratch=tmp_path / scratch, convert=True) as copy:
            return len(rs.open(copy)["t"])

    assert staged_rows("one") == 10
    (cached,) = cache.glob("*.zarr")
    rs.convert(night(tmp_path / "more.h5", [10]), cached, append=True)
    assert staged_rows("two") == 10
    night(source, range(20))
    assert staged_rows("three") == 20 and len(rs.open(cached)["t"]) == 11


def netcdf(path, rows, **attrs):
    with netcdf_file(path, "w") as file:
        file.createDimension("t", len(rows))
        file.createDimension("y", len(rows[0]))
        variable = file.createVariable("x", "h", ("t", "y"))
        variable[:] = rows
        for name, value in attrs.items():
            setattr(variable, name, value)
    return path


def test_a_netcdf_variable_takes_only_rows_that_its_packing_fits(tmp_path):
    store, scale, fill = tmp_path / "x.zarr", {"scale_factor": 0.5}, {"_FillValue": np.int16(-1)}
    rs.convert(netcdf(tmp_path / "a.nc", [[10, -1]], **scale, **fill), store)
    for rows, attrs, cause in [
        ([[7, 8]], fill, "'scale_factor' differs"),
        ([[7, -1]], scale, "'_FillValue' differs"),
        ([[7, 8, 9]], scale | fill, "must have its shape"),
    ]:
        with pytest.raises(rs.Error, match=cause):
            rs.convert(netcdf(tmp_path / "b.nc", rows, **attrs), store, append=True)
    with pytest.raises(rs.Error, match="'scale_factor' differs"), rs.writer(store, append=True) as writer:
        writer.append({"x": np.array([[7, 8]], np.int16)})
    rs.convert(netcdf(tmp_path / "b.nc", [[-1, 8]], **scale, **fill), store, append=True)
    assert rs.to_python(rs.open(store)["x"]) == [[5, None], [None, 4]]


def test_a_missing_row_does_not_uncover_netcdf_fill_values(tmp_path):
    rs.convert(netcdf(tmp_path / "a.nc", [[10, -1]], _FillValue=np.int16(-1)), store := tmp_path / "x.zarr")
    with pytest.raises(rs.Error, match="none may be missing"), rs.writer(store, append=True) as writer:
        writer.append({"x": [None]})
    with rs.writer(store, append=True) as writer:
        writer.append({"x": np.array([[7, 8]], np.int16)})
    assert rs.to_python(rs.open(store)["x"]) == [[10, None], [7, 8]]


def test_an_edge_list_is_not_appended_as_more_nodes(tmp_path):
    (tmp_path / "a.txt").write_text("0 1\n1 2\n")
    (tmp_path / "b.txt").write_text("0 2\n2 1\n")
    rs.convert(tmp_path / "a.txt", tmp_path / "graph.zarr", format="edges", append=True)
    with pytest.raises(rs.Error, match="would add nodes"):
        rs.convert(tmp_path / "b.txt", tmp_path / "graph.zarr", append=True)


def test_a_single_value_must_have_the_same_unit(tmp_path):
    for unit in ("km", "m"):
        with h5py.File(tmp_path / f"{unit}.h5", "w") as file:
            file["dx"] = 1.0
            file["dx"].attrs["unit"] = unit
    rs.convert(tmp_path / "km.h5", tmp_path / "run.zarr")
    with pytest.raises(rs.Error, match="dx: its attribute 'unit' differs"):
        rs.convert(tmp_path / "m.h5", tmp_path / "run.zarr", append=True)
