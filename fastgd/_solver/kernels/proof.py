"""The compiled solver's duality gap and its test of separation. See docs/proof.md."""

import math

from fastgd._jit.calls import for_each
from fastgd._jit.pointers import Pointer, read, write
from fastgd._jit.procedures import helper, procedure
from fastgd._jit.simd.vectors import LANES, STRIP, full, total, where
from fastgd._losses.kernels.forms import call_gaps
from fastgd._matrices.kernels.strips import WEIGHTS, Y, place_in
from fastgd._solver.kernels import state, sweeps, tolerances
from fastgd._solver.kernels.linear_algebra import add_multiple, copy, fill, solve_transposed, solve_upper
from fastgd._solver.kernels.state import Work
from fastgd._solver.kernels.tolerances import LEAST_FRESHNESS, LEVEL, REFINEMENTS, RESOLUTION, STEP_ROUNDING, VANISHED

_LEAST_EFFECT = 1e-6  # of a term in a move, beside the largest, that counts: a thousand times LEVEL


@helper
def is_unpenalised(work: Work, j: int, direction: float) -> bool:
    """Whether θⱼ can go this way for ever, at no cost."""
    bound = work.upper[j] if direction > 0.0 else -work.lower[j]
    return work.ridge[j] + work.lasso[j] == 0.0 and bound == math.inf


@helper
def derivatives(work: Work, j: int) -> tuple[float, float]:
    """Of θⱼ's penalty, from the left and from the right."""
    theta, ridge, lasso = work.theta[j], work.ridge[j], work.lasso[j]
    left = ridge * theta + (lasso if theta > 0.0 else -lasso) if theta > work.lower[j] else -math.inf
    return left, ridge * theta + (-lasso if theta < 0.0 else lasso) if theta < work.upper[j] else math.inf


@helper
def _curvature(work: Work, j: int) -> float:
    """At most the diagonal of the Hessian at θ, so that a stale or sampled one never excuses more rounding."""
    return work.sums[state.FRESHNESS] * work.diagonal[j]


@procedure
def score_rounding(work: Work) -> float:
    squares = work.sums[state.SQUARED_OFFSETS] + (work.task.low == work.task.low) * _curvature(work, 0)
    for j in range(work.size):
        squares += _curvature(work, j) * work.theta[j] * work.theta[j]
    return tolerances.score_rounding(squares)


@procedure
def _penalty_gap(work: Work, rounding: float) -> float:
    """For the dual point −(gradient + change), moved by up to this rounding on unit-norm columns."""
    gap = 0.0
    for j in range(work.size):
        theta, ridge, lasso, dual = work.theta[j], work.ridge[j], work.lasso[j], -(work.gradient[j] + work.change[j])
        left, right = derivatives(work, j)
        excess, allowed = dual - min(max(dual, left), right), rounding * math.sqrt(_curvature(work, j) + ridge)
        if not abs(excess) <= allowed:
            dual -= math.copysign(allowed, excess)
            shrunk = dual - min(max(dual, -lasso), lasso)
            best = min(max(shrunk / ridge if shrunk else 0.0, work.lower[j]), work.upper[j])
            sign = 1.0 * (theta > 0.0) - (theta < 0.0)  # grouped so that nothing large cancels
            linear = (theta - best) * (ridge * (theta + best) / 2 + (lasso * sign - dual))
            gap += abs(linear + lasso * (sign * best - abs(best)))
    return gap


@procedure
def _shift_chunk(chunk: int, work: Work) -> None:
    """Shift the slopes of the Hessian's rows by their terms of H·step. Sum their gaps, and the shifts' gradient."""
    own, length, outputs, gaps = chunk * work.chunk_size, work.piece_rows, work.outputs, full(0.0)
    lanes, moves, shifts = work.lanes + own, work.moves + own, work.shifts + own
    fill(lanes, 0.0, (work.size + state.SUMS) * LANES)
    for index in sweeps.pieces_of(work, chunk, work.chunks, work.measured_every):
        piece, count = sweeps.fetch(work, index, own), sweeps.rows_in(work, index)
        fill(moves, 0.0, outputs * length)
        fill(shifts, 0.0, outputs * length)
        sweeps.add_scores(work, moves, work.step, piece, count)
        kept = work.curvatures + index * work.terms * length
        for k in range(0, outputs * length, length):
            for other in range(k + length, max(outputs, 2) * length, length):
                for i in range(0, count, LANES):
                    move = read(moves, k + i) - (read(moves, other + i) if outputs > 1 else full(0.0))
                    shift = where(read(kept, i) > 0.0, work.amplification * read(kept, i) * move, 0.0)
                    write(shifts, k + i, read(shifts, k + i) + shift)
                    if outputs > 1:
                        write(shifts, other + i, read(shifts, other + i) - shift)
                kept += length
        sweeps.add_gradient(work, lanes, shifts, piece, count)
        if work.refines:
            continue
        sweeps.tabulate(work, own, piece, count)
        for k in range(0, outputs * length, length):
            for i in range(0, count, LANES):
                weight = read(piece, WEIGHTS * length + i)
                write(shifts, k + i, where(weight > 0.0, read(shifts, k + i) / weight, 0.0))
        copy(work.y + own, piece + Y * length, count)
        call_gaps(work.task.gaps, work.task.loss, work.state, work.scores + own, length, count)
        for i in range(0, count, LANES):
            gaps += read(piece, WEIGHTS * length + i) * read(work.gaps + own, i)
    write(lanes, (work.size + state.GAPS) * LANES, gaps)


