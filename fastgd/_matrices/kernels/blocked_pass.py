"""The single pass over X that gives a cost and its gradient, limited by memory bandwidth.

A block of rows, small enough to stay in cache, goes through three stages that each fill the SIMD lanes:

1. the scores z = θ₀ + Xθ + offset;
2. the loss, which turns the scores into slopes in place;
3. the gradient Xᵀ·slopes, from cache.

Every stage prefetches part of the next block, to overlap memory access with computation. Threads take whole
chunks of blocks. The chunks depend on the shape alone, so the sums are the same on any number of threads.
"""

from fastgd._base.types import Array
from fastgd._jit.calls import check_signals, for_each
from fastgd._jit.compile import FixedKernel
from fastgd._jit.pointers import Pointer, at_address, read, read_strip, start_of, write
from fastgd._jit.procedures import helper, keep_small, procedure
from fastgd._jit.simd.memory import as_array, load_padded
from fastgd._jit.simd.vectors import LANES, STRIP, folded, full, full_strip, total
from fastgd._losses.kernels.forms import STATE_SIZE, Block, call_block
from fastgd._matrices.kernels.plan import PassData, Plan, data_at, plan_at
from fastgd._matrices.kernels.stages import call_stage
from fastgd._matrices.kernels.streams import STREAMS

INTERCEPT, LOSSES = LANES - 2, LANES - 1  # the places of their sums, after the gradient's `width`


@helper
def run_stage(
    stage: int, data: PassData, source: Pointer, length: int, start: int, stop: int, target: Pointer, size: int
) -> None:
    """For one output, from so long a source to a target of this size."""
    centre = as_array(data.centre, data.centre_length)
    call_stage(stage, data.X, centre, as_array(source, length), start, stop, as_array(target, size))


@helper
def _run_for_all(
    stage: int, data: PassData, at_once: int, outputs: int,
    source: Pointer, length: int, start: int, stop: int, target: Pointer, size: int,
) -> None:  # fmt: skip
    """As one matrix product, or one output at a time."""
    if at_once:
        sources, targets = as_array(source, outputs, length), as_array(target, outputs, size)
        call_stage(stage, data.X, as_array(data.centre, data.centre_length), sources, start, stop, targets)
    else:
        for k in range(outputs):
            run_stage(stage, data, source + k * length, length, start, stop, target + k * size, size)


@helper
def _run_loss(data: PassData, scores: Array, model: int, start: int, stop: int, upcoming: int) -> float:
    m, y, weights = data.m, data.y, data.weights
    weighted_rows = m * bool(weights)
    if data.models:
        y, weights = y + data.models[2 * model] * m, weights + data.models[2 * model + 1] * weighted_rows
    block = Block(scores, as_array(y, m), as_array(weights, weighted_rows), start, stop, upcoming)
    return call_block(data.loss, block, as_array(data.state, STATE_SIZE))


@helper
def _fill(scores: Pointer, count: int, value: float) -> None:
    for i in range(0, count & -STRIP, STRIP):
        write(scores, i, full_strip(value))
    for i in range(count & -STRIP, count, LANES):
        write(scores, i, full(value))


@helper
def _sum(slopes: Pointer, count: int) -> float:
    strips = full_strip(0.0)
    for i in range(0, count & -STRIP, STRIP):
        strips += read_strip(slopes, i)
    sums = folded(strips)
    for i in range(count & -STRIP, count, LANES):
        sums += read(slopes, i)
    return total(sums)


@procedure
def _add_offset(data: PassData, output: int, start: int, stop: int, scores: Pointer) -> None:
    offset = as_array(data.offset + output * data.offset_stride, data.m)
    for i in range(0, stop - start, LANES):
        write(scores, i, read(scores, i) + load_padded(offset, start + i))


