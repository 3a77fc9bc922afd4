"""Separation: terms of the cost that have nearly vanished, and whether they can fall without end.

Such a term's score would move far for no real gain, which spoils the certificate. Dropping it can only lower the least
cost, so the gap of the rest, plus what was dropped, is still a bound. The rest then have a finite optimum, so a
separating direction must leave their scores alone. Whether one exists is a linear programme on the few directions that
do (Albert and Anderson, 1984).
"""

import math
import sys
from dataclasses import replace

import numpy as np

from fastgd._base.arithmetic import inverse_or_zero
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._solver.hessians.dense import DenseHessian
from fastgd._solver.kernels.tolerances import RESOLUTION, VANISHED, may_separate_all
from fastgd._solver.objective import Objective, Point
from fastgd._solver.proof.duality_gap import Certificate, certify
from fastgd._solver.subproblem.cholesky import Cholesky

_BINADES = 64  # of remainders below the budget. Smaller ones all count in the last.
_LEVEL = 1e-9  # a smaller margin, relative to its row's norm, is the error of the null space: RESOLUTION times 10⁴
_LEAST_GAIN = 1e-5  # of the linear programme, on margins of at most 1: a hundred times its feasibility tolerance
_NEGLIGIBLE = VANISHED**2  # of the total curvature: the budget when the cost itself has vanished
_FEW_PARAMETERS, _MAX_DENSE_PARAMETERS = 300, 5000  # for an SVD: some milliseconds, and 200 MB


def separating_multiple(objective: Objective, point: Point) -> Array | None:
    """The unpenalised part of θ, if it classifies every row correctly, so that any multiple of it does better."""
    data = objective.data
    if not (data.family.saturates and may_separate_all(point.cost, data.targets.total_weight, data.shape[0])):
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
    hessian, params, is_proven = certificate.hessian, objective.by_output(point.theta), certificate.gap <= enough
    # Where only the question of separation is left, it does no harm to count too many terms as vanished.
    generous = max(4 * enough, VANISHED * point.cost, _NEGLIGIBLE * hessian.diagonal[0])
    budget = generous if is_proven else max(enough, RESOLUTION * point.cost) / 2
    if (threshold := _threshold(objective, params, budget)) is None:
        return certificate
    if not is_proven:
        rest = replace(objective, data=objective.data.map(_without_vanished, params, threshold))
        rest_point = rest.at(point.theta)
        dropped = max(point.losses - rest_point.losses, 0.0)
        certificate = certify(rest, hessian.measure(rest, point.theta, hessian.damping), rest_point, 2 * budget)
        if not certificate.gap + dropped <= 2 * budget:
            return certificate._replace(gap=math.inf)
        certificate = certificate._replace(gap=min(certificate.gap + dropped, enough))
    return certificate._replace(direction=_direction(objective, params, threshold))


def unvanished(objective: Objective, point: Point, tol: float) -> Dataset:
    """The data without the terms that have vanished, or are bound to, at a point that was found separated."""
    params, (weight, mean) = objective.by_output(point.theta), objective.data.targets
    budget = max(max(4 * tol, VANISHED) * point.cost, _NEGLIGIBLE * weight * mean.sum())
    is_complete = separating_multiple(objective, point) is not None
    threshold = sys.float_info.max if is_complete else _threshold(objective, params, budget)
    return objective.data if threshold is None else objective.data.map(_without_vanished, params, threshold)


def _threshold(objective: Objective, params: Array, budget: float) -> float | None:
    """A remainder such that all those below it add up to no more than the budget, if there are any."""
    totals, counts = objective.data.reduce(_remainders_by_binade, params, budget)
    binade = int(np.count_nonzero(totals[::-1].cumsum() > budget))
    return budget / 2**binade if counts[binade:].any() else None


