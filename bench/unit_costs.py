"""Measure the constants of the cost model that chooses `fit`'s route: `python bench/unit_costs.py`.

Each is the slope of a time against the amount of one kind of work. The model compares times only with one another, so
the measurements are also shown at the speed of its nominal machine. Processors differ by a factor of 3 or 4 in these
ratios, so revise a constant only if it is out on several, and then run the benchmarks.
"""

import math
import timeit

import numpy as np
import scipy.sparse
from scipy.optimize import nnls

from fastgd._base.text import format_table
from fastgd._data import load, passes
from fastgd._jit.blas import blas_threads
from fastgd._matrices.dense import Dense
from fastgd._matrices.sparse import Sparse
from fastgd._solver import cost_model
from fastgd._solver.hessians.dense import DenseHessian, curvature_weighted
from fastgd._solver.problem import Problem, Specification
from fastgd._solver.routes.choose import choose
from fastgd._solver.routes.joint import Joint
from fastgd._solver.routes.newton import Newton
from fastgd._solver.search.loop import Search
from fastgd._solver.subproblem import direct_solver

rng = np.random.default_rng(0)


def seconds(work):
    work()
    return min(timeit.repeat(work, number=1, repeat=7))


def objective(X):
    problem = Problem(load(X, rng.random(X.shape[0]), "logistic"), Specification(fit_intercept=True))
    return problem.objective(problem.penalty(0.0, 1.0))


def of_pass(X):
    cost = objective(X)
    return seconds(lambda: cost.at(np.full(cost.size, 0.01)))


def of_gram(X):
    data = objective(X).data
    return seconds(lambda: passes.gram(data)) / (data.shape[0] * (data.elements / data.shape[0] + 8) ** 2)


def of_iteration():
    """On so little data that only Python's part counts."""
    cost = objective(rng.normal(size=(64, 8)))
    hessian = DenseHessian.measure(cost, cost.baseline())

    def descend():
        search = Search.limited(cost, 0.0, 4, unproven=True)
        search.start()
        search.descend(hessian, lambda *_: True)

    return seconds(descend) / 5


def of_cholesky(n):
    cost = objective(rng.normal(size=(3 * n, n)))
    hessian = DenseHessian.measure(cost, cost.baseline())
    return seconds(lambda: direct_solver(hessian, cost.penalty, None))


def of_active_set(n):
    """For each column that enters, as a lasso on half the columns is relaxed: a round of a working set."""
    X = rng.normal(size=(3 * n, n))
    problem = Problem(load(X, rng.random(len(X)), "logistic"), Specification(fit_intercept=True))
    search, route = Search.limited(problem.objective(problem.penalty(0.2 * len(X) ** 0.5, 0.0)), 1e-10, 100), Newton()
    route.run(search)
    before = np.count_nonzero(search.point.theta)
    search.repenalise(problem.penalty(0.15 * len(X) ** 0.5, 0.0), search.observe)
    elapsed = timeit.timeit(lambda: route.run(search), number=1)
    after = np.count_nonzero(search.point.theta)
    return elapsed / (after**2 * (after - before + after / 16))


def of_joint_path(count):
    """On the least data that the route takes, so that Python's part is most of it."""
    X = rng.normal(size=(8000, 8))
    problem = Problem(load(X, 1.0 * (X[:, 0] > rng.logistic(size=len(X))), "logistic"), Specification(True))
    penalties = [problem.penalty(l1, 0.0) for l1 in np.geomspace(1000, 1, count)]
    return seconds(lambda: Joint(Newton(), choose).solve_penalties(problem.objective(penalties[0]), penalties, 1e-10))


def measure():
    """Each constant's name, its value in the model, and its value here."""
    dense, narrow = rng.normal(size=(200_000, 200)), rng.normal(size=(4_000_000, 1))
    sparse = scipy.sparse.random_array((100_000, 1000), density=0.03, format="csr", rng=rng)
    read, row = np.linalg.solve(
        [[dense.size, len(dense)], [narrow.size, len(narrow)]], [of_pass(dense), of_pass(narrow)]
    )
    rows, z = objective(narrow).data, narrow.T.copy()
    sizes = np.array([200, 500, 1000, 2000])
    times = np.array([of_cholesky(n) for n in sizes])
    entry, step = nnls(np.c_[sizes**2, sizes**3] / times[:, None], np.ones(len(sizes)))[0]
    model, path = np.polyfit([10, 200], [of_joint_path(10), of_joint_path(200)], 1)
    yield "CALL", cost_model.CALL, of_iteration()
    yield "ROW", cost_model.ROW, row
    yield "ROW_CURVATURE", cost_model.ROW_CURVATURE, seconds(lambda: curvature_weighted(rows, z, 0.0)) / len(narrow)
    yield "MATRIX_ENTRY", cost_model.MATRIX_ENTRY, entry
    yield "CHOLESKY_STEP", cost_model.CHOLESKY_STEP, step
    yield "FACTOR_ENTRY", cost_model.FACTOR_ENTRY, of_active_set(1000)
    yield "JOINT_PATH", cost_model.JOINT_PATH, path
    yield "JOINT_MODEL", cost_model.JOINT_MODEL, model
    yield "Dense read", Dense.unit_costs.read, read
    yield "Dense multiply", Dense.unit_costs.multiply, of_gram(dense)
    yield "Sparse read", Sparse.unit_costs.read, (of_pass(sparse) - row * sparse.shape[0]) / sparse.nnz
    yield "Sparse multiply", Sparse.unit_costs.multiply, of_gram(sparse)


if __name__ == "__main__":
    with blas_threads(1), np.errstate(all="ignore"):  # as in `fit`
        found = list(measure())
    speed = math.exp(np.mean([math.log(model / here) for _, model, here in found]))
    lines = [[name, *(f"{value:.1e}" for value in (model, here, here * speed))] for name, model, here in found]
    print(format_table([["seconds", "model", "here", "at nominal speed"], *lines]))
    print(f"This machine is {speed:.1f} times as fast as the nominal one.")
