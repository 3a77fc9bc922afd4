"""Newton's method, with the Hessian of all the rows. One that is dear is kept for as long as L-BFGS does well on it."""

import functools
import math
from collections.abc import Callable
from typing import Any

from fastgd._data import Dataset
from fastgd._solver import cost_model
from fastgd._solver.hessians.dense import DenseHessian
from fastgd._solver.hessians.schur import BlockHessian
from fastgd._solver.routes.base import Route
from fastgd._solver.search.loop import Search

_LONGEST_TRIAL = 16  # steps before a Hessian's rate is judged


def is_worth_keeping(price: float, decrements: list[float], target: float) -> bool:
    """Whether, at its present rate, a Hessian will reach the target in fewer passes than a new one would cost."""
    if not target > 0:
        return False
    if len(decrements) <= max(2, min(price / 4, _LONGEST_TRIAL)) or not decrements[-1] > target:
        return True
    digits_per_step = math.log(decrements[-3] / decrements[-1]) / 2 if decrements[-3] > 0 else 0.0
    return math.log(decrements[-1] / target) <= (price + 3) * digits_per_step


class Newton(Route):
    def __init__(
        self, hessian: Any = None, kind: Any = DenseHessian, price: Callable[[Dataset], float] = cost_model.of_hessian
    ) -> None:
        self.hessian, self.kind, self.price = hessian, kind, price

    def run(self, search: Search) -> str:
        search.start()
        objective, data = search.objective, search.objective.data
        if data.family.is_quadratic:
            self.hessian = self.hessian or self.kind.measure(objective, search.point.theta)
            search.memory.clear()
            return search.descend(self.hessian, lambda *_: True) or "stalled"

        price = cost_model.in_passes(self.price(data), data)
        keeps_hessian = (lambda *_: False) if search.polish else functools.partial(is_worth_keeping, price)
        status = self.hessian and search.descend(self.hessian, keeps_hessian)
        while not status:
            self.hessian = self.kind.measure(objective, search.point.theta, search.damping)
            search.memory.clear()  # a new Hessian knows more than the old steps do
            status = search.descend(self.hessian, keeps_hessian)
        return status


class Elimination(Route):
    """Columns too nearly collinear for the Schur complement to resolve hand over to the whole Hessian, if it fits."""

    def __init__(self) -> None:
        self.blocks, self.whole = Newton(kind=BlockHessian, price=cost_model.of_elimination), Newton()

    def run(self, search: Search) -> str:
        status = self.blocks.run(search)
        if status != "stalled" or not cost_model.fits(search.objective.size, search.objective.data):
            return status
        search.reset_stall_counter()
        return self.whole.run(search)
