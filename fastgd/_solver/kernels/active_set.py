"""The minimum of a quadratic plus an L1 penalty, within bounds, by a primal active-set method.

The active coefficients are those free to move, each within an interval on which its penalty is linear. A triangular
factor of their Hessian is kept: one that breaks its KKT condition is appended to it, and one that reaches the end of
its interval is dropped by Givens rotations (Lawson and Hanson, Solving Least Squares Problems, chapter 23).
"""

import dataclasses
import math

from fastgd._base.types import Array
from fastgd._jit.compile import FixedKernel
from fastgd._jit.pointers import start_of
from fastgd._jit.procedures import helper, procedure
from fastgd._jit.simd.vectors import STRIP
from fastgd._jit.structs import Indices, Pointer, record, viewer
from fastgd._solver.kernels.linear_algebra import (
    add_combination,
    add_multiple,
    copy,
    dot,
    fill,
    solve_transposed,
    solve_upper,
)
from fastgd._solver.kernels.tolerances import LEAST_EIGENVALUE, RESOLUTION, STEP_ROUNDING

SOLVED, UNFINISHED, IMPRECISE = range(3)
INACTIVE, ACTIVE, FLAT = 0.0, 1.0, 2.0
# A column is dependent if less than this share of its norm lies outside the span of the active ones. A Gram matrix
# resolves only the root of what the rows do.
GRAM_PIVOT, _ROOT_PIVOT = math.sqrt(LEAST_EIGENVALUE), RESOLUTION
_GRAM_FLOOR, _ROOT_FLOOR = GRAM_PIVOT / 100, _ROOT_PIVOT / 100  # about √(50ε) and 5ε: the least pivots that show at all
_SUSPECT_PIVOT = 100 * GRAM_PIVOT  # a smaller one is checked against its own rounding, which takes another solve
_NEGLIGIBLE_MOVE = 10 * RESOLUTION  # of an active coefficient in an exchange, relative to the entering one's
_CACHED_SIZE = 256
WORK_ROWS = 3
STATE_ROWS = 5 + WORK_ROWS  # that `lay_out` takes
_MOST_CHANGES_EACH = 20  # in a `step`, for each coefficient. A few are usual.
# A KKT condition that is met this narrowly, relative to λ or to the gradient's scale, may hold with equality.
_TIED = 1e-7


@record
class QuadraticProgram:
    """Minimise gᵀd + ½·dᵀ(H + diag(ridge))·d + Σ lassoⱼ·|θⱼ + dⱼ|, with θ + d between the bounds."""

    size: int
    matrix: Pointer  # H
    matrix_stride: int
    root: Pointer  # null, or a row for each coefficient, whose products are H + diag(ridge) to twice the digits
    ridge: Pointer
    lasso: Pointer
    lower: Pointer
    upper: Pointer
    norms: Pointer  # the square roots of the diagonal
    theta: Pointer
    gradient: Pointer  # g, which includes the ridge's

    # The state of the method.
    rank: Indices  # the number of active coefficients, in its one place
    order: Indices  # which they are
    factor: Pointer  # upper triangular
    stride: int
    basis: Pointer  # with a root, its active rows are factorᵀ @ basis
    role: Pointer  # of each coefficient
    side: Pointer  # the sign that each active one keeps
    point: Pointer
    step: Pointer  # point − θ, without the rounding of θ
    residual: Pointer  # the gradient at `point` of all but the L1 term
    work: Pointer  # WORK_ROWS of `size`


program_at, PROGRAM_SIZE = viewer(QuadraticProgram), len(dataclasses.fields(QuadraticProgram))


@procedure
def _rotate(x: Pointer, y: Pointer, length: int, cosine: float, sine: float) -> None:
    for i in range(length):
        x[i], y[i] = cosine * x[i] + sine * y[i], cosine * y[i] - sine * x[i]


@procedure
def _project(qp: QuadraticProgram, j: int) -> float:
    """Write column j's part of the factor to the first row of `work`, and return the length of what is left of it."""
    count, column, size = qp.rank[0], qp.work, qp.size
    if not qp.root:
        row = qp.matrix + j * qp.matrix_stride
        for k in range(count):
            column[k] = row[qp.order[k]]
        solve_transposed(qp.factor, qp.stride, column, count)
        return math.sqrt(max(row[j] + qp.ridge[j] - dot(column, column, count), 0.0))
    rest = qp.basis + count * size
    copy(rest, qp.root + j * size, size)
    for sweep in range(2):  # Gram-Schmidt, for which twice is enough
        for k in range(count):
            overlap = dot(rest, qp.basis + k * size, size)
            column[k] = overlap + (column[k] if sweep else 0.0)
            add_multiple(rest, -overlap, qp.basis + k * size, size)
    return math.sqrt(dot(rest, rest, size))


