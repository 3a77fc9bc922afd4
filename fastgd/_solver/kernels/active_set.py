"""The minimum of a quadratic plus an L1 penalty, within bounds, by a primal active-set method.

The active coefficients are those free to move, each within an interval on which its penalty is linear. A triangular
factor of their Hessian is kept: one that breaks its KKT condition is appended to it, and one that reaches the end of
its interval is dropped by Givens rotations (Lawson and Hanson, Solving Least Squares Problems, chapter 23).
"""

import math
from typing import NamedTuple

from fastgd._base.types import Array
from fastgd._jit.compile import Kernel, helper, keep_small, linked, reduction
from fastgd._solver.kernels.tolerances import LEAST_EIGENVALUE, RESOLUTION, STEP_ROUNDING

SOLVED, UNFINISHED, IMPRECISE = range(3)
INACTIVE, ACTIVE, FLAT = 0.0, 1.0, 2.0
# A column is dependent if less than this share of its norm lies outside the span of the active ones. A Gram matrix
# resolves only the root of what the rows do.
GRAM_PIVOT, _ROOT_PIVOT = math.sqrt(LEAST_EIGENVALUE), RESOLUTION
_GRAM_FLOOR, _ROOT_FLOOR = GRAM_PIVOT / 100, _ROOT_PIVOT / 100  # about √(50ε) and 5ε: the least pivots that show at all
_SUSPECT_PIVOT = 100 * GRAM_PIVOT  # a smaller one is checked against its own rounding, which takes another solve
_NEGLIGIBLE_MOVE = 10 * RESOLUTION  # of an active coefficient in an exchange, relative to the entering one's


class QuadraticProgram(NamedTuple):
    """Minimise gᵀd + ½·dᵀ(H + diag(ridge))·d + Σ lassoⱼ·|θⱼ + dⱼ|, with θ + d between the bounds."""

    matrix: Array  # H, in its first rows and columns
    root: Array  # empty, or a row for each coefficient, whose products are H + diag(ridge) to twice the digits
    ridge: Array
    lasso: Array
    lower: Array
    upper: Array
    norms: Array  # the square roots of the diagonal
    theta: Array
    gradient: Array  # g, which includes the ridge's


class Workspace(NamedTuple):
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
def _project(program: QuadraticProgram, space: Workspace, j: int) -> float:
    """Write column j's part of the factor to `work[0]`, and return the length of what is left of it."""
    keep_small()
    count = space.rank[0]
    column = space.work[0, :count]
    if not len(program.root):
        for k in range(count):
            column[k] = program.matrix[j, space.order[k]]
        _solve_transposed(space.factor, column)
        return math.sqrt(max(program.matrix[j, j] + program.ridge[j] - _dot(column, column), 0.0))
    rest = space.basis[count]
    for i in range(len(rest)):
        rest[i] = program.root[j, i]
    for sweep in range(2):  # Gram-Schmidt, for which twice is enough
        for k in range(count):
            overlap = _dot(rest, space.basis[k])
            column[k] = overlap + (column[k] if sweep else 0.0)
            _add_multiple(rest, -overlap, space.basis[k])
    return math.sqrt(_dot(rest, rest))


@linked
def _pivot_rounding(program: QuadraticProgram, space: Workspace) -> float:
    """Of the last column projected. It grows with the multiples of the active columns that cancel in its remainder."""
    keep_small()
    multiples, cancelled = space.work[1, : space.rank[0]], 0.0
    for k in range(len(multiples)):
        multiples[k] = space.work[0, k]
    _solve_upper(space.factor, multiples)
    for k in range(len(multiples)):
        cancelled += abs(multiples[k]) * program.norms[space.order[k]]
    return (_ROOT_FLOOR if len(program.root) else _GRAM_FLOOR) * cancelled


@linked
def _append(program: QuadraticProgram, space: Workspace, j: int, direction: float) -> bool:
    """Make j active, about to move in this direction, unless it depends on the active ones."""
    keep_small()
    count, pivot = space.rank[0], _project(program, space, j)
    if not pivot > (_ROOT_PIVOT if len(program.root) else GRAM_PIVOT) * program.norms[j]:
        return False
    if pivot < _SUSPECT_PIVOT * program.norms[j] and pivot <= _pivot_rounding(program, space):
        return False
    for k in range(count):
        space.factor[k, count] = space.work[0, k]
    if len(program.root):
        for i in range(space.basis.shape[1]):
            space.basis[count, i] /= pivot
    space.factor[count, count], space.order[count], space.role[j] = pivot, j, ACTIVE
    space.side[j] = math.copysign(1.0, space.point[j] if space.point[j] else direction)
    space.rank[0] += 1
    return True


