"""`fit` on collinear, shifted and badly scaled columns: "optimal" is true, and nearly always reached."""

import collections
import warnings
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from optima import assert_least, dummies, either_route, generally, least_cost
from penalised import Penalised
from reference import LOSSES, SCALAR_LOSSES, Model, draw_targets

import fastgd
from fastgd import fit, normal_equation
from fastgd._solver import cost_model
from fastgd._solver.routes import choose

pytestmark = pytest.mark.numerics

TRAITS = ["scales", "shifts", "collinear", "sparse", "weights", "offsets", "wide", "l1", "l2", "far start", "no θ₀"]


def tame_problem(traits, loss, rng):
    m, n = (30, int(rng.choice([45, 280]))) if "wide" in traits else (int(rng.choice([90, 400])), 5)
    model = Penalised.random(m, n, loss, rng.integers(10**6), extras=True, fit_intercept="no θ₀" not in traits)
    model.X = np.round(model.X * 256) / 256
    if "sparse" in traits:
        model.X *= rng.random((m, n)) < 0.4
    if "collinear" in traits:
        model.X[:, -2:] = np.c_[model.X[:, 0], model.X[:, 1] - 2 * model.X[:, 2]]
    model.sample_weight = rng.lognormal(0, 1.5, m) * (np.arange(m) % 11 != 10) if "weights" in traits else None
    model.offset = 5 * model.offset if "offsets" in traits else None
    model.l1 = m * 10 ** rng.uniform(-2, -0.7) if "l1" in traits else 0.0
    model.l2 = 10 ** rng.uniform(-1, 1.5) if "l2" in traits or ("wide" in traits and not model.l1) else 0.0
    return model


def disguised(model, traits, rng):
    """The same least cost in other units. The penalty weights undo the scales, which they can for one penalty only."""
    n = model.X.shape[1]
    scales = 2.0 ** rng.integers(-20, 20, 1 if model.l1 and model.l2 else n) if "scales" in traits else np.ones(1)
    shifts = rng.choice([0, 2000, -(2**24)], n) if "shifts" in traits and model.fit_intercept else 0
    if len(scales) == 1:
        return replace(model, X=(model.X + shifts) * scales, l1=model.l1 * scales[0], l2=model.l2 * scales[0] ** 2)
    return replace(model, X=(model.X + shifts) * scales, penalty_weights=scales if model.l1 else scales**2)


@pytest.mark.slow
def test_optimal_is_never_false_and_nearly_every_problem_ends_proven():
    """Each problem is a tame one in a disguise that is exact in floating point. The reference solves the tame one."""
    statuses = collections.Counter()

    @settings(max_examples=200)
    @given(st.tuples(*[st.booleans()] * len(TRAITS)), st.sampled_from(LOSSES), st.integers(0, 10**6))
    def check(flags, loss, seed):
        traits, rng = {trait for trait, flag in zip(TRAITS, flags, strict=True) if flag}, np.random.default_rng(seed)
        tame = tame_problem(traits, loss, rng)
        model = disguised(tame, traits, rng)
        X = scipy.sparse.csr_array(model.X) if "sparse" in traits else model.X
        init = rng.normal(0, 50, model.zeros().shape) if "far start" in traits else None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", fastgd.ConvergenceWarning)
            run = model.solve(fastgd.fit, X, init=init)
        statuses[run.status] += 1
        if run.status == "optimal":
            with np.errstate(all="ignore"):
                least = tame.cost(tame.optimum())
            cost = model.cost(run.theta.astype(np.longdouble))
            assert cost <= least * (1 + 2e-10), traits
            assert abs(run.cost - cost) <= 1e-7 * cost, traits

    check()
    assert statuses["optimal"] >= 0.99 * statuses.total(), statuses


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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.parametrize("loss", LOSSES)
@either_route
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
@either_route
def test_float32_shares_that_sum_to_one(loss, solve):
    rng = np.random.default_rng(0)
    X = rng.dirichlet(np.ones(4), 300).astype(np.float32)
    model = Model(X.astype(float), draw_targets(rng, 3 * (X[:, 0] - X[:, 1]), loss), loss)
    run = model.solve(solve, X)
    # What the rounding of the shares leaves of their sum is a column like any other, which the reference can see.
    model.X[:, 3] = (model.X.sum(axis=1) - 1) * 1e8
    assert_least(run, least_cost(Penalised(model.X, model.y, loss)), rel=1e-8)


@either_route
def test_poisson_on_years_that_are_sums_of_each_other(solve):
    """The columns give y itself, though not its logarithm, and are collinear twice over."""
    rng = np.random.default_rng(0)
    born, age, kind = rng.integers(1840, 1960, 900), rng.integers(20, 100, 900), rng.integers(0, 3, 900)
    X = np.c_[born, born + age, 1992 - born, dummies(kind), kind > 0]
    run = solve(X, age, loss="poisson")
    plain = Penalised(np.c_[(born - 1900) / 30, (age - 60) / 20, dummies(kind)[:, 1:]], 1.0 * age, "poisson")
    assert_least(run, least_cost(plain))
    assert abs(run.coef).max() < 1


@pytest.mark.parametrize("digits", [4, 8, 11])
@either_route
def test_least_squares_that_is_exact_but_for_the_tables_rounding(digits, solve):
    rng, year = np.random.default_rng(0), np.arange(1880.0, 2014)
    level, error = (year - 1880) / 15 + rng.normal(0, 0.3, 134), rng.uniform(0.2, 1, 134)
    level, low, high = np.round([level, level - error, level + error], digits)
    run = solve(np.c_[year, level, low], high)
    # Subtracting the exact part first leaves the reference a well-posed problem.
    rest = (high.astype(np.longdouble) - 2 * level + low).astype(float)
    squares = np.linalg.lstsq(np.c_[np.ones(134), year - 1950, level, low], rest)[1][0]
    assert_least(run, squares / 2 / 134, rel=max(2e-10, 10.0 ** (digits - 14)))


def test_a_median_row_that_is_an_outlier_without_curvature_costs_no_digits():
    """The ridge is so light that the one positive count is fitted to rounding."""
    X, y, weights = np.array([[0.3, 0.1], [-1e8, 0.2]]), np.array([3.0, 0]), np.array([1, 1e4])
    run = generally(X, y, loss="poisson", sample_weight=weights, l2=1e-12)
    assert run.converged
    assert abs(run.predict(X)[0] / 3 - 1) < 1e-15
