"""The multinomial loss, whose scores are coupled: a row's Hessian is diag(p) − p·pᵀ."""

import math

import numpy as np

from fastgd._kernels import losses
from fastgd._kernels.jit import Array
from fastgd._losses.family import Family

MAX_CLASSES = 10_000


class Softmax(Family):
    name, code, curvature_bound, saturates = "softmax", losses.SOFTMAX, 0.5, True
    target_range = (0.0, math.inf)
    target_advice = "number the classes 0, 1, 2, …, or use fastgd.estimators.GLMClassifier, which takes any labels"

    def hypothesis(self, z: Array) -> Array:
        odds = np.exp(z - z.max(axis=0))
        return odds / odds.sum(axis=0)

    def score_for(self, mean: Array) -> Array:
        return np.log(mean) - np.log(mean).mean()

    def smoothed_probabilities(self, z: Array, width: float) -> Array:
        """The probabilities that the Hessian is made from. A `width` draws them away from 0 and 1."""
        return self.hypothesis(z / (1 + width))

    def curvature(self, z: Array, y: Array, width: float = 0.0) -> Array:
        """The diagonal of each row's Hessian."""
        p = self.smoothed_probabilities(z, width)
        return p * (1 - p)

    def dual_gap(self, then: Array, now: Array, move: Array, y: Array) -> Array:
        """The shifted slopes belong to other probabilities, whose χ² distance from these bounds the gap."""
        p = self.hypothesis(then)
        move = move - np.take_along_axis(move, p.argmax(axis=0)[None], axis=0)  # so that a p near 1 cancels exactly
        shift = p * (move - (p * move).sum(axis=0))
        relative = np.divide(shift, self.hypothesis(now), out=np.zeros_like(shift), where=shift != 0)
        return np.where(abs(relative) <= 0.5, shift * relative, np.inf).sum(axis=0)

    def saturation(self, z: Array, y: Array) -> Array:
        return np.where(np.arange(len(z))[:, None] == y, np.inf, self.hypothesis(z))

    def gains_without_end(self, move: Array, y: Array) -> Array:
        true_move = np.take_along_axis(move, y.astype(np.intp)[None], axis=0)
        return (move >= true_move).sum(axis=0) == 1
