"""Tweedie regression, for amounts that are often exactly 0. It spans the Poisson and gamma losses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastgd._base.arithmetic import slices
from fastgd._base.types import Array
from fastgd._jit.procedures import helper
from fastgd._jit.simd.math import exp, log
from fastgd._jit.simd.vectors import Vector, where
from fastgd._losses.family import Family, Parametric, check_parameter
from fastgd._losses.gamma import Gamma
from fastgd._losses.log_link import LogLink, excess
from fastgd._losses.poisson import Poisson
from fastgd._losses.stirling import log_factorial_excess

# The series peaks at `rate` amounts. Terms 2/3 of the peak's width apart sum to it within ε, and 30 reach its ends.
_STEPS, _STRIDE = np.arange(-30, 31), 2 / 3
_FIRST_KNOTS, _SPLINE_ERROR = 1025, 1e-10


@dataclass(frozen=True)
class Tweedie:
    """The loss for y ≥ 0 with mean μ = eᶻ and a variance in proportion to μ^power, for 1 ≤ power ≤ 2.

    At 1 it is quasi-Poisson: the "poisson" loss, with an estimated dispersion. At 2 it is "gamma", and needs y > 0.
    """

    __module__ = "fastgd"

    power: float

    def __post_init__(self) -> None:
        check_parameter(self, lambda power: 1 <= power <= 2, "from 1 to 2")


@helper
def tweedie(z: Vector, y: Vector, power: float) -> tuple[Vector, Vector, Vector]:
    """With d = z − log y and E(x) = eˣ − 1 − x, the loss is yᵃ·(E(a·d)/a + E(−b·d)/b): two parts, neither negative."""
    a, b = 2.0 - power, power - 1.0
    log_y = log(where(y > 0.0, y, 1.0))
    d, scale = z - log_y, exp(a * log_y)
    rising, falling = exp(a * z), where(y > 0.0, y * exp(-b * z), 0.0)
    above = where(y > 0.0, excess(a * d, scale, rising - scale * (1.0 + a * d)), rising)
    below = where(y > 0.0, excess(-b * d, scale, falling - scale * (1.0 - b * d)), 0.0)
    return above * (1.0 / a) + below * where(b > 0.0, 1.0 / b, 0.0), rising - falling, a * rising + b * falling


class _BelowTwo(Parametric, LogLink):
    name, terms = "Tweedie", tweedie
    has_dispersion = True
    target_advice = "amounts cannot be negative"

    def importance(self, y: Array, mean: Array) -> Array | None:
        return (y + mean[0]) ** (2 - self.parameter) if mean[0] > 0 else None

    def saturated_likelihood(self, y: Array, precision: Array) -> Array:
        if (power := self.parameter) == 1:
            return Poisson().saturated_likelihood(y, precision)
        logs, log_y = np.zeros(len(y)), np.log(y[y > 0])
        log_rates = (2 - power) * log_y + np.log(np.broadcast_to(precision, y.shape)[y > 0] / (2 - power))
        logs[y > 0] = _interpolated(partial(_log_series, (2 - power) / (power - 1)), log_rates) - log_y
        return logs


def _log_series(shape: float, log_rates: Array) -> Array:
    """log(y·density) at μ = y, for a Poisson number of gamma amounts of this shape (Dunn and Smyth, 2005)."""
    from scipy.special import kl_div, logsumexp

    logs = np.empty(len(log_rates))
    for part in slices(len(logs), _FIRST_KNOTS):
        rate = np.exp(log_rates[part, None])
        stride = np.maximum(np.floor(_STRIDE * np.sqrt(rate / (1 + shape))), 1.0)
        counts = np.maximum(places := np.round(rate) + stride * _STEPS, 1.0)
        terms = np.log(stride * counts * shape) - (1 + shape) * kl_div(counts, rate)
        terms -= log_factorial_excess(counts) + log_factorial_excess(counts * shape)
        logs[part] = logsumexp(np.where(places > 0, terms, -np.inf), axis=1)
    return logs


def _interpolated(function: Callable[[Array], Array], x: Array) -> Array:
    """function(x), from a spline if the points midway between its knots show that to be accurate."""
    from scipy.interpolate import CubicSpline

    count = _FIRST_KNOTS
    while 4 * count < len(x) and np.isfinite(x).all():
        values = function(grid := np.linspace(x.min(), x.max() + 1, count))
        if abs(CubicSpline(grid[::2], values[::2])(grid) - values).max() < _SPLINE_ERROR:
            return CubicSpline(grid, values)(x)
        count = 4 * count - 3
    return function(x)


class _AtTwo(Parametric, Gamma):
    name = "Tweedie"
    target_advice = "drop the other rows, or take a power below 2"


def tweedie_family(loss: Tweedie) -> Family:
    return _BelowTwo(loss) if loss.power < 2 else _AtTwo(loss)
