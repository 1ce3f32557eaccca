"""Unusual element types keep their values."""

import h5py
import numpy as np
import pytest

import reshape_store as rs
from tests.sources.hdf5.oracle import assert_agrees, converted


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.bin"


def test_unusual_types(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("colour", data=[2, 0], dtype=h5py.enum_dtype({"red": 0, "blue": 2}, ">i2"))
        days = np.array(["2024-02-29"], "M8[D]")
        file["days"], file["nothing"] = days.astype(h5py.opaque_dtype(days.dtype)), h5py.Empty("f4")
        file.create_dataset("unwritten", (2, 2), "i2", fillvalue=9)
        narrow, brain = h5py.h5t.STD_I32BE.copy(), h5py.h5t.IEEE_F32LE.copy()
        narrow.set_precision(11), narrow.set_offset(5), narrow.set_size(3)
        brain.set_fields(15, 7, 8, 0, 7), brain.set_precision(16), brain.set_size(2)
        for name, kind, data in ((b"narrow", narrow, [-1000, 7]), (b"brain", brain, [-1.5, np.inf])):
            dataset = h5py.h5d.create(file.id, name, kind, h5py.h5s.create_simple((2,)))
            dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.array(data))
    store = converted(path)[0]
    assert store["colour"].source_type == "enum(blue=2, red=0)"
    assert rs.to_python(store) == {
        "brain": [-1.5, np.inf],
        "colour": [2, 0],
        "days": days.tolist(),
        "narrow": [-1000, 7],
        "nothing": None,
        "unwritten": [[9, 9], [9, 9]],
    }


def test_floats_with_fewer_digits_stay_numbers(path):
    double, single = h5py.h5t.IEEE_F64LE.copy(), h5py.h5t.IEEE_F32BE.copy()
    double.set_fields(63, 52, 11, 32, 20), double.set_offset(32), double.set_precision(32), double.set_size(8)
    single.set_fields(26, 20, 6, 7, 13), single.set_offset(7), single.set_precision(20), single.set_size(4)
    single.set_ebias(31)
    with h5py.File(path, "w") as file:
        for name, kind in ((b"double", double), (b"single", single)):
            options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            options.set_chunk((4,)), options.set_filter(h5py.h5z.FILTER_NBIT)
            dataset = h5py.h5d.create(file.id, name, kind, h5py.h5s.create_simple((6,)), options)
            dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.array([-1.5, 0, 1e-10, 1e-310, 1e308, -np.inf]))
    store = assert_agrees(path)[0]
    assert (store["double"].dtype, store["single"].dtype) == ("f8", "f4")


def test_long_labels_of_an_enum_are_kept_wherever_it_is(path):
    labels = {f"label{at:02}": at for at in range(60)}
    kind = h5py.enum_dtype(labels, "u1")
    with h5py.File(path, "w") as file:
        file["array"], file["table"] = np.zeros(2, kind), np.zeros(2, [("kind", kind), ("x", "i1")])
    store = assert_agrees(path)[0]
    assert store["array"].attrs == {"enum": labels}
    assert all(f"{name}={value}" in store["table"]["kind"].source_type for name, value in labels.items())


@pytest.mark.parametrize("padding", ["NULLTERM", "NULLPAD", "SPACEPAD"])
def test_fixed_strings_lose_only_their_padding(path, padding):
    kind = h5py.h5t.C_S1.copy()
    kind.set_size(4), kind.set_strpad(getattr(h5py.h5t, f"STR_{padding}"))
    words = np.array([b"abcd", b"a\0b", b"a   ", b"", b"    ", b"\0abc", "é".encode()])
    with h5py.File(path, "w") as file:
        dataset = h5py.h5d.create(file.id, b"x", kind, h5py.h5s.create_simple(words.shape))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, words, kind)
    assert_agrees(path)
    if padding == "NULLTERM":
        # PyTables writes its strings so, and reads them back whole.
        with h5py.File(path, "r+") as file:
            file.attrs["PYTABLES_FORMAT_VERSION"] = np.bytes_("2.1")
        assert list(rs.load(path)["x"]) == [each.decode() for each in words]


@pytest.mark.parametrize("layout", ["auto", "csr", "padded"])
def test_rows_of_an_enum_keep_its_labels(path, layout):
    kind = h5py.enum_dtype({"off": 0, "on": 1}, "u1")
    with h5py.File(path, "w") as file:
        for at in range(10):
            file[f"equal/s{at}"], file[f"ragged/s{at}"] = np.ones(2, kind), np.ones(at + 1, kind)
            file[f"groups/s{at}/state"] = np.ones((2, 2), kind)
        file.create_dataset("references", data=[file["equal/s0"].ref] * 2, dtype=h5py.ref_dtype)
        file.create_dataset("lists", (1,), h5py.vlen_dtype(kind))[0] = np.ones(2, kind)
    store = assert_agrees(path, layout=layout)[0]
    columns = [store["equal"].rows, store["ragged"].rows, store["groups"].rows["state"]]
    columns += [store["references"], store["lists"]]
    assert [each.source_type for each in columns] == ["enum(off=0, on=1)"] * 5