@procedure
def _stream(chunk: int, data: PassData, plan: Plan, intercept: float, n: int, first: int, last: int) -> int:
    """Most of these rows, as `streams` describes. Returns where the rest begin."""
    length, sums = plan.run_rows, plan.sums + chunk * (plan.width + LANES)
    gap = (last - first - LANES) // (STREAMS * length) * length  # the spare rows are for tiles to overrun
    if gap <= 0:
        return first
    runs, totals = plan.runs + chunk * STREAMS * length, sums + plan.width
    _fill(runs, STREAMS * length, 0.0)
    # The first step has no slopes to use, and the last no rows to score, so each takes its one block twice.
    for row in range(first, first + gap + length, length):
        new = at_address(data.X[0] + min(row, first + gap - length) * plan.row_bytes)
        old = at_address(data.X[0] + max(row - length, first) * plan.row_bytes)
        call_stage(plan.stream, new, old, n, gap, length, data.centre, intercept, plan.coef, runs, sums)
        for k in range(STREAMS if row < first + gap else 0):
            start, scores = row + k * gap, runs + k * length
            if data.offset:
                _add_offset(data, 0, start, start + length, scores)
            upcoming = data.X[0] + (start + length) * plan.row_bytes
            totals[LOSSES] += _run_loss(data, as_array(scores, 1, length), 0, start, start + length, upcoming)
            totals[INTERCEPT] += _sum(scores, length)
    return first + STREAMS * gap


@procedure
def sum_chunk(chunk: int, data: PassData, plan: Plan, theta: Pointer, outputs: int, n: int, slab: int) -> None:
    rows, width, stride = plan.block_rows, plan.width, plan.width + LANES
    scores, sums = plan.scores + chunk * plan.room * rows, plan.sums + chunk * plan.room * stride
    if slab == 0:
        _fill(sums, outputs * stride, 0.0)
    stop = slab + chunk * plan.chunk_rows
    last = min(min(stop + plan.chunk_rows, slab + plan.slab_rows), data.m)
    if plan.stream:
        stop = _stream(chunk, data, plan, theta[0], n, stop, last)
    while stop < last:
        start, stop = stop, min(stop + rows, last)

        for k in range(outputs):
            _fill(scores + k * rows, stop - start, theta[k * (n + 1)])
            if data.offset:
                _add_offset(data, k, start, stop, scores + k * rows)
        if plan.add_scores:  # 0 for a plain product with Xᵀ, whose slopes arrive as offsets
            _run_for_all(plan.add_scores, data, plan.at_once, outputs, plan.coef, width, start, stop, scores, rows)
        if plan.kept_scores:
            for k in range(outputs):
                for i in range(start, stop, LANES):
                    write(plan.kept_scores, k * (data.m + LANES - 1 & -LANES) + i, read(scores, k * rows + i - start))
            continue

        upcoming, classes = data.X[0] + (stop + rows // 2) * plan.row_bytes, 1 if data.models else outputs
        for k in range(0, outputs, classes):
            own = as_array(scores + k * rows, classes, rows)
            sums[k * stride + width + LOSSES] += _run_loss(data, own, k, start, stop, upcoming)

        if plan.add_gradient:
            _run_for_all(plan.add_gradient, data, plan.at_once, outputs, scores, rows, start, stop, sums, stride)
        for k in range(outputs):
            sums[k * stride + width + INTERCEPT] += _sum(scores + k * rows, stop - start)


@helper
def set_coefficients(plan: Plan, theta: Pointer, outputs: int, n: int) -> None:
    for k in range(outputs):
        coef, own = plan.coef + k * plan.width, theta + (k * (n + 1) + 1)
        for j in range(n):
            coef[j] = own[j]


@helper
def get_gradient(plan: Plan, gradient: Pointer, outputs: int, n: int) -> None:
    """From the first chunk's sums."""
    for k in range(outputs):
        sums, own = plan.sums + k * (plan.width + LANES), gradient + k * (n + 1)
        own[0] = sums[plan.width + INTERCEPT]
        for j in range(n):
            own[j + 1] = sums[j]


@FixedKernel
def evaluate(data_words: Array, plan_words: Array, theta: Array, gradient: Array) -> float:
    """Return Σ w·loss, and write its gradient. The plan may have room for more outputs than θ has rows."""
    keep_small()
    data, plan = data_at(start_of(data_words)), plan_at(start_of(plan_words))
    outputs, n, sums, stride = len(theta), theta.shape[1] - 1, plan.sums, plan.width + LANES
    set_coefficients(plan, start_of(theta), outputs, n)
    for slab in range(0, data.m, plan.slab_rows):
        if slab > 0:
            check_signals()
        for_each(plan.team, plan.chunks, sum_chunk, (data, plan, start_of(theta), outputs, n, slab))
    for chunk in range(1, plan.chunks):
        share = sums + chunk * plan.room * stride
        for j in range(0, outputs * stride, LANES):
            write(sums, j, read(sums, j) + read(share, j))
    get_gradient(plan, start_of(gradient), outputs, n)
    return sums[plan.width + LOSSES]
