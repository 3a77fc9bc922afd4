"""Tweedie regression, for amounts that are often exactly 0. It spans the Poisson and gamma losses."""

from dataclasses import dataclass

from fastgd._base.types import Array
from fastgd._jit.procedures import helper
from fastgd._jit.simd.math import exp, log
from fastgd._jit.simd.vectors import Vector, where
from fastgd._losses.family import Family, Parametric, check_parameter
from fastgd._losses.gamma import Gamma
from fastgd._losses.log_link import LogLink, excess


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


class _AtTwo(Parametric, Gamma):
    name = "Tweedie"
    target_advice = "drop the other rows, or take a power below 2"


def tweedie_family(loss: Tweedie) -> Family:
    return _BelowTwo(loss) if loss.power < 2 else _AtTwo(loss)
