"""MATLAB's strings, times, categories, tables and maps, against mat-io."""

import datetime

import h5py
import numpy as np
import pandas as pd
import pytest

import reshape_store as rs
from tests.sources.matlab.oracle import assert_agrees, by_matio, matio
from tests.sources.matlab.samples import STRING, cell, objects, save
from tests.support import convert_small

pytestmark = pytest.mark.parametrize("version", ["v7", "v7.3"])


def instance(name, **properties):
    return matio.utils.matclass.MatlabOpaque(properties=properties, classname=name, type_system="MCOS")


def test_objects_are_their_values(tmp_path, version):
    values = {
        "s": np.array([["alpha", "beta"]], STRING),
        "d": np.array([["2020-01-02"]], "M8[s]"),
        "T": pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]}),
    }
    assert rs.to_python(rs.load(save(tmp_path / "objects.mat", values, version))) == {
        "s": ["alpha", "beta"],
        "d": datetime.datetime(2020, 1, 2),
        "T": {"a": [1, 2], "b": [3, 4]},
    }


def test_each_class_alone_and_inside_others(tmp_path, version):
    path = save(tmp_path / "objects.mat", objects(), version)
    store = assert_agrees(path, by_matio(path), tmp_path / "out.zarr")
    assert rs.verify(tmp_path / "out.zarr", source=path)
    assert list(store["kinds"].categories) == ["low", "high", "unused"]
    assert store["table"].role == "frame" and store["table"]["x"].shape == (2,)
    convert_small(path, tmp_path / "small.zarr", batch=64)
    assert rs.to_python(rs.open(tmp_path / "small.zarr")) == rs.to_python(store)


def test_times_keep_their_zone_and_their_range(tmp_path, version):
    def times(millis, zone=""):
        return instance("datetime", data=np.array([[millis]]), tz=np.array([zone]))

    values = {"zoned": times(1.5, "Europe/Paris"), "cells": cell(times(0.0), times(-3e13))}
    loaded = rs.load(save(tmp_path / "times.mat", values, version))
    assert loaded.fields["zoned"].source_type == "datetime64[ns, Europe/Paris]"
    assert rs.to_python(loaded) == {
        "zoned": datetime.datetime(1970, 1, 1, microsecond=1500),
        "cells": [datetime.datetime(1970, 1, 1) + datetime.timedelta(milliseconds=at) for at in (0, -3e13)],
    }
    for bad, cause in [(times(np.inf), "infinite"), (times(0.0, "UTCLeapSeconds"), "leap seconds")]:
        with pytest.raises(rs.Error, match=f"x: it is a MATLAB datetime, which cannot be decoded: .*{cause}"):
            rs.load(save(tmp_path / "bad.mat", {"x": bad}, version))


def test_another_class_is_listed_as_left_out(tmp_path, version):
    values = {"model": instance("stats.Model", weights=np.eye(2)), "x": np.eye(2)}
    summary = rs.convert(path := save(tmp_path / "data.mat", values, version), tmp_path / "out.zarr")
    assert list(store := rs.open(summary["store"])) == ["model", "x"]
    assert store["model"] == "a MATLAB stats.Model, which is left out"
    assert summary["described"] and any("stats.Model" in each for each in summary["warnings"])
    with pytest.raises(rs.Error, match=r"stats\.Model"):
        rs.verify(summary["store"], source=path)


def test_an_object_without_its_subsystem_is_an_error(tmp_path, version):
    path = save(tmp_path / "data.mat", {"s": np.array([["a"]], STRING)}, version)
    if version == "v7":
        data = path.read_bytes()
        path.write_bytes(data[: int.from_bytes(data[116:124], "little")])
    else:
        with h5py.File(path, "r+") as file:
            del file["#subsystem#"]
    with pytest.raises(rs.Error, match=r"s: it is a MATLAB object, and the subsystem .* is missing"):
        rs.load(path)
