"""Rung 2: the same triple loop, written once.

`naive` spells out one sum over the samples three times. Here a single transform-and-reduce is given the term to sum.
The arithmetic is unchanged, and since the compiler inlines the terms, the tidier code costs nothing.
"""

from typing import Any

from numba import prange

from fastgd._kernels.calls import check_signals
from fastgd._kernels.jit import Array, inlined, parallel_and_serial
from fastgd._kernels.losses import sample_terms
from fastgd._kernels.problem import LONG_PASS, Problem
from fastgd._kernels.step import Run, advance, running


@inlined
def _sum_over_samples(term: Any, problem: Problem, theta: Array, j: int) -> float:
    X, y, weights, offset, _, (address, state) = problem
    result = 0.0
    for i in prange(len(X)):
        z = theta[0] + (offset[0, i] if offset.size else 0.0)
        for k in range(X.shape[1]):
            z += theta[k + 1] * X[i, k]
        value, slope = sample_terms(address, state, z, y[i], weights[i] if weights.size else 1.0)
        result += term(value, slope, X[i, j])
    return result


@inlined
def _loss(value: float, slope: float, feature: float) -> float:
    return value


@inlined
def _slope(value: float, slope: float, feature: float) -> float:
    return slope


@inlined
def _slope_times_feature(value: float, slope: float, feature: float) -> float:
    return slope * feature


@inlined
def _intercept_derivative(problem: Problem, theta: Array) -> float:
    return _sum_over_samples(_slope, problem, theta, 0)


@inlined
def _coefficient_derivative(problem: Problem, theta: Array, j: int) -> float:
    return _sum_over_samples(_slope_times_feature, problem, theta, j)


def _descend(problem: Problem, run: Run) -> None:
    theta, gradient = run.trial[0], run.gradient[0]
    while running(run):
        gradient[0] = _intercept_derivative(problem, theta)
        for j in range(problem.X.shape[1]):
            gradient[j + 1] = _coefficient_derivative(problem, theta, j)
            if problem.X.size > LONG_PASS:
                check_signals()
        advance(run, _sum_over_samples(_loss, problem, theta, 0))


descend = parallel_and_serial(_descend)
