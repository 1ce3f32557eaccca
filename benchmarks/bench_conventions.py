"""netCDF against xarray's to_zarr, and pandas's HDFStore against read_hdf."""

import sys

import netCDF4
import numpy as np
import pandas as pd

import reshape_store as rs
from benchmarks.harness import COMMAND, Bench, at_most, faster, peak_memory, remove, run

_STEPS, _GRID = 250, (1000, 1000)
_ROWS = 1_000_000
_TO_ZARR = "import sys, xarray; xarray.open_dataset(sys.argv[1]).to_zarr(sys.argv[2], consolidated=False)"


def measure(bench: Bench) -> None:
    netcdf(bench)
    for format in ("fixed", "table"):
        hdf_store(bench, format)


def netcdf(bench: Bench) -> None:
    path, store, theirs = (bench.work / name for name in ("grid.nc", "grid.zarr", "xarray.zarr"))
    field = np.random.default_rng(0).random(_GRID, np.float32)
    with netCDF4.Dataset(path, "w") as file:
        for name, size in zip(("time", "y", "x"), (None, *_GRID)):
            file.createDimension(name, size)
        variable = file.createVariable("temp", "f4", ("time", "y", "x"))
        for step in range(_STEPS):
            variable[step] = field + step
    command = [*COMMAND, "convert", path, store]
    at_most("1 GB of netCDF, peak memory", peak_memory(*command), 400e6, 1, "B")
    assert np.array_equal(rs.open(store)["temp"][7], field + 7)
    times = bench.race(
        lambda: run(*command),
        lambda: run(sys.executable, "-c", _TO_ZARR, path, theirs),
        before=lambda: remove(store, theirs),
    )
    at_most("1 GB of netCDF, against xarray's to_zarr", *times, 1)
    remove(path, store, theirs)


def hdf_store(bench: Bench, format: str) -> None:
    path, store, random = bench.work / "frame.h5", bench.work / "frame.zarr", np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": np.arange(_ROWS),
            "x": random.random(_ROWS),
            "y": random.random(_ROWS),
            "name": [f"sample {at}" for at in range(_ROWS)],
            "when": pd.date_range("2020", periods=_ROWS, freq="s"),
        }
    )
    frame.to_hdf(path, key="df", format=format, index=False)
    name = f"1,000,000 rows in the format {format}"
    times = bench.race(
        lambda: pd.read_hdf(path), lambda: rs.convert(path, store), before=lambda: remove(store)
    )
    at_most(f"{name}, converting against read_hdf", times[1], times[0], 1.5)
    assert rs.open(store)["df"]["name"][-1] == frame["name"].iloc[-1]
    times = bench.race(lambda: rs.load(store), lambda: pd.read_hdf(path))
    faster(f"{name}, loading the store against read_hdf", *times, 10)
    remove(path, store)
