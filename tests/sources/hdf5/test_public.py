"""Files that others wrote, against h5py."""

import h5py
import pytest
from numcodecs.jenkins import jenkins_lookup3

import reshape_store as rs
from tests.sources.hdf5.oracle import assert_same, attributes, expected
from tests.sources.matlab.oracle import assert_agrees, by_matio
from tests.support import shared_files

PLAIN = [each for kind in ("hdf5", "netcdf4", "nwb", "h5ad") for each in shared_files(f"public/{kind}/*")]
REFUSED = {
    "HDFGroup__hdf5-json__h5ex_d_extern.h5": "external file 'h5ex_d_extern.data', which is missing",
    "PyTables__PyTables__Tables_lzo1.h5": r"filter 305 \(lzo\)",
}


def convert(path, tmp_path, **options):
    rs.convert(path, tmp_path / "out.zarr", **options)
    assert rs.verify(tmp_path / "out.zarr", source=path, partial=True)
    assert rs.analyze(path)
    return rs.open(tmp_path / "out.zarr")


def lacks_a_dtype(item):
    try:
        return isinstance(item, h5py.Dataset) and item.dtype is None
    except (TypeError, ValueError):
        return True


def compare(node, item):
    """`node` is a record or a keyed node."""
    assert_same(dict(node.attrs), attributes(item), item.name)
    assert set(node) == set(item)
    fields = node.fields if node.layout == "record" else getattr(node.rest, "fields", {})
    for name in item:
        member = item.get(name)
        is_stored_here = name in fields and fields[name].layout not in ("link", "reference")
        if isinstance(member, h5py.Group) and is_stored_here:
            compare(fields[name], member)
            continue
        if member is not None and is_stored_here:
            assert_same(dict(fields[name].attrs), attributes(member), member.name)
        if not lacks_a_dtype(member):
            assert_same(rs.to_python(node[name]), expected(member), f"{item.name}/{name}")


@pytest.mark.parametrize("path", PLAIN)
def test_plain_files_agree_with_h5py(path, tmp_path):
    if path.name in REFUSED:
        with pytest.raises(rs.Error, match=REFUSED[path.name]):
            convert(path, tmp_path)
        return
    if path.name.endswith("strings-reused.hdf5"):
        with pytest.raises(rs.Error, match="its writer has not closed it"):
            convert(path, tmp_path)
        data = bytearray(path.read_bytes())
        data[11] = 0  # As h5clear does.
        data[44:48] = jenkins_lookup3(bytes(data[:44])).to_bytes(4, "little")
        (path := tmp_path / path.name).write_bytes(data)
        # HDF5 2.0 refuses this file's small heap, so these are from a look at its bytes.
        assert set(convert(path, tmp_path)["a0"]) == {"att-0-value-0", "att-0-value-1", "NULL"}
        return
    with h5py.File(path) as file:
        compare(convert(path, tmp_path, format="hdf5"), file)


@pytest.mark.parametrize("path", shared_files("public/mat73/*"))
def test_mat_files_agree_with_mat_io(path, tmp_path):
    assert_agrees(path, by_matio(path), tmp_path / "out.zarr")


def as_in_julia(value):
    if isinstance(value, dict):
        if list(value) == ["symbol_"]:
            return value["symbol_"]
        return {name.removesuffix("_"): as_in_julia(each) for name, each in value.items()}
    return list(map(as_in_julia, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("path", shared_files("public/jld/*.jld"))
def test_jld_files_agree_with_h5py(path, tmp_path):
    ours = rs.to_python(convert(path, tmp_path))
    with h5py.File(path) as file:
        assert set(ours) == set(file) - {"_refs"}
        for name in ours:
            assert_same(ours[name], as_in_julia(expected(file[name])), name)


@pytest.mark.parametrize("path", shared_files("public/hdf5/PyTables__PyTables__float.h5"))
def test_floats_of_every_width_hold_the_same_numbers(path):
    ours = rs.to_python(rs.load(path))
    assert {"longdouble", "quadprecision"} < set(ours)
    assert all(each == ours["float64"] for each in ours.values())
