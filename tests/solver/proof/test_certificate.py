"""Each bound on the gap, against the true gap at a point that is not the optimum.

A bound must hold, and must be within less than 10 times the truth, so that one a tenth of the size would not hold.
"""

import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from penalised import Penalised
from reference import LOSSES, SCALAR_LOSSES, Model
from scipy.optimize import minimize_scalar
from scipy.special import expit, kl_div, rel_entr, softmax

from fastgd import fit
from fastgd._data import load, sampling
from fastgd._losses import family_of
from fastgd._penalties import ElasticNet, Ridge
from fastgd._solver import problem
from fastgd._solver.hessians.dense import DenseHessian
from fastgd._solver.hessians.implicit import ImplicitHessian
from fastgd._solver.proof.duality_gap import certify
from fastgd._solver.routes.least_squares import Expansion

PENALTIES = {
    "none": dict(l2=0.0),
    "ridge": dict(l2=600.0),
    "lasso": dict(l2=0.0, l1=40.0),
    "bounds": dict(l2=0.0, bounds=(-0.1, 0.15)),
}
CASES = [case for case in itertools.product(LOSSES, PENALTIES) if case != ("softmax", "bounds")]


@pytest.fixture(autouse=True)
def _quiet_arithmetic():
    """As in `fit`, where a division by 0 is how a gap becomes infinite."""
    with np.errstate(all="ignore"):
        yield


class Case:
    """One problem, as fastgd sees it and as the reference does."""

    def __init__(self, model):
        self.model, self.best = model, model.optimum()
        self.data = load(model.X, model.y, model.loss, model.sample_weight, model.offset)
        self.problem = problem.Problem(
            self.data, problem.Specification.of(self.data, True, None, False, model.bounds, True)
        )
        self.objective = self.problem.objective(self.problem.penalty(model.l1, model.l2))

    def displaced(self, size, seed, on_the_face=True):
        """On the face, what the optimum has at 0 or at a bound stays there, and no sign changes."""
        (lower, upper), best = self.model.limits, self.best
        move = np.random.default_rng(seed).normal(0, size, best.shape)
        moving = (abs(best) > abs(move)) & (lower < best) & (best < upper) if on_the_face else True
        theta = np.clip(best + move * moving, lower, upper)
        return self.objective.at(self.problem.private(self.objective, self.data.private_theta("θ", theta, True)))

    def true_gap(self, point):
        theta = self.problem.public(self.objective, point.theta)
        return (self.model.cost(theta) - self.model.cost(self.best)) * self.model.weights.sum()

    def gap_ratio(self, hessian, point):
        bound = certify(self.objective, hessian, point, enough=point.cost / 2).gap
        return bound / self.true_gap(point)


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


def rows_and_their_gaps(loss, size):
    """Scores, targets, shifts, and the exact Fenchel-Young gaps: the divergences of the shifted predictions."""
    rng = np.random.default_rng(7)
    z = rng.normal(0, 3, (4 if loss == "softmax" else 1, 203))
    move = size * rng.uniform(0.3, 1, z.shape) * rng.choice([-1, 1], z.shape)
    hypothesis = {"squared": np.positive, "logistic": expit, "poisson": np.exp}.get(loss, lambda z: softmax(z, axis=0))
    here, there = hypothesis(z), hypothesis(z + move)
    if loss == "squared":
        gaps = move**2 / 2
    elif loss == "logistic":
        gaps = rel_entr(there, here) + rel_entr(expit(-z - move), expit(-z))
    else:
        gaps = kl_div(there, here)
    return z, rng.integers(0, 2 if loss == "logistic" else 4, 203).astype(float), there - here, gaps.sum(axis=0)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("size", "slack"), [(1e-2, 2.5), (0.3, 5)])
def test_a_losss_conjugate_gap_holds_and_is_tight(loss, size, slack):
    z, y, shift, gaps = rows_and_their_gaps(loss, size)
    gap_ratio = family_of(loss).conjugate_gap(z, y, shift) / gaps
    assert 1 - 1e-9 <= gap_ratio.min() <= gap_ratio.max() < slack


