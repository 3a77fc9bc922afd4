"""The base class of losses with a log link, whose mean is eᶻ."""

import math

import numpy as np

from fastgd._base.types import Array
from fastgd._jit.procedures import helper
from fastgd._jit.simd.vectors import Vector, where
from fastgd._losses.family import Family

_LEAST_MEAN = 1e-12  # replaces a mean of 0, which keeps the starting score finite


@helper
def excess(d: Vector, scale: Vector, otherwise: Vector) -> Vector:
    """scale·(eᵈ − 1 − d): by Taylor series for small d, where the direct formula `otherwise` cancels."""
    series = 1 / 2 + d * (1 / 6 + d * (1 / 24 + d * (1 / 120 + d * (1 / 720 + d * (1 / 5040)))))
    return where(abs(d) < 0.01, scale * d * d * series, otherwise)


class LogLink(Family):
    saturates = True
    target_range = (0.0, math.inf)

    def hypothesis(self, z: Array) -> Array:
        return np.exp(z)

    def link(self, mean: Array) -> Array:
        return np.log(np.where(mean > 0, mean, _LEAST_MEAN))

    def pooled_offset(self, offset: Array, weights: Array) -> Array:
        top = offset.max(axis=1, initial=-math.inf, where=weights > 0)
        return top + np.log(super().pooled_offset(np.exp(np.minimum(offset - top[:, None], 0.0)), weights))

    def typical_curvature(self, mean: Array) -> float:
        return self.curvature_bound or float(self.tabulate(self.link(mean), mean)[2, 0] if mean[0] > 0 else 1.0)
