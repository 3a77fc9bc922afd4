"""The step to the minimum of a quadratic model plus a penalty, for each of a stack of models."""

from typing import NamedTuple

import numpy as np

from fastgd._base.types import Array
from fastgd._jit import threads
from fastgd._penalties import ElasticNet, Penalty
from fastgd._solver.kernels import steps as kernel


class Steps(NamedTuple):
    """With a row for each model."""

    steps: Array
    points: Array  # θ + step, exactly at each kink and bound that holds it
    images: Array  # the step times the Hessian, the ridge's included
    decrements: Array  # NaN for no step
    have_landed: Array  # whether θ is already at those kinks and bounds
    have_ties: Array  # whether the minimum may not be the only one


class StackedSolver:
    """It keeps a factor of each Hessian from one call to the next."""

    def __init__(self, hessians: Array, n_threads: int | None) -> None:
        count, p = hessians.shape[:2]
        self.hessians, self.n_threads = np.ascontiguousarray(hessians), n_threads
        self._memory, self._orders = np.zeros((count, kernel.group_size(p))), np.zeros((count, p + 1), np.intp)
        self._memory[:, 0] = np.nan

    def solve(self, groups: Array, penalty: Penalty, thetas: Array, gradients: Array, residual_norms: Array) -> Steps:
        """`groups` are the indices of the models' Hessians, in order. The gradients are those of the losses."""
        count, p = thetas.shape
        vectors, numbers = np.empty((count, kernel.VECTORS, p)), np.empty((count, kernel.NUMBERS))
        kinks = (
            (penalty.lasso, penalty.lower, penalty.upper) if isinstance(penalty, ElasticNet) else (0.0, -np.inf, np.inf)
        )
        for k, values in enumerate((penalty.ridge, *kinks, thetas, gradients + penalty.ridge * thetas)):
            vectors[:, k] = values
        numbers[:, kernel.RESIDUAL_NORM], edges = residual_norms, groups.searchsorted(np.arange(len(self.hessians) + 1))
        workers = threads.count_for(8 * count * p * p, self.n_threads)
        with threads.running_on(workers):
            kernel.step(threads.team_of(workers), self.hessians, self._memory, self._orders, edges, vectors, numbers)
        steps, points, images = (vectors[:, k] for k in (kernel.STEP, kernel.POINT, kernel.IMAGE))
        have_landed, have_ties = numbers[:, [kernel.HAS_LANDED, kernel.HAS_TIES]].T > 0
        return Steps(steps, points, images, numbers[:, kernel.DECREMENT], have_landed, have_ties)
