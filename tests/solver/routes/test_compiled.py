"""The compiled route, which solves a small problem in one call, against the general routes."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optima import compiled, generally
from penalised import Penalised
from reference import SCALAR_LOSSES, Model

import fastgd
from fastgd import fit


def general(model, X=None, **options):
    return model.solve(generally, X, **options)


def assert_agree(model, X=None, **options):
    quick, slow = compiled(model, X, **options), general(model, X, **options)
    assert (quick.status, slow.status) == ("optimal", "optimal")
    assert_allclose(model.scores(quick.theta), model.scores(slow.theta), atol=1e-8)
    assert_allclose([quick.cost, quick.cost_history[-1], slow.cost], model.cost(quick.theta), rtol=1e-9)
    assert len(quick.cost_history) == quick.n_iter + 1
    return quick


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
@pytest.mark.parametrize(("extras", "fit_intercept"), list(itertools.product([False, True], repeat=2)))
def test_every_remainder_of_rows_and_columns(loss, extras, fit_intercept):
    for m, n in [(3, 1), (7, 2), (8, 3), (9, 4), (31, 7), (64, 8), (65, 9), (255, 15), (257, 16), (520, 33)]:
        model = Model.random(m, n, loss, extras=extras, fit_intercept=fit_intercept, l2=0.5 * (m < 100))
        model.y[:2] = 0, 1
        assert abs(model.gradient(assert_agree(model).theta)).max() < 1e-11


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_layout_changes_no_bit(loss, order, dtype):
    model = Model.random(75, 5, loss, extras=True)
    model.X = model.X.astype("f4").astype("f8")
    assert_array_equal(compiled(model, np.asarray(model.X, dtype, order)).theta, compiled(model).theta)


@pytest.mark.numerics
@pytest.mark.parametrize("loss", SCALAR_LOSSES)
def test_unscaled_columns_with_large_means(loss):
    model = Model.random(120, 4, loss, extras=True, l2=0.0)
    model.X = (model.X + np.array([0, 2e3, -1e6, 5])) * [1e-9, 1, 1e3, 1e12]
    assert abs(model.gap(assert_agree(model).theta)) < 1e-12


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_penalty_weights_and_standardising(loss, standardize, fit_intercept):
    options = dict(penalty_weights=[0, 1, 20], standardize=standardize, fit_intercept=fit_intercept)
    model = Penalised.random(90, 3, loss, extras=True, **options)
    model.X = (model.X + 1) * [1, 0.01, 8]
    assert model.violation(assert_agree(model).theta) < 1e-11


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
def test_a_start_is_taken_in_the_callers_units_and_is_not_written_to(loss):
    model = Model.random(100, 3, loss, extras=True)
    model.X += 4
    best = compiled(model).theta
    start = best + np.array([0.4, -0.1, 0.2, -0.2])
    before = start.copy()
    assert assert_agree(model, init=start).cost_history[0] == pytest.approx(model.cost(before), rel=1e-12)
    assert_array_equal(start, before)
    assert compiled(model, init=best).n_iter <= 1


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
def test_rows_without_weight_may_hold_anything_finite(loss):
    model = Penalised.random(70, 3, loss, extras=True)
    expected = compiled(model.rows(slice(9, None))).theta
    model.sample_weight[:9], model.X[:9], model.offset[:9] = 0, 1e300, -np.inf
    assert_allclose(compiled(model).theta, expected, rtol=1e-10)


@pytest.mark.parametrize("weight", [0.0, 1.0])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named(value, weight):
    model = Model.random(30, 3, sample_weight=np.ones(30))
    model.X[17, 2], model.sample_weight[17] = value, weight
    with pytest.raises(ValueError, match=r"row 17.*column 2"):
        model.solve(fit)


@pytest.mark.numerics
@pytest.mark.parametrize("loss", SCALAR_LOSSES)
@pytest.mark.parametrize("init", [None, np.full(10, 0.1)])
def test_constant_duplicate_and_dummy_columns(loss, init):
    model = Model.random(150, 2, loss, extras=True, l2=0.0)
    model.X = np.c_[model.X, model.X[:, 1], np.full(150, 0.1), np.zeros(150), np.eye(4)[np.arange(150) % 4]]
    run = assert_agree(model, init=init)
    assert_array_equal(run.coef[3:5], 0)
    assert run.coef[1] == pytest.approx(run.coef[2], abs=1e-7)
    assert abs(run.theta).max() < 5


@pytest.mark.numerics
def test_separation_names_the_column():
    x = np.linspace(-1, 1, 40)
    model = Model(pd.DataFrame({"batch": np.ones(40), "dose": x}), x > 0.3, "logistic")
    for solve in (compiled, general):
        with pytest.warns(fastgd.ConvergenceWarning, match="separable.*column 'dose',"):
            run = solve(model)
        assert run.status == "separated"
        assert_array_equal(run.predict(model.X) > 0.5, model.y)


@pytest.mark.numerics
def test_what_it_cannot_prove_goes_on_to_a_general_route():
    model = Model.random(100, 2)
    model.X[:, 1] = model.X[:, 0] + 1e-8 * model.X[:, 1]
    run = model.solve(fit)
    assert run.status == "optimal"
    tame = Model(np.c_[model.X[:, 0], 1e8 * (model.X[:, 1] - model.X[:, 0])], model.y)
    assert model.cost(run.theta.astype(np.longdouble)) == pytest.approx(compiled(tame).cost, rel=1e-10)


@pytest.mark.parametrize("max_iter", [0, 1, 2])
def test_the_iteration_limit_holds(max_iter):
    with pytest.warns(fastgd.ConvergenceWarning, match="max_iter"):
        run = Model.random(100, 3, "logistic").solve(fit, max_iter=max_iter)
    assert (run.status, run.n_iter) == ("max_iter", max_iter)
