"""Separation: terms of the cost that have nearly vanished, and whether they can fall without end.

Such a term's score would move far for no real gain, which spoils the certificate. Dropping it can only lower the least
cost, so the gap of the rest, plus what was dropped, is still a bound. The rest then have a finite optimum, so a
separating direction must leave their scores alone. `recession` looks for one.
"""

import math
import sys
from dataclasses import replace

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._solver.kernels.tolerances import RESOLUTION, VANISHED, may_separate_all
from fastgd._solver.objective import Objective, Point
from fastgd._solver.proof.duality_gap import Certificate, certify
from fastgd._solver.proof.recession import separating_direction

_BINADES = 64  # of remainders below the budget. Smaller ones all count in the last.
_NEGLIGIBLE = VANISHED**2  # of the total curvature: a cost that has itself vanished


def separating_multiple(objective: Objective, point: Point) -> Array | None:
    """The unpenalised part of θ, if it classifies every row correctly, so that any multiple of it does better."""
    data = objective.data
    if not (data.family.saturates and may_separate_all(point.cost, data.targets.total_weight, data.targets.rows)):
        return None
    falls, rises = objective.penalty.recession()
    direction = np.where(np.where(point.theta > 0, rises, falls), point.theta, 0.0)
    return direction if direction.any() and data.reduce(_unseparated, objective.by_output(direction)) == 0 else None


def may_be_separable(objective: Objective, certificate: Certificate) -> bool:
    """Whether the data may be separable although the gap is small. Under a regular Hessian the certificate excludes
    that, and an intercept alone separates only targets that are all at one limit."""
    data = objective.data
    if not data.family.saturates:
        return False
    if not objective.has_unpenalised_features:
        return objective.fit_intercept and bool(data.family.recession(data.targets.mean).all())
    return certificate.step is None or not certificate.hessian.solver(objective.penalty).is_regular


def recertify(objective: Objective, certificate: Certificate, point: Point, enough: float) -> Certificate:
    """A certificate that allows for the terms that have vanished, and says whether they are separable."""
    hessian, params = certificate.hessian, objective.by_output(point.theta)
    if not certificate.gap <= enough:
        budget = max(enough, RESOLUTION * point.cost) / 2
        if (threshold := _threshold(objective, params, budget)) is None:
            return certificate
        rest = replace(objective, data=objective.data.map(_without_vanished, params, threshold))
        rest_point = rest.at(point.theta)
        dropped = max(point.losses - rest_point.losses, 0.0)
        certificate = certify(rest, hessian.measure(rest, point.theta, hessian.damping), rest_point, 2 * budget)
        if not certificate.gap + dropped <= 2 * budget:
            return certificate._replace(gap=math.inf)
        certificate = certificate._replace(gap=min(certificate.gap + dropped, enough))
    # The separable terms hold no more than the gap. It does no harm to count others with them.
    return certificate._replace(direction=direction_from(objective, point, 4 * enough))


def _no_cost(data: Dataset) -> float:
    """Σ w·y is about the total curvature."""
    return _NEGLIGIBLE * data.targets.total_weight * data.targets.mean.sum()


def has_no_cost_left(objective: Objective, point: Point) -> bool:
    """Where the cost tends to 0, no gap is ever small beside it."""
    return objective.data.family.saturates and point.cost <= _no_cost(objective.data)


def direction_from(objective: Objective, point: Point, remainder: float) -> Array | None:
    """A separating direction among the terms that have no more than this left to lose."""
    threshold = max(remainder, VANISHED * point.cost, _no_cost(objective.data))
    terms = objective.data.map(_marked, objective.by_output(point.theta), threshold)
    return separating_direction(objective, terms) if terms.reduce(_count_marked) else None


def unvanished(objective: Objective, point: Point, tol: float) -> Dataset:
    """The data without the terms that have vanished, or are bound to, at a point that was found separated."""
    params = objective.by_output(point.theta)
    budget = max(max(4 * tol, VANISHED) * point.cost, _no_cost(objective.data))
    is_complete = separating_multiple(objective, point) is not None
    threshold = sys.float_info.max if is_complete else _threshold(objective, params, budget)
    return objective.data if threshold is None else objective.data.map(_without_vanished, params, threshold)


def _threshold(objective: Objective, params: Array, budget: float) -> float | None:
    """A remainder such that all those below it add up to no more than the budget, if there are any."""
    totals, counts = objective.data.reduce(_remainders_by_binade, params, budget)
    binade = int(np.count_nonzero(totals[::-1].cumsum() > budget))
    return budget / 2**binade if counts[binade:].any() else None


@np.errstate(all="ignore")
def _unseparated(rows: Rows, params: Array) -> int:
    count, family, terms_a_row = 0, rows.family, len(params) - rows.family.is_coupled
    for slab in rows.slabs(len(params)):
        move = passes.scores(slab, params, moves=1)[0]
        gains = (family.margins(move, slab.y) > 0) & (family.remainders(move, slab.y) < np.inf)
        count += int(np.count_nonzero(slab.weighted(gains.sum(axis=0) < terms_a_row)))
    return count


def _remainders(rows: Rows, params: Array) -> Array:
    """Weighted, and infinite in a row without weight."""
    weights = rows.weights_or_ones()
    return np.where(weights > 0, weights * rows.family.remainders(passes.live_scores(rows, params)[0], rows.y), np.inf)


@np.errstate(all="ignore")
def _remainders_by_binade(rows: Rows, params: Array, budget: float) -> tuple[Array, Array]:
    """Their sum and their count between budget/2ᵏ and half of that, for each k."""
    small = np.concatenate([(each := _remainders(slab, params))[each <= budget] for slab in rows.slabs(len(params))])
    binades = np.fmin(np.log2(budget / small), _BINADES - 1).astype(np.intp)
    return np.bincount(binades, small, _BINADES), np.bincount(binades, minlength=_BINADES)


@np.errstate(all="ignore")
def _without_vanished(rows: Rows, params: Array, threshold: float) -> Rows:
    weights, offset = rows.family.without(_remainders(rows, params) <= threshold, rows.weights_or_ones(), rows.offset)
    return replace(rows, weights=weights, offset=offset)


@np.errstate(all="ignore")
def _marked(rows: Rows, params: Array, threshold: float) -> Rows:
    """As `separating_direction` takes them."""
    vanished = _remainders(rows, params) <= threshold
    return replace(rows, weights=1.0 * (rows.weights_or_ones() > 0), offset=1.0 * vanished)


def _count_marked(terms: Rows) -> int:
    return int(np.count_nonzero(terms.offset))
