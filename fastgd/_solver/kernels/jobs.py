"""The compiled solver, from the user's arrays to proven optima in one call.

A job is some rows, a column of y, a start and a list of penalties. A fit, a path, a fold, a group and one of many
targets are each a job. Threads take whole jobs, or the chunks of one job's rows; the result is the same.
"""

from numba import intp

from fastgd._base.types import Array
from fastgd._jit.calls import for_each
from fastgd._jit.compile import FixedKernel
from fastgd._jit.pointers import Pointer, at_address, claim, start_of
from fastgd._jit.procedures import helper, procedure
from fastgd._jit.simd.vectors import LANES
from fastgd._solver.kernels import newton, preparation, proof, state
from fastgd._solver.kernels.linear_algebra import copy, dot, fill
from fastgd._solver.kernels.state import THETA, Work
from fastgd._solver.kernels.tolerances import CLEARANCE

_SINGLE_COLUMNS = 16  # with fewer, a Hessian costs too little to repay the second pass that float32 adds to its proof
# A sample has this share of the rows, but no fewer than so many in all and for each coefficient.
_SAMPLE_SHARE, _SAMPLE_ROWS, _SAMPLE_ROWS_EACH = 12, 400, 16
_HESSIAN_SHARE = 4  # the least share for the Hessian at the sample's optimum, which saves about a pass


