"""Negative binomial regression, for overdispersed counts."""

import math
from dataclasses import dataclass

from fastgd._base.types import Array
from fastgd._jit.procedures import helper
from fastgd._jit.simd.math import exp, log, log1p
from fastgd._jit.simd.vectors import Vector, where
from fastgd._losses.family import Parametric, check_parameter
from fastgd._losses.log_link import LogLink, excess

# Beyond this |z − log y| the loss is extrapolated linearly, so that no exponential overflows.
_LINEAR_BEYOND = 300.0


@dataclass(frozen=True)
class NegativeBinomial:
    """The loss for y ≥ 0 with mean μ = eᶻ and variance μ + dispersion·μ². The dispersion is fixed, not estimated."""

    __module__ = "fastgd"

    dispersion: float

    def __post_init__(self) -> None:
        check_parameter(self, lambda dispersion: 0 < dispersion < math.inf, "above 0 and finite")


@helper
def negative_binomial(z: Vector, y: Vector, alpha: float) -> tuple[Vector, Vector, Vector]:
    """With d = z − log y, E(x) = eˣ − 1 − x and p = 1 − q = 1/(1 + α·y), the loss is
    (y + 1/α)·log(1 + p·E(−q·d) + q·E(p·d)), in which nothing cancels."""
    level = where(y > 0.0, y, 1.0)
    distance, floor = z - log(level), where(y > 0.0, -_LINEAR_BEYOND, -math.inf)
    d = where(distance > _LINEAR_BEYOND, _LINEAR_BEYOND, where(distance < floor, floor, distance))
    p = 1.0 / (1.0 + alpha * y)
    q = alpha * y * p
    rising, falling = exp(p * d), exp(-q * d)
    mean = level * rising / falling
    parts = p * excess(-q * d, 1.0, falling - 1.0 + q * d) + q * excess(p * d, 1.0, rising - 1.0 - p * d)
    shrinkage = 1.0 / (1.0 + alpha * mean)
    slope = (mean - y) * shrinkage
    loss = (y + 1.0 / alpha) * log1p(where(y > 0.0, parts, alpha * mean)) + slope * (distance - d)
    return loss, slope, (1.0 + alpha * y) * shrinkage * (mean * shrinkage)


class NegativeBinomialFamily(Parametric, LogLink):
    name, terms = "negative binomial", negative_binomial
    target_advice = "counts and rates cannot be negative"

    def importance(self, y: Array, mean: Array) -> Array | None:
        return 1 / (1 / (y + mean[0]) + self.parameter) if mean[0] > 0 else None
