"""The kinds of problem on which `fit` was once wrong, stalled or slow, and each route to the optimum."""

import tracemalloc
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from penalised import Penalised
from reference import LOSSES, SCALAR_LOSSES, Model, draw_targets

import fastgd
from fastgd import fit
from fastgd._solver import cost_model
from fastgd._solver.routes import row_space
from fastgd._solver.routes.choose import choose
from fastgd._solver.routes.least_squares import Gram
from fastgd._solver.routes.matrix_free import MatrixFree
from fastgd._solver.routes.newton import Newton
from fastgd._solver.routes.row_space import RowSpace
from fastgd._solver.routes.sampled import Sampled
from fastgd._solver.routes.working_set import WorkingSet


def generally(X, y, **options):
    """A callback keeps `fit` off the small route."""
    return fit(X, y, callback=lambda state: False, **options)


@pytest.fixture(params=[fit, generally])
def solve(request):
    return request.param


def assert_least(run, cost, rel=2e-10):
    assert run.status == "optimal"
    assert run.cost == pytest.approx(cost, rel=rel, abs=0)


def least_cost(model):
    return model.cost(model.optimum())


def dummies(codes):
    return np.eye(codes.max() + 1)[codes]


@pytest.mark.parametrize("loss", LOSSES)
def test_collinear_columns_without_an_intercept(loss, solve):
    model = Penalised.random(120, 3, loss, fit_intercept=False)
    model.X[:, 2] = 1
    X = np.c_[model.X, model.X[:, 0] - 40 * model.X[:, 1], 3 * model.X[:, 2], np.zeros(120)]
    run = model.solve(solve, X)
    assert_least(run, least_cost(model))
    assert abs(run.theta).max() < 10


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shape", [(150, 5), (40, 300)], ids=str)
def test_l1_on_columns_with_large_means(loss, shape):
    model = Penalised.random(*shape, loss, l1=4.0)
    model.X = np.round(model.X * 1024) / 1024  # so that the shifts are exact
    run, best = model.solve(fit, model.X + np.resize([2e3, -1e6, 1e9], shape[1])), model.optimum()
    assert_least(run, model.cost(best))
    assert np.array_equal(run.coef == 0, best[..., 1:] == 0)


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
def test_l1_on_columns_with_large_means_and_no_intercept(loss):
    model = Penalised.random(150, 4, loss, l1=3.0, fit_intercept=False)
    model.X += 1e4
    run = model.solve(fit)
    assert run.status == "optimal"
    assert model.l1_violation(run.theta) < 1e-4


@pytest.mark.parametrize("l1", [20.0, 0.5])
def test_wide_l1_poisson_with_large_counts(l1):
    model = Penalised.random(40, 400, "poisson", l1=l1)
    model.y = np.random.default_rng(0).poisson(np.exp(2 + 1.5 * model.X[:, 0] - model.X[:, 1])).astype(float)
    run = model.solve(fit)
    assert run.status == "optimal"
    assert model.l1_violation(run.theta) < 1e-6


