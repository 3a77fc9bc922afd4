"""Rung 2: the same triple loop, with its helpers factored out.

`naive` spells out a sum over the samples three times. Here one transform-and-reduce is given the term to sum. The
compiler inlines it all again, so the tidier code does the same work.
"""

from typing import Any

from numba import njit, prange

from fastgd._base.types import Array
from fastgd._jit.procedures import reduction
from fastgd._ladder.rungs.naive import error, h
from fastgd._ladder.rungs.samples import Samples, allow_ctrl_c, loss_and_error
from fastgd._ladder.rungs.step import Run, review, running


@njit(inline="always")  # pasted into its caller, whose threads its `prange` then uses
def sum_over_samples(term: Any, theta: Array, data: Samples, j: int) -> float:
    total = 0.0
    for i in prange(len(data.y)):
        total += term(theta, data, i, j)
    return total


@reduction
def gradient_term(theta: Array, data: Samples, i: int, j: int) -> float:
    """θ₀ is a parameter like the rest, whose feature is always 1."""
    return error(theta, data, i) * (data.X[i, j - 1] if j else 1.0)


@reduction
def cost_term(theta: Array, data: Samples, i: int, _: int) -> float:
    return loss_and_error(data, i, h(theta, data, i))[0]


@njit(inline="always")
def update(theta: Array, sums: Array, step: float) -> None:
    for j in range(len(theta)):
        theta[j] -= step * sums[j]


@njit(parallel=True, fastmath={"contract", "reassoc"}, error_model="numpy", nogil=True)
def descend(data: Samples, theta: Array, sums: Array, run: Run) -> None:
    m = len(data.y)
    while running(run):
        for j in range(len(theta)):
            sums[j] = sum_over_samples(gradient_term, theta, data, j)
            allow_ctrl_c(data)
        alpha = review(run, sum_over_samples(cost_term, theta, data, 0), m)
        update(theta, sums, alpha / m)
