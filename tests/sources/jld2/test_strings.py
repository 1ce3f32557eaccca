"""The string types that CSV.jl returns, against the plain strings that Julia made them from."""

import lzma

import pytest

import reshape_store as rs
from tests.support import TWINS, convert_small


@pytest.mark.parametrize("name", ["strings", "strings_deflate"])
@pytest.mark.parametrize("batch", [256, 1 << 20])
def test_each_string_type_equals_its_plain_strings(tmp_path, name, batch):
    source, store = TWINS / f"{name}.jld2", tmp_path / "out.zarr"
    convert_small(source, store, (4096, 32768), batch)
    rs.verify(store, source)
    found = rs.to_python(rs.open(store))
    plain = found["plain"]
    assert plain["alone"] == "Zürich\0Genève"
    for binary in ("bytes_column", "bytes_rows"):
        plain[binary] = [text.encode() for text in plain[binary]]
    assert found["odd"] == plain


def test_columns_of_a_csv_file():
    assert rs.to_python(rs.load(TWINS / "inline2.jld2")) == {"kind": ["cat", "dog", "", "bird"]}
    frame = rs.load(TWINS / "csv1.jld2")["df"]
    assert (len(frame), list(frame["city"])) == (3, ["Oslo", "San Francisco Bay", "Rio"])


def test_a_buffer_that_all_rows_share_is_not_copied_for_each(tmp_path):
    source = tmp_path / "rows.jld2"
    source.write_bytes(lzma.decompress((TWINS / "csv1_rows.jld2.xz").read_bytes()))
    assert list(rs.load(source)["names"]) == [f"sample number {i} of many" for i in range(1, 20_001)]


@pytest.mark.parametrize(
    ("at", "byte", "cause"),
    [(3, 0x80, "negative length"), (4, 0, "its prefix"), (8, 2, "does not have"), (12, 1, "outside its")],
)
def test_a_damaged_string_view_is_refused(tmp_path, at, byte, cause):
    data = bytearray((TWINS / "csv1.jld2").read_bytes())
    data[data.index(b"\x11\0\0\0San ") + at] = byte
    (tmp_path / "bad.jld2").write_bytes(data)
    with pytest.raises(rs.Error, match=f"bad.jld2: df/city: .*{cause}"):
        rs.load(tmp_path / "bad.jld2")
