"""Separable data is reported, with the columns that separate it, and reaches its least cost."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optima import dummies, either_route, least_cost
from penalised import Penalised
from reference import MORE_LOSSES, Model, draw_targets
from sklearn.datasets import load_iris

import fastgd
from fastgd import fit

pytestmark = pytest.mark.numerics


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
@pytest.mark.parametrize("m", [30, 200_000])
def test_complete_separation_is_reported(loss, m):
    x = np.linspace(-1, 1, m)
    y = np.digitize(x, [0.01] if loss == "logistic" else [-0.3, 0.3])
    with pytest.warns(fastgd.ConvergenceWarning, match="separable.*l2"):
        run = fit(x, y, loss=loss)
    assert (run.status, run.converged) == ("separated", False)
    assert_array_equal(run.predict(x).round() if loss == "logistic" else run.predict(x).argmax(axis=1), y)
    assert fit(x, y, loss=loss, l2=1.0).status == "optimal"


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("m", [300, 200_000])
def test_partial_separation_reaches_the_least_cost_and_is_reported(loss, m):
    model = Model.random(m, 2, loss)
    group = np.arange(m) % 50 == 0
    with pytest.warns(fastgd.ConvergenceWarning, match="separable"):
        run = fit(np.c_[model.X, group], np.where(group, 0, model.y), loss=loss)
    rest = fit(model.X[~group], model.y[~group], loss=loss)
    assert -100 < run.coef[2] < -10
    assert run.cost == pytest.approx(rest.cost * (~group).mean(), rel=1e-9)


def test_one_separable_class_among_three():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(fastgd.ConvergenceWarning, match="separable"):
        run = fit(X, y, loss="softmax")
    assert run.cost == pytest.approx(fit(X[y > 0], y[y > 0] - 1, loss="logistic").cost * 2 / 3, rel=1e-9)


@pytest.mark.parametrize(("loss", "value"), [("logistic", 0), ("logistic", 1), ("poisson", 0)])
def test_a_target_at_its_limit_has_no_optimum_even_with_a_penalty(loss, value):
    with pytest.warns(fastgd.ConvergenceWarning, match="separable"):
        assert np.isfinite(fit([1, 2, 3], [value] * 3, loss=loss, l2=1.0).theta).all()


@pytest.mark.parametrize("loss", ["logistic", "poisson", "softmax"])
@pytest.mark.parametrize("trouble", ["none", "light rows", "heavy rows", "uneven weights", "far start", "wrong start"])
def test_partial_separation_is_reported_and_its_column_named(loss, trouble):
    model, rng = Penalised.random(200, 2, loss), np.random.default_rng(1)
    cured = np.arange(200) >= 188
    model.y[cured] = 0
    model.sample_weight = {
        "light rows": np.where(cured, 1e-9, 1.0),
        "heavy rows": np.where(cured, 1e6, 1.0),
        "uneven weights": rng.lognormal(0, 2, 200),
    }.get(trouble, np.ones(200))
    towards = np.array([[0, 0, 0, 1]] + [[0] * 4] * 2) if loss == "softmax" else np.array([0, 0, 0, -1])
    init = {"far start": 900.0 * towards, "wrong start": -30.0 * towards}.get(trouble)
    frame = pd.DataFrame(np.c_[model.X, cured], columns=["age", "mass", "cured"])
    with pytest.warns(fastgd.ConvergenceWarning, match="separable.*by column 'cured',"):
        run = model.solve(fit, frame, init=init)
    share = model.weights[~cured].sum() / model.weights.sum()
    assert run.status == "separated"
    assert run.cost == pytest.approx(share * least_cost(model.rows(~cured)), rel=1e-9)


def test_columns_that_separate_only_together_are_both_named_by_number():
    model = Model.random(200, 3, "poisson")
    model.X[:, 2], model.y[:8] = model.X[:, 0] + (np.arange(200) < 8), 0
    with pytest.warns(fastgd.ConvergenceWarning, match="by columns (0, 2|2, 0),"):
        assert model.solve(fit).status == "separated"


@either_route
def test_logistic_with_rare_levels_that_never_see_an_event(solve):
    rng = np.random.default_rng(0)
    level = np.minimum(rng.geometric(0.3, 700), 14) - 1
    price = rng.normal(100, 15, 700).round()
    y = draw_targets(rng, (100 - price) / 15 - 2, "logistic") * (level < 9)
    with pytest.warns(fastgd.ConvergenceWarning, match="separable"):
        run = solve(np.c_[price, dummies(level), dummies(level // 2)], y, loss="logistic")
    mixed = np.isin(level, level[y == 1])
    codes = np.unique(level[mixed], return_inverse=True)[1]
    rest = Penalised(np.c_[(price[mixed] - 100) / 15, dummies(codes)[:, 1:]], y[mixed], "logistic")
    assert run.status == "separated"
    assert run.cost == pytest.approx(least_cost(rest) * mixed.mean(), rel=1e-9)


@pytest.mark.parametrize("loss", MORE_LOSSES[1:3], ids=str)
def test_a_group_of_zeros_is_separable(loss):
    model, group = Model.random(300, 2, loss), np.arange(300) % 50 == 0
    with pytest.warns(fastgd.ConvergenceWarning, match="separable.*column 2"):
        run = fit(np.c_[model.X, group], np.where(group, 0, model.y), loss=loss)
    assert_allclose(run.theta[:3], fit(model.X[~group], model.y[~group], loss=loss).theta, atol=1e-4)
