"""Separable data is reported, with the columns that separate it, and reaches its least cost."""

import contextlib
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from optima import dummies, either_route, least_cost
from penalised import Penalised
from reference import MORE_LOSSES, Model, draw_targets
from scipy.optimize import linprog
from sklearn.datasets import load_iris

import fastgd
from fastgd import fit
from fastgd._solver.proof import recession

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


def panel(levels, rows_each=6):
    level = np.arange(levels * rows_each) // rows_each
    return pd.DataFrame({"x": np.random.default_rng(0).normal(size=len(level)), "shop": pd.Categorical(level)}), level


@pytest.mark.parametrize("levels", [2, 40, 20_000])
@pytest.mark.parametrize("eventless", [0, 1])
@pytest.mark.parametrize(("loss", "fit_intercept"), [("poisson", True), ("logistic", True), ("logistic", False)])
def test_the_one_level_without_events_is_named_at_any_size(levels, eventless, loss, fit_intercept):
    frame, level = panel(levels)
    with pytest.warns(fastgd.ConvergenceWarning, match=rf"by column 'shop\[{eventless}\]', so"):
        run = fit(frame, np.arange(len(level)) % 2 * (level != eventless), loss=loss, fit_intercept=fit_intercept)
    assert run.status == "separated"


@pytest.mark.slow
@pytest.mark.parametrize("lacking", [None, 0, 7])
def test_softmax_with_thousands_of_levels(lacking):
    frame, level = panel(1800)
    y = np.arange(len(level)) % np.where(level == lacking, 2, 3)
    frame["x"] += y
    frame.loc[y == 2, "x"] += 80 * (np.arange(3600 - 2 * (lacking is not None)) == 99)  # vanished, but not separable
    with pytest.warns(match=rf"column 'shop\[{lacking}\]', so") if lacking is not None else contextlib.nullcontext():
        assert fit(frame, y, loss="softmax").status == ("optimal" if lacking is None else "separated")


@pytest.mark.parametrize(
    "penalty", [{}, dict(l2=1.0, penalty_weights={"shop": 0}), dict(offset=np.cos(np.arange(7000)))]
)
def test_an_identifier_separates(penalty):
    frame, _ = panel(7000, rows_each=1)
    with pytest.warns(fastgd.ConvergenceWarning, match="shop"):
        assert fit(frame, frame.x + np.sin(np.arange(7000)) > 0, loss="logistic", **penalty).status == "separated"


@pytest.mark.parametrize(("l2", "fit_intercept"), [(0, True), (0, False), (1, True)])
def test_a_cost_that_tends_to_0_is_separated(l2, fit_intercept):
    """There are enough unpenalised columns to pass through every positive count."""
    rng = np.random.default_rng(1)
    X = np.exp(rng.normal(size=(30, 28))) * 10 ** rng.uniform(-2, 4, 28)
    y = np.r_[np.zeros(18), 1000 * rng.integers(1, 5, 12)]
    X[:, 0] = X[:, 1] * (y == 0) + X[:, 2]
    with pytest.warns(fastgd.ConvergenceWarning, match="separable"):
        run = fit(
            X, y, loss="poisson", l2=l2, penalty_weights=np.arange(28) > 24, fit_intercept=fit_intercept, offset=30
        )
    assert (run.status, run.n_iter < 60, run.cost < 1e-12) == ("separated", True, True)


def is_separable(X, y, loss, lower):
    """By one linear programme on all the rows."""
    A = np.c_[np.ones(len(y)), X]
    if loss == "softmax":
        gains = np.vstack([np.einsum("ik,ij->ikj", np.eye(3)[y] - other, A).reshape(len(y), -1) for other in np.eye(3)])
    else:
        gains = A * (2 * y[:, None] - 1) if loss == "logistic" else np.vstack([-A, A[y > 0]])
    box = [(-1, 1), *[(-1 if lower is None else 0, 1)] * X.shape[1]] * (gains.shape[1] // A.shape[1])
    return -linprog(-gains.sum(axis=0), -gains, np.zeros(len(gains)), bounds=box).fun > 1e-7


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fastgd.ConvergenceWarning")
@pytest.mark.parametrize("few_parameters", [0, 300], ids=["projection", "null space"])
@settings(max_examples=120)
@given(st.integers(0, 10**6), st.sampled_from(["logistic", "poisson", "softmax"]), st.sampled_from([None, None, 0]))
def test_the_status_is_that_of_a_linear_programme(few_parameters, seed, loss, lower):
    rng, lower = np.random.default_rng(seed), None if loss == "softmax" else lower
    m = rng.choice([15, 40, 120])
    X = np.c_[rng.standard_t(1.5, (m, 2)), dummies(rng.integers(5, size=m)), dummies(rng.geometric(0.6, m))[:, 2:]]
    y = np.r_[0, 1, draw_targets(rng, np.minimum(3 * X[:, 0], 6) - 1, loss)[2:]].astype(int)
    with mock.patch.object(recession, "_FEW_PARAMETERS", few_parameters):
        run = fit(X, y, loss=loss, bounds=(lower, None))
    assert run.status == ("separated" if is_separable(X, y, loss, lower) else "optimal")


def test_a_search_that_cannot_decide_proves_nothing(monkeypatch):
    monkeypatch.setattr(recession, "_MAX_STEPS", 1)
    frame, level = panel(6000)
    with pytest.warns(fastgd.ConvergenceWarning, match="stalled"):
        assert fit(frame, np.arange(len(level)) % 2 * (level > 0), loss="poisson").status == "stalled"
