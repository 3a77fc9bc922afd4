"""An upper bound on how far a point's cost lies above the least: a duality gap.

Any choice of a dual variable for each row gives a lower bound on the least cost. The gap between that and the cost at θ
is a sum of Fenchel-Young gaps, one for each row and one for the penalty. The rows' own slopes would make theirs 0, but
leave a gradient that an unpenalised coefficient cannot absorb. So take a Newton step d for a Hessian H, and shift the
slope of each row that went into H by its term of H·d. That cancels the gradient, for a gap of about dᵀHd/2.

Nothing is assumed of H. A small sample can prove the optimum of all the data, and a poor one only fails to.
"""

import math
from typing import NamedTuple

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Rows, passes
from fastgd._solver.hessians.dense import Hessian
from fastgd._solver.objective import Objective, Point
from fastgd._solver.subproblem.base import FailedProof


class Certificate(NamedTuple):
    gap: float  # infinite if this Hessian can prove nothing here
    hessian: Hessian
    step: Array | None = None  # that shifts the slopes. None stands for slopes of 0, whose gap is the cost itself.
    direction: Array | None = None  # along which the cost falls for ever, if the data are separable
    guess: Array | None = None  # a better θ, from a proof that failed


def certify(objective: Objective, hessian: Hessian, point: Point, enough: float) -> Certificate:
    """A gap of up to `enough` is a bound. A larger one may be only an estimate."""
    if objective.data.family.is_trusted and point.cost <= enough:
        return Certificate(point.cost, hessian)
    solver = hessian.solver(objective.penalty)
    dual_point = solver.dual_point(point.theta, point.gradient, hessian.residual_norm(point), enough)
    if isinstance(dual_point, FailedProof):
        return Certificate(dual_point.gap if dual_point.gap > enough else math.inf, hessian, guess=dual_point.guess)
    step, dual, rounding = dual_point
    gap = objective.penalty.gap(point.theta, dual, rounding)
    if gap <= enough and step.any():
        is_exact = hessian.is_exact_at(point) and objective.data.family.is_quadratic
        form = hessian.quadratic_form(step) if is_exact else None
        stack = map(objective.by_output, (hessian.theta, point.theta, step))
        gap += hessian.rows.reduce(_rows_gap, *stack, hessian.damping) if form is None else abs(form) / 2
    return Certificate(math.inf if math.isnan(gap) else gap, hessian, step)


def shifted_slopes(rows: Rows, then: Array, now: Array, step: Array, damping: float) -> tuple[Array, Array]:
    """The scores at `now`, and the shift in each slope. A row of a sample shifts for all those that it stands for."""
    if rows.family.is_quadratic:
        z, shift = passes.live_scores(rows, now, step, moves=1)
    else:
        earlier, z, move = passes.live_scores(rows, then, now, step, moves=1)
        shift = rows.family.hessian_product(earlier, rows.y, damping, move)
    return z, shift if rows.sampling_weight is None else shift * rows.sampling_weight


@np.errstate(all="ignore")
def _rows_gap(rows: Rows, then: Array, now: Array, step: Array, damping: float) -> float:
    total = 0.0
    for slab in rows.slabs(len(now)):
        z, shift = shifted_slopes(slab, then, now, step, damping)
        gaps = slab.family.conjugate_gap(z, slab.y, shift)
        total += slab.weighted(gaps if slab.sampling_weight is None else gaps / slab.sampling_weight).sum()
    return float(total)
