"""The minimum of a quadratic plus an L1 penalty, within bounds, by a primal active-set method.

The active coefficients are those free to move, each within an interval on which its penalty is linear. A triangular
factor of their Hessian is kept: one that breaks its KKT condition is appended to it, and one that reaches the end of
its interval is dropped by Givens rotations (Lawson and Hanson, Solving Least Squares Problems, chapter 23).
"""

import math
from typing import NamedTuple

from fastgd._base.types import Array
from fastgd._jit.compile import Kernel, helper, keep_small, linked, reduction

SOLVED, UNFINISHED, IMPRECISE = range(3)
INACTIVE, ACTIVE, FLAT = 0.0, 1.0, 2.0
# A column is dependent if less than this share of its length lies outside the span of the active ones.
GRAM_PIVOT, _ROOT_PIVOT = 1e-5, 1e-13
STEP_ROUNDING = 2e-15


class Model(NamedTuple):
    """Minimise gᵀd + ½·dᵀ(H + diag(ridge))·d + Σ lassoⱼ·|θⱼ + dⱼ|, with θ + d between the bounds."""

    matrix: Array  # H, in its first rows and columns
    root: Array  # empty, or a row for each coefficient, whose products are H + diag(ridge) to twice the digits
    ridge: Array
    lasso: Array
    lower: Array
    upper: Array
    lengths: Array  # the square roots of the diagonal
    theta: Array
    gradient: Array  # g, which includes the ridge's


class State(NamedTuple):
    rank: Array  # the number of active coefficients, in its one place
    order: Array  # which they are
    factor: Array  # upper triangular
    basis: Array  # with a root, its active rows are factorᵀ @ basis
    role: Array  # of each coefficient
    side: Array  # the sign that each active one keeps
    point: Array
    step: Array  # point − θ, without the rounding of θ
    residual: Array  # the gradient at `point` of all but the L1 term
    work: Array  # three rows


@reduction
def _dot(x: Array, y: Array) -> float:
    result = 0.0
    for i in range(len(x)):
        result += x[i] * y[i]
    return result


@linked
def _add_multiple(target: Array, factor: float, x: Array) -> None:
    for i in range(len(target)):
        target[i] += factor * x[i]


@linked
def _solve_transposed(factor: Array, x: Array) -> None:
    for k in range(len(x)):
        x[k] /= factor[k, k]
        _add_multiple(x[k + 1 :], -x[k], factor[k, k + 1 :])


@linked
def _solve_upper(factor: Array, x: Array) -> None:
    for k in range(len(x) - 1, -1, -1):
        x[k] = (x[k] - _dot(x[k + 1 :], factor[k, k + 1 :])) / factor[k, k]


@linked
def _rotate(x: Array, y: Array, cosine: float, sine: float) -> None:
    for i in range(len(x)):
        x[i], y[i] = cosine * x[i] + sine * y[i], cosine * y[i] - sine * x[i]


@linked
def _project(model: Model, state: State, j: int) -> float:
    """Write column j's part of the factor to `work[0]`, and return the length of what is left of it."""
    keep_small()
    count = state.rank[0]
    column = state.work[0, :count]
    if not len(model.root):
        for k in range(count):
            column[k] = model.matrix[j, state.order[k]]
        _solve_transposed(state.factor, column)
        return math.sqrt(max(model.matrix[j, j] + model.ridge[j] - _dot(column, column), 0.0))
    rest = state.basis[count]
    for i in range(len(rest)):
        rest[i] = model.root[j, i]
    for sweep in range(2):  # Gram-Schmidt, for which twice is enough
        for k in range(count):
            overlap = _dot(rest, state.basis[k])
            column[k] = overlap + (column[k] if sweep else 0.0)
            _add_multiple(rest, -overlap, state.basis[k])
    return math.sqrt(_dot(rest, rest))