@procedure
def _begin(work: Work, costs: Pointer) -> int:
    """Evaluate the start, with a Hessian. A cold start on many rows first moves to the optimum of a sample.

    A small problem's history begins before that move, which is then an iteration. Returns how many have been made.
    """
    every = min(work.m // (_SAMPLE_ROWS + _SAMPLE_ROWS_EACH * work.size), _SAMPLE_SHARE)
    every = 1 if work.task.is_quadratic or work.task.max_iter == 0 else max(every, 1)
    if every == 1 or work.task.is_warm:
        newton.evaluate(work, every)
        return 0
    copy(work.start, work.theta, work.size)
    work.every = 1 if work.polishes else every
    newton.evaluate(work, every)
    at_the_start, work.every = work.cost, every
    if work.polishes:
        newton.evaluate(work, 0)
    is_solved = newton.descend(work, costs, 0) == state.OPTIMAL
    work.every, costs[0] = 1, at_the_start / work.weight
    if is_solved:
        newton.evaluate(work, min(every, _HESSIAN_SHARE))
    if is_solved and work.cost <= at_the_start:
        return work.polishes
    copy(work.theta, work.start, work.size)  # the sample was unrepresentative
    newton.evaluate(work, 1)
    return 0


@procedure
def _find_null_model(work: Work, l1: float, l2: float, costs: Pointer) -> float:
    """Move to it, and return a multiple of this penalty that is just enough to keep θ there. 0 if that fails."""
    polishes, work.polishes, strongest = work.polishes, True, 0.0
    preparation.set_bounds(work, True)
    preparation.set_penalty(work, 0.0, 0.0)
    if newton.descend(work, costs, _begin(work, costs)) != state.OPTIMAL:
        return 0.0
    work.polishes = polishes
    preparation.set_bounds(work, False)
    preparation.set_penalty(work, l1, l2)
    for j in range(work.size):
        left, right = proof.derivatives(work, j)
        slope = right if work.gradient[j] < 0.0 else left
        if slope:
            strongest = max(strongest, -work.gradient[j] / slope)
    return strongest * CLEARANCE or 1.0


@helper
def _may_be_flat(work: Work) -> bool:
    """On linear tails, the cost can be flat along a direction that the Hessian at one end of it does not show."""
    moving = 0
    for j in range(work.size):
        moving += (work.ridge[j] == 0.0) & (work.theta[j] != 0.0)
    return work.has_unpenalised_features != 0 or work.sums[state.CURVED_ROWS] <= 2 * moving


@procedure
def _solve(work: Work, job: Pointer, penalties: Pointer, start: Pointer, records: Pointer) -> None:
    """Each penalty starts from the last one's optimum. The records after a failure are left unproven."""
    size, p, record_size, count, solved = work.size, work.p, THETA + 2 * work.size, work.task.penalties, 0
    preparation.prepare(work, start, preparation.take_rows(work, intp(job[state.FIRST]), intp(job[state.ROWS])))
    work.polishes, work.rows_read = work.m * (size + 8) * (size + 8) <= work.task.polished_products, 0
    work.expands, is_smooth = work.task.is_quadratic, not work.task.active_set
    work.is_single = p >= _SINGLE_COLUMNS and count == 1 and is_smooth and not (work.polishes or work.expands)
    is_found = job[state.MULTIPLE] == 0.0
    if is_found:
        job[state.MULTIPLE] = _find_null_model(work, penalties[0], penalties[1], records + state.COSTS)
    while solved < count and job[state.MULTIPLE]:
        record, multiple = records + solved * record_size, job[state.MULTIPLE]
        preparation.set_penalty(work, multiple * penalties[2 * solved], multiple * penalties[2 * solved + 1])
        made = _begin(work, record + state.COSTS) if solved == 0 and not is_found else 0
        newton.update_cost(work)
        status = newton.descend(work, record + state.COSTS, made)
        is_open = work.task.marks_open and (work.is_singular or (work.task.has_linear_tails and _may_be_flat(work)))
        record[state.STATUS] = state.OPEN if status == state.OPTIMAL and is_open else status
        record[state.ITERATIONS], record[state.PASSES], work.rows_read = work.iterations, work.rows_read // work.m, 0
        record[state.ALLOWED_GAP] = work.allowed_gap
        copy(record + THETA, work.theta, size)
        copy(record + (THETA + size), work.change if status == state.SEPARATED else work.gradient, size)
        solved += 1
        if status != state.OPTIMAL:
            break

    if job[state.TEST_ROWS]:
        preparation.take_rows(work, intp(job[state.TEST_FIRST]), intp(job[state.TEST_ROWS]))
        preparation.set_penalty(work, 0.0, 0.0)
        work.expands = work.task.is_quadratic and 4 * solved > p  # then a Gram matrix is the cheaper
    for index in range(solved):
        record = records + index * record_size
        if job[state.TEST_ROWS]:
            copy(work.theta, record + THETA, size)
            newton.evaluate(work, work.expands * (index == 0))
            record[state.HELD_OUT] = work.cost / work.weight
        for k in range(THETA, THETA + size, p):
            record[k] -= dot(record + (k + 1), work.centre, p - 1)


@procedure
def _take_jobs(
    slot: int, template: Pointer, jobs: Pointer, penalties: Pointer, starts: Pointer, records: Pointer, memory: Pointer
) -> None:
    """Until none is left. The memory starts with a count of those taken and the task. Then each slot has its own."""
    own, words = memory + (state.SHARED_SIZE + slot * state.work_at(template).whole_size), memory + state.LINE
    work, task = state.work_at(own), state.task_at(words)
    fill(own, 0.0, state.work_at(template).small_size)
    copy(own, template, state.WORK_SIZE)
    copy(work.own_task, words, state.TASK_SIZE)
    work.task, work.state[0] = state.task_at(work.own_task), task.parameter
    for chunk in range(work.most_chunks):  # the columns that pad the last tiles
        fill(work.buffer + (chunk * work.chunk_size + work.p * work.spacing), 0.0, (LANES + 3) * work.spacing)
    while True:
        index = claim(memory)
        if index >= task.jobs:
            return
        job = jobs + index * state.JOB_SIZE
        work.task.y = task.y + intp(job[state.TARGET]) * task.target_stride
        work.task.offsets = task.offsets + intp(job[state.TARGET]) * task.offset_stride
        start = starts + index * (work.size if task.is_warm else work.outputs)
        _solve(work, job, penalties, start, records + index * task.penalties * (THETA + 2 * work.size))


@FixedKernel
def solve(
    team: int, slots: int, X: int, y: int,
    words: Array, template: Array, jobs: Array, penalties: Array, starts: Array, records: Array, memory: Array,
) -> None:  # fmt: skip
    """Fill in the records, (jobs, penalties, fields), which come zeroed. Each slot takes one job at a time.

    `words` are those of a `Task`, but for its team and the addresses of X and y.
    """
    shared = start_of(memory) + (-(intp(memory.ctypes.data) >> 3) & state.LINE - 1)
    shared[0], task = 0.0, state.task_at(shared + state.LINE)
    copy(shared + state.LINE, start_of(words), state.TASK_SIZE)
    task.X, task.y, task.team = at_address(X), at_address(y), team if slots == 1 else -1
    inputs = start_of(template), start_of(jobs), start_of(penalties), start_of(starts)
    for_each(team * (slots > 1), slots, _take_jobs, (*inputs, start_of(records), shared))
