"""The quadratic model of the cost: a measured Hessian, corrected by what the steps since have shown (L-BFGS)."""

from collections import deque

import numpy as np

from fastgd._kernels.jit import Array
from fastgd._solvers.optimum.metrics import Metric
from fastgd._solvers.optimum.objective import Objective, Point
from fastgd._solvers.optimum.proximal import proximal_step

_FEWEST_PAIRS, _MOST_PROXIMAL_PAIRS, _MOST_PAIRS, _PAIR_VALUES = 10, 12, 120, 1 << 21


class Model:
    def __init__(self, objective: Objective, metric: Metric) -> None:
        self.objective, self.metric = objective, metric
        # As many are kept as cost less than a pass to apply. Under an L1 penalty each costs far more.
        affordable = min(_PAIR_VALUES, objective.data.elements // 4) // objective.size
        most = _MOST_PROXIMAL_PAIRS if objective.l1 else _MOST_PAIRS
        # (a step, the change in the gradient over it, and their product)
        self.pairs: deque[tuple[Array, Array, float]] = deque(maxlen=min(max(affordable, _FEWEST_PAIRS), most))

    def learn(self, before: Point, after: Point) -> None:
        move, change = after.theta - before.theta, after.gradient - before.gradient
        product = float(move @ change)
        if product > 1e-12 * float(abs(move) @ abs(change)):
            self.pairs.append((move, change, product))

    def step(self, point: Point) -> Array:
        """The step to the model's minimum."""
        if self.objective.l1:
            return proximal_step(self.objective, point, self.metric, *self._corrections())
        direction, amounts = -point.gradient, []
        for move, change, product in reversed(self.pairs):
            amounts.append(move @ direction / product)
            direction -= amounts[-1] * change
        direction = self.metric.solve(direction) / self._stiffness()
        for move, change, product in self.pairs:
            direction += (amounts.pop() - change @ direction / product) * move
        return direction

    def _stiffness(self) -> float:
        """How much more curved the cost was, over the last step, than the metric says."""
        if not self.pairs:
            return 1.0
        _, change, product = self.pairs[-1]
        return float(change @ self.metric.solve(change) / product) or 1.0

    def _corrections(self) -> tuple[float, Array, Array]:
        """The model's Hessian written out, as stiffness·metric + Σ signₖ·vₖ·vₖᵀ: (stiffness, the v, the signs)."""
        vectors, signs = np.zeros((2 * len(self.pairs), self.objective.size)), np.tile([1.0, -1.0], len(self.pairs))
        stiffness = 1.0
        if self.pairs:
            move, _, product = self.pairs[-1]
            stiffness = product / (float(move @ self.metric.multiply(move)) or product)
        for k, (move, change, product) in enumerate(self.pairs):
            expected = stiffness * self.metric.multiply(move) + (signs * (vectors @ move)) @ vectors
            if (bend := move @ expected) > 0:
                vectors[2 * k], vectors[2 * k + 1] = change / np.sqrt(product), expected / np.sqrt(bend)
        return stiffness, vectors, signs