def spectra(loss, l2, m=40, n=400):
    """Mixtures of broad peaks, and the same problem in the coordinates of their singular vectors."""
    rng = np.random.default_rng(0)
    amounts = rng.random((m, 25))
    X = 5 + amounts @ np.exp(-(((np.linspace(0, 1, n) - rng.random((25, 1))) / 0.2) ** 2))
    model = Model(X, draw_targets(rng, amounts[:, 0] - amounts[:, 1], loss), loss, l2=l2)
    return model, replace(model, X=(X - X.mean(axis=0)) @ np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[2].T)


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
@pytest.mark.parametrize("l2", [1.0, 1e-4, 1e-8])
def test_wide_ridge_on_smooth_spectra(loss, l2):
    model, rotated = spectra(loss, l2)
    best = rotated.solve(fit)
    assert abs(rotated.gap(best.theta)) < 1e-12
    run = model.solve(fit)
    assert_least(run, best.cost)
    assert model.cost(run.theta) == pytest.approx(best.cost, rel=1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_float32_shares_that_sum_to_one(loss, solve):
    rng = np.random.default_rng(0)
    X = rng.dirichlet(np.ones(4), 300).astype(np.float32)
    model = Model(X.astype(float), draw_targets(rng, 3 * (X[:, 0] - X[:, 1]), loss), loss)
    run = model.solve(solve, X)
    # What the rounding of the shares leaves of their sum is a column like any other, which the reference can see.
    model.X[:, 3] = (model.X.sum(axis=1) - 1) * 1e8
    assert_least(run, least_cost(Penalised(model.X, model.y, loss)), rel=1e-8)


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


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("size", [1e-20, 3.0, 1e20])
def test_weights_of_any_size_and_one_weight_for_all(loss, size, solve):
    model = Penalised.random(100, 3, loss, extras=True)
    assert_least(model.solve(solve, sample_weight=size * model.weights, l2=size * model.l2), least_cost(model))
    even = replace(model, sample_weight=None)
    assert_least(model.solve(solve, sample_weight=size, l2=size * model.l2), least_cost(even))


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
def test_very_uneven_weights(loss, solve):
    model = Model.random(300, 3, loss, l2=1.0, sample_weight=np.logspace(-12, 8, 300))
    run = model.solve(solve)
    assert run.status == "optimal"
    assert abs(model.gap(run.theta)) < 2e-10


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("l1", [0.0, 3.0])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_rows_without_weight_that_hold_huge_values_and_infinite_offsets(loss, l1, form, solve):
    model = Penalised.random(100, 3, loss, extras=True, l1=l1)
    expected = least_cost(model.rows(slice(0, 90)))
    model.sample_weight[90:], model.X[90:94], model.offset[94:97], model.offset[97:] = 0, 1e200, np.inf, -np.inf
    assert_least(model.solve(solve, form(model.X)), expected)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("size", [30, 1e4, 1e12])
@pytest.mark.parametrize("l1", [0.0, 3.0])
def test_starts_far_from_the_optimum(loss, size, l1, solve):
    model = Penalised.random(100, 3, loss, l1=l1)
    init = np.random.default_rng(0).normal(0, size, model.zeros().shape)
    assert_least(model.solve(solve, init=init), least_cost(model))


@pytest.mark.parametrize(
    "function",
    [lambda z, y: ((z - y) ** 2, z - y), lambda z, y: ((z - y) ** 2 / 2, z - y + 0.01)],
    ids=["half the slope", "a shifted slope"],
)
def test_a_slope_that_is_not_the_derivative_is_never_optimal(function):
    with pytest.warns(fastgd.ConvergenceWarning, match="derivative"):
        assert Model.random(100, 2).solve(fit, loss=fastgd.Loss(function)).status == "stalled"


@pytest.mark.parametrize("level", [0, 10, 30])
def test_the_poisson_cost_of_an_exact_fit_is_not_negative(level, solve):
    x = np.linspace(0, 1, 50)
    run = solve(x, np.exp(level + x), loss="poisson")
    assert run.status == "optimal"
    assert 0 <= run.cost_history.min() <= run.cost < 1e-25 * np.exp(level)
    assert_allclose(run.theta, [level, 1], atol=1e-11)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_empty_sparse_columns_cost_little_memory(penalty):
    model, n = Penalised.random(200, 5, "logistic", **{penalty: 2.0}), 1_000_000
    narrow = scipy.sparse.csr_array(model.X)
    X = scipy.sparse.csr_array((narrow.data, narrow.indices * 200_000, narrow.indptr), (200, n))
    model.solve(fit, X)  # compiling takes memory of its own
    tracemalloc.start()
    try:
        run = model.solve(fit, X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_least(run, least_cost(model))
    assert peak < 5 * 8 * n


def test_poisson_on_years_that_are_sums_of_each_other(solve):
    """The columns give y itself, though not its logarithm, and are collinear twice over."""
    rng = np.random.default_rng(0)
    born, age, kind = rng.integers(1840, 1960, 900), rng.integers(20, 100, 900), rng.integers(0, 3, 900)
    X = np.c_[born, born + age, 1992 - born, dummies(kind), kind > 0]
    run = solve(X, age, loss="poisson")
    plain = Penalised(np.c_[(born - 1900) / 30, (age - 60) / 20, dummies(kind)[:, 1:]], 1.0 * age, "poisson")
    assert_least(run, least_cost(plain))
    assert abs(run.coef).max() < 1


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


@pytest.mark.parametrize("digits", [4, 8, 11])
def test_least_squares_that_is_exact_but_for_the_tables_rounding(digits, solve):
    rng, year = np.random.default_rng(0), np.arange(1880.0, 2014)
    level, error = (year - 1880) / 15 + rng.normal(0, 0.3, 134), rng.uniform(0.2, 1, 134)
    level, low, high = np.round([level, level - error, level + error], digits)
    run = solve(np.c_[year, level, low], high)
    # Subtracting the exact part first leaves the reference a well-posed problem.
    rest = (high.astype(np.longdouble) - 2 * level + low).astype(float)
    squares = np.linalg.lstsq(np.c_[np.ones(134), year - 1950, level, low], rest)[1][0]
    assert_least(run, squares / 2 / 134, rel=max(2e-10, 10.0 ** (digits - 14)))


def by_route(model, route=None, X=None, **options):
    """The result, and the route that it took: the one given, or else the one chosen."""
    taken = []

    def recorded(job):
        taken.append(route or choose(job))
        return taken[-1]

    with mock.patch("fastgd._fitting.run.choose", recorded), mock.patch.object(cost_model, "SMALL", 0.0):
        return model.solve(generally, X, **options), taken[0]


@pytest.mark.parametrize(
    ("kind", "shape", "loss", "l1"),
    [
        (Gram, (300, 5), "squared", 0),
        (Gram, (300, 5), "squared", 30),
        (Newton, (300, 5), "poisson", 0),
        (Newton, (300, 5), "softmax", 10),
        (Sampled, (70_000, 2), "logistic", 0),
        (RowSpace, (20, 400), "logistic", 0),
        (WorkingSet, (50, 400), "squared", 20),
    ],
)
def test_the_route_suits_the_shape(kind, shape, loss, l1):
    model = Penalised.random(*shape, loss, extras=True, l1=l1)
    run, route = by_route(model)
    assert type(route) is kind
    assert_least(run, least_cost(model))


ROUTES = {
    "Newton": Newton,
    "a copied sample": lambda: Sampled(0.3, True, Newton(), choose),
    "a sample in place": lambda: Sampled(0.3, False, Newton(), choose),
    "matrix-free": MatrixFree,
    "matrix-free, then Newton": lambda: MatrixFree(Newton(), 2),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("penalty", [dict(l2=0.0), dict(l2=5.0), dict(l2=0.0, l1=15.0)], ids=["none", "ridge", "lasso"])
def test_each_route_reaches_the_optimum(loss, route, penalty):
    model = Penalised.random(400, 6, loss, extras=True, **penalty)
    assert_least(by_route(model, ROUTES[route]())[0], least_cost(model))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_the_working_set_grows_until_it_has_every_column_that_matters(loss, form):
    model = Penalised.random(150, 270, loss, l1=2.0)
    run, route = by_route(model, X=form(model.X))
    assert 40 < np.count_nonzero(np.atleast_2d(run.coef).any(axis=0)) <= len(route.columns) < 270
    assert_least(run, least_cost(model))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("basis", [row_space._CholeskyBasis, row_space._QRBasis], ids=["Cholesky", "QR"])
@pytest.mark.parametrize("spared", [0, 2])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_row_space_in_each_basis(monkeypatch, loss, basis, spared, fit_intercept):
    factors = np.r_[np.zeros(spared), np.linspace(0.5, 4, 120 - spared)]
    model = Penalised.random(50, 120, loss, extras=True, l2=20.0, penalty_weights=factors, fit_intercept=fit_intercept)
    model.X[1], model.sample_weight[5] = model.X[0], 0
    best = model.optimum()
    if basis is row_space._QRBasis:
        monkeypatch.setattr(row_space._CholeskyBasis, "dual_error", lambda *_: np.inf)
    for init in (None, 0.9 * best):
        run, route = by_route(model, RowSpace(choose), init=init)
        assert (type(route.basis), route.fallback) == (basis, None)
        assert_least(run, model.cost(best))
        assert model.cost(run.theta) == pytest.approx(model.cost(best), rel=1e-10)


def test_the_row_space_turns_to_qr_where_cholesky_has_lost_the_small_features():
    model = Penalised.random(30, 120, l2=1.0)
    model.X[:, :3] *= 1e9
    run, route = by_route(model)
    assert type(route.basis) is row_space._QRBasis
    spared = replace(model, X=model.X / np.r_[[1e9] * 3, [1] * 117], penalty_weights=np.arange(120) >= 3)
    assert_least(run, least_cost(spared))
