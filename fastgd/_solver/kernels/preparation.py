"""Sets the compiled solver up for a job: its rows, its centre, its penalty and its start."""

import math

from numba import intp

from fastgd._jit.pointers import Pointer, read
from fastgd._jit.procedures import helper, procedure
from fastgd._jit.simd.vectors import LANES, STRIP, full, total, where
from fastgd._matrices.kernels import moments
from fastgd._matrices.kernels.strips import FIRST_STRIP, WEIGHTS, call_pack, place_in
from fastgd._solver.kernels import state, sweeps
from fastgd._solver.kernels.linear_algebra import fill
from fastgd._solver.kernels.state import Work

_PILOT_ROWS = 9  # for Tukey's ninther


@helper
def _median(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@procedure
def take_rows(work: Work, first: int, m: int) -> float:
    """Choose the pilot rows, evenly spaced by weight. Returns the mean offset."""
    task, weight, offsets = work.task, 0.0, 0.0
    work.first, work.m, work.chunks = first, m, state.count_chunks(m, work.p)
    work.packed_every, work.measured_every, work.every = 0, 0, 1
    for i in range(first, first + m * (bool(task.weights) or bool(task.offsets))):
        row = task.order[i] if task.order else i
        each = task.weights[row] if task.weights else 1.0
        weight, offsets = weight + each, offsets + (each * task.offsets[row] if task.offsets else 0.0)
    work.weight, i, passed = weight if task.weights else m, first - 1, 0.0
    for k in range(_PILOT_ROWS):
        mark = (k + 0.5) / _PILOT_ROWS * work.weight
        while task.weights and passed <= mark and i < first + m - 1:
            i += 1
            passed += task.weights[task.order[i] if task.order else i]
        i = i if task.weights else first + intp(mark)
        work.pilot[k] = task.order[i] if task.order else i
    return offsets / work.weight


@procedure
def _choose_centre(work: Work) -> None:
    """One of each column's own values, near its median. A constant column is then exactly 0."""
    task, length, strip = work.task, work.piece_rows, work.piece + FIRST_STRIP * work.piece_rows
    fill(work.centre, 0.0, work.p)
    call_pack(task.pack, task.X, task, work.pilot, 0, _PILOT_ROWS, work.centre, work.piece, length, strip, STRIP)
    for j in range(work.p - 1):
        x = strip + (j + 1) * STRIP
        work.centre[j] = _median(_median(x[0], x[3], x[6]), _median(x[1], x[4], x[7]), _median(x[2], x[5], x[8]))


@procedure
def _measure_variances(work: Work) -> None:
    """Into `diagonal`."""
    p, length, sums, squares = work.p, work.piece_rows, work.change, work.diagonal
    fill(sums, 0.0, p)
    fill(squares, 0.0, p)
    for index in sweeps.pieces_of(work, 0, 1, 1):
        piece = sweeps.fetch(work, index, 0)
        for j in range(1, p):
            first = second = full(0.0)
            for i in range(0, sweeps.rows_in(work, index), LANES):
                weight = read(piece, WEIGHTS * length + i)
                x = where(weight > 0.0, read(piece, place_in(length, p, i) + j * STRIP), 0.0)
                first, second = first + weight * x, second + weight * x * x
            sums[j], squares[j] = sums[j] + total(first), squares[j] + total(second)
    for j in range(1, p):
        squares[j] = moments.variance(work.weight, sums[j], squares[j])


@procedure
def set_bounds(work: Work, is_null: bool) -> None:
    """In the null model, each penalised coefficient is held as near to 0 as they allow."""
    p, options = work.p, work.task.column_options
    for k in range(0, work.size, p):
        work.lower[k], work.upper[k] = -math.inf, math.inf
        for j in range(1, p):
            lower, upper = (options[p + j - 2], options[2 * p + j - 3]) if options else (-math.inf, math.inf)
            if is_null and work.lasso_weights[k + j]:
                lower = upper = min(max(0.0, lower), upper)
            work.lower[k + j], work.upper[k + j] = lower, upper


@procedure
def prepare(work: Work, start: Pointer, offset: float) -> None:
    """The centre, the penalty's weights, the bounds, and the start on the centred features."""
    task, p, options = work.task, work.p, work.task.column_options
    _choose_centre(work)
    set_bounds(work, False)
    has_variances = task.standardize or task.is_warm
    if has_variances:
        _measure_variances(work)
    fill(work.centre, 0.0, p * (task.one == 0.0))
    for k in range(0, work.size, p):
        level = start[k] if task.is_warm else start[k // p] - offset
        for j in range(1, p):
            variance = work.diagonal[j] if task.standardize and work.diagonal[j] else 1.0
            weight, lower, upper = options[j - 1] if options else 1.0, work.lower[j], work.upper[j]
            work.ridge_weights[k + j], work.lasso_weights[k + j] = weight * variance, weight * math.sqrt(variance)
            given = start[k + j] if task.is_warm else 0.0
            level += work.centre[j - 1] * min(max(given, lower), upper)
            is_constant = has_variances and task.one != 0.0 and work.diagonal[j] == 0.0
            work.theta[k + j] = min(max(0.0 if is_constant else given, lower), upper)
        work.theta[k] = level if task.one else 0.0


@procedure
def set_penalty(work: Work, l1: float, l2: float) -> None:
    is_same, unpenalised = True, 0
    for j in range(work.size):
        ridge, lasso = l2 * work.ridge_weights[j], l1 * work.lasso_weights[j]
        is_same, work.ridge[j], work.lasso[j] = is_same & (work.ridge[j] == ridge), ridge, lasso
        unpenalised += ridge + lasso == 0.0 and work.upper[j] - work.lower[j] == math.inf
    work.is_factorised, work.has_unpenalised_features = work.is_factorised & is_same, unpenalised > work.outputs
