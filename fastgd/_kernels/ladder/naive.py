"""Rung 1: the textbook's triple loop, iterations × parameters × samples.

    θ₀ ← θ₀ − α/m · Σᵢ (h(xᵢ) − yᵢ)
    θⱼ ← θⱼ − α/m · Σᵢ (h(xᵢ) − yᵢ)·xᵢⱼ

Read literally, each of the n + 1 sums evaluates the hypothesis afresh, and a hypothesis costs n. So an iteration does
m·n² work, and with the cost it reads X n + 2 times. Compiling and threading it cannot mend that.
"""

from numba import prange

from fastgd._kernels.calls import check_signals
from fastgd._kernels.jit import parallel_and_serial
from fastgd._kernels.losses import sample_terms
from fastgd._kernels.problem import LONG_PASS, Problem
from fastgd._kernels.step import Run, advance, running


def _descend(problem: Problem, run: Run) -> None:
    X, y, weights, offset, _, (address, state) = problem
    m, n = X.shape
    theta, gradient = run.trial[0], run.gradient[0]

    while running(run):
        # θ₀ has no feature to multiply by.
        slopes = 0.0
        for i in prange(m):
            z = theta[0] + (offset[0, i] if offset.size else 0.0)
            for k in range(n):
                z += theta[k + 1] * X[i, k]
            slopes += sample_terms(address, state, z, y[i], weights[i] if weights.size else 1.0)[1]
        gradient[0] = slopes

        for j in range(n):
            products = 0.0
            for i in prange(m):
                z = theta[0] + (offset[0, i] if offset.size else 0.0)
                for k in range(n):
                    z += theta[k + 1] * X[i, k]
                products += sample_terms(address, state, z, y[i], weights[i] if weights.size else 1.0)[1] * X[i, j]
            gradient[j + 1] = products
            if X.size > LONG_PASS:
                check_signals()

        losses = 0.0
        for i in prange(m):
            z = theta[0] + (offset[0, i] if offset.size else 0.0)
            for k in range(n):
                z += theta[k + 1] * X[i, k]
            losses += sample_terms(address, state, z, y[i], weights[i] if weights.size else 1.0)[0]

        # No parameter has moved yet: now they all do, together.
        advance(run, losses)


descend = parallel_and_serial(_descend)