@procedure
def append(qp: QuadraticProgram, j: int, direction: float) -> bool:
    """Make j active, about to move in this direction, unless it depends on the active ones."""
    count, pivot = qp.rank[0], _project(qp, j)
    if not pivot > (_ROOT_PIVOT if qp.root else GRAM_PIVOT) * qp.norms[j]:
        return False
    if pivot < _SUSPECT_PIVOT * qp.norms[j]:
        # Its rounding grows with the multiples of the active columns that cancel in the remainder.
        multiples, cancelled = qp.work + qp.size, 0.0
        copy(multiples, qp.work, count)
        solve_upper(qp.factor, qp.stride, multiples, count)
        for k in range(count):
            cancelled += abs(multiples[k]) * qp.norms[qp.order[k]]
        if pivot <= (_ROOT_FLOOR if qp.root else _GRAM_FLOOR) * cancelled:
            return False
    for k in range(count):
        qp.factor[k * qp.stride + count] = qp.work[k]
    for i in range(qp.size if qp.root else 0):
        qp.basis[count * qp.size + i] /= pivot
    qp.factor[count * qp.stride + count], qp.order[count], qp.role[j] = pivot, j, ACTIVE
    qp.side[j] = math.copysign(1.0, qp.point[j] if qp.point[j] else direction)
    qp.rank[0] = count + 1
    return True


@procedure
def _drop(qp: QuadraticProgram, place: int) -> None:
    stride, last = qp.stride, qp.rank[0] - 1
    qp.role[qp.order[place]] = INACTIVE
    for k in range(last + 1):
        first = max(place, k - 1)
        copy(qp.factor + (k * stride + first), qp.factor + (k * stride + first + 1), last - first)
    for k in range(place, last):
        qp.order[k], corner = qp.order[k + 1], qp.factor + (k * stride + k)
        length = math.hypot(corner[0], corner[stride])
        cosine, sine = corner[0] / length, corner[stride] / length
        _rotate(corner, corner + stride, last - k, cosine, sine)
        if qp.root:
            _rotate(qp.basis + k * qp.size, qp.basis + (k + 1) * qp.size, qp.size, cosine, sine)
    qp.rank[0] = last


@helper
def _end(qp: QuadraticProgram, j: int, direction: float) -> float:
    """Where coefficient j, on its side of 0, next meets a kink or a bound."""
    end, side = qp.upper[j] if direction > 0.0 else qp.lower[j], qp.side[j]
    return 0.0 if qp.lasso[j] > 0.0 and side * direction < 0.0 and side * end < 0.0 else end


@helper
def _shift(qp: QuadraticProgram, j: int, direction: float, length: float, to_the_end: bool) -> None:
    if to_the_end:
        qp.point[j] = _end(qp, j, direction)
        qp.step[j] = qp.point[j] - qp.theta[j]
    else:
        qp.point[j] += length * direction
        qp.step[j] += length * direction


@procedure
def _advance(qp: QuadraticProgram, move: Pointer, longest: float) -> float:
    """Take the active coefficients along `move`, up to `longest` or the first end, and drop those that it stops."""
    length, reaches = longest, qp.work + 2 * qp.size
    for k in range(qp.rank[0]):
        j = qp.order[k]
        reaches[k] = (_end(qp, j, move[k]) - qp.point[j]) / move[k] if move[k] else math.inf
        length = min(length, max(reaches[k], 0.0))
    for k in range(qp.rank[0] - 1, -1, -1):
        _shift(qp, qp.order[k], move[k], length, reaches[k] <= length)
        if reaches[k] <= length:
            _drop(qp, k)
    return length


