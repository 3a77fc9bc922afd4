"""Too many parameters for a Hessian: L-BFGS with a preconditioner, which is refreshed ever more rarely."""

import math

from fastgd._optimum.hessian import LEAST_DAMPING
from fastgd._optimum.implicit import ImplicitHessian
from fastgd._optimum.routes.route import Route
from fastgd._optimum.search import Search

_MAX_PATIENCE = 200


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
            until = min(math.inf if is_quadratic else max(2 * search.iterations, search.iterations + 2), self.budget)
            status = search.descend(self.hessian, lambda *_, until=until: search.iterations < until)
        if self.fallback is None or status not in (None, "stalled"):
            return status or "stalled"
        self.budget = 0
        search.take_heart()
        return self.fallback.run(search)
