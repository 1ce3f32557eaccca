import contextlib
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import reshape_store as rs
from tests.faults.fuzzing import TARGETS, convert_and_verify, run_case, show
from tests.support import CORPUS

# Inputs that the fuzzer made, each of which once ended in a traceback or did not end.
FOUND = Path(__file__).with_name("found")
USES = {
    "analyze": lambda source, store: rs.analyze(source),
    "load": lambda source, store: show(rs.load(source)),
    "convert": lambda source, store: convert_and_verify(source, store, "auto"),
    "convert to csr": lambda source, store: convert_and_verify(source, store, "csr"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", sorted(each.name for each in FOUND.iterdir() if each.suffix != ".gz"))
def test_a_found_source_is_read_or_refused(name, use, tmp_path):
    with contextlib.suppress(rs.Error):
        USES[use](FOUND / name, tmp_path / "out.zarr")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("union_member_out_of_range", "unions_v0.5.15"),
        ("name_that_decodes_to_a_number", "ragged_zero_rows_v0.5.15"),
    ],
)
def test_a_found_store_is_refused(name, source, tmp_path):
    subprocess.run(["tar", "-xzf", FOUND / f"{name}.tar.gz"], cwd=tmp_path, check=True)
    with pytest.raises(rs.Error):
        rs.verify(tmp_path, CORPUS / f"{source}.jld2")
    with pytest.raises(rs.Error):
        show(rs.load(tmp_path))


@pytest.mark.parametrize("target", TARGETS)
def test_mutated_input_is_read_or_refused(target, tmp_path):
    outcomes = Counter(run_case(target, seed, tmp_path) for seed in range(150))
    assert min(outcomes["read"], outcomes["refused"]) > 5
