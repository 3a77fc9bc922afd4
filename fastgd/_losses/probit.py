"""Probit regression, in which the chance of a 1 is the normal distribution's Φ(z)."""

import math

import numpy as np

from fastgd._base.types import Array
from fastgd._jit.procedures import helper
from fastgd._jit.simd.math import exp, log, log1p_of_fraction, polynomial
from fastgd._jit.simd.vectors import Vector, where
from fastgd._losses.binomial import LEAST_SHARE, Binomial

_ROOT_TWO_PI = math.sqrt(2 * math.pi)
# A Chebyshev fit of (φ(t)/Φ(−t) − t)·(t + 3.5) in powers of (t − 3.5)/(t + 3.5), good to ε for every t ≥ 0.
_MIDDLE = 3.5
_HAZARD_EXCESS = (
    1.759738854003898, -1.0299783886096454, 0.21069624634473016, 0.1537136834410092,
    -0.10078958422770828, -0.02218009878143088, 0.0355875162883597, 0.0020298816825865293,
    -0.011862644405248196, 0.00027216877270398764, 0.003867807964127468, -0.0002043817226636915,
    -0.0012316404742589192, 5.555766036747375e-05, 0.00037629039681116416, -4.375915090297174e-06,
    -0.00010727692796289615, -3.5208335341579383e-06, 2.754995695632117e-05, 1.895342341886821e-06,
    -6.100345292609117e-06, -4.1949709493269504e-07, 1.0955778352242127e-06, -4.139810403118284e-09,
    -1.4294659166871212e-07, 2.591050647152648e-08, 1.019935879771338e-08, -4.7152602343061055e-09,
)  # fmt: skip


@helper
def probit(z: Vector, y: Vector, parameter: float) -> tuple[Vector, Vector, Vector]:
    """With t = |z|, all of it follows from the hazard φ(t)/Φ(−t). Its excess over t is fitted, so nothing cancels."""
    t = abs(z)
    inverse = 1.0 / (t + _MIDDLE)
    excess = inverse * polynomial(1.0 - 2 * _MIDDLE * inverse, _HAZARD_EXCESS)
    hazard, density = t + excess, exp(-0.5 * t * t) * (1 / _ROOT_TWO_PI)
    pull = density * hazard / (hazard - density)  # φ(t)/Φ(t)
    likely, unlikely = where(z >= 0.0, y, 1.0 - y), where(z >= 0.0, 1.0 - y, y)
    loss = likely * log1p_of_fraction(density, hazard - density) + unlikely * log(_ROOT_TWO_PI * hazard)
    outward, curvature = unlikely * hazard - likely * pull, unlikely * hazard * excess + likely * pull * (pull + t)
    return loss + 0.5 * unlikely * t * t, where(z >= 0.0, outward, -outward), curvature


class Probit(Binomial):
    name, terms = "probit", probit
    curvature_bound = 1.0

    def hypothesis(self, z: Array) -> Array:
        from scipy.special import ndtr

        return ndtr(z)

    def link(self, mean: Array) -> Array:
        from scipy.special import ndtri

        return ndtri(np.clip(mean, LEAST_SHARE, 1 - LEAST_SHARE))

    def information(self, z: Array) -> Array:
        return super().information(-abs(z))  # on the side where the mean keeps its digits
