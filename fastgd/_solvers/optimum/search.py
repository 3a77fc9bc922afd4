"""The loop: step, search the line, improve the Hessian when that pays, and stop when the gap is proven small."""

import math
from collections.abc import Callable
from dataclasses import replace

from fastgd._data import Dataset
from fastgd._errors import OVERFLOW_AT_START
from fastgd._kernels.jit import Array
from fastgd._losses import SQUARED
from fastgd._solvers.gram import centred_gram
from fastgd._solvers.optimum import stop_test
from fastgd._solvers.optimum.curvature import Curvature, dense_metric
from fastgd._solvers.optimum.line_search import line_search
from fastgd._solvers.optimum.model import Model
from fastgd._solvers.optimum.objective import Objective, Point
from fastgd._solvers.optimum.strategy import Strategy

# Sees the start and then each new point, and may return a status to end the search with.
Observer = Callable[[Point], str | None]

_MAX_SAMPLE_ITERATIONS = 30
_MAX_IDLE_ITERATIONS = 50
_POLISHED = 1e-26


def minimise(strategy: Strategy, init: Array | None, tol: float, observe: Observer) -> tuple[Point, str]:
    search = Search(strategy, *_begin(strategy, init), tol)
    return search.run(observe)


def _begin(strategy: Strategy, init: Array | None) -> tuple[Point, Curvature]:
    objective = strategy.objective
    data = objective.data
    theta = objective.baseline() if init is None else init
    if init is None and data.family is SQUARED and strategy.dense and strategy.share == 1:
        return _begin_least_squares(objective, theta)

    rows, point = strategy.first_rows(), None
    if init is None and strategy.copies_sample:
        guess, baseline_cost = _fit_sample(objective, rows, theta)
        point = objective.at(guess)
        if not point.cost < baseline_cost:  # the sample has misled
            point = min(point, objective.at(theta), key=lambda choice: choice.cost)
    point = point or objective.at(theta)
    if point.cost == math.inf:
        raise ValueError(OVERFLOW_AT_START)
    return point, strategy.first(rows, point.theta)


def _begin_least_squares(objective: Objective, theta: Array) -> tuple[Point, Curvature]:
    """One pass gives the cost, the gradient and the Hessian together."""
    data = objective.data
    gram, offset_squares = centred_gram(data, theta[0])
    point = objective.point(theta, gram[-1, -1] / 2, -gram[-1, :-1])
    metric = dense_metric(objective, gram[:-1, :-1], data, objective.table(theta), 0.0)
    return point, Curvature(metric, data, theta, offset_squares=offset_squares)


def _fit_sample(objective: Objective, sample: Dataset, theta: Array) -> tuple[Array, float]:
    """The sample's optimum, as closely as it deserves, and the sample's cost at `theta`."""
    strategy = Strategy(replace(objective, data=sample), rough=True)
    start = strategy.objective.at(theta)
    if start.cost == math.inf:
        return theta, math.inf
    sampling_error = objective.size / sample.shape[0]
    search = Search(strategy, start, strategy.first(strategy.first_rows(), theta), sampling_error / 20)
    point, _ = search.run(lambda _: "max_iter" if search.iterations == _MAX_SAMPLE_ITERATIONS else None)
    return point.theta, start.cost