@procedure
def _descend(qp: QuadraticProgram) -> bool:
    """One Newton step on the active coefficients. True if it reached their minimum."""
    count, move = qp.rank[0], qp.work + qp.size
    for k in range(count):
        j = qp.order[k]
        move[k] = -(qp.residual[j] + qp.lasso[j] * qp.side[j])
    solve_transposed(qp.factor, qp.stride, move, count)
    solve_upper(qp.factor, qp.stride, move, count)
    length = _advance(qp, move, 1.0)
    for k in range(qp.rank[0]):
        j = qp.order[k]
        qp.residual[j] -= length * (qp.residual[j] + qp.lasso[j] * qp.side[j])
    return length == 1.0


@procedure
def _exchange(qp: QuadraticProgram, j: int, violation: float) -> bool:
    """Move a dependent coefficient, with the active ones compensating, until some coefficient meets its end.

    False if none does before the curvature, which is below what the factor can resolve, might turn the cost up again.
    """
    direction, pivot, move = math.copysign(1.0, violation), _project(qp, j), qp.work
    solve_upper(qp.factor, qp.stride, move, qp.rank[0])
    resolution = (_ROOT_FLOOR if qp.root else _GRAM_FLOOR) * qp.norms[j]
    qp.side[j] = math.copysign(1.0, qp.point[j] if qp.point[j] else direction)
    nearest = own = abs(_end(qp, j, direction) - qp.point[j])
    for k in range(qp.rank[0]):
        i = qp.order[k]
        move[k] *= -direction if abs(move[k]) * qp.norms[i] > _NEGLIGIBLE_MOVE * qp.norms[j] else 0.0
        if move[k]:
            nearest = min(nearest, (_end(qp, i, move[k]) - qp.point[i]) / move[k])
    root = max(pivot, resolution)
    if not nearest * (root * root) < abs(violation):
        return False
    length = _advance(qp, move, own)
    _shift(qp, j, direction, length, length == own)
    if length < own:
        append(qp, j, direction)
    return True


@procedure
def _update_residual(qp: QuadraticProgram) -> float:
    """Returns the residual's rounding error, on unit-norm columns."""
    size, residual, step, image, moved, count = qp.size, qp.residual, qp.step, qp.work, 0.0, 0
    gradient, ridge, norms, ridge_share = qp.gradient, qp.ridge, qp.norms, 0.0 if qp.root else 1.0
    for j in range(size):
        residual[j] = gradient[j] + ridge_share * ridge[j] * step[j]
        moved, count = moved + abs(step[j]) * norms[j], count + (step[j] != 0.0)
    if qp.root:
        fill(image, 0.0, size)
        for j in range(size):
            add_multiple(image, step[j], qp.root + j * size, size * (step[j] != 0.0))
        for j in range(size):
            residual[j] += dot(image, qp.root + j * size, size)
    elif count:
        # While the matrix is in cache and most rows are needed, it is quicker to keep the sums in registers.
        done = size & -STRIP if size <= _CACHED_SIZE and 3 * count > size else 0
        for start in range(0, done, STRIP):
            add_combination(residual + start, step, qp.matrix + start, qp.matrix_stride, size)
        for j in range(done, size if done else 0):
            residual[j] += dot(step, qp.matrix + j * qp.matrix_stride, size)
        for j in range(0 if done else size):
            add_multiple(residual, step[j], qp.matrix + j * qp.matrix_stride, size * (step[j] != 0.0))
    return STEP_ROUNDING * moved


@helper
def violations(qp: QuadraticProgram, j: int) -> tuple[float, float]:
    """How fast the model falls as an inactive coefficient rises, and as it sinks."""
    x, slope, lasso = qp.point[j], qp.residual[j], qp.lasso[j]
    up = -slope - (lasso if x >= 0.0 else -lasso) if x < qp.upper[j] else -math.inf
    return up, slope + (lasso if x > 0.0 else -lasso) if x > qp.lower[j] else -math.inf


@procedure
def _worst_violator(qp: QuadraticProgram, tolerance: float) -> tuple[int, float]:
    """The inactive coefficient with the largest KKT violation, or −1, and that violation, signed by its direction."""
    worst, worst_violation, worst_score = -1, 0.0, tolerance
    for j in range(qp.size):
        if qp.role[j] == INACTIVE:
            up, down = violations(qp, j)
            if max(up, down) > worst_score * qp.norms[j] and max(up, down) > 0.0:
                worst, worst_violation = j, up if up > down else -down
                # A later one must be worse by more than rounding, so that of equal columns the first always enters.
                worst_score = min(max(up, down) / qp.norms[j] * (1 + 1e-9) + tolerance, 1e300)
    return worst, worst_violation


