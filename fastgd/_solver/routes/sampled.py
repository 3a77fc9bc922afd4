"""Tall data: L-BFGS on all the rows, preconditioned and proven by the Hessian of a sample.

A Hessian from s rows leaves about p/s of the gap at each pass, where p is the number of parameters.
"""

import functools
import math
from dataclasses import replace

from fastgd._data import Dataset, sampling
from fastgd._solver import cost_model
from fastgd._solver.hessians.dense import DenseHessian
from fastgd._solver.objective import Objective
from fastgd._solver.routes.base import Chooser, Job, Route
from fastgd._solver.routes.newton import is_worth_keeping
from fastgd._solver.search.loop import Search

# A sample needs these rows in all, and for each parameter. Past the last, a larger one saves no pass.
_FEWEST_ROWS, _FEWEST_ROWS_EACH, AMPLE_ROWS_EACH = 4000, 20, 400
_MAX_COPIED_SHARE, MAX_COPIED_ELEMENTS = 1 / 16, 1 << 23  # which bound the extra memory
_WORTH_THINNING = 64  # parameters: with fewer, a Hessian of rows left in place costs the same however few they are
_MAX_SAMPLE_ITERATIONS = 30  # only a start is wanted, and a separable sample would never end
_PROOF_PASSES = 4  # what the proof would cost on all the rows, once their Hessian had taken the sample's place
_TRIAL = 4  # steps before the last sample is judged. L-BFGS takes a few to learn the rare columns that it gets wrong.
_SLOWEST_PACE = 4  # the share of the gap that a step may leave, in multiples of p/s
# The proven gap over the decrement, times the sample's share: for a Hessian from far off the optimum, and from near it.
_STALE_GAP_RATIO, _FRESH_GAP_RATIO = 8, 2


def fewest_rows(data: Dataset) -> int:
    return max(_FEWEST_ROWS, _FEWEST_ROWS_EACH * cost_model.parameters(data))


def sample_for(data: Dataset) -> tuple[float, bool]:
    """The share of the rows to sample, which is 1 if they are too few, and whether that is small enough to copy."""
    (m, n), p, fewest = data.shape, cost_model.parameters(data), fewest_rows(data)
    ample = max(AMPLE_ROWS_EACH * p, 4 * _FEWEST_ROWS, m / 64)
    copied = min(ample, max(fewest, MAX_COPIED_ELEMENTS / n), _MAX_COPIED_SHARE * m)
    if copied >= fewest:
        return copied / m, True
    return (fewest / m if 2 * fewest <= m and p >= _WORTH_THINNING else 1.0), False


def sample_search(objective: Objective, sample: Dataset) -> Search | None:
    """One that stops within 1/20 of the sampling error p/s. It stands at the baseline, or is None if that overflows."""
    tol = objective.size / sample.shape[0] / 20
    search = Search.limited(replace(objective, data=sample), tol, _MAX_SAMPLE_ITERATIONS, unproven=True)
    if (start := search.objective.at(objective.baseline())).cost == math.inf:
        return None
    search.accept(start)
    return search


def _passes_for_hessian(data: Dataset, share: float = 1.0) -> float:
    return cost_model.in_passes(cost_model.of_hessian(data, share), data)


def _keeps_pace(expected: float, decrements: list[float], target: float) -> bool:
    """Whether a Hessian from the sample's own optimum converges about as its rows promise, or needs one more step.

    The sample has few rows for a rare column, so its optimum can be far off there, and the curvature with it.
    """
    if not target > 0 or len(decrements) < 2:
        return target > 0
    before, last = decrements[-2:]
    return last <= _SLOWEST_PACE * expected * before or last * last <= target * before


class Sampled(Route):
    """A sample that misses something, such as a rare column, hands over to the `fallback` for good."""

    def __init__(self, share: float, is_copied: bool, fallback: Route, choose: Chooser) -> None:
        self.share, self.is_copied, self.fallback, self.choose = share, is_copied, fallback, choose
        self.sampled: DenseHessian | None = None
        self.has_failed = False

    def run(self, search: Search) -> str:
        if not self.has_failed and (status := self._descend(search)):
            return status
        self.has_failed = True
        return self.fallback.run(search)

    def _measure(self, search: Search, sample: Dataset) -> DenseHessian:
        self.sampled = DenseHessian.estimate(search.objective, search.point.theta, sample, self.share)
        return self.sampled

    def _descend(self, search: Search) -> str | None:
        data, is_near = search.objective.data, self.is_copied and not search.has_started
        if (hessian := self.sampled) is None:
            sample = (sampling.gather if self.is_copied else sampling.thin)(data, self.share)
            if is_near:
                self._start_from_sample(search, sample)
            search.start()
            hessian = self._measure(search, sample)
        point, penalty = search.point, search.objective.penalty
        if (penalty.kkt_violation(point.theta, -point.gradient) > 0)[hessian.diagonal + penalty.ridge == 0].any():
            return None  # the sample lacks a column that must move
        gap_ratio = 1.0 if search.unproven else (1 if self.is_copied else _STALE_GAP_RATIO) / self.share
        if not data.family.is_quadratic:
            if is_near:
                keeps_hessian = functools.partial(_keeps_pace, search.objective.size / hessian.rows.shape[0])
            else:
                keeps_hessian = functools.partial(is_worth_keeping, _passes_for_hessian(data, self.share))
            if status := search.descend(hessian, keeps_hessian, gap_ratio):
                return status
            hessian = self._measure(search, hessian.rows)
            search.memory.clear()
            gap_ratio = min(gap_ratio, _FRESH_GAP_RATIO / self.share)
        keeps_hessian = functools.partial(is_worth_keeping, _passes_for_hessian(data) + _PROOF_PASSES, trial=_TRIAL)
        return search.descend(hessian, keeps_hessian, gap_ratio)

    def _start_from_sample(self, search: Search, sample: Dataset) -> None:
        objective = search.objective
        if inner := sample_search(objective, sample):
            to_beat = inner.point.cost
            self.choose(Job.within(inner.objective, "sample")).run(inner)
            point = objective.at(inner.point.theta)
            if not point.cost < to_beat:  # the sample was unrepresentative
                point = min(point, objective.at(objective.baseline()), key=lambda choice: choice.cost)
            search.accept(point)
