"""Negative binomial regression, for overdispersed counts."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fastgd._base.types import Array
from fastgd._jit.procedures import helper
from fastgd._jit.simd.math import exp, log, log1p
from fastgd._jit.simd.vectors import Vector, where
from fastgd._losses.family import Parametric, check_parameter
from fastgd._losses.log_link import LogLink, excess
from fastgd._losses.stirling import digamma_deficit, log_factorial_excess, of_counts

# Beyond this |z − log y| the loss is extrapolated linearly, so that no exponential overflows.
_LINEAR_BEYOND = 300.0


@dataclass(frozen=True)
class NegativeBinomial:
    """The loss for y ≥ 0 with mean μ = eᶻ and variance μ + dispersion·μ².

    With "estimate" for the dispersion, `fit` finds it by maximum likelihood, and `Result.loss` holds the value.
    """

    __module__ = "fastgd"

    dispersion: float | Literal["estimate"]

    def __post_init__(self) -> None:
        if not (isinstance(self.dispersion, str) and self.dispersion == "estimate"):
            check_parameter(self, lambda dispersion: 0 < dispersion < math.inf, "above 0 and finite, or 'estimate'")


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

    def __init__(self, loss: NegativeBinomial) -> None:
        if loss.dispersion == "estimate":
            raise ValueError(
                "only fit, fit_formula and GLMRegressor take NegativeBinomial('estimate'): "
                "here, pass a number, or the `loss` of such a fit"
            )
        super().__init__(loss)

    def importance(self, y: Array, mean: Array) -> Array | None:
        return 1 / (1 / (y + mean[0]) + self.parameter) if mean[0] > 0 else None

    def saturated_likelihood(self, y: Array, precision: Array) -> Array:
        size = np.array(1 / self.parameter)

        def logs(y: Array) -> Array:
            excess = log_factorial_excess(y + size) - log_factorial_excess(size) - log_factorial_excess(y)
            return excess - np.log1p(y / size)

        return precision * of_counts(logs, y)


def dispersion_slopes(mean: Array, y: Array, dispersion: float) -> Array:
    """The derivative of each row's log-likelihood by the logarithm of the dispersion."""
    size = np.array(1 / dispersion)
    relative = (y - mean) / (size + mean)
    logs, is_far = np.log1p(relative), relative < -0.99  # where 1 + relative has lost digits
    logs[is_far] = np.log((size + y[is_far]) / (size + mean[is_far]))
    return size * (of_counts(lambda y: digamma_deficit(size + y) - digamma_deficit(size), y) + (relative - logs))
