"""netCDF-4 and classic netCDF, against netCDF4 and xarray."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray

import reshape_store as rs
from reshape_store.store.writer import _require_own_folders
from tests.sources.conventions.oracles import assert_same_as_netcdf4, converted
from tests.support import shared_files

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
pytestmark = pytest.mark.filterwarnings(
    "ignore::xarray.SerializationWarning", "ignore:.*onsolidated metadata"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.nc"


def assert_agrees(path, folder=None, **options):
    store = converted(path, folder, **options)
    with netCDF4.Dataset(path) as file:
        assert_same_as_netcdf4(store, file)
    return store


def assert_xarray_agrees(path, store=None):
    with xarray.open_dataset(path) as theirs:
        xarray.testing.assert_equal(xarray.open_zarr(store or f"{path}.zarr", chunks=None), theirs)


def write_weather(path, format="NETCDF4"):
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.title, file.levels = "Wetter in Köln", [1, 2]
        for name, size in {"time": None, "station": 3, "letters": 4, "unused": 7, "flags": 2}.items():
            file.createDimension(name, size)

        def add(name, dtype, dimensions, values, fill=None, **attrs):
            variable = file.createVariable(name, dtype, dimensions, fill_value=fill)
            variable.setncatts(attrs)
            variable[...] = values

        add("time", "f8", ("time",), [0, 1.5], units="days since 2020-01-01")
        packed = np.ma.array([[280.0, 0, 290.0], [1, 2, 3]], mask=[[0, 1, 0], [0, 0, 0]])
        add("temp", "i2", ("time", "station"), packed, -32768, scale_factor=0.01, add_offset=273.15)
        add("height", "i2", ("station",), [40000 - 65536, 1, -1], -1, _Unsigned="true")
        add("name", "S1", ("station", "letters"), np.array(["ab", "cde", "f"], "S4"), _Encoding="ascii")
        add("chars", "S1", ("station", "flags"), np.array([list("ab"), ["c", ""], list("de")], "S1"))
        add("rain", "f4", ("time", "station"), packed, 1e20, coordinates="name level")
        add("wind", "f4", ("station",), [1, np.nan, 3], np.nan)
        add("snow", "i4", ("time",), [-9, 4], missing_value=np.int32(-9))
        add("byte", "i1", ("time",), [1, 2])
        add("level", "f4", (), 2.5, units="m")
        add("depth", "i2", (), 7.5, scale_factor=0.5)
        add("unknown", "f8", (), np.ma.masked, -1.0)
        if format == "NETCDF4":
            add("station", str, ("station",), np.array(["Köln", "", "Bonn"], object))
            add("remark", str, (), np.array("dry", object))
            add("large", "u8", ("flags",), [2**64 - 1, 3], 2**64 - 1)


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF4_CLASSIC", *CLASSIC])
def test_values_are_those_of_netcdf4_and_xarray(path, format):
    write_weather(path, format)
    store = assert_agrees(path)
    assert rs.to_python(store["temp"])[0] == [280.0, None, 290.0]
    assert rs.to_python(store["height"]) == [40000, 1, None]
    assert isinstance(store["time"], rs.Dense)
    assert "scale_factor" not in store["temp"].attrs
    assert_xarray_agrees(path)
    assert rs.analyze(path)


def test_a_store_keeps_its_packed_numbers_when_it_is_converted_again(path, tmp_path):
    write_weather(path)
    expected = rs.to_python(converted(path)["temp"])
    rs.convert(f"{path}.zarr", again := tmp_path / "again.zarr", compress="zstd")
    assert xarray.open_zarr(again, chunks=None, decode_cf=False)["temp"].values[0, 0] == 685
    assert rs.to_python(pickle.loads(pickle.dumps(rs.open(again)["temp"]))) == expected
    assert rs.to_python(rs.load(again, select="temp")["temp"]) == expected
    assert_xarray_agrees(path, again)


def test_combine_and_export_hold_the_unpacked_values(tmp_path):
    paths, values = [tmp_path / "a.nc", tmp_path / "b.nc"], [[1.0, 2.0], [3.0, None]]
    for path, scale in zip(paths, (0.5, 0.25)):
        with netCDF4.Dataset(path, "w") as file:
            file.createDimension("n", 2)
            (variable := file.createVariable("v", "i2", ("n", "n"))).scale_factor = scale
            variable[:] = np.ma.masked_equal([[1, 2], [3, 0]], 0)
    rs.convert(paths[1], store := tmp_path / "b.zarr")
    for number, sources in enumerate((paths, [paths[0], store])):
        rs.combine(sources, combined := tmp_path / f"combined{number}.zarr")
        assert rs.to_python(rs.open(combined)["data"]["v"]) == [values, values]
    for number, select in enumerate(((), "v")):
        rs.export(store, exported := tmp_path / f"exported{number}.h5", select=select)
        assert rs.to_python(rs.load(exported)["v"]) == values


def test_a_transposed_variable_has_its_dimensions_swapped(path):
    write_weather(path)
    rs.convert(path, f"{path}.zarr", transpose="temp")
    with xarray.open_dataset(path) as theirs:
        xarray.testing.assert_equal(xarray.open_zarr(f"{path}.zarr", chunks=None)["temp"], theirs["temp"].T)


def test_only_real_variables_appear_and_at_their_real_lengths(path):
    with netCDF4.Dataset(path, "w") as file:
        for name, size in {"t": None, "x": 2, "u": None}.items():
            file.createDimension(name, size)
        file.createVariable("a", "f8", ("t",))[:] = [1, 2, 3, 4]
        file.createVariable("b", "f8", ("t",), fill_value=-1)[:2] = [5, 6]
        file.createVariable("x", "f8", ("t", "x"))[:] = np.arange(8).reshape(4, 2)
        file.createVariable("never", "f4", ("t", "x"))
        file.createVariable("u", "i4", ("u", "x"))[:3] = 1
        file.createVariable("words", str, ("t",))[0] = "one"
        file.createVariable("corner", "i4", ("t", "u"))[:2, :2] = 7
        file.createGroup("inner").createVariable("longest", "i2", ("t",))[:5] = 1
    store = converted(path)
    # netCDF misreads a short variable with two unlimited dimensions, unless it is read by rows.
    with netCDF4.Dataset(path) as file:
        assert set(store) == {*file.variables, "inner"}
        for name, variable in file.variables.items():
            assert rs.to_python(store[name]) == [
                np.ma.array(variable[at]).tolist() for at in range(len(variable))
            ], name
    assert rs.to_python(store["b"]) == [5, 6, None, None, None]
    assert rs.load(path, format="hdf5")["_nc4_non_coord_x"].shape == (4, 2)


def test_float32_packing_valid_ranges_and_other_encodings(path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("n", 3)
        packed = file.createVariable("packed", "i2", ("n",))
        packed[:] = [1, 333, 900]
        packed.setncatts({"scale_factor": np.float32(0.1), "add_offset": np.float32(0.3)})
        packed.valid_range = np.array([2, 800], "i2")
        word = file.createVariable("word", "S1", ("n", "n"))
        word[:] = np.frombuffer("äb\0c\0\0déf".encode("latin-1"), "S1").reshape(3, 3)
        word._Encoding = "latin-1"
    assert assert_agrees(path)["packed"].dtype == np.float32
    # JSON has no float32, so xarray unpacks any Zarr store to float64, even one that it wrote itself.
    with xarray.open_dataset(path, drop_variables="word") as theirs:
        theirs.to_zarr(own := path.with_name("own.zarr"))
    opened = [xarray.open_zarr(each, drop_variables="word")["packed"] for each in (f"{path}.zarr", own)]
    xarray.testing.assert_equal(*opened)


def test_many_like_variables_stay_apart_for_xarray(path):
    xarray.Dataset({f"v{at}": ("n", np.arange(3) + at) for at in range(70)}).to_netcdf(path)
    rs.convert(path, f"{path}.zarr")
    assert_xarray_agrees(path)


@pytest.mark.parametrize("format", ["NETCDF4", CLASSIC[2]])
def test_fill_values_of_bytes_and_text(path, format):
    with netCDF4.Dataset(path, "w", format=format) as file:
        for name, size in {"n": 3, "letters": 2, "width": 2}.items():
            file.createDimension(name, size)
        file.createVariable("filled", "u1", ("n",))[:] = [0, 254, 255]
        file.createVariable("signed", "i1", ("n",))[:] = [-127, -128, 1]
        file.createVariable("unfilled", "u1", ("n",), fill_value=False)[:] = [0, 254, 255]
        file.createVariable("flag", "S1", ("n",), fill_value=b"-")[:] = np.array(["a", "-", "c"], "S1")
        file.createVariable("never", "S1", ("n", "letters"), fill_value=b" ")
        file.createVariable("one", "S1", (), fill_value=b"-")
        file.createVariable("padded", "S1", ("n", "width"), fill_value=b"\0")[0] = np.array(["a", ""], "S1")
        if format == "NETCDF4":
            file.createVariable("words", str, ("n",), fill_value="none")[0] = "a"
    store = assert_agrees(path)
    assert rs.to_python(store["flag"]) == [b"a", None, b"c"]
    # xarray cannot mask bytes in Zarr, so it shows the fill character.
    with xarray.open_dataset(path) as theirs, xarray.open_dataset(path, mask_and_scale=False) as unmasked:
        expected = theirs.assign(unmasked[["flag", "one", "padded"]])
        xarray.testing.assert_equal(xarray.open_zarr(f"{path}.zarr", chunks=None), expected)


def test_a_group_of_single_values_keeps_their_packing(path):
    with netCDF4.Dataset(path, "w") as file:
        group = file.createGroup("outer/inner")
        (variable := group.createVariable("depth", "i2", ())).scale_factor = 0.5
        variable[...] = 7.5
        group.createVariable("unknown", "f4", ())
    assert rs.to_python(assert_agrees(path)["outer/inner"]) == {"depth": 7.5, "unknown": None}
    with xarray.open_datatree(path) as theirs:
        xarray.testing.assert_equal(xarray.open_datatree(f"{path}.zarr", engine="zarr"), theirs)


@pytest.mark.parametrize("format", ["NETCDF4", CLASSIC[1]])
def test_xarray_reads_back_what_it_wrote(path, format):
    times = np.array(["2020-01-01", "2020-01-02T03:04:05", "NaT"], "M8[ns]")
    variables = {
        "T": (("t", "place"), np.arange(4.0).reshape(2, 2)),
        "__xarray_dataarray_variable__": ("t", [1, 2]),
        "when": ("n", times),
        "span": ("n", times - times[0]),
        "start": times[1],
        "flags": ("n", [True, False, True]),
        "flag": True,
        "nan": np.nan,
        "title": "Köln",
        "blank": "",
        "raw": ("t", [b"ab", b"c"]),
        "labels": (("t", "place"), [["a", ""], ["ü", "long one"]]),
        "nothing": ("empty", np.zeros(0)),
        "bounds": (("t", "side"), [times[:2], times[:2]]),
    }
    coordinates = {
        "t": ("t", times[:2], {"bounds": "bounds"}),
        "place": ["x", "yy"],
        "height": 2.0,
        "site": "A",
    }
    dataset = xarray.Dataset(variables, coordinates | {"unused": ("other", [1, 2])})
    dataset["t"].encoding["units"] = "seconds since 2020-01-01"
    dataset.to_netcdf(path, format=format, engine="netcdf4")
    assert_agrees(path)
    assert_xarray_agrees(path)


def test_names_that_the_filesystem_takes_for_one_are_refused(tmp_path):
    (tmp_path / "t").symlink_to("T")  # Stands in for a filesystem that ignores case.
    with pytest.raises(rs.Error, match="ignores case"):
        _require_own_folders(["T", "t"], tmp_path)


@pytest.mark.parametrize("names", [["a"], ["a", "b"]])
def test_records_are_read_across_batches(path, names):
    values = np.arange(3 * 900_001).astype("i2").reshape(-1, 3) // 2
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("t", None)
        file.createDimension("x", 3)
        variables = [file.createVariable(name, "i2", ("t", "x")) for name in names]
        variables[0][:1] = values[:1]
    header = bytearray(path.read_bytes())
    record = np.zeros((len(values), 3 if len(names) == 1 else 8), ">i2")
    record[:, :3] = values
    header[4:8] = len(values).to_bytes(4)
    begin = int.from_bytes(header[(at := header.rindex((8).to_bytes(4), 0, 100)) + 4 : at + 8])
    path.write_bytes(header[:begin] + record.tobytes())
    with netCDF4.Dataset(path) as file:
        assert np.array_equal(file["a"][-5:], values[-5:])
    rs.convert(path, f"{path}.zarr", memory="256MB")
    assert np.array_equal(rs.open(f"{path}.zarr")["a"], values)


def test_cf_ragged_arrays_read_as_rows(path):
    with netCDF4.Dataset(path, "w") as file:
        for name, size in {"station": 3, "obs": 4, "sample": 4}.items():
            file.createDimension(name, size)
        for name, dimension, values, attrs in (
            ("count", "station", [3, 0, 1], {"sample_dimension": "obs"}),
            ("temp", "obs", [1, 2, 3, 4], {"scale_factor": 0.5}),
            ("owner", "sample", [1, 0, 1, 0], {"instance_dimension": "station"}),
            ("wind", "sample", [5, 6, 7, 8], {}),
        ):
            variable = file.createVariable(name, "i4", (dimension,))
            variable.setncatts(attrs)
            variable[:] = values
    store = assert_agrees(path)
    assert rs.to_python(rs.cf_rows(store, "temp")) == [[1, 2, 3], [], [4]]
    assert rs.to_python(rs.cf_rows(store, "wind")) == [[6, 8], [5, 7], []]
    with pytest.raises(rs.Error, match="no variable counts or indexes"):
        rs.cf_rows(store, "count")


@pytest.mark.parametrize("format", [CLASSIC[0], CLASSIC[2]])
def test_a_damaged_classic_file_gives_values_or_an_error(path, format):
    write_weather(path, format)
    command = [sys.executable, "-m", "tests.sources.conventions.fuzzing", path, "100"]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[3], capture_output=True, check=True, timeout=600
    )
    assert json.loads(done.stdout).keys() == {"read", "refused"}
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(rs.Error, match="cut short"):
        rs.load(path)


# netCDF4 cannot read the nested types of the other files in that folder.
@pytest.mark.parametrize(
    "source", [*shared_files("public/netcdf4/*rover.nc"), *shared_files("faults/public/*.nc")]
)
def test_files_that_others_wrote(source, tmp_path):
    assert_agrees(source, tmp_path)
