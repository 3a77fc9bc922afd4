"""Too many parameters for a Hessian: L-BFGS with a preconditioner, which is refreshed ever more rarely."""

import functools
import math

from fastgd._solver.hessians.dense import LEAST_DAMPING
from fastgd._solver.hessians.implicit import ImplicitHessian
from fastgd._solver.routes.base import Route
from fastgd._solver.routes.newton import is_worth_keeping
from fastgd._solver.search.loop import Search

_MAX_PATIENCE = 200
_GROWTH = 4  # of the iterations, from one Hessian to the next
_REFRESH = 3  # about what one costs, in passes


class MatrixFree(Route):
    """Once it has spent the price of a `fallback`, in passes, it hands over to that."""

    def __init__(self, fallback: Route | None = None, price: float = math.inf) -> None:
        self.fallback, self.budget = fallback, min(price, _MAX_PATIENCE) if fallback else math.inf
        self.hessian: ImplicitHessian | None = None

    def run(self, search: Search) -> str:
        search.start()
        is_quadratic, status = search.objective.data.family.is_quadratic, None
        while not status and search.iterations < self.budget:
            if self.hessian is None or not is_quadratic:
                damping = LEAST_DAMPING if is_quadratic else search.damping
                self.hessian = ImplicitHessian.measure(search.objective, search.point.theta, damping)
            until = math.inf if is_quadratic else _GROWTH * max(search.iterations, 0.75)
            status = search.descend(self.hessian, functools.partial(self._is_patient, search, until))
        if self.fallback is None or status not in (None, "stalled"):
            return status or "stalled"
        self.budget = 0
        search.reset_stall_counter()
        return self.fallback.run(search)

    def _is_patient(self, search: Search, until: float, decrements: list[float], target: float) -> bool:
        """A proof that fails outright leaves no target, and may need a fresher Hessian."""
        if search.iterations >= self.budget or (target == 0 and until < math.inf):
            return False
        return search.iterations < until or is_worth_keeping(_REFRESH, decrements, target)
