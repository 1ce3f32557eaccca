"""How many rows fit in the time, on a made-up clock."""

from types import SimpleNamespace

import pytest

from reshape_store.latency import sample


def afford(monkeypatch, limit, cost):
    """The rows that fit in a second, and the counts that were tried."""
    tried, spent = [], []

    def attempt(count):
        spent.append(cost(count, count not in tried))
        tried.append(count)
        return 0

    monkeypatch.setattr(sample, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    return sample.most_affordable(limit, 1.0, attempt), tried


@pytest.mark.parametrize("stall", [0.7, 6])
@pytest.mark.parametrize("at", [8, 50])
def test_one_stall_does_not_cut_the_sample_short(monkeypatch, at, stall):
    rows, _ = afford(monkeypatch, 50, lambda count, new: 1e-4 * count + stall * (new and count == at))
    assert rows == 50


def test_rows_of_even_cost_are_not_read_again(monkeypatch):
    rows, tried = afford(monkeypatch, 10_000, lambda count, new: 0.01 * count)
    assert 60 < rows < 130 and tried == [1, 1, 8, 64]


def test_rows_that_stay_slow_end_the_search(monkeypatch):
    rows, tried = afford(monkeypatch, 10_000, lambda count, new: 1e-4 * count if count < 64 else 4)
    assert (rows, tried) == (16, [1, 1, 8, 64, 64])
