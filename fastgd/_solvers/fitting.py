"""`fit` and `normal_equation`."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from fastgd._data import load, options
from fastgd._data.gram import MAX_FEATURES
from fastgd._errors import warn_unconverged
from fastgd._kernels.jit import Array
from fastgd._kernels.threads import blas_threads
from fastgd._losses import Loss
from fastgd._optimum import prices, routes
from fastgd._optimum.derivative_check import slopes_are_derivatives
from fastgd._optimum.problem import Problem
from fastgd._optimum.routes.gram import Gram
from fastgd._optimum.search import Search
from fastgd._result import Callback, Result
from fastgd._solvers.watching import Watchers

_MAX_REFINEMENTS = 20
_ADVICE = {
    "max_iter": "fit has not proved the optimum after {n_iter} iterations: raise max_iter, loosen tol, or add l2",
    "stalled": "fit stalled short of a proven optimum: add l2, drop nearly collinear columns, or loosen tol. "
    "A loss of your own must be convex, and its slope must be its derivative",
    "separated": "the data are separable, wholly or in part, by {culprits}, so the cost falls for ever as θ grows: "
    "add a penalty such as l2=1, and check that y has more than one value",
}


def fit(
    X: Any,
    y: Any,
    *,
    loss: str | Loss = "squared",
    l2: float = 0.0,
    l1: float = 0.0,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    offset: Any = None,
    tol: float = 1e-10,
    max_iter: int = 1000,
    init: Any = None,
    callback: Callback | None = None,
    progress: bool | Literal["auto"] = "auto",
    n_threads: int | None = None,
) -> Result:
    """Minimise J(θ) = (Σ w·loss + l2/2·Σθⱼ² + l1·Σ|θⱼ|) / Σw, by the fastest route. Features need no scaling.

    Args:
        X, y: the features, (m, n) or (m,), and the targets. X may be an array, a data frame, sparse or a Dask array.
        loss: "squared", "logistic", "poisson", "softmax" or a convex `Loss`.
        l2, l1: the penalties, in the units of X. They spare the intercept. With `l1`, zeros are exact.
        fit_intercept: whether θ has a θ₀.
        sample_weight, offset: a weight for each row, and a known amount to add to each score.
        tol: the status is "optimal" once J − J* ≤ tol·J. Small problems are solved to rounding.
        max_iter: the most iterations on the full data.
        init: a θ to start from.
        callback: called with a `state` after each iteration. A true return value stops the run.
        progress: whether to show a bar. "auto" does after two seconds, on a terminal or in a notebook.
        n_threads: the most threads for this call.
    """
    watchers = Watchers(callback, progress)
    l2, l1, tol = options.real("l2", l2), options.real("l1", l1), options.real("tol", tol)
    fit_intercept, max_iter = (
        options.flag("fit_intercept", fit_intercept),
        options.integer("max_iter", max_iter, least=0),
    )
    data = load(X, y, loss, sample_weight, offset, n_threads)
    start = None if init is None else data.private_theta("init", init, fit_intercept)

    with watchers, blas_threads(1), np.errstate(all="ignore"):
        problem = Problem.of(data, fit_intercept, l1, l2)
        history = _History(problem, watchers, max_iter)
        search = Search(problem.objective, tol, history.observe, polish=prices.is_small(problem.objective.data))
        if start is not None:
            problem.start_from(search, start)
        status = routes.choose(problem.objective).run(search)
        return _conclude(problem, search, status, history.costs, watchers, "blocked", l1, l2)


def normal_equation(
    X: Any, y: Any, *, l2: float = 0.0, fit_intercept: bool = True, sample_weight: Any = None
) -> Result:
    """The exact least-squares θ, as accurate as a QR solve. The arguments are those of `fit`.

    It solves (XᵀX + l2·I)·θ = Xᵀy and refines the answer against X. Where XᵀX is too ill-conditioned, it is
    replaced by a QR factorisation of X. Collinear columns get finite coefficients.
    """
    watchers = Watchers(None, False)
    l2, fit_intercept = options.real("l2", l2), options.flag("fit_intercept", fit_intercept)
    data = load(X, y, "squared", sample_weight)
    if data.shape[1] > MAX_FEATURES:
        raise ValueError(
            f"normal_equation takes at most {MAX_FEATURES:,} features, not {data.shape[1]:,}: use fastgd.fit"
        )

    with blas_threads(1), np.errstate(all="ignore"):
        problem = Problem.of(data, fit_intercept, 0.0, l2)
        search = Search.limited(problem.objective, 1e-10, _MAX_REFINEMENTS, polish=True)
        status = Gram().run(search).replace("max_iter", "stalled")
        return _conclude(problem, search, status, [0.0], watchers, None, 0.0, l2)


class _History:
    def __init__(self, problem: Problem, watchers: Watchers, max_iter: int) -> None:
        self.problem, self.watchers, self.max_iter = problem, watchers, max_iter
        self.costs: list[float] = []

    def observe(self, cost: float, theta: Callable[[], Array]) -> str | None:
        iteration, watchers = len(self.costs), self.watchers
        self.costs.append(cost / self.problem.data.targets.total_weight)
        watchers.show(iteration, self.costs[-1])
        if (
            iteration
            and watchers.callback
            and watchers.asks_to_stop(iteration, self.problem.public(theta()), self.costs[-1])
        ):
            return "callback"
        return "max_iter" if iteration >= self.max_iter else None


def _conclude(
    problem: Problem,
    search: Search,
    status: Any,
    costs: list[float],
    watchers: Watchers,
    variant: str | None,
    l1: float,
    l2: float,
) -> Result:
    data, objective, point = problem.data, problem.objective, search.point
    if status == "optimal" and not (data.family.is_trusted or slopes_are_derivatives(objective, point.theta)):
        status = "stalled"
    culprits = problem.culprits(search.certificate.direction) if status == "separated" else None
    cost = point.cost / data.targets.total_weight
    result = Result(
        theta=problem.public(point.theta),
        cost=cost,
        cost_history=np.array([*costs[:-1], cost]),
        n_iter=len(costs) - 1,
        n_passes=objective.data.ledger.passes,
        seconds=watchers.seconds,
        status=status,
        loss=data.family.public,
        l1=l1,
        l2=l2,
        fit_intercept=objective.fit_intercept,
        had_offset=data.has_offset,
        variant=variant,
        feature_names=data.names,
    )
    if status in _ADVICE:
        warn_unconverged(_ADVICE[status].format(n_iter=result.n_iter, culprits=culprits))
    return result
