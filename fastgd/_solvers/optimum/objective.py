"""The function that `fit` minimises. It is Σw times J, and θ is flat."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastgd._data import Dataset, Rows
from fastgd._kernels.jit import Array


class Point(NamedTuple):
    theta: Array
    cost: float  # infinite where anything overflowed
    gradient: Array  # of all but the L1 term


@dataclass(frozen=True, eq=False)
class Objective:
    data: Dataset  # already centred
    centre: Array
    l1: float
    l2: float
    fit_intercept: bool

    @classmethod
    def of(cls, data: Dataset, l1: float, l2: float, fit_intercept: bool) -> "Objective":
        """Centre the features, so that a timestamp loses no digits to its mean. The intercept takes up the shift."""
        centre = data.typical_row() if fit_intercept else np.zeros(data.shape[1])
        return cls(data.map(Rows.centred_on, centre), centre, l1, l2, fit_intercept)

    @property
    def size(self) -> int:
        return self.data.outputs * (self.data.shape[1] + 1)

    @cached_property
    def penalised(self) -> Array:
        return np.arange(self.size) % (self.data.shape[1] + 1) > 0

    @cached_property
    def free(self) -> Array:
        return self.penalised | self.fit_intercept

    def table(self, theta: Array) -> Array:
        """A view with a row for each output."""
        return theta.reshape(self.data.outputs, -1)

    def centred(self, table: Array) -> Array:
        """θ for the centred features, from θ for the caller's."""
        return np.column_stack([table[:, 0] + table[:, 1:] @ self.centre, table[:, 1:]]).ravel()

    def uncentred(self, theta: Array) -> Array:
        table = self.table(theta).copy()
        table[:, 0] -= table[:, 1:] @ self.centre
        return self.balanced(table)

    def balanced(self, table: Array) -> Array:
        """Softmax ignores what all classes share: take that out, wherever an L1 penalty has no say in it."""
        if len(table) > 1:
            shared = slice(1 if self.l1 else None)
            table[:, shared] -= table[:, shared].mean(axis=0)
        return table

    def baseline(self) -> Array:
        """θ with no coefficients, and an intercept that suits the mean of y."""
        data, table = self.data, self.data.zero_theta()
        if self.fit_intercept:
            table[:, 0] = data.family.score_for(data.targets.mean)
            if data.has_offset and data.family.name == "poisson":
                table[:, 0] -= data.reduce(_log_exposure, combine=np.logaddexp) - math.log(data.targets.total_weight)
            elif data.has_offset and data.family.non_negative:
                table[:, 0] -= data.reduce(_summed_offset) / data.targets.total_weight
        return self.balanced(table).ravel()

    def at(self, theta: Array) -> Point:
        return self.point(theta, *self.data.reduce(Rows.evaluate, self.table(theta)))

    def point(self, theta: Array, losses: float, gradient: Array) -> Point:
        """Add the penalties to a pass's sums."""
        coef = theta * self.penalised
        gradient = np.where(self.free, gradient.ravel() + self.l2 * coef, 0.0)
        cost = float(losses + (self.l2 / 2 * coef) @ coef + self.l1 * abs(coef).sum())
        return Point(theta, cost if math.isfinite(cost) and np.isfinite(gradient).all() else math.inf, gradient)

    def promise(self, point: Point, step: Array) -> float:
        """How far the cost would fall over `step`, if its smooth part were linear."""
        if not self.l1:
            return float(-point.gradient @ step)
        # Where no sign changes, |θ + step| − |θ| is formed without the rounding of θ.
        sign, after = np.sign(point.theta), point.theta + step
        growth = np.where(sign * after > 0, sign * step, abs(after) - abs(point.theta))
        return float(-(point.gradient * step + self.l1 * self.penalised * growth).sum())

    def slope_on_arrival(self, point: Point, step: Array) -> float:
        """The cost's derivative along `step`, just before it reaches `point`."""
        if not self.l1:
            return float(point.gradient @ step)
        sign = np.where(point.theta == 0, -np.sign(step), np.sign(point.theta))
        return float((point.gradient + self.l1 * self.penalised * sign) @ step)

    def least_gradient(self, theta: Array, gradient: Array) -> Array:
        """The subgradient nearest to zero, given the gradient of the smooth part."""
        limit = self.l1 * self.penalised
        return gradient + np.where(theta == 0, np.clip(-gradient, -limit, limit), limit * np.sign(theta))


def _summed_offset(rows: Rows) -> Array:
    return rows.weighted(rows.offset).sum(axis=1)


def _log_exposure(rows: Rows) -> float:
    """log Σ w·exp(offset)."""
    assert rows.offset is not None
    top = rows.offset[0, rows.live_rows()].max(initial=-np.inf)
    return float(top + np.log(rows.weighted(np.exp(rows.offset - top)).sum()))
