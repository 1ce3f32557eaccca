"""Files that others wrote, against h5py."""

import h5py
import numpy as np
import pytest
from numcodecs.jenkins import jenkins_lookup3

import reshape_store as rs
from tests.sources.hdf5.oracle import assert_same, attributes, expected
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


def as_in_matlab(item):
    """A loop over h5py, one object at a time."""
    name = item.attrs.get("MATLAB_class", b"").decode()
    if isinstance(item, h5py.Group):
        if "MATLAB_sparse" in item.attrs:
            dense = np.zeros((len(item["jc"]) - 1, item.attrs["MATLAB_sparse"]), complex)
            if "ir" in item:
                data = item["data"][()]
                rows = np.repeat(np.arange(len(dense)), np.diff(item["jc"][()]).astype(int))
                dense[rows, item["ir"][()]] = data.view(complex) if data.dtype.names else data
            return dense.tolist()
        fields = {key: as_in_matlab(each) for key, each in item.items()}
        if any("MATLAB_class" in each.attrs for each in item.values()):
            return fields
        return [dict(zip(fields, row)) for row in zip(*fields.values())]
    if "MATLAB_empty" in item.attrs:
        return {"char": "", "struct": [], "cell": []}.get(name, np.zeros(item[()][::-1]).tolist())
    if "MATLAB_object_decode" in item.attrs:
        return f"a MATLAB {name}, stored in #subsystem# under the handle {item[()].ravel().tolist()}"
    if name == "char":
        lines = [line.tobytes().decode("utf-16-le") for line in item[()].T]
        return lines if len(lines) > 1 else lines[0]
    if item.dtype == object:
        return [as_in_matlab(item.file[each]) for each in item[()].ravel()]
    data = (
        item[()].view(complex)
        if item.dtype.names
        else item[()].astype(bool if name == "logical" else item.dtype)
    )
    return data.tolist()


def without_lone_brackets(value):
    """MATLAB has no scalars, only matrices of one element."""
    if isinstance(value, dict):
        return {name: without_lone_brackets(each) for name, each in value.items()}
    if hasattr(value, "toarray"):
        return value.toarray().astype(complex).tolist()
    if isinstance(value, list):
        is_lone = len(value) == 1 and isinstance(value[0], list) and len(value[0]) == 1
        return without_lone_brackets(value[0][0]) if is_lone else list(map(without_lone_brackets, value))
    return value


@pytest.mark.parametrize("path", shared_files("public/mat73/*"))
def test_mat_files_agree_with_h5py(path, tmp_path):
    ours = rs.to_python(convert(path, tmp_path))
    with h5py.File(path) as file:
        assert set(ours) == set(file) - {"#refs#"}
        for name in set(ours) - {"#subsystem#"}:
            assert_same(*map(without_lone_brackets, (ours[name], as_in_matlab(file[name]))), name)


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
