import shutil
import zipfile

import numpy as np

import reshape_store as rs
from tests.julia.programs import julia, need_julia
from tests.support import convert_small

SCRIPT = r"""
using ReshapeStore
const RS = ReshapeStore
cd(ARGS[1])
wanted = RS.load("plain.zarr", "rows")
@assert reduce(vcat, wanted) == reinterpret(Float64, read("values"))
fails(call, words) = try call(); false catch error; error isa RS.Error && occursin(words, error.message) end
for name in ("a.zarr.zip", "renamed", "wide.zarr.zip", "shards.zarr.zip", "other.zarr.zip", "zstd.zarr.zip")
    @assert RS.load(name, "rows") == wanted name
    @assert RS.load(name, "größe") == 0:999 name
    @assert RS.open(name)["rows"] == RS.open(name; mmap=true)["rows"] == wanted name
end
block = RS.open("block.zarr.zip"; mmap=true)["data"]
Sys.islinux() && RS.is_mappable(".") && @assert occursin("block.zarr.zip", read("/proc/self/maps", String))
@assert block == 0:499_999
@assert fails(() -> RS.load("deflated.zarr.zip"), "unzip the store")
whole = read("a.zarr.zip")
for size in (0, 10, length(whole) ÷ 2, length(whole) - 1)
    write("cut.zarr.zip", whole[1:size])
    @assert fails(() -> RS.load("cut.zarr.zip"), "cut short")
end
flipped() = RS.load("flipped.zarr.zip", "a")
small = read("small.zarr.zip")
for at in findfirst(b"PK\1\2", small)[1]:length(small)
    write("flipped.zarr.zip", setindex!(copy(small), small[at] ⊻ 0xc0, at))
    @assert fails(flipped, "flipped.zarr.zip") || flipped() == 0:49
end
before = RS.open("a.zarr.zip")
mv("small.zarr.zip", "a.zarr.zip"; force=true)
@assert fails(() -> before["rows"][8], "replaced")
print("all read")
"""


def test_julia_reads_a_zip_in_place(source, rows, tmp_path, monkeypatch):
    need_julia()
    np.concatenate(rows).tofile(tmp_path / "values")
    for name in ("plain.zarr", "a.zarr.zip"):
        rs.convert(source, tmp_path / name)
    rs.convert(source, tmp_path / "zstd.zarr.zip", compress="zstd")
    convert_small(source, tmp_path / "shards.zarr.zip", sizes=(1 << 16, 1 << 20), batch=1 << 20)
    np.save(tmp_path / "block.npy", np.arange(500_000))
    convert_small(
        tmp_path / "block.npy", tmp_path / "block.zarr.zip", sizes=(1 << 16, 1 << 20), batch=1 << 20
    )
    shutil.copy(tmp_path / "a.zarr.zip", tmp_path / "renamed")
    shutil.make_archive(tmp_path / "deflated.zarr", "zip", tmp_path / "plain.zarr")
    with zipfile.ZipFile(tmp_path / "other.zarr.zip", "w") as archive:
        archive.comment = b"a comment"
        for each in (tmp_path / "plain.zarr").rglob("*"):
            archive.write(each, each.relative_to(tmp_path / "plain.zarr"))
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    rs.convert(source, tmp_path / "wide.zarr.zip")
    rs.save({"a": np.arange(50.0)}, tmp_path / "small.zarr.zip")
    (tmp_path / "scratch").mkdir()
    assert (
        julia("-e", SCRIPT, tmp_path, env={"RESHAPE_STORE_SCRATCH": str(tmp_path / "scratch")}) == "all read"
    )
