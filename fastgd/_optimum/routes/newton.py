"""Newton's method, with the Hessian of all the rows. One that is dear is kept for as long as L-BFGS does well on it.

Where the loss is all but straight, a Newton step overshoots. The Hessian is then damped, in Levenberg and Marquardt's
manner, towards that of iteratively reweighted least squares.
"""

import functools
import math

from fastgd._optimum import prices
from fastgd._optimum.hessian import LEAST_DAMPING, DenseHessian
from fastgd._optimum.routes.route import Route
from fastgd._optimum.search import Search


def is_worth_keeping(price: float, decrements: list[float], target: float) -> bool:
    """Whether, at its present rate, a Hessian will reach the target in fewer passes than a new one would cost."""
    if not target > 0:
        return False
    if len(decrements) <= max(2, price / 4) or not decrements[-1] > target:
        return True
    digits_per_step = math.log(decrements[-3] / decrements[-1]) / 2 if decrements[-3] > 0 else 0.0
    return math.log(decrements[-1] / target) <= (price + 3) * digits_per_step


def next_damping(damping: float, step_length: float) -> float:
    if step_length < 0.25:
        return min(max(damping / math.sqrt(step_length), 1e-4), 1.0)
    return max(damping / (10 if step_length >= 1 else 1), LEAST_DAMPING)


class Newton(Route):
    def __init__(self, hessian: DenseHessian | None = None) -> None:
        self.hessian = hessian

    def run(self, search: Search) -> str:
        search.start()
        objective, data = search.objective, search.objective.data
        if data.family.is_quadratic:
            self.hessian = self.hessian or DenseHessian.measure(objective, search.point.theta)
            search.memory.clear()
            return search.descend(self.hessian, lambda *_: True) or "stalled"

        price = prices.in_passes(prices.of_hessian(data), data)
        patience = (lambda *_: False) if search.polish else functools.partial(is_worth_keeping, price)
        status = self.hessian and search.descend(self.hessian, patience)
        damping = self.hessian.damping if self.hessian else LEAST_DAMPING
        while not status:
            damping = next_damping(damping, search.step_length)
            self.hessian = DenseHessian.measure(objective, search.point.theta, damping)
            search.memory.clear()  # a new Hessian knows more than the old steps do
            status = search.descend(self.hessian, patience)
            if status == "stalled" and damping > LEAST_DAMPING:
                status, damping, search.step_length = None, LEAST_DAMPING, 1.0
        return status
