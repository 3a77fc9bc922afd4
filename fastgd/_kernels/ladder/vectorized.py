"""Rung 3: the matrix form, r = h(Xθ) − y and then Xᵀr, through BLAS.

Keeping the residuals r computes each hypothesis once, so the work falls from m·n² to m·n. But each product is a call of
its own: X comes from memory twice, and r goes out to memory and back in between.
"""

import numpy as np

from fastgd._kernels.jit import Array, Kernel
from fastgd._kernels.losses import sample_terms
from fastgd._kernels.problem import Problem
from fastgd._kernels.step import Run, advance, running


def _descend(problem: Problem, run: Run, per_sample: Array, per_feature: Array) -> None:
    """The two work vectors have X's dtype, as BLAS demands."""
    X, y, weights, offset, _, (address, state) = problem
    theta, gradient = run.trial[0], run.gradient[0]
    while running(run):
        for j in range(len(per_feature)):
            per_feature[j] = theta[j + 1]
        np.dot(X, per_feature, per_sample)

        losses, slopes = 0.0, 0.0
        for i in range(len(y)):
            z = theta[0] + per_sample[i] + (offset[0, i] if offset.size else 0.0)
            value, slope = sample_terms(address, state, z, y[i], weights[i] if weights.size else 1.0)
            per_sample[i] = slope
            losses += value
            slopes += slope

        np.dot(per_sample, X, per_feature)
        gradient[0] = slopes  # what a column of ones would give
        for j in range(len(per_feature)):
            gradient[j + 1] = per_feature[j]
        advance(run, losses)


descend = Kernel(_descend, _nrt=True)
