"""The proximal Newton step under an L1 penalty or bounds. Its factor outlives the step, and the penalty too."""

import numpy as np
from scipy.linalg import lapack

from fastgd._base.types import Array
from fastgd._solver.kernels import active_set as kernel
from fastgd._solver.subproblem.base import RESOLUTION, DualPoint, Quadratic, Shortfall, Solver

_NO_ROOT = np.empty((0, 0))
_WORK_A_CALL = 1 << 28  # between returns to Python, which listens for Ctrl-C
_MOST_CHANGES_EACH = 100  # the method ends without this, but for rounding
_WORTH_LAPACK = 48


class ActiveSet(Solver):
    def __init__(self, hessian: Quadratic) -> None:
        self.hessian, self._root = hessian, _NO_ROOT
        self._ridge = np.empty(0)
        self._solved_at: Array | None = None
        self._state = _new_state(0, 0, rooted=False)

    def aim(self, ridge: Array, lasso: Array, lower: Array, upper: Array) -> "ActiveSet":
        """Set the penalty. The Hessian may have gained columns since the last time."""
        state, size, known = self._state, len(ridge), len(self._ridge)
        if size != known or (ridge != self._ridge).any():
            self._state, self._root = _new_state(size, len(self.hessian.store), rooted=False, spare=state), _NO_ROOT
            if np.array_equal(ridge[:known], self._ridge):
                self._state.rank[0] = count = state.rank[0]
                self._state.order[:count] = state.order[:count]
                if self._state.factor is not state.factor:
                    self._state.factor[:count, :count] = state.factor[:count, :count]
            self._lengths = np.sqrt(self.hessian.diagonal + ridge)
        self._ridge, self._limits, self._solved_at = ridge, (lasso, lower, upper), None
        return self

    @property
    def _active(self) -> Array:
        return self._state.order[: self._state.rank[0]]

    def step(self, theta: Array, gradient: Array, slope_length: float) -> Array:
        if gradient is self._solved_at:  # the certificate asks again for the step that the search has just seen
            return self._state.step.copy()
        self._solved_at = gradient
        if len(self._active) == 0 and not len(self._root):
            self._factorise_support(theta)
        gradient, size = gradient + self._ridge * theta, len(theta)
        changes, afresh = _WORK_A_CALL // (size * size + 1000) + 1, True
        for _ in range(_MOST_CHANGES_EACH * (size + 10) // changes + 2):
            model = kernel.Model(
                self.hessian.store, self._root, self._ridge, *self._limits, self._lengths, theta, gradient
            )
            status = kernel.minimise(model, self._state, afresh, RESOLUTION / 2 * slope_length, changes)
            if status == kernel.SOLVED:
                break
            if afresh := status == kernel.IMPRECISE:
                self._root = np.ascontiguousarray(self.hessian.root(self._ridge).T)
                self._state = _new_state(size, size, rooted=True)
        self._is_solved = status == kernel.SOLVED
        self.face = self._state.role == kernel.ACTIVE
        return self._state.step.copy()

    def solve(self, vector: Array) -> Array:
        part, result = vector[self._active], np.zeros_like(vector)
        kernel.solve_on_active(self._state, part)
        result[self._active] = part
        return result

    def dual_point(self, theta: Array, gradient: Array, slope_length: float, enough: float) -> DualPoint | Shortfall:
        step = self.step(theta, gradient, slope_length)
        rounding = RESOLUTION * slope_length + 2 * kernel.STEP_ROUNDING * abs(step) @ self._lengths
        dual = self._ridge * (theta + step) - self._state.residual
        return DualPoint(step, dual, rounding * self._lengths) if self._is_solved else Shortfall()

    def _factorise_support(self, theta: Array) -> None:
        """A warm start's coefficients, all at once and as far as they are independent."""
        lasso, lower, upper = self._limits
        support = np.flatnonzero(
            ((theta != 0) | (lasso == 0)) & (lower < theta) & (theta < upper) & (self._lengths > 0)
        )
        if len(support) < _WORTH_LAPACK:
            return
        lengths = self._lengths[support]
        scaled = self.hessian.matrix[np.ix_(support, support)] / lengths
        scaled /= lengths[:, None]
        np.fill_diagonal(scaled, 1.0)
        factor, pivots, rank, _ = lapack.dpstrf(scaled.T, tol=kernel.GRAM_PIVOT**2, lower=True, overwrite_a=True)
        chosen = pivots[:rank] - 1
        self._state.rank[0], self._state.order[:rank] = rank, support[chosen]
        np.multiply(factor.T[:rank, :rank], lengths[chosen], out=self._state.factor[:rank, :rank])


def _new_state(size: int, room: int, rooted: bool, spare: kernel.State | None = None) -> kernel.State:
    """Nothing is read from the factor before it is written, so a `spare` one that is large enough will do."""
    factor = spare.factor if spare is not None and len(spare.factor) >= size else np.empty((room, room))
    basis = np.empty((size + 1, size)) if rooted else _NO_ROOT
    count, order = np.zeros(1, np.intp), np.zeros(size, np.intp)
    role, side, point, step, residual = np.zeros((5, size))
    return kernel.State(count, order, factor, basis, role, side, point, step, residual, np.zeros((3, size)))
