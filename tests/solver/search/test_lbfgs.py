"""The L-BFGS step, against the BFGS formula applied to a whole matrix."""

import itertools
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastgd._data import load
from fastgd._solver.hessians.dense import DenseHessian
from fastgd._solver.problem import Problem, Specification
from fastgd._solver.search.lbfgs import LbfgsMemory


def prepared(rng, l1=0.0, loss="logistic"):
    """An objective, and a Hessian from somewhere else, as a matrix and as itself."""
    problem = Problem(load(rng.normal(size=(40, 14)), rng.random(40), loss), Specification(fit_intercept=True))
    objective = problem.objective(problem.penalty(l1, 1.0))
    hessian = DenseHessian.measure(objective, rng.normal(0, 0.3, 15))
    return objective, hessian.matrix + np.diag(objective.penalty.ridge), hessian


def remembered(objective, points):
    memory, pairs = LbfgsMemory(objective), []
    for before, after in itertools.pairwise(points):
        memory.update(before, after)
        move = after.theta - before.theta
        pair = move, after.gradient - before.gradient + objective.penalty.ridge * move
        pairs.append(conjugate(pair, pairs[-1]) if pairs and objective.penalty.is_smooth else pair)
    return memory, pairs


def conjugate(pair, last):
    (s, y), (last_s, last_y) = (np.array(each) / np.sqrt(each[0] @ each[1]) for each in (pair, last))
    a, b = s @ last_y, last_s @ y
    return (s - a * last_s, y - b * last_y) if abs(a - b) < 0.2 and 0 < a * b < 0.99 else pair


def solver_by(inverse, **methods):
    return Mock(solve_with_form=lambda vector, other: (inverse @ vector, other @ inverse @ other), **methods)


def bfgs_inverse(matrix, pairs):
    inverse = np.linalg.inv(matrix)
    for move, change in pairs[-1:]:
        inverse *= move @ change / (change @ inverse @ change)
    for move, change in pairs:
        projection = np.eye(len(move)) - np.outer(move, change) / (move @ change)
        inverse = projection @ inverse @ projection.T + np.outer(move, move) / (move @ change)
    return inverse


@pytest.mark.parametrize("steps", [0, 1, 4, 10, 11, 25])
def test_the_step_is_that_of_bfgs_on_the_latest_pairs(steps):
    rng = np.random.default_rng(steps)
    objective, matrix, hessian = prepared(rng)
    solver = hessian.solver(objective.penalty)
    points = [objective.at(rng.normal(size=15)) for _ in range(steps + 1)]
    (memory, pairs), last = remembered(objective, points), points[-1]
    assert len(memory) == min(steps, 10)
    expected = -bfgs_inverse(matrix, pairs[-10:]) @ (last.gradient + objective.penalty.ridge * last.theta)
    assert_allclose(memory.step(objective, solver, last, 1.0), expected, rtol=1e-9)


def test_on_a_quadratic_whole_steps_end_as_conjugate_gradients_do():
    """Twelve distinct eigenvalues take twelve steps and one to land, although only ten pairs are kept."""
    rng = np.random.default_rng(0)
    objective, matrix, _ = prepared(rng, loss="squared")
    root, spectrum = np.linalg.cholesky(np.linalg.inv(matrix)), np.linspace(0.3, 1.8, 12)[np.arange(15) % 12]
    inverse = root * spectrum @ root.T
    solver = solver_by(inverse, step=lambda *_: -inverse @ point.slope)
    memory, point = LbfgsMemory(objective), objective.at(np.zeros(15))
    sizes = []
    for _ in range(13):
        point, before = objective.at(point.theta + memory.step(objective, solver, point, 1.0)), point
        memory.update(before, point)
        sizes.append(np.linalg.norm(point.slope))
    assert sizes[-1] < 1e-12 * sizes[0] < 1e-5 * sizes[-2]


@pytest.mark.usefixtures("quiet_arithmetic")
@pytest.mark.parametrize(("unit", "kind"), [(1.0, "f4"), (1e25, "f4"), (1e60, "f8")])
def test_long_pairs_are_kept_in_float32_if_it_can_hold_them(monkeypatch, unit, kind):
    monkeypatch.setattr("fastgd._solver.search.lbfgs._CACHED_VALUES", 0)
    rng, units = np.random.default_rng(0), np.r_[1.0, unit, np.ones(13)]
    objective, matrix, _ = prepared(rng)
    plain = [objective.at(rng.normal(size=15)) for _ in range(12)]
    points = [point._replace(theta=point.theta / units, slope=point.slope * units) for point in plain]
    memory, solver = remembered(objective, points)[0], solver_by(np.linalg.inv(matrix) / units / units[:, None])
    kept = plain[kind == "f8" :]  # the pair that overflows is forgotten
    expected = -bfgs_inverse(matrix, remembered(objective, kept)[1][-5:]) @ plain[-1].slope
    assert memory._vectors.dtype == kind
    assert_allclose(memory.step(objective, solver, points[-1], 1.0) * units, expected, atol=1e-5 * abs(expected).max())


def test_under_a_lasso_the_step_is_that_of_bfgs_on_the_non_zero_coefficients():
    rng = np.random.default_rng(0)
    objective, matrix, stale = prepared(rng, l1=1.5)
    solver = stale.solver(objective.penalty)
    theta = np.zeros(15)
    for _ in range(8):
        hessian = DenseHessian.measure(objective, theta)
        newton = hessian.solver(objective.penalty)
        theta = theta + newton.step(theta, objective.at(theta).gradient, 1.0)
    face = theta != 0
    assert 2 < face.sum() < 14
    points = [objective.at(theta * rng.uniform(0.98, 1.02, 15)) for _ in range(4)]
    (memory, pairs), last = remembered(objective, points), points[-1]
    gradient = last.gradient + (last.theta + 1.5 * np.sign(theta)) * (np.arange(15) > 0)
    inverse = bfgs_inverse(matrix[np.ix_(face, face)], [(move[face], change[face]) for move, change in pairs])
    step = memory.step(objective, solver, last, 1.0)
    assert_allclose(step[face], -inverse @ gradient[face], rtol=1e-8)
    assert not step[~face].any()


@pytest.mark.usefixtures("quiet_arithmetic")
def test_a_pair_without_curvature_is_not_kept_and_clearing_forgets_the_rest():
    rng = np.random.default_rng(0)
    objective, _, hessian = prepared(rng)
    solver = hessian.solver(objective.penalty)
    first, second = (objective.at(rng.normal(size=15)) for _ in range(2))
    concave = second._replace(theta=second.theta + 1, gradient=second.gradient - 5)
    memory, _ = remembered(objective, [first, second, second, concave])
    assert len(memory) == 1
    memory.clear()
    assert_array_equal(memory.step(objective, solver, second, 1.0), solver.step(second.theta, second.gradient, 1.0))
