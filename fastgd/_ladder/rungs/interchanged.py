"""Rung 4: samples outside, parameters inside.

Swapping `naive`'s two inner loops lets one hypothesis serve every parameter, and the cost as well. A row is still in
cache when its error is known, so X is read once, and no error is ever stored.

Every sample now adds to every sum, so threads that shared the sums would race. Each chunk of samples has its own
instead. The chunks depend on the shape alone, so the answer is the same on any number of threads.
"""

from numba import njit, prange

from fastgd._base.types import Array
from fastgd._jit.calls import check_signals
from fastgd._jit.procedures import helper, reduction
from fastgd._ladder.rungs.samples import Samples, loss_and_error, offset
from fastgd._ladder.rungs.step import Run, advance, running


@reduction
def dot(theta: Array, X: Array, i: int) -> float:
    z = 0.0
    for j in range(X.shape[1]):
        z += theta[j + 1] * X[i, j]
    return z


@helper
def add_up(sums: Array, gradient: Array) -> float:
    """Write the gradient, return the losses, and zero the sums for the next step."""
    for chunk in range(1, len(sums)):
        for j in range(sums.shape[1]):
            sums[0, j], sums[chunk, j] = sums[0, j] + sums[chunk, j], 0.0
    for j in range(1, len(gradient)):
        gradient[j], sums[0, j - 1] = sums[0, j - 1], 0.0
    gradient[0], losses, sums[0, -2], sums[0, -1] = sums[0, -2], sums[0, -1], 0.0, 0.0
    return losses


@njit(parallel=True, fastmath={"contract"}, error_model="numpy", nogil=True)
def descend(data: Samples, theta: Array, gradient: Array, run: Run, edges: Array, sums: Array) -> None:
    """A chunk's row of `sums` has a place for each feature, and ends with θ₀'s and the loss's."""
    X = data.X
    while running(run):  # iterations
        for slab in range(len(edges)):  # only one, unless X is so large that Ctrl-C would wait
            if slab > 0:
                check_signals()
            for chunk in prange(len(sums)):  # samples, a chunk at a time
                losses, errors = 0.0, 0.0
                for i in range(edges[slab, chunk], edges[slab, chunk + 1]):
                    loss, error = loss_and_error(data, i, theta[0] + dot(theta, X, i) + offset(data, i))
                    losses += loss
                    errors += error  # θ₀ has no feature to multiply by
                    for j in range(X.shape[1]):  # parameters
                        sums[chunk, j] += error * X[i, j]
                sums[chunk, -2] += errors
                sums[chunk, -1] += losses
        advance(run, add_up(sums, gradient))
