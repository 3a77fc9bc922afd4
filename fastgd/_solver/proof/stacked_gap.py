"""The bound of `duality_gap`, for many θ and penalties on the same rows and y, from a sample of those rows."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Rows, passes
from fastgd._data.dataset import add_parts
from fastgd._solver.hessians.dense import LEAST_DAMPING, curvature_weighted
from fastgd._solver.kernels.tolerances import LEAST_FRESHNESS, RESOLUTION, STEP_ROUNDING
from fastgd._solver.objective import Objective
from fastgd._solver.subproblem.stacked import StackedSolver, Steps


class Points(NamedTuple):
    """With a row for each model."""

    thetas: Array
    costs: Array
    gradients: Array  # of the losses

    @classmethod
    def unknown(cls, thetas: Array) -> "Points":
        return cls(thetas.copy(), np.full(len(thetas), np.inf), np.zeros(thetas.shape))

    def take(self, chosen: Array) -> "Points":
        return Points(*(values[chosen] for values in self))

    def put(self, chosen: Array, others: "Points") -> None:
        for values, new in zip(self, others, strict=True):
            values[chosen] = new


@np.errstate(all="ignore")
def bound_gaps(objective: Objective, scale: float, points: Points, groups: Array) -> tuple[Array, Steps]:
    """Each model's gap, which is infinite where the sample proves nothing, and the step that it rests on.

    The objective has the sample, and a stack of penalties. The losses are `scale` times those that the sample
    estimates. Models in one of the `groups`, which are in order, take their curvatures from its middle one.
    """
    (thetas, costs, gradients), sample, penalty = points, objective.data, objective.penalty
    free = np.r_[objective.fit_intercept, np.ones(sample.shape[1])]
    may_separate = sample.family.saturates and bool(np.logical_or(*penalty.recession())[:, 1:].any())
    _, firsts, groups, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    middles, residual_norms = firsts + sizes // 2, np.sqrt(2 * costs)
    hessians = scale * sample.reduce(_hessians, thetas[middles]) * np.outer(free, free)
    hessians[:, 0, 0] += not objective.fit_intercept  # so that an intercept which is held at 0 is not a tie
    found = StackedSolver(hessians, sample.n_threads).solve(groups, penalty, thetas, gradients, residual_norms)
    steps = np.where(np.isfinite(found.decrements)[:, None], found.steps, 0.0)
    rows_gaps, changes, stale = sample.reduce(_shift_rows, thetas, steps, middles[groups], may_separate)

    norms = np.sqrt(hessians.diagonal(0, 1, 2)[groups] + penalty.ridge)
    step_norms = np.minimum(np.vecdot(abs(steps), norms), np.vecdot(abs(thetas), norms) + residual_norms)
    rounding = (RESOLUTION * residual_norms + 2 * STEP_ROUNDING * step_norms)[:, None] * norms
    gaps = scale * rows_gaps + penalty.gap(thetas, -(gradients + scale * changes * free), rounding)
    # A finite gap excludes separation only with a regular Hessian, whose rows still have their curvature.
    is_sound = (
        found.have_landed & np.isfinite(found.decrements + gaps) & ~(may_separate & (found.have_ties | (stale > 0)))
    )
    return np.where(is_sound, gaps, np.inf), found


@np.errstate(all="ignore")
def _hessians(rows: Rows, thetas: Array) -> Array:
    def sums(slab: Rows) -> Array:
        curved = (curvature_weighted(slab, z[None], LEAST_DAMPING) for z in passes.live_scores(slab, thetas)[0])
        return np.array([passes.gram(each)[:-1, :-1] for each in curved])

    return functools.reduce(np.add, map(sums, rows.live_slabs(len(thetas))))


@np.errstate(all="ignore")
def _shift_rows(rows: Rows, thetas: Array, steps: Array, leaders: Array, counts_stale: bool) -> tuple[Any, ...]:
    """The rows' parts of the gaps, what their shifts add to the gradients, and how many have lost their curvature."""
    distinct, groups = np.unique(leaders, return_inverse=True)

    def sums(slab: Rows) -> tuple[Any, ...]:
        family, z, y = slab.family, passes.live_scores(slab, thetas)[0], np.tile(slab.y, len(thetas))

        def curvatures(scores: Array) -> Array:
            return family.curvature(scores.reshape(1, -1), y[: scores.size], LEAST_DAMPING).reshape(scores.shape)

        earlier, stands_for = (
            curvatures(z[distinct])[groups],
            1.0 if slab.sampling_weight is None else slab.sampling_weight,
        )
        shifts = earlier * passes.live_scores(slab, steps, moves=1)[0]
        gaps = family.conjugate_gap(z.reshape(1, -1), y, (shifts * stands_for).reshape(1, -1)).reshape(z.shape)
        stale = (curvatures(z) < LEAST_FRESHNESS * earlier) @ slab.weights_or_ones() if counts_stale else 0.0
        return slab.weighted(gaps / stands_for).sum(axis=1), passes.transposed(slab, slab.weighted(shifts)), stale

    return functools.reduce(add_parts, map(sums, rows.live_slabs(len(thetas))))
