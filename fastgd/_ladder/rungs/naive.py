"""Rung 1: the textbook's triple loop, iterations × parameters × samples.

    θ₀ ← θ₀ − α/m · Σᵢ (h(xᵢ) − yᵢ)
    θⱼ ← θⱼ − α/m · Σᵢ (h(xᵢ) − yᵢ)·xᵢⱼ

Read literally, each of the n + 1 sums evaluates the hypothesis afresh, and a hypothesis costs n. So an iteration does
m·n² work, and with the cost it reads X n + 2 times. Compiling and threading it cannot fix that.
"""

from numba import njit, prange

from fastgd._base.types import Array
from fastgd._jit.procedures import reduction
from fastgd._ladder.rungs.samples import Samples, allow_ctrl_c, loss_and_error, offset, weighted
from fastgd._ladder.rungs.step import Run, review, running


@reduction
def h(theta: Array, data: Samples, i: int) -> float:
    """The linear hypothesis, θ₀ + θ₁·xᵢ₁ + … + θₙ·xᵢₙ."""
    z = 0.0
    for k in range(data.X.shape[1]):
        z += theta[k + 1] * data.X[i, k]
    return theta[0] + z + offset(data, i)


@reduction
def error(theta: Array, data: Samples, i: int) -> float:
    """h(xᵢ) − yᵢ. Any other loss puts its slope in that place: for the logistic, sigmoid(h(xᵢ)) − yᵢ."""
    if data.least_squares:
        return weighted(data, i, h(theta, data, i) - data.y[i])
    return loss_and_error(data, i, h(theta, data, i))[1]


@njit(parallel=True, fastmath={"contract", "reassoc"}, error_model="numpy", nogil=True)
def descend(data: Samples, theta: Array, sums: Array, run: Run) -> None:
    m, n = data.X.shape
    while running(run):  # iterations
        for j in range(n + 1):  # parameters
            total = 0.0
            if j == 0:  # θ₀ has no feature to multiply by
                for i in prange(m):  # samples
                    total += error(theta, data, i)
            else:
                for i in prange(m):
                    total += error(theta, data, i) * data.X[i, j - 1]
            sums[j] = total
            allow_ctrl_c(data)

        losses = 0.0
        for i in prange(m):
            losses += loss_and_error(data, i, h(theta, data, i))[0]
        alpha = review(run, losses, m)  # records the cost, and applies the stop rules and the options

        # Every sum was taken at the old θ. Only now do the parameters move, all together.
        for j in range(n + 1):
            theta[j] -= alpha / m * sums[j]
