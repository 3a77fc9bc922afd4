"""The Hessian of a model with absorbed factors, which is only ever solved with.

By Frisch, Waugh and Lovell, the step in the slopes is that of a small problem on X̃ = X − D·C: the columns less their
weighted projections on the levels' indicators D. The effects then take their own step, less C times the slopes'.
"""

import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgd._base.forks import cached_property
from fastgd._base.types import Array
from fastgd._data import Rows
from fastgd._losses import SQUARED
from fastgd._matrices.dense import Dense
from fastgd._matrices.panel import Panel, Sweeps, squares_of
from fastgd._penalties import Penalty, Ridge
from fastgd._solver.hessians.dense import (
    LEAST_DAMPING,
    DenseHessian,
    Hessian,
    RoundingScales,
    curvature_weighted,
    rounding_scales,
    scores_at,
)
from fastgd._solver.kernels.tolerances import RESOLUTION
from fastgd._solver.objective import Objective
from fastgd._solver.subproblem.base import DualPoint, FailedProof, Solver
from fastgd._solver.subproblem.dependence import Dependence, clear_redundant
from fastgd._solver.subproblem.effects import TO_ROUNDING, Projector

_FORCING = 3e-3  # of what a step's equations lack at first. Each step then gains up to five digits of the gap.
_MARGIN = 100  # by which each row's curvature must exceed the rounding that a proof allows, to count as seen


@dataclass(eq=False)
class AbsorbedHessian(Hessian):
    """θ has no intercept. The slopes come first, and then the effects."""

    is_reusable = False

    curved: Rows  # whose Gram matrix it is
    panel: Panel
    projector: Projector
    projections: Array  # C, as (columns, levels), as far as it has been found
    columns: Array  # X̃ likewise
    is_projected: bool  # whether those two are exact to rounding

    @classmethod
    def measure(
        cls, objective: Objective, theta: Array, damping: float = LEAST_DAMPING, earlier: Any = None
    ) -> "AbsorbedHessian":
        """An `earlier` one gives a start for C."""
        rows = objective.data
        assert isinstance(rows, Rows)
        assert isinstance(rows.matrix, Panel)
        z, panel, is_quadratic = scores_at(rows, theta[None]), rows.matrix, rows.family.is_quadratic
        curved = rows if is_quadratic else curvature_weighted(rows, z, damping)
        sweeps = panel.sweeps if is_quadratic else Sweeps(panel.sweeps.levels, curved.weights_or_ones(), rows.n_threads)
        projections = earlier.projections if earlier else np.zeros((len(panel.numbers), len(sweeps.totals)))
        parts = curved, panel, Projector(sweeps, earlier and earlier.projector), projections, panel.numbers
        return cls(
            objective, rows, theta, damping, 1.0, RoundingScales(*rounding_scales(rows, z)), *parts, is_quadratic
        )

    @cached_property
    def diagonal(self) -> Array:
        sweeps = self.projector.sweeps
        total = sweeps.totals[: self.projector.groups].sum()
        return np.concatenate([[total], squares_of(self.panel.numbers, self.curved.weights), sweeps.totals])

    def check_diagonal(self) -> None:
        """It is the rows' own."""

    def project(self, sums: Array, start: Array | None, limit: float, gain: float) -> Array:
        """Solve the levels' own equations for these sums, as `Projector.project` does, and bring C as far."""
        if self.is_projected:
            return self.projector.solve(sums, start, limit, gain)
        limits = np.r_[TO_ROUNDING * np.sqrt(self.diagonal[1 : len(self.panel.numbers) + 1]), limit]
        start = np.vstack([self.projections, np.zeros(len(sums)) if start is None else start])
        effects, self.columns = self.projector.project(self.panel.numbers, limits, start, sums, gain)
        self.projections, self.is_projected = effects[:-1], gain == 0
        vars(self).pop("within", None)
        return effects[-1]

    @cached_property
    def within(self) -> tuple[DenseHessian, Dependence]:
        """That of the slopes' problem. As rows are separated, the effects may come to explain more columns."""
        size = len(self.columns) + 1
        found = clear_redundant(
            self.curved, self.columns, self.panel.rounding * np.sqrt(self.diagonal[1:size]), self.objective.penalty
        )
        small = on_columns(replace(self.curved, family=SQUARED, offset=None), self.columns)
        return DenseHessian(
            small, small.data, np.zeros(size), 0.0, 1.0, RoundingScales(), np.pad(found.gram, (1, 0))
        ), found

    def _new_solver(self, penalty: Penalty) -> Solver:
        return _Projecting(weakref.proxy(self), penalty)


def on_columns(rows: Rows, columns: Array) -> Objective:
    """The same rows, with these features in place of their own, and no intercept or penalty."""
    return Objective(
        rows.with_matrix(Dense(columns.T)), np.zeros(len(columns)), False, Ridge(np.zeros(len(columns) + 1))
    )


class _Projecting(Solver):
    def __init__(self, hessian: AbsorbedHessian, penalty: Penalty) -> None:
        self.hessian, self.slopes = hessian, slice(len(hessian.columns) + 1)  # with the place of θ₀
        self.penalty = penalty.take(self.slopes)
        self._solved_at: Array | None = None
        self._own_step = np.empty(0)

    def _reduced(self, gradient: Array, residual_norm: float, gain: float) -> tuple[Solver, Array]:
        """Find the effects' own step. Returns the solver and the gradient of the slopes' problem."""
        hessian, for_levels = self.hessian, gradient[self.slopes.stop :]
        start, self._solved_at = self._own_step if gradient is self._solved_at else None, gradient
        self._own_step = hessian.project(-for_levels, start, TO_ROUNDING * residual_norm, gain)
        return hessian.within[0].solver(self.penalty), gradient[self.slopes] - np.r_[
            0.0, hessian.projections @ for_levels
        ]

    def _whole(self, for_slopes: Array) -> Array:
        return np.concatenate([for_slopes, self._own_step - for_slopes[1:] @ self.hessian.projections])

    def step(self, theta: Array, gradient: Array, residual_norm: float) -> Array:
        solver, reduced = self._reduced(gradient, residual_norm, _FORCING)
        step = self._whole(solver.step(theta[self.slopes], reduced, residual_norm))
        self.face = None if solver.face is None else np.r_[solver.face, np.ones(len(self._own_step), bool)]
        return step

    def solve(self, vector: Array) -> Array:
        solver, reduced = self._reduced(-vector, 0.0, _FORCING)
        return self._whole(solver.solve(-reduced))

    def dual_point(self, theta: Array, gradient: Array, residual_norm: float, enough: float) -> DualPoint | FailedProof:
        """It only proposes the step. The proof measures on the rows what that leaves of the gradient."""
        solver, reduced = self._reduced(gradient, residual_norm, 0.0)
        found = solver.dual_point(theta[self.slopes], reduced, residual_norm, enough)
        if isinstance(found, FailedProof):
            return FailedProof(found.gap)
        # A row that is being separated could hide only if its slope were within the rounding of its levels' sums.
        least, heaviest = self.hessian.projector.sweeps.weights.min(), self.hessian.diagonal[1:].max()
        self.is_regular = bool(least > _MARGIN * RESOLUTION * residual_norm * np.sqrt(heaviest))
        return DualPoint(self._whole(found.step), np.r_[found.dual, np.zeros(len(self._own_step))], found.resolution)
