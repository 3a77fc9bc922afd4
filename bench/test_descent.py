"""Whole descents, call overhead included: against a NumPy loop, and rung by rung."""

import functools

import numpy as np
import pytest
from problems import label

import fastgd
from fastgd._ladder.profiling.timing import floor_reader

RATE = 0.1
problem = functools.lru_cache(maxsize=1)(fastgd.datasets.make_problem)


def numpy_loop(X, y, iterations):
    intercept, coef, m, history = 0.0, np.zeros(X.shape[1]), len(y), np.empty(iterations)
    for iteration in range(iterations):
        residuals = X @ coef + intercept - y
        history[iteration] = residuals @ residuals / (2 * m)
        intercept -= RATE / m * residuals.sum()
        coef -= RATE / m * (residuals @ X)
    return np.r_[intercept, coef]


def with_fastgd(X, y, iterations):
    return fastgd.gradient_descent(X, y, learning_rate=RATE, max_iter=iterations, grad_tol=0)


@pytest.mark.parametrize("contender", ["fastgd", "NumPy"])
@pytest.mark.parametrize("size", ["tiny", "large"])
def test_thousand_iterations(race, rows, size, contender):
    X, y = problem(50, 1) if size == "tiny" else problem(rows(rows(500_000)), 100)
    optimum = np.linalg.solve(*(lambda A: (A.T @ A, A.T @ y))(np.c_[np.ones(len(y)), X]))
    group = f"descent: {label(*X.shape)}"

    def agrees(theta):
        np.testing.assert_allclose(theta, optimum, atol=1e-9)

    def check(result):
        agrees(result.theta)
        return dict(variant=result.variant)

    if contender == "fastgd":
        race(group, contender, lambda: with_fastgd(X, y, 1000), check)
    else:
        race(group, contender, lambda: numpy_loop(X, y, 1000), agrees, once=size == "large")


@pytest.mark.parametrize("contender", [*fastgd.VARIANTS, "floor"])
def test_ladder(race, rows, contender):
    X, y, iterations = *problem(rows(500_000), 50), 20
    group = f"ladder: {label(*X.shape)}"
    if contender == "floor":  # once for each evaluation that a rung makes
        read = functools.partial(floor_reader(X, y), iterations + 1)
        race(group, contender, read, functools.partial(np.testing.assert_allclose, X.sum() + y.sum()))
        return
    expected = numpy_loop(X, y, iterations)

    def check(result):
        np.testing.assert_allclose(result.theta, expected, atol=1e-10)

    steps = dict(variant=contender, learning_rate=RATE, max_iter=iterations, grad_tol=0)
    race(group, contender, lambda: fastgd.gradient_descent(X, y, **steps), check)


def test_ladder_in_turns(in_turns, rows):
    X, y = problem(rows(500_000), 50)
    in_turns(f"ladder in turns: {label(*X.shape)}", X, y, 1, learning_rate=RATE)
