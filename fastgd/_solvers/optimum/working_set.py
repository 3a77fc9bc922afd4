"""Wide problems with an L1 penalty: solve on the few columns that matter, and check the rest with one pass."""

import math
from dataclasses import replace

import numpy as np

from fastgd._errors import OVERFLOW_AT_START
from fastgd._kernels.jit import Array
from fastgd._solvers.optimum.objective import Objective, Point
from fastgd._solvers.optimum.search import Observer, minimise
from fastgd._solvers.optimum.strategy import Strategy

_FIRST_COLUMNS = 32
_WIDE = 256
# The columns are copied, so past this share of X's values (or these few) the whole problem is solved in place.
_MAX_SHARE, _FEW_ELEMENTS = 0.1, 1 << 22
_MAX_INNER_ITERATIONS = 1000


def applies(objective: Objective) -> bool:
    return objective.l1 > 0 and objective.data.shape[1] > _WIDE


def minimise_by_columns(objective: Objective, init: Array | None, tol: float, observe: Observer) -> tuple[Point, str]:
    data = objective.data
    point = objective.at(objective.baseline() if init is None else init)
    if point.cost == math.inf:
        raise ValueError(OVERFLOW_AT_START)
    request, status, working = observe(point), None, np.zeros(data.shape[1], bool)
    while request != "callback":
        # How hard each column pulls away from zero, as a share of what the penalty can hold.
        pull = abs(objective.table(point.gradient)[:, 1:]).max(axis=0) / objective.l1
        if status and not (pull[~working] > 1 + 1e-9).any():
            return point, status
        if request:
            break
        active = objective.table(point.theta)[:, 1:].any(axis=0)
        working |= active
        newcomers = max(_FIRST_COLUMNS, int(active.sum()))
        working[np.argsort(np.where(working, np.inf, -pull), kind="stable")[:newcomers]] = True
        if not data.is_sparse and working.sum() * data.shape[0] > max(_MAX_SHARE * data.elements, _FEW_ELEMENTS):
            return _finish_in_place(objective, point.theta, tol, observe)
        theta, status = _solve_on(objective, np.flatnonzero(working), point.theta, tol)
        point = objective.at(theta)
        request = observe(point)
    return point, request


def _finish_in_place(objective: Objective, theta: Array, tol: float, observe: Observer) -> tuple[Point, str]:
    return minimise(Strategy(objective), theta, tol, lambda point: None if point.theta is theta else observe(point))


def _solve_on(objective: Objective, columns: Array, theta: Array, tol: float) -> tuple[Array, str]:
    view = objective.data.with_columns(columns)
    narrow, kept = replace(objective, data=view, centre=objective.centre[columns]), np.r_[0, columns + 1]
    countdown = iter(range(_MAX_INNER_ITERATIONS, -1, -1))
    start = objective.table(theta)[:, kept].ravel()
    point, status = minimise(Strategy(narrow), start, tol / 100, lambda _: None if next(countdown) else "stalled")
    table = objective.data.zero_theta()
    table[:, kept] = narrow.table(point.theta)
    return table.ravel(), status
