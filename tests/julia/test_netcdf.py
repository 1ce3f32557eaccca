"""The Julia reader unpacks netCDF variables to the values that netCDF4 gives."""

import netCDF4
import numpy as np

import reshape_store as rs
from tests.julia.programs import julia, need_julia

CHECK = """
using ReshapeStore
for data in (ReshapeStore.load(ARGS[1]), ReshapeStore.open(ARGS[1]))
    @assert isequal(data["temp"], [280.0 290.5; missing 281.0])
    @assert data["height"] == [40000, 1] && eltype(data["height"]) == UInt16
    @assert isequal(data["wind"], [missing, 2f0])
    @assert data["depth"] === 7.5 && data["name"] == ["a", "bc"]
end
@assert ReshapeStore.cf_rows(ARGS[1], "contiguous/level") == [[1, 2], [], [3]]
@assert ReshapeStore.cf_rows(ARGS[1], "indexed/level") == [[2], [1, 3], []]
print("agreed")
"""


def test_packed_variables_are_unpacked_and_ragged_arrays_are_rows(tmp_path):
    need_julia()
    with netCDF4.Dataset(path := tmp_path / "data.nc", "w") as file:
        file.createDimension("n", 2)
        for name, dtype, rank, values, attrs in (
            (
                "temp",
                "i2",
                2,
                np.ma.masked_equal([[280, 0], [290.5, 281]], 0),
                {"scale_factor": 0.5, "add_offset": 270},
            ),
            ("height", "i2", 1, [40000 - 65536, 1], {"_Unsigned": "true"}),
            ("wind", "f4", 1, [-1, 2], {"valid_min": np.float32(0)}),
            ("depth", "i2", 0, 7.5, {"scale_factor": 0.5}),
            ("name", str, 1, np.array(["a", "bc"], object), {}),
        ):
            variable = file.createVariable(name, dtype, ("n",) * rank)
            variable.setncatts(attrs)
            variable[...] = values
        for kind, along, attribute, target, numbers in (
            ("contiguous", "station", "sample_dimension", "sample", [2, 0, 1]),
            ("indexed", "sample", "instance_dimension", "station", np.ma.masked_equal([1, 0, 1, 9], 9)),
        ):
            group = file.createGroup(kind)
            group.createDimension("station", 3)
            group.createDimension("sample", 4)
            group.createVariable("latitude", "f8", "station")[:] = [0, 1, 2]
            group.createVariable("level", "f8", "sample")[:] = [1, 2, 3, 4]
            group.createVariable("rows", "i4", along)[:] = numbers
            group["rows"].setncattr(attribute, target)
    rs.convert(path, tmp_path / "data.zarr")
    assert julia("--compile=min", "-e", CHECK, tmp_path / "data.zarr") == "agreed"
