"""The function that `fit` minimises. It is Σw times J, and θ is flat."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastgd._base.forks import cached_property
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._penalties import Penalty


class Point(NamedTuple):
    theta: Array
    cost: float  # infinite where anything overflowed
    losses: float  # Σ w·loss
    penalty: float
    gradient: Array  # of the losses alone. A working set gives that of its dual point, which it uses only to screen.
    slope: Array  # that, plus the ridge's
    is_rough: bool = False  # whether its sums came from products in float32, and so can prove nothing


@dataclass(frozen=True, eq=False)
class Objective:
    data: Dataset  # already centred
    centre: Array
    fit_intercept: bool
    penalty: Penalty
    is_rough: bool = False

    @property
    def size(self) -> int:
        return len(self.penalty.ridge)

    @cached_property
    def free(self) -> Array:
        """All of θ but an intercept that is held at 0."""
        free = np.ones(self.size, bool)
        self.by_output(free)[:, 0] = self.fit_intercept
        return free

    @cached_property
    def unpenalised(self) -> Array:
        falls, rises = self.penalty.recession()
        return (falls | rises) & self.free

    @property
    def has_unpenalised_features(self) -> bool:
        return bool(self.by_output(self.unpenalised)[:, 1:].any())

    @cached_property
    def gauge(self) -> Array:
        """The columns whose entries can be made to sum to 0 over the classes without raising the cost."""
        every = np.full(self.data.shape[1] + 1, self.data.family.is_coupled)
        return every & self.by_output(self.free if self.penalty.is_smooth else self.unpenalised)[0]

    def by_output(self, theta: Array) -> Array:
        """A view with a row for each output."""
        return theta.reshape(self.data.outputs, -1)

    def entries(self, columns: Array) -> Array:
        """Where the intercepts, and the coefficients of these features, lie in θ."""
        starts = np.arange(self.data.outputs)[:, None] * (self.data.shape[1] + 1)
        return (starts + np.concatenate([[0], columns + 1])).ravel()

    def restricted(self, columns: Array, view: Dataset) -> "Objective":
        """The same on only these features, which the view holds."""
        return replace(self, data=view, centre=self.centre[columns], penalty=self.penalty.take(self.entries(columns)))

    def rough(self) -> "Objective":
        return replace(self, data=self.data.map(Rows.rough), is_rough=True)

    def centred(self, params: Array) -> Array:
        """θ for the centred features, from θ for the caller's."""
        params = self.by_output(self.penalty.feasible(self._balanced(params.copy()).ravel()))
        params[:, 0] += params[:, 1:] @ self.centre
        return params.ravel()

    def uncentred(self, theta: Array) -> Array:
        params = self.by_output(theta).copy()
        params[:, 0] -= params[:, 1:] @ self.centre
        return self._balanced(params)

    def _balanced(self, params: Array) -> Array:
        if len(params) > 1:
            params -= params.mean(axis=0) * self.gauge
        return params

    def baseline(self) -> Array:
        """θ with no coefficients, as far as the bounds allow, and an intercept that suits the mean of y."""
        data, params = self.data, self.data.zero_theta()
        if self.fit_intercept:
            params[:, 0] = data.family.link(data.targets.mean)
            if data.has_offset:
                offsets, weights = zip(*data.reduce(_pooled_offset), strict=True)
                params[:, 0] -= data.family.pooled_offset(np.transpose(offsets), np.array(weights))
        return self.penalty.feasible(self._balanced(params).ravel())

    def at(self, theta: Array) -> Point:
        return self.point(theta, *self.data.reduce(passes.evaluate, self.by_output(theta)))

    def point(self, theta: Array, losses: float, gradient: Array) -> Point:
        """From a pass's sums."""
        gradient = gradient.ravel() if self.fit_intercept else np.where(self.free, gradient.ravel(), 0.0)
        losses, penalty = float(losses), float(self.penalty.value(theta))
        cost = losses + penalty if math.isfinite(losses + penalty + gradient.sum()) else math.inf
        return Point(theta, cost, losses, penalty, gradient, gradient + self.penalty.ridge * theta, self.is_rough)

    def decrement(self, point: Point, step: Array) -> float:
        """How far the cost would fall over the step if its smooth part were linear. For Newton's step, this is the
        square of the Newton decrement."""
        if self.penalty.is_smooth:
            return -float(point.slope @ step)
        return float(-(point.gradient * step + self.penalty.change(point.theta, step)).sum())

    def slope_on_arrival(self, point: Point, step: Array) -> float:
        """The cost's derivative along the step, just before it reaches the point."""
        if self.penalty.is_smooth:
            return float(point.slope @ step)
        slope = np.where(step > 0, *self.penalty.derivatives(point.theta))
        return float((point.gradient + np.where(np.isfinite(slope), slope, 0.0)) @ step)


def _pooled_offset(rows: Rows) -> list[tuple[Array, float]]:
    weights = rows.weights_or_ones()
    return [(rows.family.pooled_offset(rows.offset, weights), weights.sum())] if weights.any() else []
