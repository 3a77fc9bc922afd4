"""Newton's method for small problems, from the user's arrays to a proven optimum in one call.

The rows are copied once, centred and transposed, so that every sum over them is a product of whole vectors. The proof
is that of the general routes. It gives up early on what it cannot prove, and leaves that to them.
"""

import math
from typing import NamedTuple

from numba import intp

from fastgd._base.arithmetic import EPSILON
from fastgd._base.types import Array
from fastgd._jit.compile import Kernel, keep_small, linked
from fastgd._jit.pointers import Pointer, read, read_spread, read_tile, start_of, write
from fastgd._jit.simd.memory import load_one
from fastgd._jit.simd.vectors import LANES, column_sums, full, row_sums, total, where, zero_tile
from fastgd._losses.kernels import pointwise
from fastgd._losses.kernels.forms import call_pointwise
from fastgd._matrices.kernels import moments
from fastgd._solver.kernels import tolerances
from fastgd._solver.kernels.tolerances import ARMIJO, LEAST_EIGENVALUE, RESOLUTION, VANISHED

STATUSES = ("", "optimal", "separated")
UNPROVEN, OPTIMAL, SEPARATED = range(len(STATUSES))
MAX_ITERATIONS = 40  # a vanishing term falls by e at each step, so this reaches below ε
# A group's record: its span of the ordered rows, what became of it, its history, and then θ.
FIRST, ROWS, STATUS, ITERATIONS, COSTS = range(5)
THETA = COSTS + MAX_ITERATIONS + 1
# Scratch memory holds the columns, SAMPLE_VECTORS more as long, the Hessian, and PARAMETER_VECTORS like θ.
SAMPLE_VECTORS, PARAMETER_VECTORS = pointwise.ROWS + 3, 8

_SHORTEST_STEP = 1e-9  # as a share of Newton's: after 30 halvings, the general solver's damping does better
_KEEP_HESSIAN = 1e-9  # once the decrement is below this share of the cost, the Hessian has stopped changing
# Levenberg damping for a singular Hessian, far above LEAST_EIGENVALUE. Steps then leave its null space alone.
_DAMPING = 1e-6
_BLOCK_ROWS = 256  # of the columns, which stay in cache while the Hessian is summed


class Task(NamedTuple):
    """Empty weights stand for ones, an empty offset for zeros, and an empty order for 0, 1, 2, …"""

    values: Array  # X, flat
    row_stride: int
    column_stride: int
    y: Array
    weights: Array
    offset: Array
    order: Array  # the rows, group by group
    ridge: Array  # for each feature, and then the loss's state
    loss: int  # the address of its POINTWISE form
    is_quadratic: bool
    low: float  # the values of y whose loss vanishes as the score falls, and as it rises, or NaN
    high: float
    standardize: bool
    fit_intercept: bool
    is_warm: bool  # whether θ holds a start, or only an intercept that suits the mean of y
    tol: float
    max_iter: int

    @property
    def varying(self) -> tuple[Array, ...]:
        return (self.values,)


class Work(NamedTuple):
    """One problem. Every vector is padded to whole lanes: with rows of no weight, or with parameters of no effect."""

    m: int
    p: int
    stride: int  # from one vector of m to the next
    width: int  # and from one of p
    loss: int
    state: Pointer
    columns: Pointer  # of [1, X − centre]
    rows: Pointer  # as `pointwise` lays them out
    weights: Pointer
    offset: Pointer
    curvatures: Pointer  # that the Hessian was made from
    hessian: Pointer  # below the diagonal, and its factor on and above
    diagonal: Pointer
    ridge: Pointer
    centre: Pointer
    direction: Pointer
    theta: Pointer
    trial: Pointer
    gradient: Pointer
    step: Pointer


@linked
def _fill(vector: Pointer, length: int, value: float) -> None:
    keep_small()
    for i in range(0, length, LANES):
        write(vector, i, full(value))


@linked
def _combine(work: Work, amounts: Pointer, scores: Pointer) -> None:
    """scores += amounts @ columns."""
    keep_small()
    for j in range(0, work.p, LANES):
        factors, columns = read_spread(amounts + j), work.columns + j * work.stride
        for i in range(0, work.m, LANES):
            write(scores, i, read(scores, i) + column_sums(read_tile(columns + i, work.stride) * factors))


@linked
def _add_products(work: Work, count: int, values: Pointer, start: int, stop: int, sums: Pointer) -> None:
    """sums += columns[:count] @ values, over these rows."""
    keep_small()
    for j in range(0, count, LANES):
        products, columns = zero_tile(), work.columns + j * work.stride
        for i in range(start, stop, LANES):
            products += read_tile(columns + i, work.stride) * read(values, i)
        write(sums, j, read(sums, j) + row_sums(products))


