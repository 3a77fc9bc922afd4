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
from fastgd._jit.compile import Kernel, helper, keep_small, linked
from fastgd._jit.pointers import at_address, start_of
from fastgd._jit.simd.memory import TILE, add_to, load, load_padded, load_tile, store
from fastgd._jit.simd.vectors import LANES, column_sums, full, total, zero_tile
from fastgd._losses.kernels.forms import Block, call_block
from fastgd._matrices.kernels.plan import PassData, Plan
from fastgd._matrices.kernels.stages import call_stage


@helper
def _stage(address: int, at_once: bool, data: PassData, source: Array, start: int, stop: int, target: Array) -> None:
    """Run a stage for all outputs, as one matrix product or one at a time."""
    if at_once:
        call_stage(address, data.X, data.centre, source, start, stop, target)
    else:
        for k in range(len(source)):
            call_stage(address, data.X, data.centre, source[k], start, stop, target[k])


@helper
def _fill(scores: Array, count: int, intercept: float) -> None:
    i, values = 0, zero_tile() + intercept
    while i + TILE <= count:
        store(scores, i, values)
        i += TILE
    while i < count:
        store(scores, i, full(intercept))
        i += LANES


@helper
def _sum(slopes: Array, count: int) -> float:
    i, sums = 0, full(0.0)
    while i + TILE <= count:
        sums += column_sums(load_tile(slopes, i))
        i += TILE
    while i < count:
        sums += load(slopes, i)
        i += LANES
    return total(sums)


@helper
def _stream(chunk: int, data: PassData, plan: Plan, theta: Array, first: int, last: int) -> int:
    """Most of these rows, as `streams` describes. Returns where the rest begin."""
    runs, sums, (count, length) = plan.runs[chunk], plan.sums[chunk, 0], plan.runs.shape[1:]
    gap = (last - first - LANES) // (count * length) * length  # the spare rows are for tiles to overrun
    if gap <= 0:
        return first
    centre, coef = start_of(data.centre), start_of(plan.coef)
    operands = theta.shape[1] - 1, gap, length, centre, theta[0, 0], coef, start_of(runs), start_of(sums)
    for k in range(count):
        _fill(runs[k], length, 0.0)
    # The first step has no slopes to use, and the last no rows to score, so each takes its one block twice.
    for row in range(first, first + gap + length, length):
        new = at_address(plan.x_address + min(row, first + gap - length) * plan.row_bytes)
        old = at_address(plan.x_address + max(row - length, first) * plan.row_bytes)
        call_stage(plan.stream, new, old, *operands)
        for k in range(count if row < first + gap else 0):
            start = row + k * gap
            for i in range(0, length if data.offset.size else 0, LANES):
                add_to(runs, (k, i), load(data.offset, (0, start + i)))
            upcoming = plan.x_address + (start + length) * plan.row_bytes
            block = Block(runs[k : k + 1], data.y, data.weights, start, start + length, upcoming)
            sums[-1] += call_block(data.loss.address, block, data.loss.state)
            sums[-2] += _sum(runs[k], length)
    return first + count * gap


@linked
def sum_chunk(chunk: int, data: PassData, plan: Plan, theta: Array, slab: int) -> None:
    keep_small()
    _, y, weights, offset, _, loss = data
    outputs, block_rows, columns = len(theta), plan.scores.shape[2], plan.columns  # the plan may have room for more
    scores, sums = plan.scores[chunk][:outputs], plan.sums[chunk][:outputs]
    if slab == 0:
        for k in range(outputs):
            for j in range(0, sums.shape[1], LANES):
                store(sums, (k, j), full(0.0))
    stop = slab + chunk * plan.chunk_rows
    last = min(min(stop + plan.chunk_rows, slab + plan.slab_rows), len(y))
    if plan.stream:
        stop = _stream(chunk, data, plan, theta, stop, last)
    while stop < last:
        start, stop = stop, min(stop + block_rows, last)

        for k in range(outputs):
            _fill(scores[k], stop - start, theta[k, 0])
            for i in range(start, stop if offset.size else start, LANES):
                add_to(scores, (k, i - start), load_padded(offset, (min(k, len(offset) - 1), i)))
        if plan.add_scores:  # 0 for a plain product with Xᵀ, whose slopes arrive as offsets
            _stage(plan.add_scores, plan.at_once, data, plan.coef[:outputs], start, stop, scores)
        if plan.kept_scores.size:
            for k in range(outputs):
                for i in range(start, stop, LANES):
                    store(plan.kept_scores, (k, i), load(scores, (k, i - start)))
            continue

        upcoming = plan.x_address + (stop + block_rows // 2) * plan.row_bytes
        if len(columns.chosen) == 0:
            sums[0, -1] += call_block(loss.address, Block(scores, y, weights, start, stop, upcoming), loss.state)
        for k in range(len(columns.chosen)):
            own_y, own_weights = columns.y[columns.chosen[k, 0]], columns.weights[columns.chosen[k, 1]]
            block = Block(scores[k : k + 1], own_y, own_weights, start, stop, upcoming)
            sums[k, -1] += call_block(loss.address, block, loss.state)

        if plan.add_gradient:
            _stage(plan.add_gradient, plan.at_once, data, scores, start, stop, sums)
        for k in range(outputs):
            sums[k, -2] += _sum(scores[k], stop - start)


@Kernel
def evaluate(data: PassData, plan: Plan, theta: Array, gradient: Array) -> float:
    """Return Σ w·loss, and write its gradient."""
    keep_small()
    sums, outputs, (chunks, _, width) = plan.sums, len(theta), plan.sums.shape
    for k in range(outputs):
        for j in range(1, theta.shape[1]):
            plan.coef[k, j - 1] = theta[k, j]
    slab = 0
    while slab < len(data.y):  # `range` divides to find its length, which is measurable on tiny data
        if slab > 0:
            check_signals()
        for_each(plan.team, chunks, sum_chunk, (data, plan, theta, slab))
        slab += plan.slab_rows
    for chunk in range(1, chunks):
        for k in range(outputs):
            for j in range(0, width, LANES):
                add_to(sums, (0, k, j), load(sums, (chunk, k, j)))
    for k in range(outputs):
        gradient[k, 0] = sums[0, k, -2]
        for j in range(1, theta.shape[1]):
            gradient[k, j] = sums[0, k, j - 1]
    return sums[0, 0, -1]
