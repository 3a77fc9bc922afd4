"""A separating direction: one that moves some vanished terms further towards 0, and moves no other term at all.

With few parameters it comes from a linear programme on the null space of the other terms (Albert and Anderson, 1984).
With many it comes from projecting onto the cone of such directions, at a few passes a step.
"""

import math
from dataclasses import replace

import numpy as np

from fastgd._base.arithmetic import inverse_or_zero
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, passes
from fastgd._solver import cost_model
from fastgd._solver.hessians.dense import DenseHessian
from fastgd._solver.kernels.tolerances import LEVEL
from fastgd._solver.objective import Objective
from fastgd._solver.subproblem.cholesky import Cholesky

_FEW_PARAMETERS = 300  # whose null space takes some milliseconds
_LEAST_GAIN = 1e-5  # of the linear programme, on margins of at most 1: a hundred times its feasibility tolerance
_LEAST_EFFECT = 1e-6  # of a direction on unit-norm columns, for a projection: the root of the Schur complement's pivot
_MAX_STEPS = 1000  # of a projection, as `fit` has iterations by default


class UndecidedError(Exception):
    """Neither a separating direction nor a proof that there is none."""


def separating_direction(objective: Objective, terms: Dataset) -> Array | None:
    """`terms` is the data with weights of 0 or 1, and in place of the offset a 1 for each term that has vanished."""
    size = np.count_nonzero(objective.unpenalised)
    if size > _FEW_PARAMETERS:
        try:
            falls, rises = objective.penalty.recession()
            return _by_projection(objective, terms, rises * 1.0 - falls)
        except UndecidedError:
            if not cost_model.fits(int(size), terms):
                raise
    return _by_linear_programme(objective, terms) if size else None


def _by_projection(objective: Objective, terms: Dataset, side: Array) -> Array | None:
    """Minimise the squares of the margins that have the wrong sign or should be 0, by conjugate gradients.

    In the columns' norms, no step lowers the inner product with any separating d, which starts as the sum of d's
    margins. So the iterate ends in the cone, and shrinks to nothing only if there is no such d. `side` is the sign
    that a bound holds each coefficient to, or 0.
    """
    squares = np.tile(terms.reduce(passes.squares), terms.outputs) * objective.unpenalised
    inverse = inverse_or_zero(squares)

    def violation(point: Array) -> tuple[float, Array, float]:
        """Twice the function, its gradient, and the largest margin. A coefficient's bound is one more term."""
        total, gradient, tops = terms.reduce(_violations, objective.by_output(point))
        beyond = np.where(side * point < 0, point, 0.0)
        return total + beyond * squares @ beyond, gradient.ravel() + beyond * squares, max(tops)

    point = terms.reduce(_sum_of_vanished).ravel() * inverse
    total, gradient, top = violation(point)
    direction = earlier = np.zeros_like(point)
    for _ in range(_MAX_STEPS):
        if (norm := math.sqrt(point * squares @ point)) <= _LEAST_EFFECT:
            return None
        if top > _LEAST_EFFECT * norm and math.sqrt(total) <= LEVEL * top:
            return point
        if max(top, math.sqrt(total)) <= LEVEL * norm:
            # It moves no term, so any multiple of it can be added: the bounds that it leaves behind hold nothing back.
            is_free = side * point * np.sqrt(squares) > _LEAST_EFFECT * norm
            return _by_projection(objective, terms, side * ~is_free) if is_free.any() else None
        # Polak and Ribière's multiple, kept from being negative.
        beta = max(gradient * inverse @ (gradient - earlier) / (earlier * inverse @ earlier or math.inf), 0.0)
        direction = beta * direction - gradient * inverse
        direction, earlier = direction if direction @ gradient < 0 else -gradient * inverse, gradient
        curvature = terms.reduce(_curvature, *map(objective.by_output, (point, direction)))
        step = -(gradient @ direction) / (curvature + (side * point < 0) * direction * squares @ direction) * direction
        while (found := violation(point + step))[0] > total and abs(step).max() > LEVEL * abs(point).max():
            step /= 2  # other terms have come into play
        point, (total, gradient, top) = point + step, found
    raise UndecidedError


def _sum_of_vanished(terms: Rows) -> Array:
    return passes.transposed(terms, terms.weighted(terms.family.margins_transposed(terms.offset, terms.y)))


def _violations(terms: Rows, point: Array) -> tuple[float, Array, list[float]]:
    margins = terms.weighted(terms.family.margins(passes.scores(terms, point, moves=1)[0], terms.y))
    wrong = np.where(margins * terms.offset > 0, 0.0, margins)
    gradient = passes.transposed(terms, terms.family.margins_transposed(wrong, terms.y))
    return float(np.square(wrong).sum()), gradient, [float((margins - wrong).max())]


def _curvature(terms: Rows, point: Array, direction: Array) -> float:
    margins, moves = (terms.family.margins(z, terms.y) for z in passes.scores(terms, point, direction, moves=2))
    return float(terms.weighted(np.where(margins * terms.offset > 0, 0.0, np.square(moves))).sum())


def _by_linear_programme(objective: Objective, terms: Dataset) -> Array | None:
    chosen, others = np.flatnonzero(objective.by_output(objective.unpenalised)[0, 1:]), terms.map(_other_terms)
    some = chosen if len(chosen) else np.zeros(1, np.intp)
    narrow = objective.restricted(some, others if len(some) == others.shape[1] else others.with_columns(some))
    hessian = DenseHessian.measure(narrow, np.zeros(narrow.size))
    factor = Cholesky(hessian, np.where(narrow.unpenalised, 0.0, 1e30 * hessian.diagonal + 1))
    null_space = factor.null_space() * narrow.unpenalised
    if len(null_space) == 0:
        return None
    basis, scale, entries = (
        np.zeros((len(null_space), objective.size)),
        np.zeros(objective.size),
        objective.entries(some),
    )
    basis[:, entries], scale[entries] = null_space, factor.scale * narrow.unpenalised
    falls, rises = objective.penalty.recession()
    limits = np.where(abs(basis) > LEVEL * scale, basis * (rises * 1.0 - falls), 0.0)[:, falls != rises].T
    amounts = _rising_combination(np.concatenate(terms.reduce(_vanished_margins, basis, scale)), limits)
    return None if amounts is None else amounts @ basis


def _other_terms(terms: Rows) -> Rows:
    """Only the geometry matters, so they all count alike."""
    weights, offset = terms.family.without(terms.offset > 0, terms.weights_or_ones(), None)
    return replace(terms, weights=weights, offset=offset)


@np.errstate(all="ignore")
def _vanished_margins(terms: Rows, directions: Array, scale: Array) -> list[Array]:
    """A row for each vanished term, with its margin along each direction."""
    vanished, shape = terms.offset > 0, (len(terms.offset), -1)
    picks, found = np.flatnonzero(vanished.any(axis=0)), [np.empty((0, len(directions)))]
    # Each direction is a unit vector on unit-norm columns, unless it is a single empty column, and so exact.
    is_inexact = (directions[:, scale > 0] != 0).any(axis=1)
    for part, block in passes.dense_blocks(terms, picks):
        moves, y = directions.reshape(len(directions), *shape) @ block.T, terms.y[picks[part]]
        margins = np.stack([terms.family.margins(move, y) for move in moves], axis=-1)
        rounding = LEVEL * abs(block) @ scale.reshape(shape).max(axis=0)
        found.append(np.where(abs(margins) > rounding[:, None] * is_inexact, margins, 0.0)[vanished[:, picks[part]]])
    return found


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
