"""An upper bound on how far a point's cost lies above the least: a duality gap.

Any choice of a dual variable for each row gives a lower bound on the least cost. The gap between that and the cost at θ
is a sum of Fenchel-Young gaps, one for each row and one for the penalty. The rows' own slopes would make theirs 0, but
leave a gradient that an unpenalised coefficient cannot absorb. So take a Newton step d for a Hessian H, and shift the
slope of each row that went into H by its term of H·d. That cancels the gradient, for a gap of about dᵀHd/2.

Nothing is assumed of H. The stored matrix only proposes d: what the shifted slopes leave of the gradient is measured on
the rows. So a small sample can prove the optimum of all the data, and a wrong matrix only fails to.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Rows, passes
from fastgd._data.dataset import add_parts
from fastgd._solver.hessians.dense import Hessian, RoundingScales, rounding_scales, summed_diagonal
from fastgd._solver.kernels.tolerances import REFINEMENTS, RESOLUTION, STEP_ROUNDING
from fastgd._solver.objective import Objective, Point
from fastgd._solver.subproblem.base import FailedProof


class Certificate(NamedTuple):
    gap: float  # infinite if this Hessian can prove nothing here
    hessian: Hessian
    step: Array | None = None  # that shifts the slopes. None stands for slopes of 0, whose gap is the cost itself.
    direction: Array | None = None  # along which the cost falls for ever, if the data are separable
    guess: Array | None = None  # a better θ, from a proof that failed


def certify(objective: Objective, hessian: Hessian, point: Point, enough: float) -> Certificate:
    """A gap of up to `enough` is a bound. A larger one may be only an estimate.

    It may lower the Hessian's `allowed_gap`, by checking what that rests on against the rows.
    """
    family, penalty = objective.data.family, objective.penalty
    if family.is_trusted and point.cost <= enough:
        hessian.check_diagonal()
        return Certificate(point.cost, hessian)
    solver = hessian.solver(penalty)
    found = solver.dual_point(point.theta, point.gradient, hessian.residual_norm(point), enough)
    if isinstance(found, FailedProof):
        return Certificate(found.gap if found.gap > enough else math.inf, hessian, guess=found.guess)
    step, dual, resolution = found

    def penalty_gap(dual: Array) -> float:
        norms, residual_norm = np.sqrt(hessian.squares + penalty.ridge), hessian.residual_norm(point)
        step_norm = min(abs(step) @ norms, abs(point.theta) @ norms + residual_norm)
        gap = penalty.gap(point.theta, dual, (resolution * residual_norm + 2 * STEP_ROUNDING * step_norm) * norms)
        return math.inf if math.isnan(gap) else gap

    if (gap := penalty_gap(dual)) > enough:
        return Certificate(gap, hessian, step)
    for attempt in range(1 + REFINEMENTS * hessian.is_rough, 0, -1):
        rows_gap, change = _rows_gap(objective, hessian, point, step, dual)
        if hessian.is_from_rows:
            break
        change = change.ravel() * objective.free
        shifted = -(point.gradient + change)
        # By Cauchy and Schwarz, H·step bounds the norms from below. That usually saves a pass to measure them.
        least_norms = abs(change) / (math.sqrt(abs(step @ change)) or math.inf)
        gap = penalty.gap(point.theta, shifted, RESOLUTION * math.sqrt(2 * hessian.magnitude(point)) * least_norms)
        if gap + rows_gap <= enough - hessian.rounding(point):
            break
        hessian.check_diagonal()
        if (gap := penalty_gap(shifted)) + rows_gap <= enough or not rows_gap <= enough or attempt == 1:
            break
        step = step + solver.solve(shifted - dual)  # cancels what float32 has left of the gradient
    return Certificate(math.inf if math.isnan(gap + rows_gap) else gap + rows_gap, hessian, step)


def _rows_gap(objective: Objective, hessian: Hessian, point: Point, step: Array, dual: Array) -> tuple[float, Any]:
    """With what the rows' shifts add to the gradient, unless the Hessian is known to say that rightly."""
    if objective.data.family.is_quadratic and hessian.share == 1:
        change = -dual - point.gradient if hessian.is_from_rows else hessian.rows.reduce(passes.gram_product, step)
        return abs(step @ change) / 2, change
    stack = map(objective.by_output, (hessian.theta, point.theta, step))
    # What float32 leaves of the gradient is nearly always judged by the norms, so one copy of a sample serves both.
    wants_norms = hessian.is_rough and hessian.checked_diagonal is None
    wanted = not hessian.is_from_rows, wants_norms
    gap, change, scales, squares = hessian.rows.reduce(_shift_rows, *stack, hessian.damping, *wanted)
    hessian.scales = RoundingScales(*scales)
    if wants_norms:
        hessian.confirm_diagonal(squares)
    return gap, change


def shifted_slopes(rows: Rows, then: Array, now: Array, step: Array, damping: float) -> tuple[Array, Array]:
    """The scores at `now`, and the shift in each slope. A row of a sample shifts for all those that it stands for."""
    if rows.family.is_quadratic:
        z, shift = passes.live_scores(rows, now, step, moves=1)
    else:
        earlier, z, move = passes.live_scores(rows, then, now, step, moves=1)
        shift = rows.family.hessian_product(earlier, rows.y, damping, move)
    return z, shift if rows.sampling_weight is None else shift * rows.sampling_weight


@np.errstate(all="ignore")
def _shift_rows(
    rows: Rows, then: Array, now: Array, step: Array, damping: float, is_checked: bool, wants_norms: bool
) -> tuple[Any, ...]:
    """The rows' part of the gap, what their shifts add to the gradient, their `RoundingScales` at `now`, and the
    Hessian's `summed_diagonal`."""

    def sums(slab: Rows) -> tuple[Any, ...]:
        z, shift = shifted_slopes(slab, then, now, step, damping)
        # A sample's weights already count the rows that each stands for.
        weight = 1.0 if slab.sampling_weight is None else slab.sampling_weight
        gap = slab.weighted(slab.family.conjugate_gap(z, slab.y, shift) / weight).sum()
        change = passes.transposed(slab, slab.weighted(shift / weight)) if is_checked else 0.0
        return (
            float(gap),
            change,
            rounding_scales(slab, z),
            summed_diagonal(slab, then, damping) if wants_norms else 0.0,
        )

    return functools.reduce(add_parts, map(sums, rows.live_slabs(len(now))))
