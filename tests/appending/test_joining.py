"""convert --append and combine --concat of files whose variables depend on each other."""

import h5py
import numpy as np
import pytest
import scipy.sparse
from scipy.io import netcdf_file

import reshape_store as rs


def appended(files, store, **options):
    for each in files:
        rs.convert(each, store, append=True, **options)
    return rs.open(store)


def concatenated(files, store, **options):
    try:
        rs.combine(files, store, concat=True, **options)
    except UserWarning as failure:
        raise rs.Error(str(failure)) from None
    rs.verify(store, files[-1], partial=True)
    return rs.open(store)


pytestmark = pytest.mark.filterwarnings("error::UserWarning")
both_ways = pytest.mark.parametrize("join", [appended, concatenated])


@pytest.fixture
def store(tmp_path):
    return tmp_path / "joined.zarr"


def netcdf(path, unlimited=None, **variables):
    """Write variables that are given as their dimensions, their values and perhaps their attributes."""
    lengths = {
        name: length
        for names, values, *_ in variables.values()
        for name, length in zip(names.split(), np.shape(values))
    }
    with netcdf_file(path, "w") as file:
        for name in sorted(lengths, key=lambda name: name != unlimited):
            file.createDimension(name, None if name == unlimited else lengths[name])
        for name, (names, values, *attrs) in variables.items():
            variable = file.createVariable(name, "d", names.split())
            variable[:] = values
            for key, value in dict(*attrs).items():
                setattr(variable, key, value)
    return path


def weather(path, times, lat=(10, 20, 30), record="time", unlimited=None, **more):
    grid = {"lat": ("lat", lat), "land": ("lat lon", [[0, 1], [1, 1], [0, 0]])}
    rain = np.arange(6).reshape(3, 2) + np.reshape(times, (-1, 1, 1))
    return netcdf(
        path, unlimited, **{record: (record, times)}, rain=(f"{record} lat lon", rain), **grid | more
    )


@both_ways
@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4", "zarr"])
def test_only_variables_along_the_record_dimension_grow(join, kind, tmp_path, store):
    xarray = pytest.importorskip("xarray")
    pieces, files = [], []
    for number, steps in enumerate([[0.0, 1.0], [2.0], [3.0, 4.0, 5.0]]):
        variables = {
            "rain": (("step", "lat"), np.outer(steps, [1, 2, 3])),
            "height": (("member", "lat"), [[1, np.nan, 3], [4, 5, 6]]),
        }
        if kind == "zarr":  # It has no unlimited dimension, so the units must tell.
            steps = ("step", steps, {"units": "days since 2000-01-01"})
        piece = xarray.Dataset(variables, {"step": steps, "lat": [10.0, 20, 30], "member": ["a", "bc"]})
        pieces.append(piece)
        files.append(tmp_path / f"{number}.{'zarr' if kind == 'zarr' else 'nc'}")
        if kind == "zarr":
            piece.to_zarr(files[-1], zarr_format=2, consolidated=False)
        else:
            engine = "netcdf4" if kind == "NETCDF4" else "scipy"
            piece.to_netcdf(files[-1], format=kind, engine=engine, unlimited_dims=["step"])
    expected = xarray.concat(pieces, "step", data_vars="minimal")
    joined = join(files, store)
    for name in ("step", "rain", "lat"):
        assert rs.to_python(joined[name]) == expected[name].values.tolist()
    assert rs.to_python(joined["member"]) == ["a", "bc"] and len(rs.to_python(joined["height"])) == 2
    if join is appended:
        xarray.testing.assert_equal(xarray.open_zarr(store, decode_times=False), expected)


@both_ways
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"lat": (10, 20, 31)}, "'lat' does not lie along the dimension that grows, and differs"),
        ({"land": ("lat lon", [[0, 1], [1, 1], [0, 0]], {"scale_factor": 2.0})}, "'land' does not lie"),
        ({"wind": ("time", [1])}, "only some of the files have 'wind'"),
        ({"wind": ("lat time", [[1], [2], [3]])}, "'wind' has the growing dimension 'time', but not as"),
    ],
)
def test_a_file_that_does_not_fit_adds_nothing(join, changes, cause, tmp_path, store):
    with pytest.raises(rs.Error, match=cause):
        join([weather(tmp_path / "1.nc", [0, 1]), weather(tmp_path / "2.nc", [2], **changes)], store)
    assert rs.to_python(rs.open(store)["time"]) == [0, 1] and len(rs.open(store)["lat"]) == 3


