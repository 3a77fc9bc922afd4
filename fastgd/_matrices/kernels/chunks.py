"""One pass over the rows, shared among threads so that the sum is the same however many there are."""

from typing import Any

from fastgd._base.types import Array
from fastgd._jit.calls import check_signals, for_each
from fastgd._jit.compile import inlined, keep_small
from fastgd._jit.simd.memory import add_to, load, store
from fastgd._jit.simd.vectors import LANES, full
from fastgd._ladder.rungs.samples import Samples
from fastgd._matrices.kernels.plan import Plan, Problem


@inlined
def sum_over_chunks(task: Any, problem: Problem | Samples, plan: Plan, theta: Array, gradient: Array) -> float:
    """Return Σ w·loss, and write its gradient. `task(chunk, problem, plan, theta, slab)` adds to `plan.sums[chunk]`."""
    keep_small()
    sums = plan.sums
    chunks, outputs, width = sums.shape
    for k in range(outputs):
        for j in range(1, theta.shape[1]):
            plan.coef[k, j - 1] = theta[k, j]
    slab = 0
    while slab < len(problem.y):  # a `range` would divide to find its length, which shows on tiny data
        if slab > 0:
            check_signals()
        for_each(plan.team, chunks, task, (problem, plan, theta, slab))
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


@inlined
def begin_chunk(chunk: int, problem: Problem | Samples, plan: Plan, slab: int) -> tuple[int, int]:
    """The chunk's first row and the row after its last. In the first slab, this clears its sums."""
    if slab == 0:
        for k in range(plan.sums.shape[1]):
            for j in range(0, plan.sums.shape[2], LANES):
                store(plan.sums, (chunk, k, j), full(0.0))
    first = slab + chunk * plan.chunk_rows
    return first, min(min(first + plan.chunk_rows, slab + plan.slab_rows), len(problem.y))
