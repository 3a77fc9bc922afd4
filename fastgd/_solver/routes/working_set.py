"""Many features under a penalty with kinks: solve on the few that matter, and check the rest with one pass.

The pass carries the narrow problem's dual point to every column. If all the others then meet their KKT conditions, it
is a dual point of the whole problem, with the same gap.
"""

import math

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Rows, passes
from fastgd._solver import cost_model
from fastgd._solver.hessians.dense import DenseHessian
from fastgd._solver.objective import Objective, Point
from fastgd._solver.proof.duality_gap import shifted_slopes
from fastgd._solver.routes.base import Chooser, Job, Route
from fastgd._solver.search.loop import Search

_FIRST_COLUMNS = 32  # after which the set at most doubles in a round
_VALUES_A_COLUMN = 128  # copying any sparse columns reads them all, so a round may add one for each 128 stored values
_MARGIN = 0.015  # columns this close to violating their KKT conditions come in too, which usually saves a round
_MAX_SHARE, _FEW_ELEMENTS = 0.25, 1 << 22  # the columns are copied, so past both of these X is solved in place
_PATH_SQUARES = 4  # but a path's copy may have this many values for each in its Hessian, which is about as large in all
_MAX_INNER_ITERATIONS = 1000  # as `fit`'s own default
_ROUGH = 1e-5  # the `tol` of a round that is sure not to be the last


