"""A profile's budget and growth exponents."""

from types import SimpleNamespace

import pytest

from fastgd._ladder.profiling import sweeps, timing


def test_profile_shares_its_budget_among_the_sweeps(monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def slow(entries, setting, loss):
        seconds = [1e-9 * setting.work(name == "naive") for name, _ in entries]
        clock.now += sum(0.05 + 4 * run for run in seconds)
        return timing.Timings(
            [timing.RunTimes(run, None, run / 3) for run in seconds], [0.0] * len(seconds), None, 1.0, False
        )

    monkeypatch.setattr(sweeps, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(sweeps, "_time", slow)
    report = sweeps.profile(sweeps.SWEEPS, [("naive", None), ("blocked", None)], "squared", 12.0, lambda _: None)
    assert 4 < clock.now <= 12
    assert all(len(sweeps.curve(report["points"], sweep, "blocked")) >= 1 for sweep in sweeps.SWEEPS)
    assert any(point["seconds_per_iter"] is None for point in report["points"])
    assert report["expected_exponents"] == dict(naive=dict(samples=1, features=2), blocked=dict(samples=1, features=1))


def test_growth_exponents_come_from_the_largest_sizes_measured():
    times = {1: 50.0, 10: 3e2, 100: 3e4, 1000: 3e6, 10_000: None}
    points = [dict(sweep="features", variant="naive", features=n, seconds_per_iter=time) for n, time in times.items()]
    assert sweeps.growth_exponent(points, "features", "naive") == pytest.approx(2)
    assert sweeps.growth_exponent(points[:2], "features", "naive") is None
