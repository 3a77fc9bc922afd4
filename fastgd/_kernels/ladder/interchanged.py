"""Rung 4: samples outside, parameters inside.

Swapping `naive`'s two inner loops lets one hypothesis serve every parameter, and the cost as well. A row is still in
cache when its residual is known, so X is read once, and no residual is ever stored.
"""

from fastgd._kernels.chunks import begin_chunk, sum_over_chunks
from fastgd._kernels.jit import Array, Kernel, reduction
from fastgd._kernels.losses import sample_terms
from fastgd._kernels.problem import Plan, Problem
from fastgd._kernels.step import Run, advance, running


@reduction
def _sum_chunk(chunk: int, problem: Problem, plan: Plan, theta: Array, slab: int) -> None:
    X, y, weights, offset, _, (address, state) = problem
    coef, sums = plan.coef[0], plan.sums[chunk, 0]
    first, last = begin_chunk(chunk, problem, plan, slab)
    losses, slopes = 0.0, 0.0
    for i in range(first, last):
        z = 0.0
        for j in range(X.shape[1]):
            z += coef[j] * X[i, j]
        z += theta[0, 0] + (offset[0, i] if offset.size else 0.0)
        value, slope = sample_terms(address, state, z, y[i], weights[i] if weights.size else 1.0)
        losses += value
        slopes += slope
        for j in range(X.shape[1]):
            sums[j] += slope * X[i, j]
    sums[-2] += slopes
    sums[-1] += losses


def _descend(problem: Problem, run: Run, plan: Plan) -> None:
    while running(run):
        advance(run, sum_over_chunks(_sum_chunk, problem, plan, run.trial, run.gradient))


descend = Kernel(_descend)
