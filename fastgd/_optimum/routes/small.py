"""Small dense problems, one or many, each solved in one compiled call.

This route comes before the others, and before the preparation that they share, which would take longer than it does.
"""

import math
from typing import NamedTuple

import numpy as np

from fastgd._data import Dataset, Rows
from fastgd._data.arrays import read_only
from fastgd._data.dense import Dense
from fastgd._data.rows import ABSENT
from fastgd._kernels import newton
from fastgd._kernels.jit import Array
from fastgd._kernels.problem import round_up
from fastgd._kernels.simd import LANES
from fastgd._optimum.problem import Model

# Beyond these, the general routes are quicker: they use threads, and need no copy.
_MAX_PARAMETERS, _MAX_ELEMENTS, _MAX_PRODUCTS = 160, 1 << 19, 1 << 24
_IN_ORDER = read_only(np.empty(0, np.intp))


class Solutions(NamedTuple):
    """A row for each group."""

    theta: Array  # with θ₀, whether or not there is an intercept
    costs: Array
    statuses: Array  # `newton.UNPROVEN`, `OPTIMAL` or `SEPARATED`
    iterations: Array


def most_rows(data: Dataset, model: Model, l1: float) -> int:
    """How many rows of this data make a small problem. It takes a built-in loss of one score, and only a ridge."""
    family, p = data.family, data.shape[1] + 1
    if l1 or model.bounds or family.is_coupled or not family.is_trusted or p > _MAX_PARAMETERS:
        return 0
    if not (isinstance(data, Rows) and type(data.matrix) is Dense):
        return 0
    return min(_MAX_ELEMENTS // (p + LANES), _MAX_PRODUCTS // (p * p))


class Small:
    def __init__(
        self, rows: Rows, model: Model, l2: float, tol: float, max_iter: int, order: Array = _IN_ORDER
    ) -> None:
        X, family = rows.matrix.operand, rows.family
        (m, n), offset = rows.shape, ABSENT if rows.offset is None else rows.offset[0]
        values, strides = (X.reshape(-1), (n, 1)) if X.flags.c_contiguous else (X.T.reshape(-1), (1, m))
        self.table = newton.Table(
            values, *strides, rows.y, ABSENT if rows.weights is None else rows.weights, offset, order
        )
        self.loss = family.handle(family.forms.table)
        ridge = np.empty(n)
        ridge[:] = l2 * model.weights
        low, high = family.target_range if family.saturates else (math.nan, math.nan)
        manner = model.standardize, model.fit_intercept, False, family.is_quadratic
        self.settings = newton.Settings(ridge, *manner, low, high, tol, max_iter)

    def solve(self, spans: Array, longest: int, theta: Array, is_warm: bool = False) -> Solutions:
        """`theta`, which this overwrites, is where each starts: unless it is warm, at the link of its mean of y."""
        # An odd number of vectors in each row keeps the rows from sharing places in the cache.
        p, length = round_up(theta.shape[1], LANES), (-(-longest // LANES) | 1) * LANES
        memory = np.empty((p + newton.SAMPLE_ROWS) * length + LANES)
        start = -memory.__array_interface__["data"][0] // 8 % LANES
        rows = memory[start : start + len(memory) - LANES].reshape(-1, length)
        rows[theta.shape[1] : p] = 0.0
        scratch = newton.Scratch(rows[:p], rows[p:], np.empty((p, p)), np.empty((newton.VECTORS, p)))
        costs, ends = np.empty((len(theta), newton.MAX_ITERATIONS + 1)), np.empty((len(theta), 2), np.intp)
        settings = self.settings._replace(is_warm=True) if is_warm else self.settings
        newton.solve_groups(self.table, self.loss, settings, scratch, spans, theta, costs, ends)
        return Solutions(theta, costs, ends[:, 0], ends[:, 1])