@both_ways
def test_an_ambiguous_dimension_is_refused(join, tmp_path, store):
    def files(unlimited):
        return [
            netcdf(tmp_path / f"{at}.nc", unlimited, a=("run", [at]), b=("probe", [5, 6])) for at in (1, 2)
        ]

    with pytest.raises(rs.Error, match="dimensions probe, run is to grow, since none is unlimited"):
        join(files(None), tmp_path / "refused.zarr")
    joined = join(files("run"), store)
    assert (list(joined["a"]), list(joined["b"])) == ([1, 2], [5, 6])
    maps = [netcdf(tmp_path / f"map{at}.nc", rain=("lat lon", [[at, 1]])) for at in (1, 2)]
    with pytest.raises(rs.Error, match="dimensions lat, lon is to grow"):
        join(maps, tmp_path / "maps.zarr")


def test_static_variables_stay_single_through_updates_and_parts(tmp_path, store):
    (folder := tmp_path / "in").mkdir()
    for step in (1, 2, 4):
        weather(folder / f"{step}.nc", [step])
    rs.combine(folder, store, concat=True)
    weather(folder / "0.nc", [0]), weather(folder / "3.nc", [3]), weather(folder / "4.nc", [4, 5])
    rs.combine(folder, store, concat=True)
    (parts := tmp_path / "parts").mkdir()
    for number in (1, 2):
        rs.combine(folder, parts / f"{number}.zarr", concat=True, part=(number, 2))
    rs.combine(parts, tmp_path / "all.zarr", concat=True)
    for path in (store, tmp_path / "all.zarr"):
        joined = rs.open(path)
        assert list(joined["time"]) == list(range(6)) and list(joined["lat"]) == [10, 20, 30]
        assert [list(joined["files"][end]["lat"]) for end in ("start", "stop")] == [[0] * 5, [3] * 5]
        assert rs.verify(path, folder)["left_out"] == []
    weather(folder / "3.nc", [3], lat=(1, 2, 3))
    with pytest.raises(rs.Error, match=r"3\.nc.*differs"):
        rs.verify(store, folder)
    with pytest.warns(UserWarning, match="'lat' does not lie"):
        rs.combine(folder, store, concat=True)


def test_cf_ragged_arrays_keep_their_rows(tmp_path):
    def counted(name, counts, values):
        size = ("track", counts, {"sample_dimension": "obs"})
        return netcdf(tmp_path / name, "obs", size=size, v=("obs", values))

    def indexed(name, index, values, stations=(7, 8)):
        owner = ("obs", index, {"instance_dimension": "station"})
        return netcdf(tmp_path / name, owner=owner, v=("obs", values), id=("station", stations))

    files = [counted("a.nc", [2, 1], [1, 2, 3]), counted("b.nc", [2, 1], [4, 5, 6])]
    assert rs.to_python(rs.cf_rows(appended(files, tmp_path / "a.zarr"), "v")) == [[1, 2], [3], [4, 5], [6]]
    with pytest.raises(rs.Error, match="counts that do not add up"):
        appended([counted("c.nc", [1], [7, 8])], tmp_path / "a.zarr")
    files = [indexed("d.nc", [1, 0], [1, 2]), indexed("e.nc", [1], [3])]
    assert rs.to_python(rs.cf_rows(appended(files, tmp_path / "d.zarr"), "v")) == [[2], [1, 3]]
    with pytest.raises(rs.Error, match="'id' does not lie"):
        concatenated([*files, indexed("f.nc", [0], [4], (9, 7))], tmp_path / "f.zarr")


