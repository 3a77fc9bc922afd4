"""The route without a Hessian: its preconditioner for many classes, and its proof under L1."""

import numpy as np
import pytest
import scipy.sparse
from gaps import Case
from hypothesis import given
from hypothesis import strategies as st
from penalised import Penalised
from reference import Model

from fastgd import fit
from fastgd._penalties import Ridge
from fastgd._solver.hessians.implicit import ImplicitHessian
from fastgd._solver.proof.duality_gap import certify
from fastgd._solver.routes.matrix_free import MatrixFree
from fastgd._solver.subproblem.preconditioners import Kronecker


@pytest.fixture(autouse=True, scope="module")
def _only_this_route():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastgd._fitting.run.choose", lambda _: MatrixFree())
        yield


def clusters(sizes, n, spread, seed=0, **fields):
    """Each class has so many rows around a mean of its own."""
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(len(sizes)), sizes)
    X = spread * rng.normal(size=(len(sizes), n))[y] + rng.normal(size=(len(y), n))
    return Model(X, y.astype(float), "softmax", **fields)


def assert_proven(model):
    """The ridge makes the cost strongly convex, so that its gradient bounds its gap."""
    run = model.solve(fit)
    gradient = model.gradient(run.theta) * model.weights.sum()
    assert run.status == "optimal"
    assert np.square(gradient).sum() / (2 * model.l2) < 1e-8 * run.cost * model.weights.sum()
    assert abs(run.theta.sum(axis=0)).max() < 1e-9 * abs(run.theta).max()
    return run


def test_classes_far_apart_are_no_stiffer_than_one_cloud():
    """On a common centre, these take 18 iterations."""
    model = clusters([150] * 30, 100, spread=0.3, l2=1.0)
    model.X /= np.sqrt(np.arange(1, 101)) * 2
    assert assert_proven(model).n_iter <= 12


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_rare_classes_and_unscaled_columns(fit_intercept):
    model = clusters([3000, 900, 200, 40, 9, 2, 1, 1], 20, spread=0.4, l2=2.0, fit_intercept=fit_intercept)
    model.X = np.c_[model.X * np.logspace(-3, 4, 20), model.X[:, 0], np.zeros(len(model.y))]
    assert_proven(model)


@pytest.mark.slow
def test_a_thousand_classes():
    assert assert_proven(clusters([3] * 1000, 16, spread=0.5, l2=10.0)).n_iter < 60


@pytest.mark.slow
@given(st.integers(0, 10**6), st.integers(3, 6), st.floats(-2, 2))
def test_any_classes_reach_the_optimum(seed, classes, strength):
    sizes = np.random.default_rng(seed).integers(1, 40, classes)
    model = clusters(sizes, 5, spread=1.0, seed=seed, l2=10**strength)
    assert model.gap(assert_proven(model).theta) < 2e-10


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_a_coefficient_about_to_leave_zero_does_not_defeat_the_proof(loss):
    model = Penalised.random(600, 6, loss, seed=4, l1=1e4)
    best = model.optimum()
    first, second = np.sort(abs(model.gradient(best)[1:]))[::-1][:2] * 600
    for l1 in np.linspace(first, second / 2, 200):
        model.l1 = l1
        if np.count_nonzero((run := model.solve(fit)).coef) == 2:
            break
    case, theta = Case(model), run.theta.copy()
    theta[1 + np.argsort(abs(run.coef))[-2]] = 0.0
    point = case.objective.at(case.problem.private(case.objective, theta[None]))
    with np.errstate(all="ignore"):
        hessian, gap = ImplicitHessian.measure(case.objective, point.theta), case.true_gap(point)
        assert gap * (1 - 1e-5) <= certify(case.objective, hessian, point, 10 * gap).gap < 3 * gap
        failed = certify(case.objective, hessian, point, gap / 2)
    assert failed.gap > gap / 2
    assert case.objective.at(failed.guess).cost < point.cost


def test_words_with_as_many_active_as_half_the_documents():
    rng, (m, n) = np.random.default_rng(0), (1500, 3000)
    words = rng.choice(n, (m, 30), p=(shares := 1 / np.arange(1, n + 1)) / shares.sum())
    X = scipy.sparse.csr_array((rng.uniform(0.1, 0.3, 30 * m), (np.arange(30 * m) // 30, words.ravel())), (m, n))
    model = Model(X.toarray(), 1.0 * (X @ rng.normal(0, 3, n) > rng.logistic(size=m)), "logistic", l1=0.02)
    run = model.solve(fit, X)
    assert run.status == "optimal"
    assert np.count_nonzero(run.coef) > m / 3
    assert model.l1_violation(run.theta) < 1e-3


@pytest.mark.parametrize("is_rough", [False, True])
def test_the_kronecker_preconditioner_is_symmetric_and_knows_its_own_form(is_rough):
    rng = np.random.default_rng(0)
    A, shares = np.c_[np.ones(60), rng.normal(2, 3, (60, 7))], np.array([0.7, 0.29, 0.009, 0.001])
    classes = np.diag(shares) - np.outer(shares, shares) + 1 / 16
    sums, penalty = rng.dirichlet(shares + 1, 60).T @ A, Ridge(np.tile(np.arange(8) > 0, 4) * 0.5)
    preconditioner = Kronecker(classes, sums, A.T @ A, penalty, True, is_rough)
    inverse, vector = np.array([preconditioner.solve(unit, None) for unit in np.eye(32)]), rng.normal(size=32)
    assert len(preconditioner.bands) > 1
    assert inverse == pytest.approx(inverse.T, abs=1e-5 * abs(inverse).max())
    solution, form = preconditioner.solve_with_form(np.eye(32)[5], vector)
    assert solution == pytest.approx(inverse[5], abs=1e-5 * abs(inverse).max())
    assert form == pytest.approx(vector @ inverse @ vector, rel=1e-5)
