"""Least squares."""

import numpy as np

from fastgd._base.types import Array
from fastgd._jit.procedures import helper
from fastgd._jit.simd.vectors import Vector
from fastgd._losses.family import Family


@helper
def squared(z: Vector, y: Vector, parameter: float) -> tuple[Vector, Vector, Vector]:
    return 0.5 * (z - y) * (z - y), z - y, 1.0


class Squared(Family):
    name, terms = "squared", squared
    curvature_bound, is_quadratic = 1.0, True
    is_canonical, has_dispersion = True, True

    def slopes(self, z: Array, y: Array) -> Array:
        return z - y

    def curvature(self, z: Array, y: Array, damping: float) -> Array:
        return np.ones_like(z)

    def conjugate_gap(self, z: Array, y: Array, shift: Array) -> Array:
        return np.square(shift[0]) / 2

    def information(self, z: Array) -> Array:
        return np.ones_like(z)

    def saturated_likelihood(self, y: Array, precision: Array) -> Array:
        return np.log(precision / (2 * np.pi)) / 2
