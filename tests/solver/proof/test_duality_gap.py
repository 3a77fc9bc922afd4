"""Each bound on the duality gap, against the true gap at a point that is not the optimum."""

import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest
from gaps import Case
from numpy.testing import assert_allclose
from optima import compiled
from penalised import Penalised
from reference import LOSSES, SCALAR_LOSSES, Model

from fastgd import fit
from fastgd._data import sampling
from fastgd._solver.hessians.dense import DenseHessian
from fastgd._solver.hessians.implicit import ImplicitHessian
from fastgd._solver.proof.duality_gap import certify
from fastgd._solver.routes.least_squares import Expansion

pytestmark = [pytest.mark.numerics, pytest.mark.usefixtures("quiet_arithmetic")]

# A bound must hold, and must be less than 10 times the truth, so that one a tenth of the size would not hold.
PENALTIES = {
    "none": dict(l2=0.0),
    "ridge": dict(l2=600.0),
    "lasso": dict(l2=0.0, l1=40.0),
    "bounds": dict(l2=0.0, bounds=(-0.1, 0.15)),
}
CASES = [case for case in itertools.product(LOSSES, PENALTIES) if case != ("softmax", "bounds")]


@functools.cache
def case_of(loss, penalty):
    model = Penalised.random(600, 6, loss, seed=4, extras=True, **PENALTIES[penalty])
    model.X[:, 2] /= 4  # so that the lasso leaves it out
    return Case(model)


def exact(case, point):
    return DenseHessian.measure(case.objective, point.theta)


def stale(case, point):
    return DenseHessian.measure(case.objective, case.displaced(0.15, seed=99).theta)


def sampled(case, point):
    return DenseHessian.measure(case.objective, point.theta, rows=sampling.gather(case.objective.data, 0.6), share=0.6)


def thinned(case, point):
    return DenseHessian.measure(case.objective, point.theta, rows=sampling.thin(case.objective.data, 0.6), share=0.6)


def implicit(case, point):
    return ImplicitHessian.measure(case.objective, point.theta)


@pytest.mark.parametrize(("measure", "slack"), [(exact, 3), (stale, 4), (sampled, 7), (thinned, 7), (implicit, 7)])
@pytest.mark.parametrize(("loss", "penalty"), CASES)
def test_the_certificate_holds_and_is_tight(loss, penalty, measure, slack):
    case = case_of(loss, penalty)
    for seed, size in enumerate([1e-2, 1e-3, 1e-4]):
        point = case.displaced(size, seed)
        assert 1 - 1e-5 <= case.gap_ratio(measure(case, point), point) < slack


@pytest.mark.parametrize("measure", [exact, stale, sampled, implicit])
@pytest.mark.parametrize(("loss", "penalty"), [case for case in CASES if case[1] in ("lasso", "bounds")])
def test_the_certificate_counts_coefficients_that_should_be_at_zero_or_at_a_bound(loss, penalty, measure):
    case = case_of(loss, penalty)
    point = case.displaced(1e-3, seed=3, on_the_face=False)
    assert case.true_gap(point) > 3 * case.true_gap(case.displaced(1e-3, seed=3))
    assert 1 - 1e-6 <= case.gap_ratio(measure(case, point), point) < 3


@pytest.mark.parametrize("measure", [exact, stale, sampled, implicit])
@pytest.mark.parametrize(("loss", "penalty"), CASES)
def test_far_from_the_optimum_nothing_false_is_proven(loss, penalty, measure):
    case = case_of(loss, penalty)
    for seed, size in enumerate([0.1, 0.5, 2.0]):
        point = case.displaced(size, seed, on_the_face=False)
        enough = 0.999 * case.true_gap(point)
        assert certify(case.objective, measure(case, point), point, enough).gap > enough


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
def test_a_sample_that_misses_a_column_proves_nothing(loss):
    model = Penalised.random(600, 3, loss)
    model.X[:, 2] = np.arange(600) < 30
    case = Case(model)
    others = case.objective.data.map(lambda rows: replace(rows, weights=1.0 * (np.arange(600) >= 30)))
    point = case.displaced(np.array([0, 0, 0, 1e-2]), seed=0)
    assert case.gap_ratio(DenseHessian.measure(case.objective, point.theta, rows=others, share=0.95), point) == np.inf


@pytest.mark.parametrize("penalty", PENALTIES)
def test_the_gram_matrixs_bound_holds_and_is_tight_along_the_flattest_direction(penalty):
    weak = {"ridge": dict(l2=1.0), "lasso": dict(l2=0.0, l1=0.1), "bounds": dict(l2=0.0, bounds=(-9, 9))}
    model = Penalised.random(300, 3, extras=True, **(PENALTIES | weak)[penalty])
    model.X[:, 2] = model.X[:, 1] + 0.2 * model.X[:, 2]
    case = Case(model)
    expansion, objective = Expansion.of(case.objective), case.objective

    def gap_ratio(point):
        losses, gradient = expansion.at(point.theta)
        assert_allclose([losses, *gradient], [point.losses, *point.gradient], atol=1e-9)
        breach = gradient + objective.penalty.nearest_subgradient(point.theta, -gradient)
        return expansion.gap(point.theta, breach) / case.true_gap(point)

    assert min(gap_ratio(case.displaced(1e-2, seed)) for seed in range(20)) >= 1
    columns = (model.design - np.r_[0, objective.centre]) * np.sqrt(model.weights)[:, None]
    lengths = np.linalg.norm(columns, axis=0)
    flattest = np.linalg.svd(columns / lengths, full_matrices=False)[2][-1] / lengths
    assert 1 <= gap_ratio(objective.at(case.displaced(0, 0).theta + flattest)) < 2


def test_a_singular_gram_matrix_bounds_nothing():
    model = Penalised.random(100, 3)
    model.X[:, 2] = model.X[:, 0] - model.X[:, 1]
    assert Expansion.of(Case(model).objective).gap(np.zeros(4), np.full(4, 1e-9)) == np.inf


@pytest.mark.parametrize("loss", SCALAR_LOSSES)
def test_the_compiled_routes_gap_holds_and_is_tight(loss):
    """Its damped steps leave a faint difference of two columns unfitted, so only its gap knows what is left."""
    model = Model.random(200, 2, loss, seed=2, l2=2e-10, fit_intercept=False)
    model.X[:, 1] = model.X[:, 0] + 1e-7 * model.X[:, 1]
    model.y = 0.05 + 0.9 * model.y  # off the limits, where a loose tolerance would make it suspect a separation
    loose = compiled(model, tol=0.5)
    left = 1 - 1 / (1 + model.gap(loose.theta))
    assert loose.status == "optimal"
    assert left > 1e-5
    assert compiled(model, tol=1.5 * left).status == "optimal"
    strict = model.solve(fit, tol=0.9 * left)
    assert strict.status == "optimal"
    assert model.gap(strict.theta) < 0.9 * left


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_the_compiled_route_keeps_to_a_loose_tolerance_while_newtons_method_is_slow(loss, monkeypatch):
    monkeypatch.setattr("fastgd._solver.routes.compiled._POLISHED_PRODUCTS", 0)
    model, gaps = Model.random(80, 3, loss, seed=5), []
    for tol, start in itertools.product([0.3, 0.1, 0.03, 1e-2, 1e-3], [1.0, 2.5]):
        run = model.solve(fit, tol=tol, init=np.full(4, start))
        gaps.append((1 - 1 / (1 + model.gap(run.theta))) / tol)
        assert run.status == "optimal"
    assert 0.01 < max(gaps) <= 1