@linked
def _gather(task: Task, first: int, work: Work) -> float:
    """Copy the rows, centre them, and move θ to suit. Returns the total weight."""
    keep_small()
    m, columns, weights, y = work.m, work.columns, work.weights, work.rows + pointwise.Y * work.stride
    for k in range(work.width + SAMPLE_VECTORS):
        write(columns, k * work.stride + (m - 1) // LANES * LANES, full(0.0))
    total_weight, total_offset, heaviest = 0.0, 0.0, 0
    for i in range(m):
        row = load_one(task.order, first + i) if task.order.size else first + i
        weights[i] = weight = load_one(task.weights, row) if task.weights.size else 1.0
        work.offset[i] = offset = load_one(task.offset, row) if task.offset.size else 0.0
        y[i], columns[i], live = load_one(task.y, row), 1.0 * task.fit_intercept, 1.0 * (weight > 0.0)
        for j in range(work.p - 1):  # multiplying by 0 still propagates a NaN
            columns[(j + 1) * work.stride + i] = live * load_one(
                task.values, row * task.row_stride + j * task.column_stride
            )
        total_weight, total_offset = total_weight + weight, total_offset + weight * offset
        heaviest = i if weight > weights[heaviest] else heaviest

    level = work.theta[0] - (total_offset / total_weight if task.fit_intercept and not task.is_warm else 0.0)
    for j in range(1, work.p):
        column, sums, squares = columns + j * work.stride, full(0.0), full(0.0)
        anchor = column[heaviest]
        for i in range(0, m, LANES):
            weighted = read(weights, i) * (read(column, i) - anchor)
            sums += weighted
            squares += weighted * (read(column, i) - anchor)
        work.centre[j] = centre = (anchor + total(sums) / total_weight) * task.fit_intercept
        for i in range(0, m, LANES):
            write(column, i, where(read(weights, i) > 0.0, read(column, i) - centre, 0.0))
        variance = moments.variance(total_weight, total(sums), total(squares))
        work.ridge[j] = load_one(task.ridge, j - 1) * (variance if task.standardize and variance else 1.0)
        level += centre * work.theta[j] + 0.0 * variance
        work.theta[j] *= variance > 0.0 or not task.fit_intercept
    work.theta[0] = level
    return total_weight


@linked
def _cost(work: Work, length: float) -> float:
    """At the trial point θ + length·step, for which it leaves the scores, losses, slopes and curvatures."""
    keep_small()
    rows, stride, costs = work.rows, work.stride, full(0.0)
    for j in range(0, work.p, LANES):
        trial = read(work.theta, j) + length * read(work.step, j)
        write(work.trial, j, trial)
        costs += 0.5 * read(work.ridge, j) * trial * trial
    for i in range(0, work.m, LANES):
        write(rows, i, read(work.offset, i))
    _combine(work, work.trial, rows)
    call_pointwise(
        work.loss, rows, rows + pointwise.Y * stride, work.m, rows + pointwise.LOSS * stride, stride, work.state
    )
    for i in range(0, work.m, LANES):
        weight = read(work.weights, i)
        costs += where(weight > 0.0, weight * read(rows, pointwise.LOSS * stride + i), 0.0)
    return total(costs)


@linked
def _form_hessian(work: Work) -> float:
    """The Hessian at the last point evaluated. Returns the offsets' part of the scores' rounding."""
    keep_small()
    weighted, offsets = work.rows + pointwise.PROBE * work.stride, full(0.0)
    for i in range(0, work.m, LANES):
        weight, offset = read(work.weights, i), read(work.offset, i)
        curvature = where(weight > 0.0, read(work.rows, pointwise.CURVATURE * work.stride + i), 0.0)
        write(work.curvatures, i, curvature)
        offsets += weight * curvature * offset * offset
    _fill(work.hessian, work.p * work.width, 0.0)
    for start in range(0, work.m, _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, work.m)
        for j in range(work.p):
            for i in range(start, stop, LANES):
                column = read(work.columns, j * work.stride + i)
                write(weighted, i, read(work.weights, i) * read(work.curvatures, i) * column)
            _add_products(work, j + 1, weighted, start, stop, work.hessian + j * work.width)
            work.diagonal[j] = work.hessian[j * work.width + j]
    return total(offsets)


@linked
def _factorise(work: Work, damping: float) -> bool:
    """Cholesky's method. A column without curvature gets an infinite pivot, and so never moves."""
    keep_small()
    hessian, width = work.hessian, work.width
    for j in range(work.p):
        diagonal = work.diagonal[j] + work.ridge[j]
        pivot = diagonal + damping * diagonal
        for k in range(j):
            entry = hessian[j * width + k]
            for i in range(k):
                entry -= hessian[i * width + k] * hessian[i * width + j]
            hessian[k * width + j] = entry = entry / hessian[k * width + k]
            pivot -= entry * entry
        if not pivot >= LEAST_EIGENVALUE * diagonal:
            return False
        hessian[j * width + j] = math.sqrt(pivot) if diagonal else math.inf
    return True


@linked
def _newton_step(work: Work) -> float:
    """From the last point evaluated, which becomes θ. Returns the square of the Newton decrement."""
    keep_small()
    factor, width, step, slopes = work.hessian, work.width, work.step, work.rows + pointwise.PROBE * work.stride
    for i in range(0, work.m, LANES):
        weight = read(work.weights, i)
        write(slopes, i, where(weight > 0.0, weight * read(work.rows, pointwise.SLOPE * work.stride + i), 0.0))
    for j in range(0, work.p, LANES):
        write(work.theta, j, read(work.trial, j))
        write(work.gradient, j, read(work.ridge, j) * read(work.trial, j))
    _add_products(work, work.p, slopes, intp(0), work.m, work.gradient)
    decrement = 0.0
    for j in range(work.p):
        entry = -work.gradient[j]
        for i in range(j):
            entry -= factor[i * width + j] * step[i]
        step[j] = entry = entry / factor[j * width + j]
        decrement += entry * entry
    for j in range(work.p - 1, -1, -1):
        entry = step[j]
        for k in range(j + 1, work.p):
            entry -= factor[j * width + k] * step[k]
        step[j] = entry / factor[j * width + j]
    return decrement


@linked
def _ridge_gap(work: Work, rounding: float) -> float:
    """Of the gradient, beyond this rounding on unit-norm columns. It is infinite where there is no ridge."""
    keep_small()
    gap = 0.0
    for j in range(work.p):
        residual = abs(work.gradient[j]) - rounding * math.sqrt(work.diagonal[j] + work.ridge[j])
        gap += residual * residual / (2 * work.ridge[j]) if residual > 0.0 else 0.0
    return gap


@linked
def _duality_gap(work: Work, residual_norm: float, enough: float, vanished: float) -> float:
    """The dual point shifts each slope by its row's term of H·step. What that leaves of the gradient is measured.

    The slopes themselves may do, but they could hide separation if any row's loss is below `vanished`.
    """
    keep_small()
    rows, stride, size = work.rows, work.stride, 0.0
    linear_losses, scale, has_vanished = full(0.0), full(0.0), full(0.0)
    for i in range(0, work.m, LANES):
        weight, slope = read(work.weights, i), read(rows, pointwise.SLOPE * stride + i)
        loss = weight * read(rows, pointwise.LOSS * stride + i)
        linear_losses += where(weight > 0.0, where(read(work.curvatures, i) > 0.0, 0.0, loss), 0.0)
        scale += where(weight > 0.0, weight * slope * slope, 0.0)
        has_vanished += where(loss < vanished, weight, 0.0)
    if total(linear_losses) > tolerances.FAR_OUTLIER * total(scale):  # they would swamp the tolerance
        return math.inf
    gap = _ridge_gap(work, RESOLUTION * residual_norm)
    if gap <= enough and total(has_vanished) == 0.0:
        return gap

    shifts, weighted = rows + pointwise.SHIFT * stride, rows + pointwise.PROBE * stride
    _fill(shifts, work.m, 0.0)
    _combine(work, work.step, shifts)
    for i in range(0, work.m, LANES):
        write(shifts, i, read(shifts, i) * read(work.curvatures, i))
        write(weighted, i, read(shifts, i) * read(work.weights, i))
    _add_products(work, work.p, weighted, intp(0), work.m, work.gradient)
    for j in range(work.p):
        size += abs(work.step[j]) * math.sqrt(work.diagonal[j])
    gap = _ridge_gap(work, RESOLUTION * residual_norm + tolerances.STEP_ROUNDING * size)
    pointwise.write_gaps(work.loss, work.state, rows, stride, work.m)
    for i in range(work.m):
        gap += work.weights[i] * rows[pointwise.GAP * stride + i]
    return gap


@linked
def _separation(work: Work, task: Task) -> tuple[bool, float]:
    """Whether the unpenalised part of the trial point classifies every row correctly, and the least loss that is left
    to any row whose loss can vanish."""
    keep_small()
    margins, separates, least = work.rows + pointwise.PROBE * work.stride, True, math.inf
    low, high = task.low, task.high
    for j in range(0, work.p, LANES):
        write(work.direction, j, where(read(work.ridge, j) > 0.0, 0.0, read(work.trial, j)))
    _fill(margins, work.m, 0.0)
    _combine(work, work.direction, margins)
    for i in range(work.m):
        weight, y, margin = work.weights[i], work.rows[pointwise.Y * work.stride + i], margins[i]
        separates &= (weight == 0.0) | (y == high) & (margin > 0.0) | (y == low) & (margin < 0.0)
        if (weight > 0.0) & ((y == low) | (y == high)):
            least = min(least, weight * work.rows[pointwise.LOSS * work.stride + i])
    return separates, least


@Kernel
def solve_groups(task: Task, records: Array, memory: Array, stride: int) -> None:
    """Fill in each group's record. `memory` is scratch, with a vector to spare so that it can be aligned."""
    keep_small()
    p, saturates = records.shape[1] - THETA, task.low == task.low
    width, columns = (p + LANES - 1) // LANES * LANES, start_of(memory) + -intp(memory.ctypes.data) // 8 % LANES
    _fill(columns + p * stride, (width - p) * stride, 0.0)
    weights, hessian = columns + (width + pointwise.ROWS) * stride, columns + (width + SAMPLE_VECTORS) * stride
    vectors = hessian + width * width
    for group in range(len(records)):
        record = start_of(records) + group * (THETA + p)
        m = int(record[ROWS])
        work = Work(
            m, p, stride, width, task.loss, start_of(task.ridge) + (p - 1), columns, columns + width * stride,
            weights, weights + stride, weights + 2 * stride, hessian, vectors, vectors + width, vectors + 2 * width,
            vectors + 3 * width, vectors + 4 * width, vectors + 5 * width, vectors + 6 * width, vectors + 7 * width,
        )  # fmt: skip
        _fill(vectors, PARAMETER_VECTORS * width, 0.0)
        for j in range(p):
            work.theta[j] = record[THETA + j]
        weight = _gather(task, int(record[FIRST]), work)
        status, iteration, last_decrement, damping, offset_squares = 0.0, 0.0, math.inf, 0.0, 0.0
        cost = _cost(work, 0.0)
        while cost < math.inf and iteration <= task.max_iter:
            record[COSTS + int(iteration)] = cost / weight
            if saturates and tolerances.may_separate_all(cost, weight, m) and _separation(work, task)[0]:
                status = SEPARATED
                break
            if iteration == 0 or (last_decrement > _KEEP_HESSIAN * cost and not task.is_quadratic):
                offset_squares, damping = _form_hessian(work), 0.0
                if not _factorise(work, damping):
                    damping = _DAMPING
                    if not _factorise(work, damping):
                        break
            decrement = _newton_step(work)

            squares, deficiency = offset_squares + saturates * work.diagonal[0], damping + task.fit_intercept - 1
            for j in range(p):
                squares += work.diagonal[j] * work.theta[j] * work.theta[j]
                deficiency += work.diagonal[j] + work.ridge[j] == 0.0
            rounding = tolerances.score_rounding(squares)
            enough = tolerances.allowed_gap(task.tol, cost, rounding)
            if decrement <= enough and tolerances.is_polished(decrement, last_decrement, cost, rounding):
                # A singular Hessian may hide a separating direction, if any row's loss has vanished.
                if not (saturates and deficiency > 0.0 and _separation(work, task)[1] <= VANISHED * cost + enough):
                    vanished = 100 * RESOLUTION * cost * saturates  # which the gradient's rounding could hide
                    gap = _duality_gap(work, tolerances.residual_norm(cost, rounding), enough, vanished)
                    status = OPTIMAL if gap <= enough or (cost <= enough and not saturates) else UNPROVEN
                break

            # Armijo's condition, with room for the rounding of the cost.
            length, ceiling = 1.0, cost + 64 * EPSILON * cost + 8 * math.sqrt(cost * rounding)
            while length > _SHORTEST_STEP:
                cost = _cost(work, length)
                if cost <= ceiling - ARMIJO * length * decrement:
                    break
                length, cost = length / 2, math.inf
            iteration, last_decrement = iteration + 1, decrement

        record[STATUS], record[ITERATIONS], record[THETA] = status, iteration, work.trial[0]
        for j in range(1, p):
            record[THETA + j] = work.trial[j]
            record[THETA] -= work.centre[j] * work.trial[j]