@both_ways
def test_edge_lists_are_refused(join, tmp_path, store):
    (tmp_path / "a.txt").write_text("0 1\n1 2\n")
    (tmp_path / "b.txt").write_text("0 2\n2 1\n")
    with pytest.raises(rs.Error, match="would add nodes"):
        join([tmp_path / "a.txt", tmp_path / "b.txt"], store, format="edges")
    for name in "ab":
        rs.convert(tmp_path / f"{name}.txt", tmp_path / f"{name}.zarr", format="edges")
    with pytest.raises(rs.Error, match="would add nodes"):
        join([tmp_path / "a.zarr", tmp_path / "b.zarr"], tmp_path / "stores.zarr")


@both_ways
def test_libsvm_takes_the_largest_width_and_needs_the_same_fields(join, tmp_path, store):
    files = [tmp_path / f"{name}.libsvm" for name in "abc"]
    for path, text in zip(files, ["1 0:1 1:2\n", "-1 3:4\n", "1 qid:1 0:5\n"]):
        path.write_text(text)
    assert join(files[:2], store)["features"].to_scipy().toarray().tolist() == [[1, 2, 0, 0], [0, 0, 0, 4]]
    with pytest.raises(rs.Error, match="only some of the files have 'qid'"):
        join(files[2:], store)


@both_ways
def test_positions_in_other_variables_are_refused(join, tmp_path, store):
    def units(number):
        with h5py.File(path := tmp_path / f"{number}.nwb", "w") as file:
            table = file.create_group("units")
            table.attrs.update(neurodata_type="Units", colnames=["spikes", "electrode"])
            table.update(id=[number], spikes=[0.5] * number, spikes_index=[number], electrode=[0])
            table["spikes_index"].attrs["neurodata_type"] = "VectorIndex"
            table["electrode"].attrs["neurodata_type"] = "DynamicTableRegion"
        return path

    files = [units(1), units(2)]
    with pytest.raises(rs.Error, match="'units/electrode' holds positions"):
        join(files, tmp_path / "refused.zarr")
    joined = join(files, store, exclude="units/electrode")
    assert rs.to_python(joined["units"]["spikes"]) == [[0.5], [0.5, 0.5]]
    for number in (1, 2):
        np.savez(tmp_path / f"{number}.npz", indptr=[0, number], indices=[0] * number)
    with pytest.raises(rs.Error, match="'indptr' holds positions"):
        join([tmp_path / "1.npz", tmp_path / "2.npz"], tmp_path / "csr.zarr")


@both_ways
def test_h5ad_gains_observations(join, tmp_path, store):
    anndata, pandas = pytest.importorskip("anndata"), pytest.importorskip("pandas")

    def cells(number, genes=("g", "h"), **more):
        data = anndata.AnnData(
            scipy.sparse.csr_matrix(np.eye(2) * number),
            obs=pandas.DataFrame({"n": [number, 0]}, [f"a{number}", f"b{number}"]),
            var=pandas.DataFrame({"kind": pandas.Categorical(["u", "v"])}, list(genes)),
            varm={"load": np.ones((2, 3))},
            uns={"title": "t", "colors": ["r", "g"], "fit": {"k": 3, "w": np.ones(2)}, "none": None},
            **more,
        )
        data.write_h5ad(tmp_path / f"{number}.h5ad")
        return tmp_path / f"{number}.h5ad"

    files = [cells(1), cells(2)]
    expected, joined = anndata.concat(map(anndata.read_h5ad, files), merge="same"), join(files, store)
    assert np.array_equal(joined["X"].to_scipy().toarray(), expected.X.toarray())
    assert list(joined["obs"]["index"]) == list(expected.obs_names)
    assert list(joined["var"]["index"]) == ["g", "h"] and len(joined["varm"]["load"]) == 2
    for file, cause in [
        (cells(3, genes=("h", "g")), "'var' does not lie"),
        (cells(4, obsp={"near": scipy.sparse.csr_matrix(np.eye(2))}), "'obsp' has a column for each"),
        (cells(5, layers={"counts": np.eye(2)}), "only some of the files have 'layers/counts'"),
    ]:
        with pytest.raises(rs.Error, match=cause):
            join([file], store)