@procedure
def duality_gap(work: Work, enough: float, rounding: float, has_step: bool) -> float:
    """At θ. A `step` must have come from the Hessian alone. Infinite or NaN if this Hessian can prove nothing."""
    if work.sums[state.LINEAR_LOSSES] > tolerances.FAR_OUTLIER * work.sums[state.SQUARED_SLOPES]:
        return math.inf  # such losses would swamp the tolerance
    # Where a row's slope has vanished, only a regular Hessian can show that no direction separates it.
    least_slope = work.sums[state.LEAST_SLOPE] if work.has_unpenalised_features else math.inf
    is_regular = not work.is_singular and work.sums[state.FRESHNESS] >= LEAST_FRESHNESS
    if least_slope <= VANISHED * work.cost + enough and not is_regular:
        return math.inf
    rounding = RESOLUTION * tolerances.residual_norm(work.cost, rounding)
    fill(work.change, 0.0, work.size)
    # The slopes themselves may do, unless the gradient's rounding could hide a row that is being separated.
    gap = _penalty_gap(work, rounding)
    if not has_step or (gap <= enough and least_slope > 100 * RESOLUTION * work.cost):
        return gap
    for attempt in range(1 + REFINEMENTS * work.is_single):
        work.refines = work.is_single and attempt == 0
        for_each(sweeps.team_for(work, work.measured_every), work.chunks, _shift_chunk, (work,))
        sweeps.add_up(work, work.measured_every, work.change, 1.0)
        if not work.refines:
            step_norm, rows_gap = 0.0, total(read(work.lanes, (work.size + state.GAPS) * LANES))
            for j in range(work.size):
                step_norm += abs(work.step[j]) * math.sqrt(_curvature(work, j))
            gap = rows_gap + _penalty_gap(work, rounding + 2 * STEP_ROUNDING * step_norm)
            if gap <= enough or not (work.is_single and rows_gap <= enough):
                return gap
        # What a float32 Hessian leaves of the gradient, one more solve cancels.
        for j in range(work.size):
            work.change[j] += work.slope[j] + work.ridge[j] * work.step[j]
        solve_transposed(work.factor, work.stride, work.change, work.size)
        solve_upper(work.factor, work.stride, work.change, work.size)
        add_multiple(work.step, -1.0, work.change, work.size)
    return gap


@procedure
def separates(work: Work, move: Pointer, is_complete: bool) -> bool:
    """Whether the unpenalised part of this move takes every term towards vanishing, or else some and no other at all.

    That part is left in `change`, less any entries that are only the other coefficients' last digits.
    """
    p, length, low, high = work.p, work.piece_rows, work.task.low, work.task.high
    direction, effects = work.change, work.origin
    fill(effects, 0.0, p)
    for index in sweeps.pieces_of(work, 0, 1, 1):
        piece = sweeps.fetch(work, index, 0)
        for i in range(sweeps.rows_in(work, index)):
            for j in range(p * (piece[WEIGHTS * length + i] > 0.0)):
                effects[j] = max(effects[j], abs(move[j] * piece[place_in(length, p, i) + j * STRIP]))
    largest, gains = 0.0, False
    for j in range(p):
        direction[j] = move[j] * is_unpenalised(work, j, move[j])
        largest = max(largest, effects[j] * (direction[j] != 0.0))
    for j in range(p):
        direction[j] *= is_complete or effects[j] > _LEAST_EFFECT * largest
    for index in sweeps.pieces_of(work, 0, 1, 1):
        piece = sweeps.fetch(work, index, 0)
        for i in range(sweeps.rows_in(work, index)):
            y, margin, level = piece[Y * length + i], 0.0, 0.0
            for j in range(p):
                term = direction[j] * piece[place_in(length, p, i) + j * STRIP]
                margin, level = margin + term, level + LEVEL * abs(term)
            margin = margin if y == high else -margin if y == low else -abs(margin)
            if piece[WEIGHTS * length + i] > 0.0:
                if not (margin > 0.0 if is_complete else margin >= -level):
                    return False
                gains |= is_complete or margin * LEVEL > _LEAST_EFFECT * level
    return gains
