"""Huber's loss: quadratic for small errors and linear for large ones, which bounds an outlier's influence."""

import math
from dataclasses import dataclass

from fastgd._jit.procedures import helper
from fastgd._jit.simd.vectors import Vector, where
from fastgd._losses.family import Parametric, check_parameter


@dataclass(frozen=True)
class Huber:
    """The loss e²/2 for an error e = z − y within `delta`, and delta·(|e| − delta/2) beyond. `delta` has y's units."""

    __module__ = "fastgd"

    delta: float = 1.0

    def __post_init__(self) -> None:
        check_parameter(self, lambda delta: 0 < delta < math.inf, "above 0 and finite")


@helper
def huber(z: Vector, y: Vector, delta: float) -> tuple[Vector, Vector, Vector]:
    error = z - y
    slope = where(error > delta, delta, where(error < -delta, -delta, error))
    return slope * (error - 0.5 * slope), slope, where(abs(error) <= delta, 1.0, 0.0)


class HuberFamily(Parametric):
    name, terms = "Huber", huber
    curvature_bound, has_variance, has_linear_tails = 1.0, False, True
