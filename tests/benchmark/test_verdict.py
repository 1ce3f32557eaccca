"""The arithmetic of the verdict, on figures whose answer is plain."""

import pytest

from reshape_store.benchmark.trials import Estimate, Run, Trial
from reshape_store.benchmark.verdict import Case, decide
from reshape_store.kernels.ranges import Ranges


def times(cold, warm=0.1, spread=0.02):
    return Estimate([cold * (1 - spread), cold, cold * (1 + spread)], [warm] * 3)


def verdict(today, staged, stored, both, basis="elapsed", convert=20, **more):
    costs = {"convert": convert, "stage": 6, "stage store": 3}
    return decide(Case("h5py", basis, today, staged, stored, both, costs, **more))


@pytest.mark.parametrize(
    ("figures", "action"),
    [
        ((10, 9, 0.5, 0.4), "convert"),
        ((10, 9, 2, 0.4), "both"),
        ((10, 1, 10, 1), "stage"),
        ((10, 9.5, 9.9, 9.4), "neither"),
        ((0.04, 0.001, 0.001, 0.001), "neither"),
    ],
)
def test_the_action_is_what_pays(figures, action):
    assert verdict(*map(times, figures))["action"] == action


def test_each_step_has_its_cost_its_saving_and_its_reads():
    found = verdict(times(10), times(9.5), times(2), times(1))
    assert found["convert"] == {"cost_s": 20, "saves_s": 8, "pays_after_reads": 3}
    assert found["stage"] == {"cost_s": 6, "saves_s": 0.5, "pays_after_reads": None}
    assert found["both"] == {"cost_s": 23, "saves_s": 9, "pays_after_reads": 3}
    assert "Staging the file as it is costs 6 s on each node, and saves no time" in found["summary"][3]


def test_a_saving_within_the_spread_is_none():
    assert verdict(times(10, spread=0.5), None, times(7), None)["action"] == "neither"


def test_on_the_basis_of_waiting_the_readers_own_time_does_not_count():
    figures = times(60, warm=59.5), None, times(1, warm=0.5), None
    assert verdict(*figures)["action"] == "convert"
    assert verdict(*figures, basis="waiting")["action"] == "neither"


def test_where_no_store_can_be_kept_it_is_made_on_scratch():
    found = verdict(times(10), times(9), None, times(0.2))
    assert (found["action"], found["convert"]) == ("both", None)


def test_staging_is_not_advised_where_it_cannot_help():
    found = verdict(times(10), times(1), times(10), times(1), no_staging="One filesystem.")
    assert (found["action"], found["stage"], found["both"]) == ("neither", None, None)
    assert "One filesystem." in found["summary"]


def test_extrapolation_scales_neither_the_opening_nor_the_waiting_past_the_files_size():
    trial = Trial(None, None, None, 101, Ranges.span(0, 1000))
    # Opening takes 1 s warm and 2 s cold; a further row 10 ms warm and 30 ms cold.
    for cache, first, whole in (("warm", 1, 2), ("cold", 2, 5)):
        trial.times[cache].first.append(Run(first, first / 10))
        trial.times[cache].whole.append(Run(whole, whole / 10))
    assert trial.estimate(1010, 10**9) == ([pytest.approx(2 + 1009 * 0.03)], [pytest.approx(1 + 1009 * 0.01)])
    assert trial.estimate(1010, 1000).waiting == [pytest.approx(3)]
    assert trial.estimate(1010, 1000, "cpu").waiting == [pytest.approx(0.3)]
