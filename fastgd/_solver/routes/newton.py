"""Newton's method with the Hessian of all the rows. An expensive Hessian is kept while L-BFGS converges fast on it."""

import functools
import math
from typing import Any

from fastgd._solver import cost_model
from fastgd._solver.hessians.absorbed import AbsorbedHessian
from fastgd._solver.hessians.dense import DenseHessian
from fastgd._solver.hessians.implicit import RowsHessian
from fastgd._solver.hessians.schur import BlockHessian
from fastgd._solver.routes.base import Route
from fastgd._solver.search.loop import Search

_LONGEST_TRIAL = 16  # steps before a Hessian's rate of convergence is judged
# Along a path, a fresh Hessian takes this many steps for each penalty. An old one is replaced once its further steps
# have come to this share of the cost of a new one.
_FRESH_STEPS, _MOST_WASTE = 2, 0.5


def is_worth_keeping(passes: float, decrements: list[float], target: float, trial: int = 0) -> bool:
    """Whether, at its present rate, a Hessian will reach the target in fewer than the `passes` that a new one costs."""
    if not target > 0:
        return False
    if len(decrements) <= max(2, trial, min(passes / 4, _LONGEST_TRIAL)) or not decrements[-1] > target:
        return True
    rate = math.log(decrements[-3] / decrements[-1]) / 2 if decrements[-3] > 0 else 0.0
    return math.log(decrements[-1] / target) <= (passes + 3) * rate


class Newton(Route):
    kind: Any = DenseHessian
    seconds: Any = staticmethod(cost_model.of_hessian)

    def run(self, search: Search) -> str:
        search.start()
        objective, data = search.objective, search.objective.data
        if self.hessian and len(self.hessian.theta) < objective.size:  # a working set has grown
            self.hessian = self.hessian.extended(objective) if data.outputs == 1 else None
        if data.family.is_quadratic:
            self.hessian = self.hessian or self.kind.measure(objective, search.point.theta)
            search.memory.clear()
            return search.descend(self.hessian, lambda *_: True) or "stalled"
        passes = cost_model.in_passes(self.seconds(data), data)
        keeps_hessian = (lambda *_: False) if search.polish else functools.partial(is_worth_keeping, passes)
        status, before = None, search.iterations
        if self.hessian and self.hessian.wasted_steps < _MOST_WASTE * passes:
            status = search.descend(self.hessian, keeps_hessian)
            self.hessian.wasted_steps += max(search.iterations - before - _FRESH_STEPS, 0)
        while not status:
            self.hessian = self.kind.measure(objective, search.point.theta, search.damping)
            search.memory.clear()  # the new Hessian supersedes the old steps
            status = search.descend(self.hessian, keeps_hessian)
        return status


class Elimination(Newton):
    """For a factor with many levels, which a Schur complement eliminates from each step.

    Columns too nearly collinear for that complement to resolve go to the `fallback`.
    """

    kind: Any = BlockHessian
    seconds = staticmethod(cost_model.of_elimination)

    def __init__(self, fallback: Route | None) -> None:
        self.fallback = fallback

    def run(self, search: Search) -> str:
        status = super().run(search)
        if status != "stalled" or self.fallback is None:
            return status
        search.reset_stall_counter()
        return self.fallback.run(search)


class Dual(Elimination):
    """For more features than rows, all under a ridge, with L1 or bounds too. Each step is found through its dual."""

    kind = RowsHessian
    seconds = staticmethod(cost_model.of_row_space)

    def run(self, search: Search) -> str:
        self.hessian = None  # a working set's last one had other columns
        return super().run(search)


class Within(Route):
    """For absorbed factors. A solve is an iteration of its own, which costs no more on a fresh Hessian."""

    def run(self, search: Search) -> str:
        search.start()
        status = None
        while not status:
            self.hessian = AbsorbedHessian.measure(search.objective, search.point.theta, search.damping, self.hessian)
            status = search.descend(self.hessian, lambda *_: True)
        return status
