import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import LOSSES, SCALAR_LOSSES, Model, draw_targets
from sklearn.datasets import load_iris

import fastgd
from fastgd import fit, normal_equation
from fastgd._solver import cost_model
from fastgd._solver.routes import choose


def assert_optimal(model, tolerance=2e-10, **options):
    run = model.solve(fit, **options)
    assert run.status == "optimal"
    assert abs(model.gap(run.theta)) < tolerance
    assert run.cost == pytest.approx(model.cost(run.theta), rel=1e-7)
    return run


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("extras", "fit_intercept"), list(itertools.product([False, True], repeat=2)))
def test_small_problems_are_solved_to_rounding(loss, extras, fit_intercept):
    model = Model.random(150, 4, loss, extras=extras, fit_intercept=fit_intercept)
    assert abs(model.gradient(assert_optimal(model).theta)).max() < 1e-12


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("order", "CF")
def test_tall_problems_take_few_passes_and_repeat_bit_for_bit(loss, order):
    model = Model.random(200_000, 14, loss, extras=True)
    model.X = np.asarray((model.X.cumsum(axis=1) + 5) * np.logspace(-3, 3, 14), order=order)
    run = assert_optimal(model)
    assert run.n_passes <= 12
    assert_array_equal(run.theta, model.solve(fit, n_threads=1).theta)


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


def rare_column(rng, X, z):
    column = np.zeros(len(z))
    column[rng.choice(len(z), 25, replace=False)] = 1
    return np.c_[X, column * 10.0 ** rng.integers(-6, 6)], z + 0.5 * column


def nearly_a_copy(rng, X, z):
    """It differs from its twin in a few rows, which a sample will miss."""
    X, z = rare_column(rng, X, z)
    X[:, -1] = X[:, 0] + (X[:, -1] != 0)
    return X, z


def faint_difference(rng, X, z):
    signal = rng.normal(size=len(z))
    return np.c_[X, X[:, 1] + 1e-7 * signal], z + 0.3 * signal


def timestamps(rng, X, z):
    clock = np.linspace(0, 1, len(z))
    return np.c_[X, np.floor(1.8e12 + 1e6 * clock)], z + clock


def every_dummy(rng, X, z):
    level = np.arange(len(z)) % 4
    return np.c_[X, np.eye(4)[level], np.full(len(z), 7.3)], z + 0.2 * level


def heavy_tail(rng, X, z):
    return np.c_[X, rng.lognormal(0, 3, len(z))], z


def sorted_rows(rng, X, z):
    return X[z.argsort()], np.sort(z)


def rare_events(rng, X, z):
    return X, z - 5


HAZARDS = [rare_column, nearly_a_copy, faint_difference, timestamps, every_dummy, heavy_tail, sorted_rows, rare_events]


def hazardous(hazards, loss, seed, m, l2, uneven):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(m, 3))
    z = X @ rng.normal(0, 0.7, 3)
    for hazard in hazards:
        X, z = hazard(rng, X, z)
    return Model(X, draw_targets(rng, z, loss), loss, l2=l2, sample_weight=rng.lognormal(0, 3, m) if uneven else None)


@pytest.mark.filterwarnings("ignore:the data are separable")
@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(HAZARDS), min_size=1, max_size=4, unique=True),
    st.sampled_from(SCALAR_LOSSES),
    st.integers(0, 10**6),
    st.sampled_from([0.0, 1e-3, 1.0]),
    st.booleans(),
)
def test_optimal_can_be_trusted_on_any_mixture_of_hazards(hazards, loss, seed, l2, uneven):
    model = hazardous(hazards, loss, seed, 70_000, l2, uneven)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cost_model, "SMALL", 0.0)  # so that even this size starts from a sample
        patch.setattr(choose, "_MAX_PARAMETERS", 0)
        run = model.solve(fit)
    assert run.status == "optimal" or (run.status == "separated" and not l2)
    assert model.gap(run.theta) < 2e-10


@pytest.mark.parametrize("m", [2000, 300_000])
@pytest.mark.parametrize("cell", [1e9, 1e15])
@pytest.mark.parametrize("label", [0, 1])
def test_one_enormous_cell_does_not_hide_its_column(m, cell, label):
    model = Model.random(m, 2, "logistic")
    model.y = draw_targets(np.random.default_rng(1), model.X[:, 0], "logistic")
    model.X[7, 0], model.y[7] = cell, label
    # Where the cell agrees with its column it costs nothing, and where it does not it pins that coefficient near 0.
    rest = Model(np.delete(model.X, 7, axis=0)[:, 1 - label :], np.delete(model.y, 7), "logistic")
    assert model.solve(fit).cost * m == pytest.approx(rest.solve(fit).cost * (m - 1), rel=1e-8)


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


