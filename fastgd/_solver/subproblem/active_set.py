"""The proximal Newton step under an L1 penalty or bounds. Its factor is kept across steps and penalties."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastgd._base.types import Array
from fastgd._jit.structs import words
from fastgd._solver.kernels import active_set as kernel
from fastgd._solver.kernels.tolerances import RESOLUTION
from fastgd._solver.subproblem.base import DualPoint, FailedProof, Quadratic, Solver

_NO_ROOT = np.empty((0, 0))
_WORK_A_CALL = 1 << 28  # between returns to Python, which listens for Ctrl-C
_MOST_CHANGES_EACH = 100  # for each coefficient. A few are usual, so only cycling by rounding reaches this.
_WORTH_LAPACK = 48  # coefficients, from which one factorisation beats appending them in turn


class _Workspace(NamedTuple):
    """The state of a `QuadraticProgram`."""

    rank: Array
    order: Array
    factor: Array
    basis: Array
    role: Array
    side: Array
    point: Array
    step: Array
    residual: Array
    work: Array


class ActiveSet(Solver):
    def __init__(self, hessian: Quadratic) -> None:
        self.hessian, self._root = hessian, _NO_ROOT
        self._ridge = np.empty(0)
        self._solved_at: Array | None = None
        self._space = _new_workspace(0, 0, rooted=False)

    def set_penalty(self, ridge: Array, lasso: Array, lower: Array, upper: Array) -> "ActiveSet":
        """Set the penalty. The Hessian may have gained columns since the last time."""
        space, size, known = self._space, len(ridge), len(self._ridge)
        if size != known or (ridge != self._ridge).any():
            self._space, self._root = _new_workspace(size, len(self.hessian.store), rooted=False, spare=space), _NO_ROOT
            if np.array_equal(ridge[:known], self._ridge):
                self._space.rank[0] = count = space.rank[0]
                self._space.order[:count] = space.order[:count]
                if self._space.factor is not space.factor:
                    self._space.factor[:count, :count] = space.factor[:count, :count]
            self._norms = np.sqrt(self.hessian.diagonal + ridge)
        self._ridge, self._limits, self._solved_at = ridge, (lasso, lower, upper), None
        return self

    @property
    def _active(self) -> Array:
        return self._space.order[: self._space.rank[0]]

    def step(self, theta: Array, gradient: Array, residual_norm: float) -> Array:
        if gradient is self._solved_at:  # the certificate asks again for the step that the search has just seen
            return self._space.step.copy()
        self._solved_at = gradient
        if len(self._active) == 0 and not len(self._root):
            self._factorise_support(theta)
        gradient, size = gradient + self._ridge * theta, len(theta)
        changes, afresh = _WORK_A_CALL // (size * size + 1000) + 1, True
        for _ in range(_MOST_CHANGES_EACH * (size + 10) // changes + 2):
            program = self._program(theta, gradient)
            status = kernel.minimise_program(words(program), afresh, RESOLUTION / 2 * residual_norm, changes)
            if status == kernel.SOLVED:
                break
            if afresh := status == kernel.IMPRECISE:
                self._root = np.ascontiguousarray(self.hessian.root(self._ridge).T)
                self._space = _new_workspace(size, size, rooted=True)
        self._is_solved = status == kernel.SOLVED
        self.face = self._space.role == kernel.ACTIVE
        return self._space.step.copy()

    def _program(self, theta: Array, gradient: Array) -> kernel.QuadraticProgram:
        matrix, space = self.hessian.store, self._space
        state: Any = *space[:3], len(space.factor), *space[3:]
        matrix = matrix if matrix.flags.f_contiguous else np.ascontiguousarray(matrix)  # it is symmetric
        vectors = map(np.ascontiguousarray, (self._ridge, *self._limits, self._norms, theta, gradient))
        problem: Any = len(theta), matrix, len(matrix), self._root if len(self._root) else None, *vectors
        return kernel.QuadraticProgram(*problem, *state)

    def solve(self, vector: Array) -> Array:
        part, result = vector[self._active], np.zeros(vector.shape)
        kernel.solve_on_active(self._space.factor, part)
        result[self._active] = part
        return result

    def dual_point(self, theta: Array, gradient: Array, residual_norm: float, enough: float) -> DualPoint | FailedProof:
        step = self.step(theta, gradient, residual_norm)
        dual = self._ridge * (theta + step) - self._space.residual
        return DualPoint(step, dual) if self._is_solved else FailedProof()

    def _factorise_support(self, theta: Array) -> None:
        """A warm start's coefficients, all at once and as far as they are independent."""
        lasso, lower, upper = self._limits
        support = np.flatnonzero(((theta != 0) | (lasso == 0)) & (lower < theta) & (theta < upper) & (self._norms > 0))
        if len(support) < _WORTH_LAPACK:
            return
        # Later columns are scaled slightly down, so that of equal ones the first is the pivot, whatever the rounding.
        handicap = 1 + 1e-9 * np.arange(len(support))
        norms = self._norms[support] * handicap
        scaled = self.hessian.matrix[np.ix_(support, support)] / norms
        scaled /= norms[:, None]
        np.fill_diagonal(scaled, handicap**-2)
        factor, pivots, rank, _ = lapack.dpstrf(scaled.T, tol=kernel.GRAM_PIVOT**2, lower=True, overwrite_a=True)
        chosen = pivots[:rank] - 1
        self._space.rank[0], self._space.order[:rank] = rank, support[chosen]
        np.multiply(factor.T[:rank, :rank], norms[chosen], out=self._space.factor[:rank, :rank])


def _new_workspace(size: int, room: int, rooted: bool, spare: _Workspace | None = None) -> _Workspace:
    """Nothing is read from the factor before it is written, so a `spare` one that is large enough will do."""
    factor = spare.factor if spare is not None and len(spare.factor) >= size else np.empty((room, room))
    basis = np.empty((size + 1, size)) if rooted else _NO_ROOT
    count, order = np.zeros(1, np.intp), np.zeros(size, np.intp)
    role, side, point, step, residual = np.zeros((5, size))
    return _Workspace(count, order, factor, basis, role, side, point, step, residual, np.zeros(kernel.WORK_ROWS * size))
