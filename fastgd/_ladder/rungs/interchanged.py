"""Rung 4: samples outside, parameters inside.

Swapping `naive`'s two inner loops lets one hypothesis serve every parameter, and the cost as well. A row is still in
cache when its residual is known, so X is read once, and no residual is ever stored.
"""

from fastgd._base.types import Array
from fastgd._jit.compile import Kernel, reduction
from fastgd._ladder.rungs.samples import Samples, loss_and_error, offset
from fastgd._ladder.rungs.step import Run, advance, running
from fastgd._matrices.kernels.blocked_pass import begin_chunk, sum_over_chunks
from fastgd._matrices.kernels.plan import Plan


@reduction
def _sum_chunk(chunk: int, data: Samples, plan: Plan, theta: Array, slab: int) -> None:
    X, coef, sums = data.X, plan.coef[0], plan.sums[chunk, 0]
    first, last = begin_chunk(chunk, data, plan, slab)
    losses, errors = 0.0, 0.0
    for i in range(first, last):  # samples
        z = 0.0
        for j in range(X.shape[1]):
            z += coef[j] * X[i, j]
        loss, error = loss_and_error(data, i, theta[0, 0] + z + offset(data, i))
        losses += loss
        errors += error
        for j in range(X.shape[1]):  # parameters
            sums[j] += error * X[i, j]
    sums[-2] += errors
    sums[-1] += losses


@Kernel
def descend(data: Samples, theta: Array, gradient: Array, run: Run, plan: Plan) -> None:
    while running(run):  # iterations
        advance(run, sum_over_chunks(_sum_chunk, data, plan, theta, gradient))
