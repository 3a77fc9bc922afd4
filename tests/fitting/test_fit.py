"""`fit` on problems of every shape, against the reference."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optima import assert_optimal
from reference import LOSSES, SCALAR_LOSSES, Model

import fastgd
from fastgd import fit, normal_equation


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("extras", "fit_intercept"), list(itertools.product([False, True], repeat=2)))
def test_small_problems_are_solved_to_rounding(loss, extras, fit_intercept):
    model = Model.random(150, 4, loss, extras=extras, fit_intercept=fit_intercept)
    assert abs(model.gradient(assert_optimal(model).theta)).max() < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("order", "CF")
def test_tall_problems_take_few_passes_and_repeat_bit_for_bit(loss, order):
    model = Model.random(200_000, 14, loss, extras=True)
    model.X = np.asarray((model.X.cumsum(axis=1) + 5) * np.logspace(-3, 3, 14), order=order)
    run = assert_optimal(model)
    assert run.n_passes <= 12
    assert_array_equal(run.theta, model.solve(fit, n_threads=1).theta)


@pytest.mark.slow
@pytest.mark.parametrize("loss", SCALAR_LOSSES)
@pytest.mark.parametrize("shape", [(30, 200), (9000, 150)], ids=str)
def test_wide_problems(shape, loss):
    assert_optimal(Model.random(*shape, loss, l2=0.5))


@pytest.mark.parametrize("loss", LOSSES)
def test_too_wide_for_a_hessian(loss):
    model = Model.random(40, 2500, loss, l2=0.5)
    run = model.solve(fit)
    # The penalty makes the cost strongly convex, so that its gradient bounds its gap.
    assert (model.gradient(run.theta) ** 2).sum() * 40 / (2 * 0.5) < 1e-9 * run.cost


@pytest.mark.parametrize("n", [100, 3000])
def test_more_features_than_samples_without_a_penalty(n):
    model = Model.random(25, n)
    assert_allclose(model.solve(fit).predict(model.X), model.y, atol=1e-9)


@pytest.mark.parametrize("m", [50, 300_000])
@pytest.mark.parametrize("loss", SCALAR_LOSSES)
def test_noiseless_targets_are_recovered(loss, m):
    X, theta = Model.random(m, 3).X, np.array([0.5, 1, -1, 0])
    z = theta[0] + X @ theta[1:]
    y = {"squared": z, "logistic": 1 / (1 + np.exp(-z)), "poisson": np.exp(z)}[loss]
    assert_allclose(fit(X, y, loss=loss).theta, theta, atol=1e-5 if loss == "logistic" else 1e-9)


@pytest.mark.parametrize("l2", [0.0, 2.0])
def test_softmax_parameters_sum_to_zero(l2):
    run = Model.random(300, 3, "softmax", l2=l2).solve(fit, init=np.arange(12.0) / 10)
    assert (run.theta.shape, run.intercept.shape, run.coef.shape) == ((3, 4), (3,), (3, 3))
    assert_allclose(run.theta.sum(axis=0), 0, atol=1e-12)


def test_the_history_the_callback_and_the_limit_agree():
    model, seen = Model.random(400, 3, "poisson", extras=True), []
    run = model.solve(fit, callback=seen.append)
    assert [state.iteration for state in seen] == list(range(1, run.n_iter + 1))
    assert_allclose([model.cost(state.theta) for state in seen], run.cost_history[1:])
    assert model.solve(fit, callback=lambda state: state.iteration == 2).n_iter == 2
    with pytest.warns(fastgd.ConvergenceWarning, match="max_iter"):
        assert model.solve(fit, max_iter=1).status == "max_iter"


@pytest.mark.parametrize("solve", [fit, normal_equation, fastgd.gradient_descent])
def test_a_single_row(solve):
    assert solve([[2.0, 3.0]], [5.0]).predict([[2.0, 3.0]]) == pytest.approx([5.0])


@pytest.mark.slow
@pytest.mark.parametrize(("l2", "scale"), [(1.0, 1.0), (1e-9, 1.0), (1.0, 1e6)])
def test_softmax_of_middling_size_under_any_ridge(l2, scale):
    model = Model.random(3000, 70, "softmax", l2=l2)
    model.X *= scale
    assert_optimal(model)