@linked
def _drop(space: Workspace, place: int) -> None:
    keep_small()
    factor, last = space.factor, space.rank[0] - 1
    space.role[space.order[place]] = INACTIVE
    for k in range(last + 1):
        _shift_left(factor[k, max(place, k - 1) : last + 1])
    for k in range(place, last):
        space.order[k] = space.order[k + 1]
        length = math.hypot(factor[k, k], factor[k + 1, k])
        cosine, sine = factor[k, k] / length, factor[k + 1, k] / length
        _rotate(factor[k, k:last], factor[k + 1, k:last], cosine, sine)
        if len(space.basis):
            _rotate(space.basis[k], space.basis[k + 1], cosine, sine)
    space.rank[0] = last


@linked
def _shift_left(row: Array) -> None:
    for i in range(len(row) - 1):
        row[i] = row[i + 1]


@helper
def _end(program: QuadraticProgram, j: int, side: float, direction: float) -> float:
    """Where coefficient j, on this side of 0, next meets a kink or a bound."""
    end = program.upper[j] if direction > 0.0 else program.lower[j]
    return 0.0 if program.lasso[j] > 0.0 and side * direction < 0.0 and side * end < 0.0 else end


@linked
def _advance(program: QuadraticProgram, space: Workspace, move: Array, longest: float) -> float:
    """Take the active coefficients along `move`, up to `longest` or the first end, and drop those that it stops."""
    keep_small()
    length, reaches = longest, space.work[2]
    for k in range(len(move)):
        j = space.order[k]
        reaches[k] = (_end(program, j, space.side[j], move[k]) - space.point[j]) / move[k] if move[k] else math.inf
        length = min(length, max(reaches[k], 0.0))
    for k in range(len(move) - 1, -1, -1):
        j = space.order[k]
        _shift(program, space, j, move[k], length, reaches[k] <= length)
        if reaches[k] <= length:
            _drop(space, k)
    return length


@helper
def _shift(
    program: QuadraticProgram, space: Workspace, j: int, direction: float, length: float, to_the_end: bool
) -> None:
    if to_the_end:
        space.point[j] = _end(program, j, space.side[j], direction)
        space.step[j] = space.point[j] - program.theta[j]
    else:
        space.point[j] += length * direction
        space.step[j] += length * direction


@linked
def _descend(program: QuadraticProgram, space: Workspace) -> bool:
    """One Newton step on the active coefficients. True if it reached their minimum."""
    keep_small()
    move = space.work[1, : space.rank[0]]
    for k in range(len(move)):
        j = space.order[k]
        move[k] = -(space.residual[j] + program.lasso[j] * space.side[j])
    _solve_transposed(space.factor, move)
    _solve_upper(space.factor, move)
    length = _advance(program, space, move, 1.0)
    for k in range(space.rank[0]):
        j = space.order[k]
        space.residual[j] -= length * (space.residual[j] + program.lasso[j] * space.side[j])
    return length == 1.0


@linked
def _exchange(program: QuadraticProgram, space: Workspace, j: int, violation: float) -> bool:
    """Move a dependent coefficient, with the active ones compensating, until some coefficient meets its end.

    False if none does before the curvature, which is below what the factor can resolve, might turn the cost up again.
    """
    keep_small()
    direction, pivot = math.copysign(1.0, violation), _project(program, space, j)
    move = space.work[0, : space.rank[0]]
    _solve_upper(space.factor, move)
    resolution = (_ROOT_FLOOR if len(program.root) else _GRAM_FLOOR) * program.norms[j]
    space.side[j] = math.copysign(1.0, space.point[j] if space.point[j] else direction)
    own = abs(_end(program, j, space.side[j], direction) - space.point[j])
    nearest = own
    for k in range(len(move)):
        i = space.order[k]
        move[k] *= -direction if abs(move[k]) * program.norms[i] > _NEGLIGIBLE_MOVE * program.norms[j] else 0.0
        if move[k]:
            nearest = min(nearest, (_end(program, i, space.side[i], move[k]) - space.point[i]) / move[k])
    if not nearest * max(pivot, resolution) ** 2 < abs(violation):
        return False
    length = _advance(program, space, move, own)
    _shift(program, space, j, direction, length, length == own)
    if length < own:
        _append(program, space, j, direction)
    return True


