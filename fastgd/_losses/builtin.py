"""The built-in losses of a single score."""

import math

import numpy as np

from fastgd._kernels import losses
from fastgd._kernels.jit import Array
from fastgd._losses.family import Family

_TINY = 1e-12


def _sigmoid(z: Array) -> Array:
    tail = np.exp(-abs(z))
    return np.where(z >= 0, 1.0, tail) / (1 + tail)


class Squared(Family):
    name, code, curvature_bound = "squared", losses.SQUARED, 1.0

    def hypothesis(self, z: Array) -> Array:
        return z

    def score_for(self, mean: Array) -> Array:
        return mean

    def curvature(self, z: Array, y: Array, width: float = 0.0) -> Array:
        return np.ones_like(z)

    def dual_gap(self, then: Array, now: Array, move: Array, y: Array) -> Array:
        return np.square(move[0]) / 2


class Logistic(Family):
    name, code, curvature_bound, saturates = "logistic", losses.LOGISTIC, 0.25, True
    target_range = (0.0, 1.0)
    target_advice = "recode two classes as 0 and 1, or use loss='softmax' for more"

    def hypothesis(self, z: Array) -> Array:
        return _sigmoid(z)

    def score_for(self, mean: Array) -> Array:
        return np.log(np.maximum(mean, _TINY) / np.maximum(1 - mean, _TINY))

    def curvature(self, z: Array, y: Array, width: float = 0.0) -> Array:
        if width:
            return (_sigmoid(width - abs(z)) - _sigmoid(-width - abs(z))) / (2 * width)
        tail = np.exp(-abs(z))
        return tail / np.square(1 + tail)

    def saturation(self, z: Array, y: Array) -> Array:
        return np.where((y == 0) | (y == 1), np.exp(np.where(y == 0, z, -z)), np.inf)

    def gains_without_end(self, move: Array, y: Array) -> Array:
        return np.where(y == 1, move[0] > 0, (y == 0) & (move[0] < 0))


class Poisson(Family):
    name, code, saturates = "poisson", losses.POISSON, True
    target_range = (0.0, math.inf)
    target_advice = "counts and rates cannot be negative"

    def hypothesis(self, z: Array) -> Array:
        return np.exp(z)

    def score_for(self, mean: Array) -> Array:
        return np.log(np.where(mean > 0, mean, _TINY))

    def curvature(self, z: Array, y: Array, width: float = 0.0) -> Array:
        # A true mean over z ± width would overflow. The target keeps the curvature up where eᶻ has vanished.
        return np.maximum(np.exp(z), y / width) if width else np.exp(z)

    def saturation(self, z: Array, y: Array) -> Array:
        return np.where(y == 0, np.exp(z), np.inf)

    def gains_without_end(self, move: Array, y: Array) -> Array:
        return (y == 0) & (move[0] < 0)
