"""The quadratic model of the cost: a measured Hessian, corrected by what the steps since have shown (L-BFGS)."""

import numpy as np
from scipy.linalg.blas import dtrsv

from fastgd._kernels.jit import Array
from fastgd._solvers.optimum.metrics import Metric
from fastgd._solvers.optimum.objective import Objective, Point
from fastgd._solvers.optimum.proximal import proximal_step

_FEWEST_PAIRS, _MOST_PROXIMAL_PAIRS, _MOST_PAIRS, _PAIR_VALUES = 10, 12, 120, 1 << 21


class Pairs:
    """The latest steps, each with the change in the gradient over it, oldest first."""

    def __init__(self, capacity: int, size: int) -> None:
        self._vectors = np.empty((2, capacity, size))
        self._products = np.zeros((capacity, capacity))
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def clear(self) -> None:
        self._count = 0

    def append(self, move: Array, change: Array) -> None:
        if self._count == len(self._products):  # making room moves every pair, so make it for several at once
            dropped = self._count // 8
            self._count -= dropped
            self._vectors[:, : self._count] = self._vectors[:, dropped:]
            self._products[: self._count, : self._count] = self._products[dropped:, dropped:]
        newest, self._count = self._count, self._count + 1
        self._vectors[0, newest], self._vectors[1, newest] = move, change
        self._products[: self._count, newest] = self._vectors[0, : self._count] @ change

    def matrices(self) -> tuple[Array, Array, Array]:
        """The moves and the changes as rows, and the upper triangle of moves @ changes.T."""
        moves, changes = self._vectors[:, : self._count]
        return moves, changes, self._products[: self._count, : self._count]


class Model:
    def __init__(self, objective: Objective, metric: Metric) -> None:
        self.objective, self.metric = objective, metric
        # As many are kept as cost less than a pass to apply. Under an L1 penalty each costs far more.
        affordable = min(_PAIR_VALUES, objective.data.elements // 4) // objective.size
        most = _MOST_PROXIMAL_PAIRS if objective.l1 else _MOST_PAIRS
        self.pairs = Pairs(min(max(affordable, _FEWEST_PAIRS), most), objective.size)

    def learn(self, before: Point, after: Point) -> None:
        move, change = after.theta - before.theta, after.gradient - before.gradient
        if move @ change > 1e-12 * (abs(move) @ abs(change)):
            self.pairs.append(move, change)

    def step(self, point: Point) -> Array:
        """The step to the model's minimum."""
        if self.objective.l1:
            return proximal_step(self.objective, point, self.metric, *self._corrections())
        if not self.pairs:
            return -self.metric.solve(point.gradient)
        # The two-loop recursion, with each loop written as a triangular solve.
        moves, changes, products = self.pairs.matrices()
        amounts = dtrsv(products, moves @ point.gradient)
        # How much more curved the cost was, over the last step, than the metric says.
        stiffness = float(changes[-1] @ self.metric.solve(changes[-1]) / products[-1, -1]) or 1.0
        direction = self.metric.solve(amounts @ changes - point.gradient) / stiffness
        return direction - dtrsv(products, products.diagonal() * amounts + changes @ direction, trans=1) @ moves

    def _corrections(self) -> tuple[float, Array, Array]:
        """The model's Hessian written out, as stiffness·metric + Σ signₖ·vₖ·vₖᵀ: (stiffness, the v, the signs)."""
        moves, changes, products = self.pairs.matrices()
        vectors, signs = np.zeros((2 * len(moves), self.objective.size)), np.tile([1.0, -1.0], len(moves))
        stiffness = 1.0
        if self.pairs:
            stiffness = products[-1, -1] / (moves[-1] @ self.metric.multiply(moves[-1]) or products[-1, -1])
        for k, (move, change) in enumerate(zip(moves, changes, strict=True)):
            expected = stiffness * self.metric.multiply(move) + (signs * (vectors @ move)) @ vectors
            if (bend := move @ expected) > 0:
                vectors[2 * k], vectors[2 * k + 1] = change / np.sqrt(products[k, k]), expected / np.sqrt(bend)
        return stiffness, vectors, signs
