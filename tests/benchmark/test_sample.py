"""How many rows fit in the time, on a made-up clock."""

from types import SimpleNamespace

import pytest

from reshape_store.benchmark import sample


def afford(monkeypatch, limit, cost, share=lambda count: 0):
    """The rows that fit in a second, and the counts tried. `cost` is told how often its count was tried."""
    tried, spent = [], []

    def attempt(count):
        spent.append(cost(count, tried.count(count)))
        tried.append(count)
        return share(count)

    monkeypatch.setattr(sample, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    return sample.max_affordable_rows(limit, 1.0, attempt), tried


@pytest.mark.parametrize("opening", [0, 0.05, 0.3, 3])
@pytest.mark.parametrize("stall", [0.7, 6])
@pytest.mark.parametrize("at", [8, 50])
def test_one_stall_does_not_cut_the_sample_short(monkeypatch, at, stall, opening):
    def cost(count, tries):
        return opening + 1e-4 * count + stall * (count == at and tries == 0)

    rows, _ = afford(monkeypatch, 50, cost)
    assert rows == 50


@pytest.mark.parametrize("at", [0, 1])
def test_a_stall_at_the_start_does_not_stretch_the_time(monkeypatch, at):
    def cost(count, tries):
        return 0.01 * count + 6 * (count == 1 and tries == at)

    rows, _ = afford(monkeypatch, 10_000, cost)
    assert 60 < rows < 130


def test_rows_that_are_too_large_anyway_are_not_read_again(monkeypatch):
    rows, tried = afford(monkeypatch, 10_000, lambda count, _: 0.1 * count, lambda count: 4 * (count > 1))
    assert (rows, tried) == (2, [1, 1, 8])


def test_rows_of_even_cost_are_not_read_again(monkeypatch):
    rows, tried = afford(monkeypatch, 10_000, lambda count, _: 0.01 * count)
    assert 60 < rows < 130 and tried == [1, 1, 8, 64]


def test_rows_that_stay_slow_end_the_search(monkeypatch):
    rows, tried = afford(monkeypatch, 10_000, lambda count, _: 1e-4 * count if count < 64 else 4)
    assert (rows, tried) == (16, [1, 1, 8, 64, 64])