@helper
def is_free(qp: QuadraticProgram, j: int) -> bool:
    """Whether θⱼ is off its kink and its bounds."""
    return qp.lower[j] < qp.theta[j] < qp.upper[j] and (qp.theta[j] != 0.0 or qp.lasso[j] == 0.0)


@procedure
def minimise(qp: QuadraticProgram, afresh: bool, tolerance: float, changes: int) -> int:
    """Make up to about this many changes. A violation below `tolerance`, on a unit-norm column, is rounding.

    To begin afresh is to start from θ, with whichever coefficients of the last active set are still free.
    """
    if afresh:
        for j in range(qp.size):
            qp.point[j], qp.step[j], qp.role[j] = qp.theta[j], 0.0, INACTIVE
            qp.side[j] = math.copysign(1.0, qp.theta[j])
        for k in range(qp.rank[0] - 1, -1, -1):
            qp.role[qp.order[k]] = ACTIVE
            if not is_free(qp, qp.order[k]):
                _drop(qp, k)
    rounding, in_fixed_order = _update_residual(qp), False
    for _ in range(changes):
        if not in_fixed_order:
            in_fixed_order = _descend(qp)
            continue
        rounding = _update_residual(qp)
        for added in range(4 + qp.rank[0] // 8):
            j, violation = _worst_violator(qp, tolerance + rounding)
            if j < 0 and added == 0:
                return SOLVED
            if j >= 0 and append(qp, j, violation):
                in_fixed_order = False
                continue
            if added == 0:
                if _exchange(qp, j, violation):
                    rounding, in_fixed_order = _update_residual(qp), False
                elif qp.root or qp.norms[j] == 0.0:
                    qp.role[j] = FLAT
                else:
                    return IMPRECISE
            break
    return UNFINISHED


@helper
def lay_out(qp: QuadraticProgram, memory: Pointer) -> None:
    size = qp.size
    qp.norms, qp.role, qp.side, qp.point = memory, memory + size, memory + 2 * size, memory + 3 * size
    qp.residual, qp.work = memory + 4 * size, memory + 5 * size


@procedure
def step(qp: QuadraticProgram, is_factorised: bool, residual_norm: float) -> tuple[float, bool, bool]:
    """Solve it without a root. Returns how far the cost would fall if its smooth part were linear, or NaN on failure;
    whether θ is already at each kink and bound that holds the minimum; and whether that may not be the only one."""
    if not is_factorised:
        qp.rank[0] = 0
        for j in range(qp.size):
            qp.norms[j] = math.sqrt(qp.matrix[j * qp.matrix_stride + j] + qp.ridge[j])
            if is_free(qp, j):
                append(qp, j, 1.0)
    if minimise(qp, True, RESOLUTION / 2 * residual_norm, _MOST_CHANGES_EACH * (qp.size + 10)) != SOLVED:
        return math.nan, False, False

    decrement, has_landed, has_ties = 0.0, True, False
    for j in range(qp.size):
        # Where no sign changes, |θ + step| − |θ| is formed without the rounding of θ.
        sign = math.copysign(1.0, qp.theta[j])
        decrement -= qp.gradient[j] * qp.step[j] + qp.lasso[j] * (sign * qp.step[j] - 2 * min(sign * qp.point[j], 0.0))
        has_landed &= (qp.role[j] == ACTIVE) | (qp.step[j] == 0.0)
        # The active columns are independent, so the model is flat only if another could join them for nothing.
        if qp.role[j] != ACTIVE and qp.ridge[j] == 0.0 and (qp.norms[j] > 0.0 or qp.lasso[j] == 0.0):
            up, down = violations(qp, j)
            has_ties |= max(up, down) >= -_TIED * (qp.lasso[j] or qp.norms[j] * residual_norm)
    return decrement, has_landed, has_ties


@FixedKernel
def minimise_program(program: Array, afresh: bool, tolerance: float, changes: int) -> int:
    return minimise(program_at(start_of(program)), afresh, tolerance, changes)


@FixedKernel
def solve_on_active(factor: Array, x: Array) -> None:
    solve_transposed(start_of(factor), len(factor), start_of(x), len(x))
    solve_upper(start_of(factor), len(factor), start_of(x), len(x))
