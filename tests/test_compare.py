import json
import math

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from reference import Model

import fastgd
from fastgd._cli import main
from fastgd._profiling import comparison, machine, sweeps


def test_the_rows_make_a_frame_and_a_table():
    model = Model.random(3000, 4, extras=True)
    outcome = model.solve(fastgd.compare, init="random", max_iter=5)
    table = pd.DataFrame(outcome.rows).set_index("variant")
    assert tuple(table.index) == fastgd.VARIANTS
    assert list(table["passes_per_iter"]) == [6, 6, 2, 1, 1, 0]
    assert table["max_deviation"].max() < 1e-12
    assert (table["seconds_per_iter"] > 0).all()
    np.testing.assert_allclose(table["speedup"], table["seconds"].iloc[0] / table["seconds"])
    assert len(str(outcome).splitlines()) == outcome._repr_html_().count("<tr>") + 1 == 8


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

    monkeypatch.setattr(comparison, "gradient_descent", faulty)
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
