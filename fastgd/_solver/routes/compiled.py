"""Small dense problems, one or many, each solved in one compiled call.

The kernel centres its own copy of the rows. The general routes' preparation alone would take longer than it does.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from fastgd._base.arithmetic import round_up
from fastgd._base.types import Array, read_only
from fastgd._data import Rows
from fastgd._data.in_memory import ABSENT
from fastgd._jit import threads
from fastgd._jit.simd.vectors import LANES
from fastgd._solver.kernels import newton
from fastgd._solver.problem import Specification
from fastgd._solver.routes.base import Chooser, Job, Purpose, Route, Solutions
from fastgd._solver.search.loop import Search

_BATCH_PRODUCTS = 1 << 22  # in the Hessians of a batch of groups: few enough to share out, and to notice Ctrl-C
_IN_ORDER = read_only(np.empty(0, np.intp))


class Groups(NamedTuple):
    rows: Rows
    order: Array  # the rows, group by group
    spans: Array  # where each group starts and stops in that
    means: Array  # of y
    report: Callable[[Array, Solutions], None]  # takes some groups and their solutions


class Compiled(Route):
    """What it cannot prove goes to the route that would have been chosen otherwise."""

    def __init__(self, most_rows: int, choose: Chooser, purpose: Purpose) -> None:
        self.most_rows, self.choose, self.purpose = most_rows, choose, purpose
        self.fallback: Route | None = None

    def run(self, search: Search) -> str:
        self.fallback = self.fallback or self.choose(Job.within(search.objective, self.purpose))
        return self.fallback.run(search)

    def solve_small(
        self, rows: Rows, spec: Specification, l2: float, tol: float, max_iter: int, start: Array | None
    ) -> Solutions | None:
        m, records = rows.shape[0], np.zeros((1, newton.THETA + rows.shape[1] + 1))
        records[0, newton.ROWS] = m
        if start is not None:
            records[0, newton.THETA :] = start
        elif spec.fit_intercept:
            records[:, newton.THETA] = rows.family.link(rows.targets.mean)
        solutions = _solve(_task(rows, spec, l2, tol, max_iter, start is not None, _IN_ORDER), records, m)
        if solutions.status[0] == newton.UNPROVEN:
            return None
        rows.counter.passes += 1
        return solutions

    def solve_groups(self, groups: Groups, spec: Specification, l2: float, tol: float, max_iter: int) -> None:
        rows, firsts, sizes = groups.rows, groups.spans[:, 0], np.diff(groups.spans)[:, 0]
        task = _task(rows, spec, l2, tol, max_iter, False, groups.order)
        chosen = np.flatnonzero(sizes <= self.most_rows)
        work = (sizes[chosen] + 32).cumsum() * (rows.shape[1] + 4) ** 2
        batches = np.split(chosen, np.flatnonzero(np.diff(work // _BATCH_PRODUCTS)) + 1)
        intercepts = rows.family.link(groups.means) * spec.fit_intercept

        def solve(batch: Array) -> Solutions:
            records = np.zeros((len(batch), newton.THETA + rows.shape[1] + 1))
            records[:, [newton.FIRST, newton.ROWS, newton.THETA]] = np.c_[
                firsts[batch], sizes[batch], intercepts[batch]
            ]
            return _solve(task, records, int(sizes[batch].max()))

        pool = ThreadPoolExecutor(threads.count_for(int(work[-1]) // 16, rows.n_threads))
        try:
            for batch, solutions in zip(batches, pool.map(solve, batches), strict=True):
                groups.report(batch, solutions)
        finally:  # on Ctrl-C, drop the batches that have not begun
            pool.shutdown(cancel_futures=True)


def _task(rows: Rows, spec: Specification, l2: float, tol: float, max_iter: int, is_warm: bool, order: Array) -> Any:
    X, family, (m, n) = rows.matrix.operand, rows.family, rows.shape
    values, row_stride, column_stride = (X.ravel(), n, 1) if X.flags.c_contiguous else (X.ravel("F"), 1, m)
    weights = ABSENT if rows.weights is None else read_only(rows.weights)
    offset = ABSENT if rows.offset is None else read_only(rows.offset[0])
    ridge = np.empty(n + 1)
    ridge[:n], ridge[n] = l2 * spec.weights, family.parameter
    low, high = family.target_range if family.saturates else (math.nan, math.nan)
    return newton.Task(
        values, row_stride, column_stride, read_only(rows.y), weights, offset, order, ridge,
        family.forms.pointwise.address, family.is_quadratic, low, high,
        spec.standardize, spec.fit_intercept, is_warm, tol, min(max_iter, newton.MAX_ITERATIONS),
    )  # fmt: skip


def _solve(task: newton.Task, records: Array, longest: int) -> Solutions:
    """Each record gives its span of rows, and in θ its start: unless that is warm, the link of its mean of y."""
    # An odd number of vectors in each stride keeps the columns out of the same cache sets.
    width, stride = round_up(records.shape[1] - newton.THETA, LANES), (-(-longest // LANES) | 1) * LANES
    memory = np.empty((width + newton.SAMPLE_VECTORS) * stride + (width + newton.PARAMETER_VECTORS + 1) * width)
    newton.solve_groups(task, records, memory, stride)
    codes = records[:, newton.STATUS : newton.COSTS].astype(np.intp)
    return Solutions(records[:, newton.THETA :], codes[:, 0], codes[:, 1], records[:, newton.COSTS : newton.THETA])
