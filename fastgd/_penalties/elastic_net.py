"""The L1 and L2 penalties together, within bounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgd._base.arithmetic import clip
from fastgd._base.types import Array
from fastgd._penalties.base import Penalty

_KINK = np.array([np.inf, 0.0])  # where a piece ends, without a kink on that side and with one


def _shrunk(values: Array, threshold: Array) -> Array:
    return values - clip(values, -threshold, threshold)


@dataclass(frozen=True, eq=False)
class ElasticNet(Penalty):
    is_smooth = False

    lasso: Array
    lower: Array
    upper: Array

    def value(self, theta: Array) -> Array:
        return np.vecdot(self.ridge * theta, theta) / 2 + np.vecdot(self.lasso, abs(theta))

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        smooth, lasso = self.ridge * theta, self.lasso
        # Adding to 0.0 makes any zero positive. `where` would be several times slower on signs that have no pattern.
        left, right = smooth - np.copysign(lasso, 0.0 - theta), smooth + np.copysign(lasso, 0.0 + theta)
        np.copyto(left, -np.inf, where=theta <= self.lower)
        np.copyto(right, np.inf, where=theta >= self.upper)
        return left, right

    def change(self, theta: Array, step: Array) -> Array:
        # Where no sign changes, |θ + step| − |θ| is formed without the rounding of θ.
        sign = np.copysign(1.0, theta)
        overshoot = np.minimum(sign * (theta + step), 0.0)
        return self.ridge * theta * step + self.lasso * (sign * step - 2 * overshoot)

    def conjugate_gap(self, theta: Array, dual: Array) -> Any:
        excess = _shrunk(dual, self.lasso)
        best = self.feasible(np.divide(excess, self.ridge, out=np.zeros(excess.shape), where=excess != 0))
        is_bounded, best = (is_finite := np.isfinite(best)).all(axis=-1), np.where(is_finite, best, 0.0)
        # Grouped so that nothing large cancels where the two have one sign.
        sign = np.sign(theta)
        linear = (theta - best) * (self.ridge * (theta + best) / 2 + (self.lasso * sign - dual))
        return np.where(is_bounded, abs(linear + self.lasso * (sign * best - abs(best))).sum(axis=-1), np.inf)[()]

    def proximal(self, point: Array, curvature: Array) -> Array:
        return self.feasible(_shrunk(point, np.where(self.lasso > 0, self.lasso / curvature, 0.0)))

    def recession(self) -> tuple[Array, Array]:
        unpenalised = (self.ridge == 0) & (self.lasso == 0)
        return unpenalised & (self.lower == -np.inf), unpenalised & (self.upper == np.inf)

    def feasible(self, theta: Array) -> Array:
        return clip(theta, self.lower, self.upper)

    def _piece(self, point: Array) -> tuple[Array, Array]:
        """The ends of the interval around each coefficient on which its penalty is smooth."""
        kinked = self.lasso > 0
        below, above = (_KINK.take(kinked & side) for side in (point >= 0, point <= 0))
        return np.maximum(self.lower, 0.0 - below), np.minimum(self.upper, above)

    def max_step(self, theta: Array, step: Array) -> float:
        low, high = self._piece(theta + step)
        room = np.where(step > 0, high, low) - theta
        return max(1.0, float(np.divide(room, step, out=np.full_like(step, np.inf), where=step != 0).min()))

    def truncated(self, theta: Array, step: Array, guide: Array) -> Array:
        low, high = self._piece(theta + guide)
        return clip(step, low - theta, high - theta)

    def faces(self, theta: Array) -> Array:
        codes = ((theta > 0).view(np.int8) - (theta < 0).view(np.int8)) * (self.lasso > 0)
        for code, is_there in enumerate(
            (theta == self.lower, theta == self.upper, theta < self.lower, theta > self.upper), 2
        ):
            codes[is_there] = code
        return codes

    def kkt_violation(self, theta: Array, dual: Array) -> Array:
        return super().kkt_violation(theta, dual) / np.where(self.lasso > 0, self.lasso, abs(dual).max() or 1.0)
