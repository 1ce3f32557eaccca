"""Files that others wrote, and the large workloads. Neither is part of the project."""

import lzma
import shutil

import h5py
import numpy as np
import pytest

import reshape_store as rs
from tests.support import shared_files


def check_against_h5py(file, theirs, ours, seen):
    """Returns how many numbers were compared. What h5py cannot read, or misreads, is passed over."""
    if isinstance(theirs, h5py.Reference):
        try:
            return check_against_h5py(file, file[theirs], ours, seen) if theirs else 0
        except KeyError:
            return 0
    if isinstance(theirs, h5py.Group):
        names = set(theirs) - {"_types"}
        assert names == set(ours)
        return sum(check_against_h5py(file, theirs.get(name), ours[name], seen) for name in names)
    if isinstance(theirs, h5py.Dataset):
        # An object on a cycle is compared once. `seen` keeps ours alive, so that its id stays its own.
        if (pair := (h5py.h5o.get_info(theirs.id).addr, id(ours))) in seen:
            return 0
        seen[pair] = ours
        try:
            theirs = theirs[()]
        except (TypeError, OSError):
            return 0
        return check_against_h5py(file, theirs, ours, seen)
    if not isinstance(theirs, np.ndarray | np.generic):
        return 0
    if theirs.dtype.kind in "iuf":
        assert np.array_equal(theirs.reshape(-1), np.asarray(ours).reshape(-1), equal_nan=True)
        return theirs.size
    if isinstance(theirs, np.ndarray):
        assert len(theirs) == len(ours)
        return sum(check_against_h5py(file, *pair, seen) for pair in zip(theirs, ours))
    if theirs.dtype.names and isinstance(ours, dict) and set(theirs.dtype.names) <= set(ours):
        return sum(check_against_h5py(file, theirs[name], ours[name], seen) for name in theirs.dtype.names)
    if theirs.dtype.names == ("kvvec",):
        pairs = [
            file[each][()] if isinstance(each, h5py.Reference) else each for each in file[theirs["kvvec"]][()]
        ]
        named = [pair for pair in pairs if isinstance(pair["first"], bytes) and "second" in pair.dtype.names]
        return sum(
            check_against_h5py(file, pair["second"], ours[pair["first"].decode()], seen) for pair in named
        )
    return 0


@pytest.mark.parametrize("source", shared_files("public/jld2/*.jld2"))
def test_public_files_convert_whole_and_agree_with_h5py(source, tmp_path):
    assert rs.convert(source, tmp_path / "out.zarr")["skipped"] == []
    rs.verify(tmp_path / "out.zarr", source, partial=True)
    if "loop_runs" not in source.name:  # h5py takes a quarter of a minute over it.
        with h5py.File(source, locking=False) as file:
            compared = check_against_h5py(file, file, rs.to_python(rs.open(tmp_path / "out.zarr")), {})
        print(f"{compared:,} numbers agree")


def assert_formula(rows, numbers, shortest, spread):
    lengths = shortest + numbers * 7919 % spread
    assert np.array_equal(rows.lengths, lengths)
    offsets, values = np.asarray(rows.offsets), rows.values
    for start in range(0, len(rows), step := 2_000_000 // (shortest + spread)):
        own = slice(start, min(start + step, len(rows)))
        places = np.arange(offsets[own.start], offsets[own.stop]) - np.repeat(offsets[own], lengths[own])
        wanted = np.repeat(numbers[own] % 1000, lengths[own]) + places / 8
        assert np.array_equal(values[offsets[own.start] : offsets[own.stop]], wanted)


@pytest.mark.parametrize("packed", shared_files("workloads/*.xz"))
def test_workloads_match_their_formula(packed, tmp_path):
    source, name = tmp_path / packed.stem, packed.name.partition(".")[0]
    with lzma.open(packed) as reader, source.open("wb") as writer:
        shutil.copyfileobj(reader, writer)
    (report,) = rs.analyze(source)["sources"]
    result = rs.convert(source)
    store, numbers = rs.open(source.with_suffix(".zarr")), np.arange(200_000)
    if name == "structs":
        assert np.array_equal(store["events/id"], numbers)
        assert list(store["events/label"]) == [f"event {i}" for i in numbers]
        assert_formula(store["events/hits"], numbers, 0, 41)
    elif name == "results":
        assert np.array_equal(store["results/modes/id"], numbers)
        assert np.array_equal(store["results/modes/weight"], numbers / 8)
        assert_formula(store["results/modes/coefficients"], numbers, 0, 41)
        assert_formula(store["results/spectra"], numbers[:50_000], 100, 1)
        assert store["results/note"] == "run 7"
    elif name == "scattered":
        assert_formula(store["written"], numbers[:100_000], 50, 101)
        assert_formula(store["vecs"], numbers[:100_000] * 48_271 % 100_000, 50, 101)
    else:
        count, *lengths = {
            "equal": (1_000, 100, 1),
            "short": (1_000_000, 0, 21),
            "mid": (500_000, 50, 101),
            "long": (10_000, 2_000, 6_001),
        }[name]
        assert_formula(store["vecs"], np.arange(count), *lengths)
        assert result["bytes_read"] < 1.15 * result["source_bytes"] + (1 << 17)
    worst = report["findings"][0]
    assert worst["code"] == {"equal": "stackable", "structs": "records"}.get(name, "ragged")
    assert worst["level"] != "info"
    assert report["plan"]["bytes"] == pytest.approx(result["bytes"], rel=0.2)
    # Samples cannot show that two variables share rows, so the plan lacks the three files that record it.
    assert report["plan"]["files"] == result["files"] - (3 if name == "scattered" else 0)
    assert name == "equal" or report["bytes_read"] < report["bytes"] / (10 if name == "mid" else 3)
    shutil.rmtree(tmp_path)