def _direction(objective: Objective, params: Array, threshold: float) -> Array | None:
    chosen = np.flatnonzero(objective.by_output(objective.unpenalised)[0, 1:])
    entries = objective.entries(chosen)
    if not objective.unpenalised.any():
        return None
    # Only the geometry matters, so every remaining term counts alike.
    geometry = objective.data.map(_geometry, params, threshold)
    if len(entries) > _FEW_PARAMETERS:  # then a null space is expensive, and a level without events is the usual cause
        direction = _empty_columns_direction(objective, geometry, params, threshold)
        if direction is not None or len(entries) > _MAX_DENSE_PARAMETERS:
            return direction
    some = chosen if len(chosen) else np.zeros(1, np.intp)
    narrow = objective.restricted(some, geometry if len(some) == geometry.shape[1] else geometry.with_columns(some))
    hessian = DenseHessian.measure(narrow, np.zeros(narrow.size))
    factor = Cholesky(hessian, np.where(narrow.unpenalised, 0.0, 1e30 * hessian.diagonal + 1))
    flat = factor.null_space() * narrow.unpenalised
    if len(flat) == 0:
        return None
    units = np.where(factor.norms > 0, factor.scale, 0.0)
    candidates, scale = np.zeros((len(flat), objective.size)), np.zeros(objective.size)
    candidates[:, objective.entries(some)], scale[objective.entries(some)] = flat, units * narrow.unpenalised
    margins = np.concatenate(objective.data.reduce(_margins, params, threshold, candidates, scale))
    falls, rises = objective.penalty.recession()
    limits = (candidates * (rises * 1.0 - falls))[:, falls != rises].T
    amounts = _rising_combination(margins, limits)
    return None if amounts is None else amounts @ candidates


def _rising_combination(margins: Array, limits: Array) -> Array | None:
    """An x with margins @ x ≥ 0 and not all 0, and limits @ x ≥ 0, if there is one."""
    from scipy.optimize import linprog

    typical = inverse_or_zero(abs(margins).max(axis=0, initial=0.0))
    if not typical.any():
        return None
    margins, limits = (matrix * typical for matrix in (margins, limits))
    margins, limits = (matrix * inverse_or_zero(abs(matrix).max(axis=1))[:, None] for matrix in (margins, limits))
    margins = np.unique(margins, axis=0)
    constraints = np.vstack([margins, limits])
    answer = linprog(-margins.sum(axis=0), -constraints, np.zeros(len(constraints)), bounds=(-1, 1))
    if answer.x is None or (margins @ answer.x).sum() < _LEAST_GAIN:
        return None
    # The shortest with the same effect leaves out columns that are merely collinear.
    return np.linalg.lstsq(margins, margins @ answer.x)[0] * typical


def _empty_columns_direction(objective: Objective, geometry: Dataset, params: Array, threshold: float) -> Array | None:
    """Where no null space can be had, try the columns that only vanished terms use."""
    direction = params * (geometry.reduce(passes.squares) == 0) * objective.by_output(objective.unpenalised)
    margins = objective.data.reduce(_margins, params, threshold, direction.reshape(1, -1), np.zeros(objective.size))
    least, most = (extreme(np.concatenate(margins), initial=0.0) for extreme in (np.min, np.max))
    return direction.ravel() if least == 0 < most else None


def _unseparated(rows: Rows, params: Array) -> int:
    wanted = len(params) - rows.family.is_coupled  # the terms in a row
    margins = (
        (slab, slab.family.margins(passes.scores(slab, params, moves=1)[0], slab.y)) for slab in rows.slabs(len(params))
    )
    return sum(int(np.count_nonzero(slab.weighted((gains > 0).sum(axis=0) < wanted))) for slab, gains in margins)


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
def _geometry(rows: Rows, params: Array, threshold: float) -> Rows:
    weights, offset = rows.family.without(
        _remainders(rows, params) <= threshold, 1.0 * (rows.weights_or_ones() > 0), None
    )
    return replace(rows, weights=weights, offset=offset)


@np.errstate(all="ignore")
def _margins(rows: Rows, params: Array, threshold: float, directions: Array, scale: Array) -> list[Array]:
    """A row for each vanished term, with its margin along each direction."""
    vanished = _remainders(rows, params) <= threshold
    picks, found = np.flatnonzero(vanished.any(axis=0)), [np.empty((0, len(directions)))]
    # Each direction is a unit vector on columns of unit length, unless it is a single empty column.
    blurred = (directions[:, scale > 0] != 0).any(axis=1)
    for part, block in passes.dense_blocks(rows, picks):
        moves, y = directions.reshape(-1, *params.shape) @ block.T, rows.y[picks[part]]
        margins = np.stack([rows.family.margins(move, y) for move in moves], axis=-1)
        rounding = _LEVEL * abs(block) @ scale.reshape(params.shape).max(axis=0)
        found.append(np.where(abs(margins) > rounding[:, None] * blurred, margins, 0.0)[vanished[:, picks[part]]])
    return found
