"""What recent steps have shown of the curvature that a Hessian lacks (Nocedal and Wright, section 7.2)."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import dtrsv

from fastgd._optimum.objective import Objective, Point
from fastgd._optimum.solver import Solver
from fastgd._types import Array

_FEWEST_PAIRS, _MOST_PAIRS, _MOST_PAIRS_ON_A_FACE, _CACHED_VALUES = 10, 120, 24, 1 << 19


class Memory:
    """The latest steps, each with the change in the gradient over it, oldest first."""

    def __init__(self, objective: Objective) -> None:
        # As many are kept as cost less than a pass to apply.
        work = objective.data.elements * objective.data.outputs
        affordable = min(work // 4, max(_CACHED_VALUES, work // 512)) // objective.size
        most = _MOST_PAIRS if objective.penalty.is_smooth else _MOST_PAIRS_ON_A_FACE
        capacity = min(max(affordable, _FEWEST_PAIRS), most)
        self._vectors = np.empty((2, capacity, objective.size))
        self._products = np.zeros((capacity, capacity))  # the upper triangle of moves @ changes.T
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def clear(self) -> None:
        self._count = 0

    def learn(self, objective: Objective, before: Point, after: Point) -> None:
        move = after.theta - before.theta
        change = after.gradient - before.gradient + objective.penalty.ridge * move
        if not move @ change > 1e-12 * (abs(move) @ abs(change)):
            return
        if self._count == len(self._products):  # making room moves every pair, so make it for several at once
            dropped = self._count // 8
            self._count -= dropped
            self._vectors[:, : self._count] = self._vectors[:, dropped:]
            self._products[: self._count, : self._count] = self._products[dropped:, dropped:]
        newest, self._count = self._count, self._count + 1
        self._vectors[0, newest], self._vectors[1, newest] = move, change
        self._products[: self._count, newest] = self._vectors[0, : self._count] @ change

    def step(self, objective: Objective, solver: Solver, point: Point, slope_length: float) -> Array:
        """The solver's step, corrected on the coefficients that it leaves free."""
        penalty, theta = objective.penalty, point.theta
        moves, changes = self._vectors[:, : self._count]
        if self._count and penalty.is_smooth:
            products = self._products[: self._count, : self._count]
            return _two_loops(solver.solve, point.gradient + penalty.ridge * theta, moves, changes, products)
        plain = solver.step(theta, point.gradient, slope_length)
        if not self._count or (face := solver.face) is None:
            return plain

        moves, changes = moves * face, changes * face
        products = moves @ changes.T
        if not (sound := products.diagonal() > 1e-3 * self._products.diagonal()[: self._count]).any():
            return plain
        gradient = np.where(face, point.gradient + penalty.derivatives(theta + plain)[0] - penalty.ridge * plain, 0.0)
        gradient[~np.isfinite(gradient)] = 0.0
        step = _two_loops(solver.solve, gradient, moves[sound], changes[sound], products[sound][:, sound])
        if plain[~face].any():  # what the others do to make up for those that land on a kink
            step += plain + solver.solve(gradient)
        truncated = penalty.truncated(theta, step, plain)
        is_sound = solver.is_separable or np.array_equal(truncated[face], step[face])
        return truncated if is_sound and objective.decrement(point, truncated) > 0 else plain


def _two_loops(
    solve: Callable[[Array], Array], gradient: Array, moves: Array, changes: Array, products: Array
) -> Array:
    """The two-loop recursion, with each loop written as a triangular solve."""
    amounts = dtrsv(products, moves @ gradient)
    # Oren and Luenberger's scaling: how much more curved the cost was, over the last step, than the Hessian says.
    scaling = float(changes[-1] @ solve(changes[-1]) / products[-1, -1]) or 1.0
    direction = solve(amounts @ changes - gradient) / scaling
    return direction - dtrsv(products, products.diagonal() * amounts + changes @ direction, trans=1) @ moves
