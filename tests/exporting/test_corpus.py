"""Each format's own library reads every variable of the corpus that the format holds, as the JSON has it."""

import functools
import glob
import importlib.util
import re

import h5py
import pytest

import reshape_store as rs
from tests.exporting import readers
from tests.exporting.support import NAMES, differences, expected
from tests.support import need


def read_h5(path, wanted):
    with h5py.File(path) as file:
        return read_tree(readers.hdf5_tree(file), wanted)


def read_npz(path, wanted):
    return read_tree(readers.npz_tree(path), wanted)


def read_tree(tree, wanted):
    return {
        name: readers.arranged(want, readers.from_tree(want, readers.member(tree, name)))
        for name, want in wanted.items()
    }


def read_mat(path, wanted):
    import matio

    def member(name):
        first, *others = name.split("/")
        return functools.reduce(lambda struct, key: struct[key].item(), others, variables[first])

    variables = matio.load_from_mat(path)
    return {
        name: readers.arranged(want, readers.from_matlab(want, member(name))) for name, want in wanted.items()
    }


def read_table(path, wanted):
    need(importlib.util.find_spec("polars"), "polars")
    import pandas as pd
    import polars as pl

    is_parquet = path.suffix == ".parquet"
    frame = (pl.read_parquet if is_parquet else pl.read_ipc)(path)
    other = (pd.read_parquet if is_parquet else pd.read_feather)(path, dtype_backend="pyarrow")
    assert other.shape == frame.shape
    ((name, want),) = wanted.items()
    rows = frame.to_dicts()
    found = [row[frame.columns[0]] for row in rows] if frame.columns == [name.split("/")[-1]] else rows
    is_single = want["shape"] == [] if readers.is_shaped(want) else readers.is_scalar(want)
    return {name: readers.arranged(want, found[0] if is_single else found)}


READERS = {"h5": read_h5, "npz": read_npz, "mat": read_mat, "parquet": read_table, "arrow": read_table}

# What the manual says that each format cannot hold.
LIMITS = {
    "npz": "a graph|128 bits",
    "mat": "a graph|128 bits|16 bits|arbitrary precision|a missing value|dates|not a MATLAB identifier",
} | dict.fromkeys(("parquet", "arrow"), "a graph|a single value beside|rows and .* has|no child field")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("suffix", READERS)
def test_the_library_reads_what_the_json_says(suffix, name, corpus_store, tmp_path, matio):
    def check(wanted, **options):
        try:
            rs.export(corpus_store(name), path, overwrite=True, **options)
        except rs.Error as error:
            assert ".h5" in error.hint and error.object
            assert re.search(LIMITS[suffix], error.cause)
            return False
        for variable, got in READERS[suffix](path, wanted).items():
            assert not list(differences(wanted[variable], got, variable))
        return True

    path, variables = tmp_path / f"out.{suffix}", expected(name)
    if READERS[suffix] is read_table or not check(variables):
        for variable, want in variables.items():
            check({variable: want}, select=glob.escape(variable))