@given(st.sampled_from(LOSSES), st.integers(0, 10**6))
def test_weights_are_copies_of_rows(loss, seed):
    model = Model.random(60, 2, loss, seed, l2=1.0)
    counts = np.r_[1, 1, 1, np.random.default_rng(seed).integers(0, 4, 57)]
    copies = replace(model, X=model.X.repeat(counts, axis=0), y=model.y.repeat(counts))
    assert_allclose(model.solve(fit, sample_weight=counts).theta, copies.solve(fit).theta, atol=1e-10)


@pytest.mark.parametrize("loss", LOSSES)
def test_any_start_reaches_the_optimum_and_a_good_one_is_quick(loss):
    model = Model.random(500, 3, loss, l2=1.0)
    best = model.solve(fit)
    assert assert_optimal(model, init=best.theta).n_iter <= 1
    for size in (5, 100):
        assert_optimal(model, init=np.random.default_rng(0).normal(0, size, best.theta.shape))


def test_the_history_the_callback_and_the_limit_agree():
    model, seen = Model.random(400, 3, "poisson", extras=True), []
    run = model.solve(fit, callback=seen.append)
    assert [state.iteration for state in seen] == list(range(1, run.n_iter + 1))
    assert_allclose([model.cost(state.theta) for state in seen], run.cost_history[1:])
    assert model.solve(fit, callback=lambda state: state.iteration == 2).n_iter == 2
    with pytest.warns(fastgd.ConvergenceWarning, match="max_iter"):
        assert model.solve(fit, max_iter=1).status == "max_iter"


def test_a_wrong_slope_stalls():
    with pytest.warns(fastgd.ConvergenceWarning, match="derivative"):
        assert fit([1, 2, 4], [3, 1, 2], loss=fastgd.Loss(lambda z, y: ((z - y) ** 2, z + y))).status == "stalled"


def exact_least_squares(A, y):
    """Gauss-Jordan elimination in rational arithmetic."""
    rows = np.vectorize(Fraction, otypes=[object])(np.c_[A, y])
    system = rows[:, :-1].T @ rows
    for pivot in range(len(system)):
        system[pivot] /= system[pivot, pivot]
        system -= np.outer(system[:, pivot] * (np.arange(len(system)) != pivot), system[pivot])
    return system[:, -1].astype(float)


@pytest.mark.parametrize("degree", [1, 4, 7, 10])
def test_the_normal_equation_is_as_accurate_as_qr(degree):
    x = np.linspace(1, 4, 60)
    A, y = x[:, None] ** np.arange(degree + 1), np.sin(3 * x) + np.random.default_rng(0).normal(0, 1e-3, 60)
    exact, norms = exact_least_squares(A, y), np.linalg.norm(A, axis=0)
    # QR is backward stable column by column, so Wedin's bound holds with unit columns. Solving AᵀA would lose κ².
    singular, size = np.linalg.svd(A / norms, compute_uv=False), np.linalg.norm(norms * exact)
    kappa, misfit = singular[0] / singular[-1], np.linalg.norm(y - A @ exact) / (singular[0] * size)
    error = np.linalg.norm(norms * (normal_equation(A[:, 1:], y).theta - exact)) / size
    assert error < np.finfo(float).eps * kappa * (2 + (kappa + 1) * misfit)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_normal_equation_with_weights_and_a_penalty(fit_intercept):
    model = Model.random(90, 4, extras=True, offset=None, fit_intercept=fit_intercept)
    run = normal_equation(model.X, model.y, l2=model.l2, sample_weight=model.weights, fit_intercept=fit_intercept)
    assert (run.status, run.n_iter, len(run.cost_history), run.variant) == ("optimal", 0, 1, None)
    assert abs(model.gradient(run.theta)).max() < 1e-14


@pytest.mark.parametrize("solve", [fit, normal_equation, lambda X, y: fit(X, y, init=np.ones(5))])
def test_a_constant_column_gets_zero_and_twins_share(solve):
    model = Model.random(100, 2)
    first, second = solve(np.c_[model.X, model.X[:, 1], np.full(100, 0.1)], model.y), model.solve(fit)
    assert first.coef[3] == 0
    assert_allclose(first.coef[1:3], second.coef[1] / 2)


def test_a_sum_of_large_columns_is_not_fitted_by_its_rounding():
    model = Model.random(500, 2)
    X = model.X + 1e6
    run = fit(np.c_[X, X.sum(axis=1)], model.y)
    assert abs(run.coef).max() < 10
    assert run.cost == pytest.approx(model.solve(fit).cost, rel=1e-8)


@pytest.mark.parametrize("solve", [fit, normal_equation, fastgd.gradient_descent])
def test_a_single_row(solve):
    assert solve([[2.0, 3.0]], [5.0]).predict([[2.0, 3.0]]) == pytest.approx([5.0])


@pytest.mark.parametrize(("l2", "scale"), [(1.0, 1.0), (1e-9, 1.0), (1.0, 1e6)])
def test_softmax_of_middling_size_under_any_ridge(l2, scale):
    model = Model.random(3000, 70, "softmax", l2=l2)
    model.X *= scale
    assert_optimal(model)
