"""Content of a source that no store holds is named, and makes the store partial."""

import h5py
import pytest

import reshape_store as rs
from tests.support import CORPUS, TWINS


def user_block(path):
    h5py.File(path, "w", userblock_size=4096).close()
    with path.open("r+b") as file:
        file.seek(3000)
        file.write(b"notes")


def object_comment(path):
    with h5py.File(path, "w") as file:
        file["x"] = [1]
        file.id.set_comment(b"x", b"calibrated")


def bytes_after_hdf5(path):
    h5py.File(path, "w").close()
    path.write_bytes(path.read_bytes() + b"more")


def bytes_after_jld2(path):
    path.write_bytes((CORPUS / "ragged.jld2").read_bytes() + b"more")


def attribute_in_a_row(path):
    path.write_bytes((TWINS / "row_attribute.jld2").read_bytes())


def libsvm_comment(path):
    path.write_bytes(b"1 1:2 # document 7\n")


def test_padding_after_a_files_end_is_no_content(tmp_path):
    (tmp_path / "x.jld2").write_bytes((CORPUS / "ragged.jld2").read_bytes() + b"\0\0\n")
    assert not rs.convert(tmp_path / "x.jld2")["warnings"]


@pytest.mark.parametrize(
    ("write", "note"),
    [
        (user_block, "its user block"),
        (object_comment, "comments"),
        (bytes_after_hdf5, "4 bytes after"),
        (bytes_after_jld2, "4 bytes after"),
        (attribute_in_a_row, "the attribute 'unit' of an object"),
        (libsvm_comment, "comments"),
    ],
)
def test_what_is_left_out_is_named(tmp_path, write, note):
    write(source := tmp_path / "source")
    summary = rs.convert(source, tmp_path / "out.zarr")
    (warning,) = summary["warnings"]
    assert note in warning
    with pytest.raises(rs.Error, match=note):
        rs.verify(summary["store"], source)
    rs.verify(summary["store"], source, partial=True)
