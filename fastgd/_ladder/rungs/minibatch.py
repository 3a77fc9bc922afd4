"""One epoch of mini-batch descent, using the stages of the blocked pass."""

from fastgd._base.types import Array
from fastgd._jit.calls import check_signals
from fastgd._jit.compile import Kernel, helper
from fastgd._jit.simd.memory import store
from fastgd._jit.simd.vectors import full
from fastgd._ladder.rungs.step import GRADIENT, TRIAL, Run, find_direction
from fastgd._losses.kernels.forms import Block, call_block
from fastgd._matrices.kernels.plan import SLAB_ELEMENTS, PassData, Plan
from fastgd._matrices.kernels.stages import call_stage


@helper
def _add_rows(data: PassData, plan: Plan, trial: Array, rows: Array, work: Array) -> None:
    """Add the gradient of up to a block of scattered rows. Stages run row by row; the loss runs on the block."""
    X, y, weights, offset, centre, loss = data
    scores, sums, single = plan.scores[0], plan.sums[0], work[2]
    for at, i in enumerate(rows):
        work[0, at], work[1, at] = y[i], weights[i] if weights.size else 1.0
        for k in range(len(scores)):
            store(single, 0, full(trial[k, 0] + (offset[k, i] if offset.size else 0.0)))
            call_stage(plan.add_scores, X, centre, plan.coef[k], i, i + 1, single)
            scores[k, at] = single[0]
    count = len(rows)
    block = Block(scores, work[0, :count], work[1, : count if weights.size else 0], 0, count, plan.x_address)
    call_block(loss.address, block, loss.state)
    store(single, 0, full(0.0))
    for at, i in enumerate(rows):
        for k in range(len(scores)):
            single[0] = scores[k, at]
            sums[k, -2] += single[0]
            call_stage(plan.add_gradient, X, centre, single, i, i + 1, sums[k])


@Kernel
def epoch(
    data: PassData,
    plan: Plan,
    run: Run,
    order: Array,
    batch_size: int,
    velocity: Array,
    even: bool,
    work: Array,
    path: Array,
) -> None:
    """Update the trial point once for each batch of the rows in `order`, and copy it to `path` if that has rows.

    A batch's gradient is an unbiased estimate of ∇J. With `even`, a short last batch's step shrinks in proportion.
    `work` is (3, block rows).
    """
    state, trial, gradient = run.state[0], run.vectors[TRIAL], run.vectors[GRADIENT]
    sums, block_rows = plan.sums[0], plan.scores.shape[2]
    unchecked_work = 0
    for batch, first in enumerate(range(0, len(order), batch_size)):
        last = min(first + batch_size, len(order))
        for k in range(len(trial)):
            sums[k, -2] = 0.0
            for j in range(1, trial.shape[1]):
                plan.coef[k, j - 1], sums[k, j - 1] = trial[k, j], 0.0
        for start in range(first, last, block_rows):
            rows = order[start : min(start + block_rows, last)]
            _add_rows(data, plan, trial, rows, work)
            unchecked_work += len(rows) * (trial.size + 64)
            if unchecked_work > SLAB_ELEMENTS // 8:
                unchecked_work = 0
                check_signals()
        for k in range(len(trial)):
            gradient[k, 0] = sums[k, -2]
            for j in range(1, trial.shape[1]):
                gradient[k, j] = sums[k, j - 1]

        share = len(order) / state.total_weight / (batch_size if even else last - first)
        find_direction(run, share, velocity, state.momentum)
        for k in range(len(trial)):
            for j in range(trial.shape[1]):
                trial[k, j] -= state.learning_rate * velocity[k, j]
                if len(path):
                    path[batch, k, j] = trial[k, j]
