"""Rung 3: the matrix form, r = h(Xθ) − y and then Xᵀr, through BLAS.

Keeping the residuals r computes each hypothesis once, so the work falls from m·n² to m·n. But each product is a call of
its own: X comes from memory twice, and r goes out to memory and back in between.
"""

from functools import partial

import numpy as np

from fastgd._base.types import Array
from fastgd._jit.compile import Kernel
from fastgd._ladder.rungs.samples import Samples, loss_and_error, offset
from fastgd._ladder.rungs.step import Run, advance, running


@partial(Kernel, _nrt=True)
def descend(data: Samples, theta: Array, gradient: Array, run: Run, per_sample: Array, per_feature: Array) -> None:
    """The two work vectors have X's dtype, as BLAS demands."""
    while running(run):
        for j in range(len(per_feature)):
            per_feature[j] = theta[j + 1]
        np.dot(data.X, per_feature, per_sample)  # Xθ

        losses, errors = 0.0, 0.0
        for i in range(len(per_sample)):
            loss, error = loss_and_error(data, i, theta[0] + per_sample[i] + offset(data, i))
            per_sample[i] = error
            losses += loss
            errors += error

        np.dot(per_sample, data.X, per_feature)  # Xᵀr
        gradient[0] = errors  # what a column of ones would give
        for j in range(len(per_feature)):
            gradient[j + 1] = per_feature[j]
        advance(run, losses)
