"""Small dense problems, one or many, each solved in one compiled call.

This route comes before the others, and before the preparation that they share, which would take longer than it does.
"""

import math

import numpy as np

from fastgd._base.arithmetic import EPSILON
from fastgd._base.types import Array, read_only
from fastgd._data import Dataset, Rows
from fastgd._data.in_memory import ABSENT
from fastgd._jit.simd.vectors import LANES
from fastgd._matrices.dense import Dense
from fastgd._solver.kernels import newton
from fastgd._solver.objective import Objective
from fastgd._solver.problem import Specification

# Beyond these, the general routes are quicker: they use threads, and need no copy.
_MAX_PARAMETERS, _MAX_ELEMENTS, _MAX_PRODUCTS = 160, 1 << 19, 1 << 24
_ITERATED = 4  # times those limits, for a loss that costs the general routes a Hessian at each step
_IN_ORDER = read_only(np.empty(0, np.intp))


def most_rows(data: Dataset, spec: Specification, l1: float) -> int:
    """How many rows of this data make a small problem. It takes a built-in loss of one score, and only a ridge."""
    family, p = data.family, data.shape[1] + 1
    if l1 or spec.bounds or family.is_coupled or not family.is_trusted or p > _MAX_PARAMETERS:
        return 0
    if type(data) is not Rows or type(data.matrix) is not Dense:
        return 0
    room = 1 if family.is_quadratic else _ITERATED
    return min(room * _MAX_ELEMENTS // (p + LANES), room * _MAX_PRODUCTS // (p * p))


def task_for(
    rows: Rows,
    spec: Specification,
    l2: float,
    tol: float,
    max_iter: int,
    is_warm: bool = False,
    order: Array = _IN_ORDER,
) -> newton.Task:
    X, family, (m, n) = rows.matrix.operand, rows.family, rows.shape
    y = read_only(rows.y)
    values, row_stride, column_stride = (X.ravel(), n, 1) if X.flags.c_contiguous else (X.ravel("F"), 1, m)
    weights, offset = (
        ABSENT if rows.weights is None else read_only(rows.weights),
        ABSENT if rows.offset is None else read_only(rows.offset[0]),
    )
    ridge = np.empty(n + 1)
    ridge[:n], ridge[n] = l2 * spec.weights, family.parameter
    low, high = family.target_range if family.saturates else (math.nan, math.nan)
    return newton.Task(
        values, row_stride, column_stride, y, weights, offset, order, ridge,
        family.forms.pointwise.address, family.is_quadratic, low, high,
        spec.standardize, spec.fit_intercept, is_warm, max(tol, 8 * EPSILON), min(max_iter, newton.MAX_ITERATIONS),
    )  # fmt: skip


def blank_records(count: int, n: int) -> Array:
    return np.zeros((count, newton.THETA + n + 1))


def solve(task: newton.Task, records: Array, longest: int) -> Array:
    """Each record gives its span of rows, and in θ its start: unless that is warm, the link of its mean of y."""
    # An odd number of vectors in each stride keeps the columns from sharing places in the cache.
    width, stride = (records.shape[1] - newton.THETA + LANES - 1) // LANES * LANES, (-(-longest // LANES) | 1) * LANES
    memory = np.empty((width + newton.SAMPLE_VECTORS) * stride + (width + newton.PARAMETER_VECTORS + 1) * width)
    newton.solve_groups(task, records, memory, stride)
    return records


def solve_objective(objective: Objective, start: Array | None, tol: float) -> tuple[Array, float, float] | None:
    """For a route that has made a small problem, of uncentred features: its optimum, and the first and last costs."""
    rows, spec = objective.data, Specification(objective.fit_intercept, objective.penalty.ridge[1:])
    if not isinstance(rows, Rows) or rows.shape[0] > most_rows(rows, spec, 0.0):
        return None
    records = blank_records(1, rows.shape[1])
    records[0, newton.ROWS], records[0, newton.THETA :] = (
        rows.shape[0],
        objective.baseline() if start is None else start,
    )
    [record] = solve(task_for(rows, spec, 1.0, tol, newton.MAX_ITERATIONS, is_warm=True), records, rows.shape[0])
    if record[newton.STATUS] != newton.OPTIMAL:
        return None
    first, last = record[newton.COSTS + np.array([0, int(record[newton.ITERATIONS])])] * rows.targets.total_weight
    return record[newton.THETA :], first, last
