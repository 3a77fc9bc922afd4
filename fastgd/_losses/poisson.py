"""Poisson regression. The loss is half the deviance."""

from fastgd._base.types import Array
from fastgd._jit.procedures import helper
from fastgd._jit.simd.math import exp, log
from fastgd._jit.simd.vectors import Vector, where
from fastgd._losses.log_link import LogLink, excess
from fastgd._losses.stirling import log_factorial_excess, of_counts


@helper
def poisson(z: Vector, y: Vector, parameter: float) -> tuple[Vector, Vector, Vector]:
    mean, log_ratio = exp(z), where(y > 0.0, z - log(where(y > 0.0, y, 1.0)), 1.0)
    return excess(log_ratio, y, mean - y - y * log_ratio), mean - y, mean


class Poisson(LogLink):
    name, terms = "poisson", poisson
    is_canonical = True
    target_advice = "counts and rates cannot be negative"

    def importance(self, y: Array, mean: Array) -> Array | None:
        return y + mean[0] if mean[0] > 0 else None

    def saturated_likelihood(self, y: Array, precision: Array) -> Array:
        return -precision * of_counts(log_factorial_excess, y)
