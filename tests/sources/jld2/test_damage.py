"""A damaged or hostile file gives right values or a clear error."""

import re

import pytest

import reshape_store as rs
from tests.support import CORPUS, TWINS, convert_small, row, run

BULK = TWINS / "bulk.jld2"
ROWS = [row(i, i * 7 % 11) for i in range(1, 301)]


def headers(data):
    return [found.start() for found in re.finditer(b"OHDR", data)]


def damaged(tmp_path, source, at, replacement):
    data = bytearray(source.read_bytes())
    data[at : at + len(replacement)] = replacement
    (tmp_path / "bad.jld2").write_bytes(data)
    return tmp_path / "bad.jld2"


@pytest.mark.parametrize("tenth", range(1, 10))
def test_a_cut_off_file_is_named_as_such(tenth, tmp_path):
    data = BULK.read_bytes()
    (tmp_path / "cut.jld2").write_bytes(data[: len(data) * tenth // 10])
    with pytest.raises(rs.Error, match=r"cut\.jld2: it is cut short"):
        rs.convert(tmp_path / "cut.jld2")
    assert [each.name for each in tmp_path.iterdir()] == ["cut.jld2"]


def test_any_changed_byte_of_a_matched_header_is_found(tmp_path):
    data = BULK.read_bytes()
    start = headers(data)[50]
    for at in range(start, start + 7 + data[start + 6] + 4):
        with pytest.raises(rs.Error, match=r"bad\.jld2: rows: "):
            rs.load(damaged(tmp_path, BULK, at, bytes([data[at] ^ 16])), select="rows")


def test_zeros_over_a_header_fail_or_are_skipped_and_listed(tmp_path):
    source, store = damaged(tmp_path, BULK, headers(BULK.read_bytes())[50], bytes(400)), tmp_path / "bad.zarr"
    with pytest.raises(
        rs.Error, match=r"rows: the object at byte [\d,]+ cannot be read: its header is zeros"
    ):
        rs.convert(source)
    assert not store.exists()
    done = run("convert", source, "--skip-unreadable")
    assert (done.returncode, "Left out rows: " in done.stdout, "Left out shuffled: " in done.stdout) == (
        0,
        True,
        True,
    )
    assert "Left out rows: " in run("info", store).stdout
    assert [each["path"] for each in rs.verify(store, source, partial=True)["skipped"]] == [
        "rows",
        "shuffled",
    ]
    assert list(rs.open(store)) == list(rs.load(BULK))[2:]
    assert {
        each["path"] for each in rs.analyze(source)["sources"][0]["findings"] if each["code"] == "unreadable"
    } == {"rows", "shuffled"}


def test_one_bad_member_does_not_take_its_keyed_group_along(tmp_path):
    good = CORPUS / "timeseries_groups.jld2"
    data, wanted = good.read_bytes(), rs.to_python(rs.load(good))
    values = rs.load(good)["timeseries/u/50"].tobytes()
    source = damaged(tmp_path, good, data.rindex(b"OHDR", 0, data.index(values)) + 20, b"\xff")
    with pytest.raises(rs.Error, match="timeseries/u/50: "):
        rs.convert(source)
    assert [each["path"] for each in rs.convert(source, skip_unreadable=True)["skipped"]] == [
        "timeseries/u/50"
    ]
    del wanted["timeseries"]["u"]["50"]
    assert rs.to_python(rs.open(tmp_path / "bad.zarr")) == wanted
    rs.verify(tmp_path / "bad.zarr", source, partial=True)


@pytest.mark.parametrize("name", ["compress_deflate", "compress_shuffle"])
def test_damaged_compressed_data_is_found(name, tmp_path):
    good = CORPUS / f"{name}.jld2"
    with pytest.raises(rs.Error, match="rows: the compressed data at byte"):
        rs.load(
            damaged(
                tmp_path,
                good,
                good.read_bytes().index(b"x^" if b"x^" in good.read_bytes() else b"x\x9c") + 30,
                b"\x55\x55",
            )
        )


@pytest.mark.parametrize(
    ("name", "keys", "depth"),
    [("too_deep", ["next"], 120), ("doubled_arrays", [0, 1], 60), ("doubled_dicts", ["a", "b"], 30)],
)
def test_deep_and_doubling_input_is_stored_once(name, keys, depth, tmp_path):
    assert rs.convert(TWINS / "limits.jld2", tmp_path / "out.zarr", select=name)["files"] < 30
    value = rs.to_python(rs.open(tmp_path / "out.zarr"))[name]
    for _ in range(depth - 1):
        assert value[keys[0]] is value[keys[-1]]
        value = value[keys[0]]
    assert [value[key] for key in keys] == ([None] if name == "too_deep" else [1, 1])


def test_dense_graphs_and_sharing_within_sharing_convert(tmp_path):
    convert_small(TWINS / "sharing.jld2", tmp_path / "out.zarr", batch=4096)
    found = rs.to_python(rs.open(tmp_path / "out.zarr"))
    model = 1
    for _ in range(8):
        model = {"left": model, "right": model}
    assert found["runs"] == [{"left": i, "right": model} for i in range(1, 41)]
    nodes = found["complete"]
    for at, node in enumerate(nodes):
        assert list(map(id, node)) == [id(nodes[(at + step) % 20]) for step in range(1, 20)]
    forks = [found["sparse"]]
    while forks[-1]["left"] is not forks[0]:
        forks.append(forks[-1]["left"])
    assert [id(fork["right"]) for fork in forks] == [id(forks[(7 * i + 2) % 60]) for i in range(1, 61)]


def test_input_within_the_limits_is_exact(tmp_path):
    rs.convert(TWINS / "limits.jld2", tmp_path / "out.zarr", select=["deep", "vast_range"])
    rs.verify(tmp_path / "out.zarr", TWINS / "limits.jld2", partial=True)
    chain = None
    for _ in range(90):
        chain = {"next": chain}
    assert rs.to_python(rs.open(tmp_path / "out.zarr")) == {
        "deep": [chain],
        "vast_range": {"start": 1, "stop": 10**12},
    }


def test_a_big_number_that_is_not_one_is_an_error(tmp_path):
    good = CORPUS / "eltypes_wide.jld2"
    with pytest.raises(rs.Error, match="big number"):
        rs.to_python(rs.load(damaged(tmp_path, good, good.read_bytes().index(b"0.3333"), b"0x"))["bigfloat"])


def test_a_claim_of_vast_compression_names_the_limit(monkeypatch):
    monkeypatch.setattr("reshape_store.sources.h5.extents._MAX_RATIO", 1)
    with pytest.raises(rs.Error, match=r"rows: the data at byte [\d,]+ claims to be compressed over 1 to 1"):
        rs.load(CORPUS / "compress_deflate.jld2")


@pytest.mark.parametrize("name", ["run.jld2", "run.tmp"])
@pytest.mark.parametrize("format_options", [{}, {"format": "raw", "dtype": "uint8"}])
def test_a_file_that_was_never_closed_says_so(tmp_path, name, format_options):
    # JLD2 writes the first 560 bytes last.
    source = damaged(tmp_path, BULK, 0, bytes(560)).rename(tmp_path / name)
    with pytest.raises(rs.Error, match=f"{name}: this JLD2 file was never closed by its writer"):
        rs.load(source, **format_options)
