"""One epoch of mini-batch descent, using the stages of the blocked pass."""

from fastgd._base.types import Array
from fastgd._jit.calls import check_signals
from fastgd._jit.compile import Kernel
from fastgd._jit.pointers import start_of, write
from fastgd._jit.procedures import helper
from fastgd._jit.simd.memory import as_array
from fastgd._jit.simd.vectors import LANES, full
from fastgd._ladder.rungs.step import GRADIENT, TRIAL, Run, find_direction
from fastgd._losses.kernels.forms import STATE_SIZE, Block, call_block
from fastgd._matrices.kernels.blocked_pass import INTERCEPT, get_gradient, run_stage, set_coefficients
from fastgd._matrices.kernels.plan import SLAB_ELEMENTS, PassData, Plan, data_at, plan_at


@helper
def _add_rows(data: PassData, plan: Plan, trial: Array, rows: Array, work: Array) -> None:
    """Add the gradient of up to a block of scattered rows. Stages run row by row; the loss runs on the block."""
    count, outputs, width, stride = len(rows), len(trial), plan.width, plan.width + LANES
    scores, single = as_array(plan.scores, outputs, plan.block_rows), start_of(work[2])
    for at, i in enumerate(rows):
        work[0, at], work[1, at] = data.y[i], data.weights[i] if data.weights else 1.0
        for k in range(outputs):
            write(single, 0, full(trial[k, 0] + (data.offset[k * data.offset_stride + i] if data.offset else 0.0)))
            run_stage(plan.add_scores, data, plan.coef + k * width, width, i, i + 1, single, LANES)
            scores[k, at] = single[0]
    block = Block(scores, work[0, :count], work[1, : count if data.weights else 0], 0, count, data.X[0])
    call_block(data.loss, block, as_array(data.state, STATE_SIZE))
    write(single, 0, full(0.0))
    for at, i in enumerate(rows):
        for k in range(outputs):
            single[0] = scores[k, at]
            plan.sums[k * stride + width + INTERCEPT] += single[0]
            run_stage(plan.add_gradient, data, single, LANES, i, i + 1, plan.sums + k * stride, stride)


@Kernel
def epoch(
    data_words: Array,
    plan_words: Array,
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
    data, plan = data_at(start_of(data_words)), plan_at(start_of(plan_words))
    outputs, n, block_rows, unchecked_work = len(trial), trial.shape[1] - 1, plan.block_rows, 0
    for batch, first in enumerate(range(0, len(order), batch_size)):
        last = min(first + batch_size, len(order))
        set_coefficients(plan, start_of(trial), outputs, n)
        for j in range(0, outputs * (plan.width + LANES), LANES):
            write(plan.sums, j, full(0.0))
        for start in range(first, last, block_rows):
            rows = order[start : min(start + block_rows, last)]
            _add_rows(data, plan, trial, rows, work)
            unchecked_work += len(rows) * (trial.size + 64)
            if unchecked_work > SLAB_ELEMENTS // 8:
                unchecked_work = 0
                check_signals()
        get_gradient(plan, start_of(gradient), outputs, n)

        share = len(order) / state.total_weight / (batch_size if even else last - first)
        find_direction(run, share, velocity, state.momentum)
        for k in range(len(trial)):
            for j in range(trial.shape[1]):
                trial[k, j] -= state.learning_rate * velocity[k, j]
                if len(path):
                    path[batch, k, j] = trial[k, j]
