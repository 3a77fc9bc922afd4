"""L-BFGS, with a stale or approximate Hessian as its initial matrix (Nocedal and Wright, section 7.2)."""

import collections
from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import dtrsv

from fastgd._base.types import Array
from fastgd._solver.objective import Objective, Point
from fastgd._solver.subproblem.base import Solver

_FEWEST_PAIRS, _MOST_PAIRS, _MOST_PAIRS_ON_A_FACE = 10, 120, 24  # on a face, their products are redone at each step
_CACHED_VALUES, _FEWEST_LONG_PAIRS = 1 << 19, 5  # of the pairs, which then stay in cache; and how many, if they cannot
_SINGLE_ERROR = 1e-3  # in a pair's product: more shows that float32 has overflowed, or lost it by cancellation
# Two pairs are made conjugate if their two cross products, which a quadratic makes equal, are this close, and if this
# much of the newer is left.
_MOST_ASYMMETRY, _LEAST_REMAINDER = 0.2, 0.01


class LbfgsMemory:
    """The latest steps, each with the change in the gradient over it. A new pair takes the place of the oldest.

    Each pair is scaled to a product of 1. Pairs that outgrow the cache are kept in float32, while they fit its range.
    """

    def __init__(self, objective: Objective) -> None:
        # As many are kept as cost less than a pass to apply.
        work, self._is_smooth = objective.data.elements * objective.data.outputs, objective.penalty.is_smooth
        affordable = min(work // 4, max(_CACHED_VALUES, work // 2048)) // objective.size
        most = _MOST_PAIRS if self._is_smooth else _MOST_PAIRS_ON_A_FACE
        is_long = min(max(affordable, _FEWEST_PAIRS), most) * objective.size > _CACHED_VALUES
        capacity = min(max(affordable, _FEWEST_LONG_PAIRS if is_long else _FEWEST_PAIRS), most)
        self._vectors = np.empty((2, capacity, objective.size), "f4" if is_long else "f8")
        self._products = np.zeros((capacity, capacity))  # moves @ changes.T, where the move is no newer
        self._slots = collections.deque[int](maxlen=capacity)  # oldest first
        self._scale = 1.0  # of the newest pair

    def __len__(self) -> int:
        return len(self._slots)

    def clear(self) -> None:
        self._slots.clear()

    def update(self, before: Point, after: Point) -> None:
        move, change = after.theta - before.theta, after.slope - before.slope
        if not (product := move @ change) > 1e-12 * abs(move * change).sum():
            return
        newest = self._slots[0] if len(self) == self._slots.maxlen else len(self)
        self._slots.append(newest)
        self._scale = product**-0.5
        for stored, vector in zip(self._vectors[:, newest], (move, change), strict=True):
            np.multiply(vector, self._scale, out=stored)
        self._products[: len(self), newest] = self._vectors[0, : len(self)] @ self._vectors[1, newest]
        if self._vectors.dtype == "f4" and not abs(self._products[newest, newest] - 1) < _SINGLE_ERROR:
            self._vectors = np.empty(self._vectors.shape)
            self.clear()
        elif self._is_smooth and len(self) > 1:
            self._conjugate(newest, self._slots[-2])

    def _conjugate(self, newest: int, last: int) -> None:
        """Take from a pair its part along the last (Vlček and Lukšan, 2013).

        Where the cost is quadratic, whole steps then converge as conjugate gradients do with exact line searches.
        """
        (moves, changes), products = self._vectors, self._products
        along, across = np.array([moves[newest] @ changes[last], products[last, newest]]) / products[last, last]
        remainder = products[newest, newest] - along * products[last, newest]
        is_quadratic = along * across > 0 and (along - across) ** 2 * products[last, last] < _MOST_ASYMMETRY**2
        if is_quadratic and remainder > _LEAST_REMAINDER:
            moves[newest] -= float(along) * moves[last]
            changes[newest] -= float(across) * changes[last]
            products[:, newest] -= across * products[:, last]
            products[newest, newest] = remainder

    def step(self, objective: Objective, solver: Solver, point: Point, residual_norm: float) -> Array:
        """The solver's step, corrected on the coefficients that it leaves free."""
        penalty, theta = objective.penalty, point.theta
        (moves, changes), order = self._vectors[:, : len(self)], np.array(self._slots, np.intp)
        if self and penalty.is_smooth:
            return _two_loops(solver.solve_with_form, point.slope, self._scale, moves, changes, self._products, order)
        plain = solver.step(theta, point.gradient, residual_norm)
        if not self or (face := solver.face) is None:
            return plain

        free = np.flatnonzero(face)
        moves, changes = moves.take(free, axis=1), changes.take(free, axis=1)
        products = moves @ changes.T
        order = order[products.diagonal()[order] > 1e-3 * self._products.diagonal()[order]]
        if len(order) == 0:
            return plain

        def embedded(values: Array) -> Array:
            whole = np.zeros(theta.shape)
            whole[free] = values
            return whole

        def solve_with_form(values: Array, other: Array) -> tuple[Array, float]:
            return solver.solve(embedded(values))[free], float(other @ solver.solve(embedded(other))[free])

        slopes = (point.gradient + penalty.derivatives(theta + plain)[0] - penalty.ridge * plain)[free]
        slopes[~np.isfinite(slopes)] = 0.0
        pairs = self._scale, moves, changes, products, order
        step = embedded(_two_loops(solve_with_form, slopes, *pairs))
        if plain[~face].any():  # the free coefficients compensate for those that land on a kink
            step += plain + solver.solve(embedded(slopes))
        truncated = penalty.truncated(theta, step, plain)
        is_sound = solver.is_coordinatewise or np.array_equal(truncated[face], step[face])
        return truncated if is_sound and objective.decrement(point, truncated) > 0 else plain


def _two_loops(
    solve_with_form: Callable[[Array, Array], tuple[Array, float]], gradient: Array, scale: float,
    moves: Array, changes: Array, products: Array, order: Array,
) -> Array:  # fmt: skip
    """The two-loop recursion over the pairs in this order, with each loop written as a triangular solve.

    It is linear in the gradient, which `scale` brings to about the size of the newest change.
    """
    R, newest, kind = products[order][:, order], changes[order[-1]].astype(float), moves.dtype
    amounts, corrections = np.zeros((2, len(moves)), kind)
    gradient = np.multiply(gradient, scale, out=np.empty(len(gradient), kind))
    amounts[order] = dtrsv(R, (moves @ gradient)[order])
    direction, form = solve_with_form(np.subtract(amounts @ changes, gradient, dtype=float), newest)
    # Oren and Luenberger's scaling: how much more curved the cost was, over the last step, than the Hessian says.
    direction = np.divide(direction, float(form / R[-1, -1]) or 1.0, out=gradient)
    corrections[order] = dtrsv(R, R.diagonal() * amounts[order] + (changes @ direction)[order], trans=1)
    return np.divide(direction - corrections @ moves, scale, dtype=float)
