"""How contenders are timed, and a busy machine noticed."""

import itertools
from types import SimpleNamespace

import pytest

from fastgd._ladder.profiling import timing


class TestRace:
    """On a clock that moves only as the fakes say."""

    @pytest.fixture
    def run(self, monkeypatch):
        def run(slowdowns=(1,), cpu_share=1.0, each=0.01):
            log, clock = [], SimpleNamespace(wall=0.0, cpu=0.0, sleep=lambda _: None)
            clock.perf_counter, clock.process_time = lambda: clock.wall, lambda: clock.cpu

            def spend(name, seconds):
                log.append(name)
                clock.wall, clock.cpu = clock.wall + seconds, clock.cpu + cpu_share * seconds
                return 1

            def contender(name):
                factors = itertools.cycle(slowdowns)

                def lap(iterations):
                    stepping = next(factors) * each * iterations + 1e-5
                    spend(name, 0.02 + stepping)
                    return timing.RunTimes(0.02 + stepping, 0.02, stepping / iterations)

                return SimpleNamespace(time_run=lap)

            monkeypatch.setattr(timing, "time", clock)
            monkeypatch.setattr(timing, "time", clock)
            monkeypatch.setattr(timing, "multiplier", lambda _: lambda steps: spend("", 0.01))
            timed = timing.time_rounds(
                [contender("a"), contender("b")], 5, 1, 0.0, lambda times: spend("-", 0.004 * times)
            )
            return timed, "".join(log)

        return run

    def test_the_floor_and_the_entrants_take_turns(self, run):
        timed, order = run()
        assert order.endswith("-a-b" * 3)
        assert (timed.floor_seconds, timed.spreads, timed.busy) == (pytest.approx(0.004), [0, 0], False)

    def test_uneven_rounds_are_a_busy_machine(self, run):
        timed, _ = run(slowdowns=(2, 1, 3))
        assert timed.runs[0].seconds_per_iter == pytest.approx(0.01, rel=1e-3)
        assert (timed.spreads[0], timed.busy) == (pytest.approx(0.5, rel=1e-3), True)

    def test_so_is_a_steady_load(self, run):
        assert run(cpu_share=0.5)[0].busy

    def test_quick_iterations_are_timed_in_a_longer_run(self, run):
        assert run(each=1e-7)[0].runs[0].seconds_per_iter == pytest.approx(1e-7, rel=0.01)
