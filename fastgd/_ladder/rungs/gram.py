"""Rung 6: stop reading X.

With the squared loss the residuals are A·v, where A = [1, X, y] and v = [θ₀, θ₁, …, −1]. The cost is ½·vᵀ(AᵀA)v and
the gradient is part of (AᵀA)v. So once the Gram matrix AᵀA is formed, for m·n² work, an iteration costs n², whatever m
is. X and y are centred first, or their means would swamp the rest of AᵀA.
"""

from functools import partial

from fastgd._base.types import Array
from fastgd._jit.compile import Kernel
from fastgd._jit.procedures import REORDER_SUMS
from fastgd._ladder.rungs.step import Run, advance, running


@partial(Kernel, fastmath=REORDER_SUMS)
def descend(gram: Array, theta: Array, gradient: Array, run: Run, centre: Array, v: Array) -> None:
    """`gram` is the weighted AᵀA, after `centre` was subtracted from each row of A. `v` is work space."""
    while running(run):
        v[0], v[-1] = theta[0] - centre[-1], -1.0
        for j in range(1, len(theta)):
            v[0] += centre[j] * theta[j]
            v[j] = theta[j]

        squares = 0.0
        for j in range(len(v)):
            product = 0.0
            for k in range(len(v)):
                product += gram[j, k] * v[k]
            squares += v[j] * product
            if j < len(theta):
                gradient[j] = product + centre[j] * gradient[0] if j else product
        advance(run, 0.0 if squares < 0.0 else squares / 2)  # rounding can take an exact fit below zero
