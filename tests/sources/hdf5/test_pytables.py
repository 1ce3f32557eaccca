"""Files that PyTables wrote, against what it reads from them."""

import h5py
import numpy as np
import pytest
import tables

import reshape_store as rs
from tests.sources.hdf5.oracle import assert_same, converted, plain

TIMES = [1700000000.25, -1700000000.25, -0.5, 0.0, 1234.567891]
FLAGS = [True, False, False, True, True]


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("is_own_file", [True, False])
def test_times_and_booleans_are_as_pytables_reads_them(tmp_path, order, is_own_file):
    path = tmp_path / "data.h5"
    if not is_own_file:
        h5py.File(path, "w").close()
    columns = {
        "at": tables.Time64Col(),
        "flag": tables.BoolCol(),
        "flags": tables.BoolCol(shape=2),
        "second": tables.Time32Col(),
        "span": tables.Time64Col(shape=2),
    }
    with tables.open_file(path, "a") as file:
        rows = [(time, flag, (flag, True), int(time), (time, 1.5)) for time, flag in zip(TIMES, FLAGS)]
        file.create_table("/", "table", columns, byteorder=order).append(rows)
        file.create_array("/", "mask", np.array(FLAGS))
        for name, atom, values in (
            ("times", tables.Time64Atom(), TIMES),
            ("flags", tables.BoolAtom(), FLAGS),
        ):
            file.create_earray("/", name, atom, (0,), byteorder=order).append(values)
            file.create_vlarray("/", f"row_of_{name}", atom).append(values)
        for at in range(10):
            file.create_array("/masks", f"m{at}", np.arange(at + 1) % 2 == 0, createparents=True)
    store = converted(path)[0]
    with tables.open_file(path) as file:
        assert file.root.times[0] == TIMES[0]
        for leaf in file.walk_nodes(classname="Leaf"):
            theirs = [plain(row, None, None) for row in leaf.read()]
            assert_same(rs.to_python(store[leaf._v_pathname[1:]]), theirs, leaf.name)


def test_a_boolean_attribute_is_a_boolean(tmp_path):
    with tables.open_file(tmp_path / "data.h5", "w") as file:
        file.root._v_attrs.done = True
    assert rs.load(tmp_path / "data.h5").attrs["done"] is True


def test_a_bitfield_from_another_writer_keeps_its_bits(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        dataset = h5py.h5d.create(file.id, b"x", h5py.h5t.STD_B8LE, h5py.h5s.create_simple((2,)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.array([1, 6], "u1"), h5py.h5t.STD_B8LE)
    assert_same(rs.to_python(rs.load(tmp_path / "data.h5")), {"x": [1, 6]})
