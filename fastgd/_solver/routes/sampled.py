"""Tall data: L-BFGS on all the rows, preconditioned and proven by the Hessian of a sample.

A Hessian from s rows leaves about p/s of the gap at each pass, where p is the number of parameters.
"""

import functools
import math
from dataclasses import replace

from fastgd._base.types import Array
from fastgd._data import Dataset, sampling
from fastgd._solver import cost_model
from fastgd._solver.hessians.dense import DenseHessian
from fastgd._solver.objective import Objective
from fastgd._solver.routes.base import Route
from fastgd._solver.routes.newton import Newton, is_worth_keeping
from fastgd._solver.search.loop import Search

_FEWEST_ROWS, _FEWEST_ROWS_EACH, _AMPLE_ROWS_EACH = 4000, 20, 400
_MAX_COPIED_SHARE, _MAX_COPIED_ELEMENTS = 1 / 16, 1 << 23
# With fewer parameters, a Hessian of rows that stay in place costs much the same however few they are.
_WORTH_THINNING = 64
_MAX_SAMPLE_ITERATIONS = 30
# How much looser a proof is from a Hessian that was measured far from the optimum.
_STALE_GAP_RATIO = 8


def _fewest_rows(data: Dataset) -> int:
    return max(_FEWEST_ROWS, _FEWEST_ROWS_EACH * cost_model.parameters(data))


def sample_for(data: Dataset) -> tuple[float, bool]:
    """The share of the rows to sample, which is 1 if they are too few, and whether that is small enough to copy."""
    (m, n), p, fewest = data.shape, cost_model.parameters(data), _fewest_rows(data)
    ample = max(_AMPLE_ROWS_EACH * p, 4 * _FEWEST_ROWS, m / 64)
    copied = min(ample, max(fewest, _MAX_COPIED_ELEMENTS / n), _MAX_COPIED_SHARE * m)
    if copied >= fewest:
        return copied / m, True
    return (fewest / m if 2 * fewest <= m and p >= _WORTH_THINNING else 1.0), False


class Sampled(Route):
    """A sample that misses something, such as a rare column, hands over to `Newton`."""

    def __init__(self, share: float, is_copied: bool) -> None:
        self.share, self.is_copied = share, is_copied
        self.hessian: DenseHessian | None = None
        self.exact: Newton | None = None

    def run(self, search: Search) -> str:
        if self.exact is None:
            if status := self._descend(search):
                return status
            self.exact = Newton()
        return self.exact.run(search)

    def _descend(self, search: Search) -> str | None:
        objective, data = search.objective, search.objective.data
        is_near = self.is_copied and not search.has_started
        if self.hessian is None:
            sample = (sampling.gather if self.is_copied else sampling.thin)(data, self.share)
            if is_near:
                _start_from_sample(search, sample)
            search.start()
            self.hessian = DenseHessian.measure(objective, search.point.theta, rows=sample, share=self.share)
        if _misses_a_column(search, self.hessian):
            return None

        gap_ratio = 1.0 if search.unproven else (1 if self.is_copied else _STALE_GAP_RATIO) / self.share
        for is_last in (True,) if is_near or data.family.is_quadratic else (False, True):
            price = cost_model.in_passes(cost_model.of_hessian(data, 1.0 if is_last else self.share), data)
            status = search.descend(self.hessian, functools.partial(is_worth_keeping, price), gap_ratio)
            if status or is_last:
                break
            self.hessian = DenseHessian.measure(objective, search.point.theta, rows=self.hessian.rows, share=self.share)
            search.memory.clear()
        return status


def _misses_a_column(search: Search, hessian: DenseHessian) -> bool:
    point, penalty = search.point, search.objective.penalty
    return bool((penalty.kkt_violation(point.theta, -point.gradient) > 0)[hessian.diagonal + penalty.ridge == 0].any())


def sample_optimum(objective: Objective, sample: Dataset, baseline: Array) -> tuple[Array, float] | None:
    """The sample's optimum, found only as closely as it deserves, and its cost at the baseline, if that is finite."""
    sampling_error = objective.size / sample.shape[0]
    inner = Search.limited(replace(objective, data=sample), sampling_error / 20, _MAX_SAMPLE_ITERATIONS, unproven=True)
    start = inner.objective.at(baseline)
    if start.cost == math.inf:
        return None
    inner.accept(start)
    share = _fewest_rows(sample) / sample.shape[0]
    (Sampled(share, is_copied=False) if share <= 0.5 else Newton()).run(inner)
    return inner.point.theta, start.cost


def _start_from_sample(search: Search, sample: Dataset) -> None:
    objective, baseline = search.objective, search.objective.baseline()
    if (found := sample_optimum(objective, sample, baseline)) is None:
        return
    theta, cost_to_beat = found
    point = objective.at(theta)
    if not point.cost < cost_to_beat:  # the sample has misled
        point = min(point, objective.at(baseline), key=lambda choice: choice.cost)
    search.accept(point)
