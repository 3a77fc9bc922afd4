"""Gamma regression, for positive amounts whose spread is in proportion to their mean."""

from collections.abc import Iterator

import numpy as np

from fastgd._base.types import Array
from fastgd._jit.procedures import helper
from fastgd._jit.simd.math import exp, log
from fastgd._jit.simd.vectors import Vector, where
from fastgd._losses.log_link import LogLink, excess
from fastgd._losses.stirling import log_factorial_excess


@helper
def gamma(z: Vector, y: Vector, parameter: float) -> tuple[Vector, Vector, Vector]:
    log_ratio = log(y) - z
    ratio = exp(log_ratio)
    loss = excess(log_ratio, 1.0, ratio - 1.0 - log_ratio)
    return loss, where(abs(log_ratio) < 1.0, -log_ratio - loss, 1.0 - ratio), ratio


class Gamma(LogLink):
    name, terms = "gamma", gamma
    saturates, has_dispersion = False, True
    target_advice = "drop the other rows, or for amounts with zeros use fastgd.Tweedie(1.5)"

    def violations(self, y: Array) -> Iterator[tuple[Array, str]]:
        if y.min() <= 0:
            yield y <= 0, f"the {self.name} loss needs y > 0; {self.target_advice}"

    def saturated_likelihood(self, y: Array, precision: Array) -> Array:
        return np.log(precision / y) - log_factorial_excess(precision)
