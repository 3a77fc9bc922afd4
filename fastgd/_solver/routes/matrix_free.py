"""Too many parameters for a Hessian: L-BFGS with a preconditioner, which is refreshed ever more rarely."""

import functools
import math

from fastgd._data import sampling
from fastgd._solver.hessians.dense import LEAST_DAMPING
from fastgd._solver.hessians.implicit import ImplicitHessian
from fastgd._solver.routes.base import Route
from fastgd._solver.routes.newton import is_worth_keeping
from fastgd._solver.search.loop import Search

_MOST_ITERATIONS = 200  # before a fallback, however expensive that is
_GROWTH = 4  # of the iterations, from one preconditioner to the next
_FIRST_SHARE = 4  # the first preconditioner takes this fraction of the second's rows
# The passes that must be left for a new one to pay. It costs about three, and saves a quarter of those. But the first
# for several classes or for factors cannot tell their rows apart, so the second saves most.
_REFRESH, _FIRST_BLOCKS_REFRESH = 12, 3


class MatrixFree(Route):
    """Once it has spent the `passes` that its `fallback` would cost, it hands over to that."""

    has_cheap_proof = False

    def __init__(self, fallback: Route | None = None, passes: float = math.inf, rough_share: float = 0.0) -> None:
        """With a `rough_share`, the first preconditioners come from so many of the rows, and steps may use float32."""
        self.fallback, self.budget = fallback, min(passes, _MOST_ITERATIONS) if fallback else math.inf
        self.implicit: ImplicitHessian | None = None
        self.rough_share = rough_share

    def run(self, search: Search) -> str:
        objective, status = search.objective, None
        search.rough = objective.rough() if self.rough_share and search.allows_rough and not search.polish else None
        # Far from the optimum, the curvature is soon out of date, so it deserves few rows.
        shares = [self.rough_share, self.rough_share / _FIRST_SHARE][: 2 - search.has_started] if search.rough else []
        is_quadratic = objective.data.family.is_quadratic
        has_blocks = objective.data.outputs > 1 or objective.data.factor_of is not None
        search.start()
        while not status and search.iterations < self.budget:
            theta, damping = search.point.theta, LEAST_DAMPING if is_quadratic else search.damping
            if shares:
                rows = objective.data if (share := shares.pop()) == 1 else sampling.gather(objective.data, share)
                self.implicit = ImplicitHessian.estimate(objective, theta, damping, rows, share)
            elif self.implicit is None or not is_quadratic:
                self.implicit = ImplicitHessian.measure(objective, theta, damping)
            until = math.inf if is_quadratic else _GROWTH * max(search.iterations, 0.75)
            refresh = _FIRST_BLOCKS_REFRESH if has_blocks and not search.iterations else _REFRESH
            status = search.descend(self.implicit, functools.partial(self._keeps_hessian, search, until, refresh))
        search.end_rough_steps()
        if self.fallback is None or status not in (None, "stalled"):
            return status or "stalled"
        self.budget = 0
        search.reset_stall_counter()
        return self.fallback.run(search)

    def _keeps_hessian(
        self, search: Search, until: float, refresh: int, decrements: list[float], target: float
    ) -> bool:
        """A target of 0 means that a proof has failed outright, and may need a fresher Hessian."""
        if search.iterations >= self.budget or (target == 0 and until < math.inf):
            return False
        return search.iterations < until or is_worth_keeping(refresh, decrements, target)
