"""From a user's data and options to an `Objective`, and from a finished `Search` back to the user's terms."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastgd._data import Dataset, Rows, passes
from fastgd._kernels.jit import Array
from fastgd._optimum.objective import Objective
from fastgd._optimum.penalties import ElasticNet, Penalty, Ridge
from fastgd._optimum.search import Search

_NAMED_COLUMNS = 5


@dataclass(frozen=True)
class Problem:
    data: Dataset  # as the user gave it
    columns: Array | None  # the features that the objective has, if it lacks some that hold no value
    objective: Objective

    @classmethod
    def of(cls, data: Dataset, fit_intercept: bool, l1: float, l2: float) -> Self:
        columns = data.occupied_columns()
        view = data
        if columns is not None:
            data.reduce(Rows.refuse_non_finite, combine=lambda *_: None)
            view = data.with_columns(columns)
        return cls(data, columns, Objective.of(view, fit_intercept, _penalty(view, l1, l2)))

    def public(self, theta: Array) -> Array:
        """θ as users see it."""
        return self.data.public_theta(self._widened(self.objective.uncentred(theta)), self.objective.fit_intercept)

    def _widened(self, table: Array) -> Array:
        if self.columns is None:
            return table
        whole = self.data.zero_theta()
        whole[:, 0], whole[:, self.columns + 1] = table[:, 0], table[:, 1:]
        return whole

    def start_from(self, search: Search, table: Array) -> None:
        """Begin at the user's θ. If that is worse than no coefficients at all, the first iteration abandons it."""
        objective = self.objective
        theta = objective.centred(table if self.columns is None else table[:, np.r_[0, self.columns + 1]])
        if objective.table(objective.unpenalised)[:, 1:].any():  # nothing else would clear a constant column
            objective.table(theta)[:, objective.data.reduce(passes.squares) == 0] = 0.0
        point, baseline = objective.at(objective.penalty.feasible(theta)), objective.at(objective.baseline())
        if point.cost < math.inf:
            search.accept(point)
            search.has_started = point.cost <= baseline.cost or search.request is not None

    def culprits(self, direction: Array) -> str:
        """The columns that a separating direction leans on most, in words."""
        objective = self.objective
        lengths = np.sqrt(objective.data.reduce(passes.squares))
        sizes = self._widened(
            np.ptp(table, axis=0, keepdims=True)
            if len(table := objective.table(direction) * lengths) > 1
            else abs(table)
        )[0, 1:]
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > 1e-6 * sizes.max())]
        names = [repr(self.data.names[j]) if self.data.names else str(j) for j in order[:_NAMED_COLUMNS]]
        others = f" and {len(order) - len(names)} more" * (len(order) > len(names))
        return f"column{'s' * (len(order) > 1)} {', '.join(names)}{others}" if names else "the intercept"


def _penalty(data: Dataset, l1: float, l2: float) -> Penalty:
    weights = np.ones_like(data.zero_theta())
    weights[:, 0] = 0.0
    weights = weights.ravel()
    if not l1:
        return Ridge(l2 * weights)
    return ElasticNet(l2 * weights, l1 * weights, np.full_like(weights, -np.inf), np.full_like(weights, np.inf))