@linked
def _update_residual(program: QuadraticProgram, space: Workspace) -> float:
    """Returns the residual's rounding error, on unit-norm columns."""
    keep_small()
    residual, image, size = space.residual, space.work[0, : program.root.shape[1]], 0.0
    for i in range(len(image)):
        image[i] = 0.0
    for j in range(len(residual)):
        residual[j] = program.gradient[j] + (0.0 if len(program.root) else program.ridge[j] * space.step[j])
    for j in range(len(residual)):
        if space.step[j]:
            size += abs(space.step[j]) * program.norms[j]
            if len(program.root):
                _add_multiple(image, space.step[j], program.root[j])
            else:
                _add_multiple(residual, space.step[j], program.matrix[j])
    for j in range(len(program.root)):
        residual[j] += _dot(image, program.root[j])
    return STEP_ROUNDING * size


@linked
def _worst_violator(program: QuadraticProgram, space: Workspace, tolerance: float) -> tuple[int, float]:
    """The inactive coefficient with the largest KKT violation, or −1, and that violation, signed by its direction."""
    keep_small()
    worst, worst_violation, worst_score = -1, 0.0, tolerance
    for j in range(len(space.point)):
        if space.role[j] == INACTIVE:
            x, slope, lasso = space.point[j], space.residual[j], program.lasso[j]
            up = -slope - (lasso if x >= 0.0 else -lasso) if x < program.upper[j] else 0.0
            down = slope + (lasso if x > 0.0 else -lasso) if x > program.lower[j] else 0.0
            if max(up, down) > worst_score * program.norms[j] and max(up, down) > 0.0:
                worst, worst_violation = j, up if up > down else -down
                # A later one must be worse by more than rounding, so that of equal columns the first always enters.
                worst_score = min(max(up, down) / program.norms[j] * (1 + 1e-9) + tolerance, 1e300)
    return worst, worst_violation


@linked
def _begin(program: QuadraticProgram, space: Workspace) -> None:
    """Start from θ, with whichever coefficients of the last active set are still off their kinks and bounds."""
    keep_small()
    for j in range(len(space.point)):
        space.point[j], space.step[j], space.side[j] = program.theta[j], 0.0, math.copysign(1.0, program.theta[j])
        space.role[j] = INACTIVE
    for k in range(space.rank[0] - 1, -1, -1):
        j = space.order[k]
        space.role[j] = ACTIVE
        if not program.lower[j] < program.theta[j] < program.upper[j] or (
            program.theta[j] == 0.0 and program.lasso[j] > 0.0
        ):
            _drop(space, k)


def _minimise(program: QuadraticProgram, space: Workspace, afresh: bool, tolerance: float, changes: int) -> int:
    """Make up to about this many changes. A violation below `tolerance`, on a unit-norm column, is rounding."""
    keep_small()
    if afresh:
        _begin(program, space)
    rounding, in_fixed_order = _update_residual(program, space), False
    for _ in range(changes):
        if not in_fixed_order:
            in_fixed_order = _descend(program, space)
            continue
        rounding = _update_residual(program, space)
        for added in range(4 + space.rank[0] // 8):
            j, violation = _worst_violator(program, space, tolerance + rounding)
            if j < 0 and added == 0:
                return SOLVED
            if j >= 0 and _append(program, space, j, violation):
                in_fixed_order = False
                continue
            if added == 0:
                if _exchange(program, space, j, violation):
                    rounding, in_fixed_order = _update_residual(program, space), False
                elif len(program.root) or program.norms[j] == 0.0:
                    space.role[j] = FLAT
                else:
                    return IMPRECISE
            break
    return UNFINISHED


minimise = Kernel(_minimise)


@Kernel
def solve_on_active(space: Workspace, x: Array) -> None:
    _solve_transposed(space.factor, x)
    _solve_upper(space.factor, x)