@pytest.mark.parametrize("loss", LOSSES)
def test_a_losss_conjugate_gap_holds_for_large_shifts_and_is_zero_for_none(loss):
    z, y, shift, gaps = rows_and_their_gaps(loss, 4.0)
    assert (family_of(loss).conjugate_gap(z, y, shift) >= gaps * (1 - 1e-9)).all()
    assert not family_of(loss).conjugate_gap(z, y, 0 * shift).any()


@pytest.mark.parametrize(
    ("loss", "shift"), [("logistic", [0.6]), ("logistic", [-0.6]), ("poisson", [-1.1]), ("softmax", [0.6, -0.6])]
)
def test_a_slope_that_the_loss_never_has_gives_an_infinite_gap(loss, shift):
    shift = np.array(shift)[:, None]
    assert family_of(loss).conjugate_gap(0 * shift, np.ones(1), shift) == [np.inf]


def searched_gap(theta, dual, ridge, lasso, lower, upper):
    """The definition, for one coefficient, with the maximum found by search."""

    def tilted(u):
        return ridge / 2 * u**2 + lasso * abs(u) - dual * u

    low, high = max(lower, -100), min(upper, 100)
    inside = minimize_scalar(tilted, bounds=(low, high), options=dict(xatol=1e-10)).x
    best = min((np.clip(0, low, high), low, high, inside), key=tilted)
    return np.inf if abs(best) == 100 else tilted(theta) - tilted(best)


@pytest.mark.parametrize("limits", [(-np.inf, np.inf), (0, np.inf), (-1, 0.5), (0.2, 2), (-np.inf, -0.3)], ids=str)
@pytest.mark.parametrize(("ridge", "lasso"), [(0, 0), (0.7, 0), (0, 1.3), (0.7, 1.3)])
def test_a_penaltys_conjugate_gap_is_exact(ridge, lasso, limits):
    penalties = [ElasticNet(*np.array([[ridge], [lasso], *zip(limits)], float))]
    if not lasso and np.isinf(limits).all():
        penalties.append(Ridge(np.array([float(ridge)])))
    for penalty, theta, dual in itertools.product(penalties, np.clip([-2, 0, 0.4], *limits), [-3, -0.6, 0, 1, 2.5]):
        gap = penalty.conjugate_gap(np.array([theta], float), np.array([dual], float))
        assert gap == pytest.approx(searched_gap(theta, dual, ridge, lasso, *limits), abs=1e-9)


def test_a_penalty_forgives_rounding_and_no_more():
    lasso = ElasticNet(np.zeros(2), np.ones(2), np.full(2, -np.inf), np.full(2, np.inf))
    gaps = [lasso.gap(np.array([2.0, 0.0]), np.array([1, -1 - by]), np.full(2, 1e-12)) for by in (5e-13, 2e-12)]
    assert gaps == [0, np.inf]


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
def test_the_small_routes_gap_holds_and_is_tight(loss):
    """Its damped steps leave a faint difference of two columns unfitted, so only its gap knows what is left."""
    model = Model.random(200, 2, loss, seed=2, l2=2e-10, fit_intercept=False)
    model.X[:, 1] = model.X[:, 0] + 1e-7 * model.X[:, 1]
    model.y = 0.05 + 0.9 * model.y  # off the limits, where a loose tolerance would make it suspect a separation
    loose = model.solve(fit, tol=0.5)
    left = 1 - 1 / (1 + model.gap(loose.theta))
    assert (loose.status, loose.n_passes) == ("optimal", 1)
    assert left > 1e-5
    assert model.solve(fit, tol=1.5 * left).n_passes == 1
    strict = model.solve(fit, tol=0.9 * left)
    assert strict.status == "optimal"
    assert model.gap(strict.theta) < 0.9 * left


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_the_small_route_keeps_to_a_loose_tolerance_while_newtons_method_is_slow(loss):
    model, gaps = Model.random(80, 3, loss, seed=5), []
    for tol, start in itertools.product([0.3, 0.1, 0.03, 1e-2, 1e-3], [1.0, 2.5]):
        run = model.solve(fit, tol=tol, init=np.full(4, start))
        gaps.append((1 - 1 / (1 + model.gap(run.theta))) / tol)
        assert run.status == "optimal"
    assert 0.01 < max(gaps) <= 1