class Search:
    def __init__(self, strategy: Strategy, point: Point, curvature: Curvature, tol: float) -> None:
        self.objective, self.strategy, self.point, self.tol = strategy.objective, strategy, point, tol
        self.model = Model(self.objective, curvature.metric)
        self.iterations = self.idle_iterations = 0
        self.lowest_cost = self.lowest_promise = self.last_promise = math.inf
        self._adopt(curvature)
        if not curvature.spans(self.objective, point):
            self._adopt(strategy.better(curvature, point))

    def _adopt(self, curvature: Curvature) -> None:
        self.curvature, self.model.metric = curvature, curvature.metric
        if self.strategy.dense:  # a whole Hessian knows more than the old steps do
            self.model.pairs.clear()
        self.promises: list[float] = []
        # How much larger the proven gap is expected to be than the model's promise.
        self.looseness = 1.0 if self.strategy.rough else 1 / curvature.share
        if curvature.share < 1 and not (self.strategy.rough or self.strategy.copies_sample):
            self.looseness *= 8  # it was measured far from the optimum

    def _improve(self) -> bool:
        """Replace the Hessian by a better one, or else forget the corrections to it. False if neither is left."""
        if not self.strategy.is_best(self.curvature, self.point):
            self._adopt(self.strategy.better(self.curvature, self.point))
        elif self.model.pairs:
            self.model.pairs.clear()
        else:
            return False
        return True

    def run(self, observe: Observer) -> tuple[Point, str]:
        request = observe(self.point)
        while request != "callback":
            step = self.model.step(self.point)
            promise = self.objective.promise(self.point, step)
            self.promises.append(promise)
            target = stop_test.allowance(self.curvature, self.point, self.tol) / self.looseness

            if stop_test.separates(self.objective, self.point):
                return self.point, "separated"
            if self._is_perfect() or (promise <= target and (request or self._is_polished(step, promise))):
                if status := self._prove(promise):
                    return self.point, status
                if self.looseness == math.inf and self._improve():
                    continue
            if request:
                break
            wanted = self.strategy.wants_better(self.curvature, self.promises, target, self.iterations)
            if wanted and not self.strategy.is_best(self.curvature, self.point):
                self._improve()
                continue

            if self._move(step, promise):
                request = observe(self.point)
            elif not self._improve():
                return self.point, self._prove(promise) or "stalled"
        return self.point, request

    def _is_perfect(self) -> bool:
        """A loss that cannot be negative leaves no gap larger than the cost itself."""
        return self.objective.data.family is SQUARED and self.point.cost <= self.curvature.rounding(self.point)

    def _is_polished(self, step: Array, promise: float) -> bool:
        """Zeros must have landed, and a small problem goes on for as long as Newton's method gains digits."""
        theta = self.point.theta
        if self.objective.l1 and ((theta != 0) & (theta + step == 0)).any():
            return False
        at_rounding = promise <= _POLISHED * self.curvature.magnitude(self.point) or promise > self.last_promise / 100
        return at_rounding or not self.strategy.is_small

    def _prove(self, promise: float) -> str | None:
        """The final status if there is one. Otherwise this notes how far the proof fell short."""
        if self.strategy.rough or self._is_perfect():
            return "optimal"
        question = self.objective, self.curvature, self.point, self.tol
        bound, enough = stop_test.gap_bound(*question), stop_test.allowance(self.curvature, self.point, self.tol)
        if bound <= enough:
            return "optimal"
        if self.strategy.is_best(self.curvature, self.point) and self.strategy.dense:
            return stop_test.status_without_saturated_rows(*question)
        within_reach = promise > 0 and (bound < 1e3 * enough or not self.strategy.dense)
        self.looseness = bound / promise if within_reach else math.inf
        return None

    def _move(self, step: Array, promise: float) -> bool:
        if self.idle_iterations >= _MAX_IDLE_ITERATIONS:
            return False
        # A fresh Newton step should all but level the cost, while an older model's need only make headway.
        levelling = 0.3 if self.strategy.dense and not self.model.pairs else 0.9
        magnitude = self.curvature.magnitude(self.point)
        if self.objective.data.family.name == "poisson":  # a difference of terms the size of the counts
            magnitude += 1e-7 * self.curvature.metric.diagonal[0]
        point = line_search(self.objective, self.point, step, promise, magnitude, levelling)
        if point is None:
            return False
        self.model.learn(self.point, point)
        self.point, self.last_promise = point, promise
        self.iterations += 1
        gained = point.cost < self.lowest_cost or promise < self.lowest_promise
        self.idle_iterations = 0 if gained else self.idle_iterations + 1
        self.lowest_cost, self.lowest_promise = min(self.lowest_cost, point.cost), min(self.lowest_promise, promise)
        return True