@linked
def _append(model: Model, state: State, j: int, direction: float) -> bool:
    """Make j active, about to move in this direction, unless it depends on the active ones."""
    keep_small()
    count, pivot = state.rank[0], _project(model, state, j)
    if not pivot > (_ROOT_PIVOT if len(model.root) else GRAM_PIVOT) * model.lengths[j]:
        return False
    for k in range(count):
        state.factor[k, count] = state.work[0, k]
    if len(model.root):
        for i in range(state.basis.shape[1]):
            state.basis[count, i] /= pivot
    state.factor[count, count], state.order[count], state.role[j] = pivot, j, ACTIVE
    state.side[j] = math.copysign(1.0, state.point[j] if state.point[j] else direction)
    state.rank[0] += 1
    return True


@linked
def _drop(state: State, place: int) -> None:
    keep_small()
    factor, last = state.factor, state.rank[0] - 1
    state.role[state.order[place]] = INACTIVE
    for k in range(last + 1):
        _shift_left(factor[k, max(place, k - 1) : last + 1])
    for k in range(place, last):
        state.order[k] = state.order[k + 1]
        length = math.hypot(factor[k, k], factor[k + 1, k])
        cosine, sine = factor[k, k] / length, factor[k + 1, k] / length
        _rotate(factor[k, k:last], factor[k + 1, k:last], cosine, sine)
        if len(state.basis):
            _rotate(state.basis[k], state.basis[k + 1], cosine, sine)
    state.rank[0] = last


@linked
def _shift_left(row: Array) -> None:
    for i in range(len(row) - 1):
        row[i] = row[i + 1]


@helper
def _end(model: Model, j: int, side: float, direction: float) -> float:
    """Where coefficient j, on this side of 0, next meets a kink or a bound."""
    end = model.upper[j] if direction > 0.0 else model.lower[j]
    return 0.0 if model.lasso[j] > 0.0 and side * direction < 0.0 and side * end < 0.0 else end


@linked
def _advance(model: Model, state: State, move: Array, longest: float) -> float:
    """Take the active coefficients along `move`, up to `longest` or the first end, and drop those that it stops."""
    keep_small()
    length, reaches = longest, state.work[2]
    for k in range(len(move)):
        j = state.order[k]
        reaches[k] = (_end(model, j, state.side[j], move[k]) - state.point[j]) / move[k] if move[k] else math.inf
        length = min(length, max(reaches[k], 0.0))
    for k in range(len(move) - 1, -1, -1):
        j = state.order[k]
        _shift(model, state, j, move[k], length, reaches[k] <= length)
        if reaches[k] <= length:
            _drop(state, k)
    return length


@helper
def _shift(model: Model, state: State, j: int, direction: float, length: float, to_the_end: bool) -> None:
    if to_the_end:
        state.point[j] = _end(model, j, state.side[j], direction)
        state.step[j] = state.point[j] - model.theta[j]
    else:
        state.point[j] += length * direction
        state.step[j] += length * direction


@linked
def _descend(model: Model, state: State) -> bool:
    """One Newton step on the active coefficients. True if it reached their minimum."""
    keep_small()
    move = state.work[1, : state.rank[0]]
    for k in range(len(move)):
        j = state.order[k]
        move[k] = -(state.residual[j] + model.lasso[j] * state.side[j])
    _solve_transposed(state.factor, move)
    _solve_upper(state.factor, move)
    length = _advance(model, state, move, 1.0)
    for k in range(state.rank[0]):
        j = state.order[k]
        state.residual[j] -= length * (state.residual[j] + model.lasso[j] * state.side[j])
    return length == 1.0


@linked
def _exchange(model: Model, state: State, j: int, violation: float) -> bool:
    """Move a dependent coefficient, with the active ones making up for it, until some coefficient meets its end.

    False if none does before the curvature, which is below what the factor can resolve, might turn the cost up again.
    """
    keep_small()
    direction, pivot = math.copysign(1.0, violation), _project(model, state, j)
    move = state.work[0, : state.rank[0]]
    _solve_upper(state.factor, move)
    resolution = (1e-15 if len(model.root) else 1e-7) * model.lengths[j]
    state.side[j] = math.copysign(1.0, state.point[j] if state.point[j] else direction)
    own = abs(_end(model, j, state.side[j], direction) - state.point[j])
    nearest = own
    for k in range(len(move)):
        i = state.order[k]
        move[k] *= -direction if abs(move[k]) * model.lengths[i] > 1e-12 * model.lengths[j] else 0.0
        if move[k]:
            nearest = min(nearest, (_end(model, i, state.side[i], move[k]) - state.point[i]) / move[k])
    if not nearest * max(pivot, resolution) ** 2 < abs(violation):
        return False
    length = _advance(model, state, move, own)
    _shift(model, state, j, direction, length, length == own)
    if length < own:
        _append(model, state, j, direction)
    return True


