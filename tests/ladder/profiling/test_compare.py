"""`compare`, and the `Comparison` that it returns."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from reference import Model

import fastgd
from fastgd._ladder.profiling import compare as comparison
from fastgd._ladder.profiling import contenders, timing
from fastgd._ladder.profiling.compare import BUSY, COLUMNS


@pytest.mark.slow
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


@pytest.mark.parametrize("init", ["zeros", "random"])
def test_a_rung_is_charged_as_many_evaluations_as_a_loop(init):
    model = Model.random(300, 2)
    times = contenders.Rung("blocked", model.X, model.y, dict(learning_rate=0.1, init=init)).time_run(10)
    assert times.seconds == pytest.approx(times.setup_seconds + 10 * times.seconds_per_iter)


def test_the_table_and_the_manual_share_a_legend():
    text = str(fastgd.Comparison([], "", None))
    manual = (Path(__file__).parents[3] / "docs" / "ladder.md").read_text(encoding="utf-8")
    for key, column in COLUMNS.items():
        assert f"{column.title}: {column.meaning}" in text
        assert f"| {column.title} | `{key}` | {column.meaning}" in manual


@pytest.mark.slow
def test_a_floor_that_was_held_up_gives_no_impossible_share(monkeypatch):
    def held_up(*arguments):
        return replace(timing.time_rounds(*arguments), floor_seconds=10.0, busy=False)

    monkeypatch.setattr(comparison, "time_rounds", held_up)
    outcome = Model.random(100, 2).solve(fastgd.compare, variants=["vectorized", "blocked"])
    assert all(0 < row["floor_share"] <= 1 for row in outcome.rows)
    assert outcome.busy
    assert BUSY in str(outcome)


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


@pytest.mark.slow
def test_a_variant_that_disagrees_gets_no_speed(monkeypatch):
    def faulty(X, y, variant, **options):
        return fastgd.gradient_descent(X, y + (variant == "gram"), variant=variant, **options)

    monkeypatch.setattr(contenders, "gradient_descent", faulty)
    with pytest.warns(UserWarning, match="gram ends"):
        outcome = Model.random(100, 2).solve(fastgd.compare, variants=["blocked", "gram"])
    assert math.isnan(outcome.rows[1]["speedup"])
    assert "disagrees" in str(outcome)
