"""Gamma, and the losses with a parameter: Tweedie, the negative binomial and Huber."""

import decimal
import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import MORE_LOSSES, Model, more_terms
from sklearn.base import clone

import fastgd
from fastgd import Huber, NegativeBinomial, Tweedie, fit
from fastgd._losses import family_of
from fastgd.datasets import make_problem
from fastgd.estimators import GLMRegressor

every_loss = pytest.mark.parametrize("loss", MORE_LOSSES, ids=str)
BEYOND_0_AND_1 = [loss for loss in MORE_LOSSES if loss != "probit"]
EXTREMES = (Tweedie(1 + 1e-9), Tweedie(2 - 1e-9), NegativeBinomial(1e-12), NegativeBinomial(1e6))


@pytest.mark.parametrize("loss", [*BEYOND_0_AND_1, *EXTREMES], ids=str)
def test_nothing_cancels_near_the_mean_or_far_from_it(loss):
    distances = np.outer([-1, 1], [1e-3, 0.011, 0.03, 0.5, 3, 40, 400]).ravel()
    y = np.repeat([1e-8, 0.3, 7, 1e9, 1 if loss == "gamma" else 0], len(distances))
    z = np.log(np.where(y > 0, y, 1)) + np.tile(distances, 5)
    with decimal.localcontext(prec=250):
        exact = np.array(more_terms(loss, *map(np.frompyfunc(decimal.Decimal, 1, 1), (z, y))), float)
    table = family_of(loss).tabulate(z, y)
    assert_allclose(table[:2], exact[:2], rtol=2e-10)
    assert_allclose(table[2], exact[2], rtol=1e-12, atol=1e-90)


@pytest.mark.slow
@every_loss
@pytest.mark.parametrize("variant", fastgd.VARIANTS[:-1])
def test_every_rung_takes_the_textbooks_steps(variant, loss):
    model = Model.random(203, 3, loss, extras=True)
    run = model.solve(fastgd.gradient_descent, variant=variant, learning_rate=0.1, max_iter=3, grad_tol=0)
    assert_allclose(run.theta, model.path(0.1, 3)[-1])
    assert run.cost == pytest.approx(model.cost(run.theta), rel=1e-12)


@every_loss
def test_an_automatic_rate_descends_to_the_optimum(loss):
    model = Model.random(300, 3, loss, extras=True)
    run = model.solve(fastgd.gradient_descent)
    assert np.diff(run.cost_history).max() < 1e-14
    assert model.gap(run.theta) < 1e-9


@pytest.mark.slow
@every_loss
@pytest.mark.parametrize("shape", [(150, 4), (30, 200), (100_000, 14)], ids=str)
def test_fit_is_optimal(shape, loss):
    model = Model.random(*shape, loss, extras=True)
    run = model.solve(fit)
    assert (run.status, run.loss) == ("optimal", loss)
    assert abs(model.gap(run.theta)) < 1e-10


@given(st.sampled_from([Tweedie, NegativeBinomial, Huber]), st.floats(0.01, 0.99), st.integers(0, 10**6))
def test_the_lasso_is_optimal_at_any_parameter(kind, share, seed):
    model = Model.random(80, 5, kind(1 + share if kind is Tweedie else 100 ** (2 * share - 1)), seed, True, l1=0.5)
    assert model.l1_violation(model.solve(fit).theta) < 1e-7


@every_loss
def test_sparse_and_dask_input_and_the_estimator_agree(loss):
    X, y = make_problem(400, 3, loss=loss)
    run = fit(X, y, loss=loss)
    assert run.cost < 0.95 * run.cost_history[0]
    for other in (scipy.sparse.csr_array(X), da.from_array(X, 150)):
        assert_allclose(fit(other, y, loss=loss).theta, run.theta, atol=1e-9)
    assert_allclose(clone(GLMRegressor(loss=loss)).fit(X, y).predict(X), run.predict(X))


@pytest.mark.parametrize("loss", BEYOND_0_AND_1, ids=str)
@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_noiseless_targets_are_recovered(scale, loss):
    X, theta = Model.random(200, 2).X, np.array([np.log(scale), 0.5, -1])
    z = theta[0] + X @ theta[1:]
    assert_allclose(fit(X, z if isinstance(loss, Huber) else np.exp(z), loss=loss).theta, theta, atol=1e-8)


@pytest.mark.parametrize(("power", "name"), [(1, "poisson"), (2, "gamma")])
def test_tweedie_ends_in_the_named_losses(power, name):
    model = Model.random(100, 2, name, extras=True)
    run, named = model.solve(fit, loss=Tweedie(power)), model.solve(fit)
    assert_allclose([run.cost, *run.theta], [named.cost, *named.theta], rtol=1e-11)
    assert run.loss == Tweedie(power)


@pytest.mark.parametrize(
    ("loss", "value"), [("gamma", 0), ("gamma", -1), (Tweedie(2), 0), (Tweedie(1.5), -1), (NegativeBinomial(1), -1)]
)
def test_a_target_out_of_range_is_named_by_row(loss, value):
    with pytest.raises(ValueError, match=f"y is {value} at row 2, but the .* loss needs y [>≥] 0"):
        fit([1, 2, 3, 4], [1, 2, value, 4], loss=loss)


def test_gamma_drops_a_zero_that_has_no_weight():
    X, y, weights = np.arange(5.0), np.array([1, 0, 3, 2, 5.0]), np.array([1, 0, 2, 1, 1])
    for solve in (fit, fastgd.gradient_descent):
        dropped = solve(X[y > 0], y[y > 0], loss="gamma", sample_weight=weights[y > 0])
        assert_allclose(solve(X, y, loss="gamma", sample_weight=weights).theta, dropped.theta, atol=1e-5)


@pytest.mark.parametrize("kind", [Tweedie, NegativeBinomial, Huber])
def test_a_loss_is_a_value(kind):
    assert len({kind(1), kind(np.float32(1)), pickle.loads(pickle.dumps(kind(1.0))), kind(1.5)}) == 2
    assert b"_losses" not in pickle.dumps(kind(1))
    assert family_of(kind(1)).forms is family_of(kind(1.5)).forms
    for bad in (0, -1, np.nan, np.inf, "1", True, None):
        with pytest.raises((ValueError, TypeError), match=f"{kind.__name__}'s .* must be a number"):
            kind(bad)
    with pytest.raises(TypeError, match="pass a value"):
        fit([1, 2], [1, 2], loss=kind)
