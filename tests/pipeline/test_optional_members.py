"""Groups whose members come and go are one table."""

import h5py
import numpy as np
import pytest

import reshape_store as rs
from reshape_store.columns.choices import Absence
from tests.support import convert_small, data_files


def step(number):
    members = {f"m{bit}": [number + 0.5] * (1 + (number + bit) % 7) for bit in range(5) if number >> bit & 1}
    if number % 3:
        members["inner"] = dict.fromkeys(("ab", "bc", "c")[number % 7 % 3], number)
    if number % 5 < 2:
        members["note"] = "late" if number % 5 else None
    return members


def write(group, members):
    for name, value in members.items():
        if isinstance(value, dict):
            write(group.create_group(name), value)
        else:
            group[name] = h5py.Empty("f8") if value is None else value


def source(folder, steps):
    with h5py.File(folder / "data.h5", "w") as file:
        write(file, {"steps": steps})
    return folder / "data.h5"


STEPS = {str(number): step(number) for number in range(3, 45)}


def test_they_are_one_table_that_gives_the_groups_back(tmp_path):
    path, store = source(tmp_path, STEPS), tmp_path / "out.zarr"
    rs.convert(path, store)
    steps = rs.open(store)["steps"]
    assert (steps.rows.layout, steps.rows["inner"].slots.layout, steps.rest) == ("record", "record", None)
    assert rs.to_python(steps) == STEPS
    assert {name: set(steps[name]) for name in steps} == {name: set(each) for name, each in STEPS.items()}
    assert steps.rows["note"].mask[1:4].tolist() == [Absence.NO_MEMBER, Absence.NOTHING, 0]
    assert rs.verify(store, source=path)
    assert rs.to_python(rs.load(store, select="steps/4")) == {"steps": {"4": STEPS["4"]}}
    rs.convert(store, tmp_path / "one.zarr", select="steps/4")
    assert rs.to_python(rs.open(tmp_path / "one.zarr")) == {"steps": {"4": STEPS["4"]}}


def test_batches_do_not_affect_the_store(tmp_path):
    path, stores = source(tmp_path, STEPS), [tmp_path / f"{batch}.zarr" for batch in (256, 4096, 1 << 20)]
    for store in stores:
        convert_small(path, store, batch=int(store.stem))
    assert data_files(stores[0]) == data_files(stores[1]) == data_files(stores[2])


def test_large_members_stay_in_their_rows(tmp_path):
    steps = {str(n): {"big": np.arange(300.0 + n).tolist(), "ab"[n % 2]: n} for n in range(24)}
    convert_small(source(tmp_path, steps), tmp_path / "out.zarr", batch=8192)
    assert rs.to_python(rs.open(tmp_path / "out.zarr")) == {"steps": steps}


@pytest.mark.parametrize("changed", [{"note": None}, {}])
def test_verify_tells_a_lacking_member_from_an_absent_value(tmp_path, changed):
    before = {"a": 1} if changed else {"a": 1, "note": None}
    steps = {str(n): {"a": 1, "note": "x"} if n % 2 else before for n in range(10)}
    rs.convert(source(tmp_path, steps), tmp_path / "out.zarr")
    with pytest.raises(rs.Error, match="differs from the source"):
        rs.verify(tmp_path / "out.zarr", source=source(tmp_path, steps | {"4": {"a": 1} | changed}))


def test_groups_with_unrelated_names_are_not_joined(tmp_path):
    steps = {str(n): {f"x{n}": n} for n in range(10)}
    loaded = rs.load(source(tmp_path, steps))["steps"]
    assert (loaded.layout, rs.to_python(loaded)) == ("record", steps)