@linked
def _update_residual(model: Model, state: State) -> float:
    """Returns the rounding error of that, on columns of unit length."""
    keep_small()
    residual, image, size = state.residual, state.work[0, : model.root.shape[1]], 0.0
    for i in range(len(image)):
        image[i] = 0.0
    for j in range(len(residual)):
        residual[j] = model.gradient[j] + (0.0 if len(model.root) else model.ridge[j] * state.step[j])
    for j in range(len(residual)):
        if state.step[j]:
            size += abs(state.step[j]) * model.lengths[j]
            if len(model.root):
                _add_multiple(image, state.step[j], model.root[j])
            else:
                _add_multiple(residual, state.step[j], model.matrix[j])
    for j in range(len(model.root)):
        residual[j] += _dot(image, model.root[j])
    return STEP_ROUNDING * size


@linked
def _worst_violator(model: Model, state: State, tolerance: float) -> tuple[int, float]:
    """The inactive coefficient that most wants to move, or −1, and the fall in cost for each unit that it rises."""
    keep_small()
    worst, worst_violation, worst_score = -1, 0.0, tolerance
    for j in range(len(state.point)):
        if state.role[j] == INACTIVE:
            x, slope, lasso = state.point[j], state.residual[j], model.lasso[j]
            up = -slope - (lasso if x >= 0.0 else -lasso) if x < model.upper[j] else 0.0
            down = slope + (lasso if x > 0.0 else -lasso) if x > model.lower[j] else 0.0
            if max(up, down) > worst_score * model.lengths[j] and max(up, down) > 0.0:
                worst, worst_violation = j, up if up > down else -down
                worst_score = min(max(up, down) / model.lengths[j], 1e300)
    return worst, worst_violation


@linked
def _begin(model: Model, state: State) -> None:
    """Start from θ, with whichever coefficients of the last active set are still off their kinks and bounds."""
    keep_small()
    for j in range(len(state.point)):
        state.point[j], state.step[j], state.side[j] = model.theta[j], 0.0, math.copysign(1.0, model.theta[j])
        state.role[j] = INACTIVE
    for k in range(state.rank[0] - 1, -1, -1):
        j = state.order[k]
        state.role[j] = ACTIVE
        if not model.lower[j] < model.theta[j] < model.upper[j] or (model.theta[j] == 0.0 and model.lasso[j] > 0.0):
            _drop(state, k)


def _minimise(model: Model, state: State, afresh: bool, tolerance: float, changes: int) -> int:
    """Work for about this many changes of the active set. A violation below `tolerance`, on a column of unit length,
    is rounding."""
    keep_small()
    if afresh:
        _begin(model, state)
    rounding, settled = _update_residual(model, state), False
    for _ in range(changes):
        if not settled:
            settled = _descend(model, state)
            continue
        rounding = _update_residual(model, state)
        for added in range(4 + state.rank[0] // 8):
            j, violation = _worst_violator(model, state, tolerance + rounding)
            if j < 0 and added == 0:
                return SOLVED
            if j >= 0 and _append(model, state, j, violation):
                settled = False
                continue
            if added == 0:
                if _exchange(model, state, j, violation):
                    rounding, settled = _update_residual(model, state), False
                elif len(model.root) or model.lengths[j] == 0.0:
                    state.role[j] = FLAT
                else:
                    return IMPRECISE
            break
    return UNFINISHED


minimise = Kernel(_minimise)


@Kernel
def solve_on_active(state: State, x: Array) -> None:
    _solve_transposed(state.factor, x)
    _solve_upper(state.factor, x)
