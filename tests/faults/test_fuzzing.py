from collections import Counter

import pytest

from tests.faults.fuzzing import TARGETS, run_case


@pytest.mark.parametrize(
    ("target", "seed"),
    [
        ("hdf5", 68),
        ("hdf5", 5215),
        ("hdf5", 9490),
        ("hdf5", 24220),
        ("hdf5", 29889),
        ("jld2", 24143),
        ("metadata", 20384),
        ("metadata", 200648),
        ("pickles", 31447),
    ],
)
def test_cases_that_once_ended_in_a_traceback(target, seed, tmp_path):
    assert run_case(target, seed, tmp_path) in ("read", "refused")


@pytest.mark.parametrize("target", TARGETS)
def test_mutated_input_is_read_or_refused(target, tmp_path):
    outcomes = Counter(run_case(target, seed, tmp_path) for seed in range(150))
    assert min(outcomes["read"], outcomes["refused"]) > 5
