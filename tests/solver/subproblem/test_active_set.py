"""The active-set solver on quadratics alone, against brute force and SciPy's bounded least squares."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear

import fastgd
from fastgd._solver.subproblem.active_set import ActiveSet


class Squares:
    """½·|Aθ − b|², which is also the `Quadratic` that the solver asks for."""

    def __init__(self, A, b):
        self.A, self.b = A, b
        self.store = self.matrix = A.T @ A
        self.diagonal = self.matrix.diagonal()

    def root(self, ridge):
        return np.linalg.qr(np.r_[self.A, np.diag(np.sqrt(ridge))], "r")

    def cost(self, theta, ridge=0.0, lasso=0.0):
        return np.square(self.A @ theta - self.b).sum() / 2 + (ridge / 2 * theta**2 + lasso * abs(theta)).sum()

    def minimum(self, ridge, lasso, lower, upper, start, solver=None):
        """In one step."""
        penalty = [np.full(len(start), each, float) for each in (ridge, lasso, lower, upper)]
        gradient, length = self.A.T @ (self.A @ start - self.b), math.sqrt(2 * self.cost(start))
        return start + (solver or ActiveSet(self)).set_penalty(*penalty).step(start, gradient, length)

    def least_cost(self, ridge, lasso, lower, upper):
        """With each coefficient in turn at a bound, at 0, or free with either sign."""
        costs, hessian = [], self.matrix + np.diag(ridge)
        for states in map(np.array, itertools.product(range(5), repeat=len(ridge))):
            theta, free = np.choose(np.minimum(states, 2), [lower, upper, 0.0]), states > 2
            if np.isfinite(theta).all():
                pull = self.A.T @ self.b - hessian @ theta - lasso * (2 * states - 7)
                theta[free] = np.linalg.lstsq(hessian[np.ix_(free, free)], pull[free])[0]
                costs.append(self.cost(np.clip(theta, lower, upper), ridge, lasso))
        return min(costs)


def independent(A):
    return A


def twins(A):
    return np.c_[A[:, :-1], -2 * A[:, 0]]


def a_sum(A):
    return np.c_[A[:, :-1], A[:, 0] + A[:, 1]]


def an_empty_column(A):
    return np.c_[A[:, :-1], np.zeros(len(A))]


def fewer_rows(A):
    return A[: A.shape[1] // 2]


KINDS = [independent, twins, a_sum, an_empty_column, fewer_rows]


def drawn(kind, m, n, rng):
    A = kind(rng.normal(size=(m, n)) + rng.normal(size=(m, 1)))
    return Squares(A, A @ rng.normal(size=n) + rng.normal(size=len(A)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_any_penalty_from_any_start_agrees_with_brute_force(kind, seed):
    rng = np.random.default_rng(seed)
    squares = drawn(kind, 9, 4, rng)
    ridge, lasso = rng.choice([0, 0, 0, 1.5], 4), rng.choice([0, 0.3, 1, 4], 4)
    lower, upper = rng.choice([-np.inf, -0.5, 0, 0.1], 4), rng.choice([np.inf, np.inf, 0.1, 0.7], 4)
    least = squares.least_cost(ridge, lasso, lower, upper)
    for start in (np.zeros(4), rng.normal(0, 3, 4)):
        theta = squares.minimum(ridge, lasso, lower, upper, np.clip(start, lower, upper))
        assert_allclose(theta, np.clip(theta, lower, upper), atol=1e-14)
        assert squares.cost(theta, ridge, lasso) == pytest.approx(least, rel=1e-10, abs=1e-13)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [12, 70])
@pytest.mark.parametrize("limits", [(0, np.inf), (-0.4, 0.6)], ids=str)
def test_bounds_agree_with_scipy(kind, n, limits):
    squares = drawn(kind, 2 * n, n, np.random.default_rng(n))
    least = lsq_linear(squares.A, squares.b, limits, method="bvls", tol=1e-14).cost
    for start in (np.zeros(n), np.full(n, 0.25)):
        assert squares.cost(squares.minimum(0, 0, *limits, start)) == pytest.approx(least, rel=1e-10, abs=1e-13)


@pytest.mark.numerics
def test_a_difference_too_faint_for_the_matrix_is_fitted_from_the_rows():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(30, 3))
    b = A @ [1, 1, 1] + rng.normal(size=30)
    faint = Squares(np.c_[A[:, :2], A[:, 1] + 1e-8 * A[:, 2]], b)
    theta = faint.minimum(0, 0, [0, -np.inf, 0], np.inf, np.zeros(3))
    assert faint.cost(theta) == pytest.approx(np.linalg.lstsq(A, b)[1][0] / 2, rel=1e-6)


def test_one_solver_serves_a_run_of_penalties_with_exact_zeros():
    squares = drawn(independent, 60, 25, np.random.default_rng(1))
    solver, theta = ActiveSet(squares), np.zeros(25)
    for ridge, lasso in [(0, 80), (0, 20), (0, 1), (0, 50), (3, 50), (3, 5), (0, 1e5)]:
        theta = squares.minimum(ridge, lasso, -np.inf, np.inf, theta, solver)
        slope, face = squares.A.T @ (squares.A @ theta - squares.b) + ridge * theta, theta != 0
        assert_allclose(slope[face], -lasso * np.sign(theta[face]), rtol=1e-9)
        assert (abs(slope[~face]) <= lasso).all()
        assert_array_equal(solver.face, face)
        inverted = solver.solve(np.ones(25))
        assert_allclose((squares.matrix @ inverted + ridge * inverted)[face], 1)
    assert not theta.any()


def test_rounding_does_not_admit_a_dependent_column_beside_nearly_dependent_ones():
    """Rows that have all but vanished make the active columns ill-conditioned. With more columns than rows, one more
    would then add an enormous step along the null space."""
    for seed in range(100, 110):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(20, 60)) * 10 ** rng.uniform(-2, 1, 60) * (rng.random((20, 60)) < 0.5)
        y = rng.gamma(2, size=20) * (np.arange(20) % 2)
        with pytest.warns(fastgd.ConvergenceWarning, match="separable"):
            run = fastgd.fit(X, y, loss=fastgd.Tweedie(1.2), l1=1.0, penalty_weights=np.arange(60) > 50)
        assert abs(run.coef * X).max() < 1e5
