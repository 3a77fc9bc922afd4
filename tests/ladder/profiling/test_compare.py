import itertools
import json
import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from reference import Model

import fastgd
from fastgd._cli import main
from fastgd._ladder.profiling import compare as comparison
from fastgd._ladder.profiling import contenders, machine, sweeps, timing
from fastgd._ladder.profiling.compare import BUSY, COLUMNS


def test_the_rows_make_a_frame_and_a_table():
    model = Model.random(3000, 4, extras=True)
    outcome = model.solve(fastgd.compare, init="random", max_iter=5)
    table = pd.DataFrame(outcome.rows).set_index("variant")
    assert tuple(table.index) == fastgd.VARIANTS
    assert list(table["passes_per_iter"]) == [6, 6, 2, 1, 1, 0]
    assert table["max_deviation"].max() < 1e-12
    assert (table[["seconds_per_iter", "setup_seconds"]] > 0).all(axis=None)
    assert table["floor_share"].iloc[:-1].between(0, 1, inclusive="right").all()
    assert table["spread"].between(0, 1).all()
    np.testing.assert_allclose(table["speedup"], table["seconds"].iloc[0] / table["seconds"])
    assert outcome._repr_html_().count("<tr>") == 7


def test_the_table_and_the_manual_share_a_legend():
    text = str(fastgd.Comparison([], "", None))
    manual = (Path(__file__).parents[3] / "docs" / "ladder.md").read_text(encoding="utf-8")
    for key, column in COLUMNS.items():
        assert f"{column.title}: {column.meaning}" in text
        assert f"| {column.title} | `{key}` | {column.meaning}" in manual


def test_a_floor_that_was_held_up_gives_no_impossible_share(monkeypatch):
    def held_up(*arguments):
        return replace(timing.time_rounds(*arguments), floor_seconds=10.0, busy=False)

    monkeypatch.setattr(comparison, "time_rounds", held_up)
    outcome = Model.random(100, 2).solve(fastgd.compare, variants=["vectorized", "blocked"])
    assert all(0 < row["floor_share"] <= 1 for row in outcome.rows)
    assert outcome.busy
    assert BUSY in str(outcome)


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


def test_only_the_variants_that_apply():
    model = Model.random(100, 2)
    assert [row["variant"] for row in model.solve(fastgd.compare, scipy.sparse.csr_array(model.X)).rows] == ["blocked"]
    for options, message in [
        (dict(variants=["gram"], batch_size=3), "cannot take"),
        (dict(variants=[]), "empty"),
        (dict(variant="gram"), "variants="),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            model.solve(fastgd.compare, **options)


def test_a_variant_that_disagrees_gets_no_speed(monkeypatch):
    def faulty(X, y, variant, **options):
        return fastgd.gradient_descent(X, y + (variant == "gram"), variant=variant, **options)

    monkeypatch.setattr(contenders, "gradient_descent", faulty)
    with pytest.warns(UserWarning, match="gram ends"):
        outcome = Model.random(100, 2).solve(fastgd.compare, variants=["blocked", "gram"])
    assert math.isnan(outcome.rows[1]["speedup"])
    assert "disagrees" in str(outcome)


def test_growth_exponents_come_from_the_largest_sizes_measured():
    times = {1: 50.0, 10: 3e2, 100: 3e4, 1000: 3e6, 10_000: None}
    points = [dict(sweep="features", variant="naive", features=n, seconds_per_iter=time) for n, time in times.items()]
    assert sweeps.growth_exponent(points, "features", "naive") == pytest.approx(2)
    assert sweeps.growth_exponent(points[:2], "features", "naive") is None


def test_simd_width_is_read_from_arithmetic_alone():
    listings = [
        "vfmadd231pd (%rax), %zmm1, %zmm2",
        "vaddpd %ymm0, %ymm1, %ymm2",
        "fmla v0.2d, v1.2d, v2.2d",
        "vmovupd %zmm0, (%rax)\nvaddsd %xmm0, %xmm1",
    ]
    assert list(map(machine.simd_bits, listings)) == [512, 256, 128, 0]


class TestCommandLine:
    def test_the_demo(self, capsys):
        assert main([]) == 0
        lines = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines() if line.strip()}
        X, y = fastgd.datasets.load_rand_health()
        shown = [float(lines[name][0]) for name in ["intercept", *fastgd.datasets.RAND_HEALTH_FEATURES]]
        assert Model(X, y, "poisson").gap(np.array(shown)) < 1e-5
        assert all(float(lines[variant][-1]) < 1e-9 for variant in fastgd.VARIANTS)

    def test_compare(self, capsys):
        main(
            [
                "compare",
                "--shape=2e3x3",
                "--loss=logistic",
                "--order=F",
                "--dtype=float32",
                "--variants=vectorized,blocked",
                "--threads=1",
                "--json",
            ]
        )
        report = json.loads(capsys.readouterr().out)
        assert report["problem"] == dict(
            shape=[2000, 3], loss="logistic", dtype="float32", order="F", threads=1, iterations=10
        )
        assert [(row["variant"], row["agrees"]) for row in report["rows"]] == [("vectorized", True), ("blocked", True)]

    @pytest.mark.parametrize(("budget", "measured"), [("1000", True), ("1e-9", False)])
    def test_profile_keeps_to_its_budget(self, capsys, tmp_path, budget, measured):
        main(
            [
                "profile",
                "--sweeps=features,threads",
                "--variants=blocked",
                "--budget",
                budget,
                "--output",
                str(tmp_path),
            ]
        )
        report = json.loads((tmp_path / "profile.json").read_text())
        assert {point["seconds_per_iter"] is not None for point in report["points"]} == {measured}
        assert ("n^" in capsys.readouterr().out) == measured
        assert (tmp_path / "profile.png").read_bytes().startswith(b"\x89PNG")

    def test_info_finds_every_hot_loop_vectorised(self, capsys):
        main(["info", "--json"])
        report = json.loads(capsys.readouterr().out)
        assert report["versions"]["fastgd"] == fastgd.__version__
        assert min(report["simd_bits"].values()) >= 128

    @pytest.mark.parametrize(
        "arguments",
        [
            "--nope",
            "nope",
            "compare --shape 5",
            "compare --shape 0x3",
            "compare --threads 1.5",
            "compare --variants fast",
            "compare --loss poisson --variants gram",
            "profile --budget nan",
        ],
    )
    def test_a_bad_flag_gets_one_line_and_status_2(self, capsys, arguments):
        with pytest.raises(SystemExit, match="2"):
            main(arguments.split())
        assert len(capsys.readouterr().err.splitlines()) == 1
