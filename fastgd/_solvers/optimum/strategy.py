"""Which Hessian is worth its price, and when. Prices come from shapes, never timings, so runs repeat bit for bit."""

import math

from fastgd._data import Dataset
from fastgd._kernels.jit import Array
from fastgd._losses import SQUARED
from fastgd._solvers.optimum import sampling
from fastgd._solvers.optimum.curvature import Curvature, measure
from fastgd._solvers.optimum.metrics import DenseMetric
from fastgd._solvers.optimum.objective import Objective, Point

# A Hessian from s rows leaves about p/s of the gap at each step, where p is the number of parameters.
_FEWEST_ROWS_EACH, _AMPLE_ROWS_EACH = 20, 400
_MAX_COPIED_SHARE, _MAX_COPIED_ELEMENTS = 1 / 16, 1 << 23
_MIN_SAMPLE = 4000
_SMALL_SECONDS = 5e-3
_ALWAYS_AFFORDABLE_PARAMETERS = 2000
_MAX_PASSES_FOR_FIRST_HESSIAN, _MAX_DIAGONAL_ITERATIONS = 100, 200
_WIDTHS = [16.0**power for power in range(14)]


class Strategy:
    def __init__(self, objective: Objective, *, exact: bool = False, rough: bool = False) -> None:
        """With `exact`, every Hessian is whole and from all the rows. With `rough`, only a starting point is wanted."""
        self.objective, self.rough = objective, rough
        data, p = objective.data, objective.size
        m, n = data.shape
        self.is_small = exact or (not rough and self._hessian_seconds(1.0) <= _SMALL_SECONDS)
        self.fits_in_memory = exact or p * p <= max(_ALWAYS_AFFORDABLE_PARAMETERS**2, data.elements)

        fewest = max(_MIN_SAMPLE, _FEWEST_ROWS_EACH * p)
        wanted = min(max(_AMPLE_ROWS_EACH * p, 4 * _MIN_SAMPLE, m / 64), max(fewest, _MAX_COPIED_ELEMENTS / n))
        copied = min(wanted, _MAX_COPIED_SHARE * m)
        # A Hessian that never changes is worth a few passes: one step with it ends the search.
        whole = self.is_small or (data.family is SQUARED and not rough and self._price(1.0) <= 5)
        self.copies_sample = not whole and not rough and copied >= fewest
        self.share = (
            copied / m
            if self.copies_sample
            else 1.0
            if whole or 2 * fewest > m or (p < 64 and not rough)
            else fewest / m
        )
        self.dense = self.is_small or (self.fits_in_memory and self._price(self.share) <= _MAX_PASSES_FOR_FIRST_HESSIAN)
        if not self.dense:
            self.copies_sample, self.share = False, 1.0
        self._thinned_hessians_left = 0 if self.copies_sample or data.family is SQUARED else 1

    def _pass_seconds(self) -> float:
        data = self.objective.data
        return (
            1e-4 + 5e-10 * (data.elements * (3 if data.is_sparse else 1) + 8 * data.shape[0]) * (data.outputs + 1) / 2
        )

    def _hessian_seconds(self, share: float) -> float:
        data, p = self.objective.data, self.objective.size
        m, grams = data.shape[0], max(1, math.comb(data.outputs, 2))
        products = (data.elements / m + 8) ** 2 * (3e-9 if data.is_sparse else 1e-11)
        weights = 0.0 if data.family is SQUARED else self._pass_seconds() + 2e-8 * m * data.outputs
        return grams * (1e-4 + share * m * products) + self._pass_seconds() + weights + p * p * (2e-8 + 1e-11 * p)

    def _price(self, share: float) -> float:
        """Of a dense Hessian, in passes."""
        return self._hessian_seconds(share) / self._pass_seconds()

    def first_rows(self) -> Dataset:
        data = self.objective.data
        if self.copies_sample:
            return sampling.gather(data, self.share, self.objective.centre)
        return sampling.thin(data, self.share) if self.share < 1 else data

    def first(self, rows: Dataset, theta: Array) -> Curvature:
        return measure(self.objective, rows, theta, dense=self.dense, share=self.share)

    def is_best(self, curvature: Curvature, point: Point) -> bool:
        """Whether `better` has nothing more to offer at this point."""
        return (
            curvature.share == 1
            and curvature.is_current(point)
            and isinstance(curvature.metric, DenseMetric) == self.dense
        )

    def better(self, curvature: Curvature, point: Point) -> Curvature:
        objective = self.objective
        if curvature.share < 1 and self._thinned_hessians_left and not curvature.is_current(point):
            self._thinned_hessians_left -= 1
            return self.first(curvature.rows, point.theta)
        exact = measure(objective, objective.data, point.theta, dense=self.dense)
        if exact.spans(objective, point) or objective.data.family is SQUARED:
            return exact
        # Some rows pull but have no curvature, as on the straight arms of a Huber loss. Look further along them.
        widened = (measure(objective, objective.data, point.theta, dense=self.dense, width=width) for width in _WIDTHS)
        return next((curvature for curvature in widened if curvature.spans(objective, point)), exact)

    def wants_better(self, curvature: Curvature, promises: list[float], target: float, iterations: int) -> bool:
        """Whether a new Hessian would pay, given the falls that this one has promised, one for each of its steps."""
        age = len(promises) - 1
        if not self.dense:
            if self.fits_in_memory and iterations >= min(self._price(1.0), _MAX_DIAGONAL_ITERATIONS):
                self.dense = True
            return self.dense or age >= max(4, iterations / 2)
        price = self._price(curvature.share if self._thinned_hessians_left else 1.0)
        if self.is_small or age < max(2, price / 4):
            return self.is_small
        if not promises[-1] > target > 0:
            return False
        digits_per_step = math.log(promises[-3] / promises[-1]) / 2 if promises[-3] > 0 else 0.0
        return math.log(promises[-1] / target) > (price + 3) * digits_per_step
