from collections import Counter

import pytest

from tests.faults.fuzzing import TARGETS, run_case


@pytest.mark.parametrize("target", TARGETS)
def test_mutated_input_is_read_or_refused(target, tmp_path):
    outcomes = Counter(run_case(target, seed, tmp_path) for seed in range(150))
    assert min(outcomes["read"], outcomes["refused"]) > 5
