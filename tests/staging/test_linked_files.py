"""A staged HDF5 file gives what h5py reads from the original, though its data is in other files."""

import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

import reshape_store as rs
from tests.staging.helpers import contents, listing, stage

VALUES = [1, 2, 3, 4]
KINDS = ["link", "virtual", "raw"]


def write(main, name, kind, values=VALUES):
    """A file whose dataset g/x has its values in the file that it calls `name`."""
    target = main.parent / name
    for each in (main, target):
        each.parent.mkdir(parents=True, exist_ok=True)
    if kind == "raw":
        np.array(values).tofile(target)
    else:
        with h5py.File(target, "w") as file:
            file["x"] = values
    if not main.exists():
        with h5py.File(main, "w", userblock_size=1024) as file:
            if kind == "link":
                file["g/x"] = h5py.ExternalLink(name, "x")
            elif kind == "raw":
                file.create_dataset("g/x", (4,), int, external=[(name, 0, 32)])
            else:
                layout = h5py.VirtualLayout((4,), int)
                layout[:] = h5py.VirtualSource(name, "x", (4,))
                file.create_virtual_dataset("g/x", layout)
            file["g/circle"] = file["/"]
    return main


def read(path):
    # The library looks for raw data in the working folder unless it is told otherwise.
    with h5py.File(path) as file:
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        access.set_efile_prefix(b"${ORIGIN}")
        return h5py.Dataset(h5py.h5d.open(file.id, b"g/x", access))[:].tolist()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["part", "parts/part"])
def test_the_targets_of_a_file_are_staged_with_it_and_kept_current(tmp_path, kind, name):
    main = write(tmp_path / "set/main.h5", name, kind)
    with rs.stage(main, require=True) as first, rs.stage(main) as again:
        assert again == first
        write(main, name, kind, [5, 6, 7, 8])
        with rs.stage(main, require=True) as second:
            shutil.rmtree(main.parent)
            assert (read(first), read(second)) == (VALUES, [5, 6, 7, 8])
    assert contents(tmp_path / "scratch") == {}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["../part", "../../part", "../../set/part"])
def test_a_folder_is_staged_with_the_targets_in_it_and_beside_it(tmp_path, kind, name):
    write(tmp_path / "set/sub/main.h5", name, kind)
    with rs.stage(tmp_path / "set", require=True) as copy:
        assert read(copy / "sub/main.h5") == VALUES


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_whose_target_is_above_it_is_read_in_place(tmp_path, kind):
    main = write(tmp_path / "set/main.h5", "../part", kind)
    with pytest.warns(UserWarning, match="outside its folder"), rs.stage(main) as path:
        assert (path, read(path), listing()) == (main, VALUES, [])


def test_a_search_path_that_starts_at_the_file_has_it_read_in_place(tmp_path, monkeypatch):
    main = write(tmp_path / "set/main.h5", "part", "virtual")
    stage(main)
    monkeypatch.setenv("HDF5_VDS_PREFIX", "${ORIGIN}/../raw")
    with pytest.warns(UserWarning, match="HDF5_VDS_PREFIX"), rs.stage(main) as path:
        assert path == main


@pytest.mark.parametrize("kind", ["link", "virtual"])
def test_an_absolute_name_works_before_and_after_the_files_are_moved(tmp_path, kind):
    main = write(tmp_path / "old/main.h5", str(tmp_path / "old/part"), kind)
    with rs.stage(main, require=True) as copy:
        assert read(copy) == VALUES
    with rs.stage(main.parent.rename(tmp_path / "new") / "main.h5", require=True) as copy:
        assert read(copy) == VALUES


def test_targets_of_targets_are_staged_and_so_is_one_that_arrives_later(tmp_path):
    with h5py.File(tmp_path / "main.h5", "w") as file:
        file["g"] = h5py.ExternalLink("middle.h5", "g")
    with rs.stage(tmp_path / "main.h5", require=True, keep=True):
        write(tmp_path / "middle.h5", "part", "virtual")
    with rs.stage(tmp_path / "main.h5", require=True) as copy:
        assert read(copy) == VALUES


def test_each_symbolic_link_to_a_file_has_its_own_neighbours(tmp_path):
    real = write(tmp_path / "real/main.h5", "part", "virtual")
    for name in ("bare", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "main.h5").symlink_to(real)
    write(tmp_path / "other/main.h5", "part", "virtual", [5, 6, 7, 8])
    for name in ("bare", "other", "real"):
        with rs.stage(tmp_path / name / "main.h5", require=True, keep=True) as copy:
            assert read(copy) == read(tmp_path / name / "main.h5") != [0] * 4


def test_a_numbered_series_of_sources_is_staged(tmp_path):
    for block in range(3):
        with h5py.File(tmp_path / f"100%-{block}.h5", "w") as file:
            file["x"] = [block + 1] * 2
    space = h5py.h5s.create_simple((0,), (h5py.h5s.UNLIMITED,))
    space.select_hyperslab((0,), (h5py.h5s.UNLIMITED,), (2,), (2,))
    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_virtual(space, b"100%%-%b.h5", b"x", h5py.h5s.create_simple((2,)))
    with h5py.File(tmp_path / "main.h5", "w") as file:
        h5py.h5d.create(file.create_group("g").id, b"x", h5py.h5t.NATIVE_INT64, space, options)
    with rs.stage(tmp_path / "main.h5", require=True) as copy:
        assert read(copy) == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("kind", KINDS)
def test_a_conversion_from_a_copy_follows_links_from_the_source(tmp_path, scratch, kind):
    main, copied = write(tmp_path / "set/main.h5", "part", kind), set()
    result = rs.convert(
        main,
        tmp_path / "out.zarr",
        stage="always",
        progress=lambda *_: copied.update(each.name for each in scratch.glob("*/*/copy/*")),
    )
    assert (result["staging"]["staged"], copied) == (True, {"main.h5"})
    assert rs.open(tmp_path / "out.zarr")["g/x"][:].tolist() == VALUES


def test_staging_again_loads_no_numpy(tmp_path):
    copy = stage(main := write(tmp_path / "main.h5", "part", "virtual"))
    command = [sys.executable, "-X", "importtime", "-m", "reshape_store", "stage", main]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (result.stdout, "numpy" in result.stderr) == (f"{copy}\n", False)