class WorkingSet(Route):
    inner: Route

    def __init__(self, choose: Chooser, screens_paths: bool, is_on_path: bool) -> None:
        self.choose, self.screens_paths, self.columns = choose, screens_paths, np.empty(0, np.intp)
        self.is_on_path = is_on_path
        self.narrow: Objective | None = None
        self.whole: Route | None = None
        self.pruned_at, self.runs = math.inf, 0

    def run(self, search: Search) -> str:
        search.start()
        self.runs += 1
        objective, status = search.objective, None
        while self.whole is None and search.request != "callback":
            newcomers, violators = self._screen(objective, search.point)
            if status and not violators:
                return status
            if search.request:
                break
            if not self._admit(objective, search.point, newcomers):
                self.whole = self.choose(Job.within(objective, "in place"))
                search.point = objective.at(search.point.theta)
            elif violators > len(newcomers) or (violators and not self.inner.has_cheap_proof):
                self._approach(search, _ROUGH if violators > min(len(newcomers), _MARGIN * len(self.columns)) else 0.0)
                status = None
            else:
                status = self._solve(search)
        return self.whole.run(search) if self.whole else search.request or "stalled"

    def _screen(self, objective: Objective, point: Point) -> tuple[Array, int]:
        """The columns to bring in, and how many of those outside break their KKT conditions."""
        violation = objective.penalty.kkt_violation(point.theta, -point.gradient)
        violation[point.theta != 0] = np.inf
        if self.narrow is None:
            violation[np.logical_and(*objective.penalty.recession())] = np.inf
        violation = objective.by_output(violation)[:, 1:].max(axis=0)
        violation[self.columns] = -np.inf
        wanted = np.flatnonzero(violation > -_MARGIN)
        cheap = objective.data.elements // _VALUES_A_COLUMN * objective.data.is_sparse
        most = np.count_nonzero(violation == np.inf) + max(_FIRST_COLUMNS, len(self.columns), cheap)
        if len(wanted) > most:
            wanted = np.sort(wanted[np.argpartition(-violation[wanted], most)[:most]])
        if self.narrow is None and len(wanted) == 0:
            wanted = violation.argmax()[None]
        return wanted, int(np.count_nonzero(violation > 0))

    def _admit(self, objective: Objective, point: Point, newcomers: Array) -> bool:
        """False if that would copy too much."""
        data = objective.data
        active = objective.by_output(point.theta)[:, self.columns + 1].any(axis=0)
        # Idle columns leave only after real progress, so that they cannot cycle.
        is_stale = point.cost < 0.99 * self.pruned_at and (~active).sum() > max(
            2 * int(active.sum()), cost_model.SCREENED
        )
        self.pruned_at = point.cost if is_stale else self.pruned_at
        is_needed = active | objective.by_output(objective.unpenalised)[0, self.columns + 1]
        kept = self.columns[is_needed] if is_stale else self.columns
        self.columns = np.concatenate([kept, newcomers])
        size = data.outputs * (len(self.columns) + 1)
        has_room = cost_model.fits(size, data)
        most = max(_MAX_SHARE * data.elements, _FEW_ELEMENTS, _PATH_SQUARES * size**2 * (self.is_on_path and has_room))
        if len(self.columns) / data.shape[1] * data.elements > most:
            return False

        if self.narrow is None or is_stale:
            view, hessian = data.with_columns(self.columns), None
        else:
            view = self.narrow.data.with_more_columns(self.columns) if len(newcomers) else self.narrow.data
            hessian = self.inner.hessian if isinstance(self.inner.hessian, DenseHessian) else None
        self.narrow = objective.restricted(self.columns, view)
        details = dict(
            new_columns=len(newcomers), has_hessian=bool(hessian), has_room=has_room, is_on_path=self.is_on_path
        )
        self.inner = self.choose(Job.within(self.narrow, "working set", **details))
        self.inner.hessian = hessian if self.inner.has_cheap_proof else None
        return True

    def _narrow_search(self, search: Search, tol: float, **manner: bool) -> tuple[Search, str]:
        assert self.narrow is not None
        entries, guess = search.objective.entries(self.columns), search.guess
        inner = Search.limited(self.narrow, tol, _MAX_INNER_ITERATIONS, **manner)
        start, search.guess = None if guess is None else self.narrow.at(guess[entries]), None
        inner.accept(start if start and start.cost < search.point.cost else self.narrow.at(search.point.theta[entries]))
        return inner, self.inner.run(inner)

    def _approach(self, search: Search, tol: float) -> None:
        """One iteration of the whole search, without a proof: the set is sure to grow, or a proof is expensive."""
        objective, (inner, _) = search.objective, self._narrow_search(search, max(tol, search.tol), unproven=True)
        search.accept(objective.at(_embedded(inner.point.theta, objective.entries(self.columns), objective.size)))

    def _solve(self, search: Search) -> str:
        """One iteration of the whole search, which may be its last."""
        objective, entries = search.objective, search.objective.entries(self.columns)
        # A small working set is solved to rounding, as any small problem is, except along a path.
        is_small = self.runs == 1 and self.narrow is not None and cost_model.is_small(self.narrow.data)
        inner, status = self._narrow_search(search, search.tol, polish=search.polish or is_small)
        narrow, status = inner.objective, status.replace("max_iter", "stalled")
        theta = _embedded(inner.point.theta, entries, objective.size)
        if status == "stalled":
            search.accept(objective.at(theta))
            return status
        _, hessian, step, direction, _ = inner.certificate
        gradient = np.zeros(objective.size)
        if step is not None:
            stack = map(narrow.by_output, (hessian.theta, inner.point.theta, step))
            gradient = hessian.rows.reduce(_shifted_gradient, *stack, hessian.damping)
        direction = None if direction is None else _embedded(direction, entries, objective.size)
        search.certificate = inner.certificate._replace(direction=direction)
        search.accept(objective.point(theta, inner.point.losses, gradient))
        return status


def _embedded(values: Array, entries: Array, size: int) -> Array:
    result = np.zeros(size)
    result[entries] = values
    return result


@np.errstate(all="ignore")
def _shifted_gradient(narrow: Rows, then: Array, now: Array, step: Array, damping: float) -> Array:
    assert narrow.whole is not None
    z, shift = shifted_slopes(narrow, then, now, step, damping)
    return passes.transposed(narrow.whole, narrow.weighted(narrow.family.slopes(z, narrow.y) + shift))
