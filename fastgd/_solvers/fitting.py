"""`fit` and `normal_equation`."""

from typing import Any, Literal

import numpy as np

from fastgd._data import Rows, load, options
from fastgd._errors import warn_unconverged
from fastgd._kernels.jit import Array
from fastgd._kernels.threads import blas_threads
from fastgd._losses import Loss
from fastgd._result import Callback, Result
from fastgd._solvers.gram import MAX_FEATURES
from fastgd._solvers.optimum import working_set
from fastgd._solvers.optimum.objective import Objective, Point
from fastgd._solvers.optimum.search import minimise
from fastgd._solvers.optimum.strategy import Strategy
from fastgd._solvers.watching import Watchers

_MAX_REFINEMENTS = 20
_ADVICE = {
    "max_iter": "fit has not proved the optimum after {n_iter} iterations: raise max_iter, loosen tol, or add l2",
    "stalled": "fit stalled short of a proven optimum: add l2, drop nearly collinear columns, or loosen tol. "
    "A loss of your own must be convex, and its slope must be its derivative",
    "separated": "the data are separable, wholly or in part, so the cost falls for ever as θ grows: "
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
        objective = Objective.of(data, l1, l2, fit_intercept)
        history = _History(objective, watchers, max_iter)
        theta = None if start is None else _warm_start(objective, start)
        if working_set.applies(objective):
            point, status = working_set.minimise_by_columns(objective, theta, tol, history.observe)
        else:
            point, status = minimise(Strategy(objective), theta, tol, history.observe)
    return _conclude(objective, point, status, history.costs, watchers, "blocked")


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
        objective = Objective.of(data, 0.0, l2, fit_intercept)
        history = _History(objective, watchers, _MAX_REFINEMENTS)
        point, status = minimise(Strategy(objective, exact=True), None, 1e-10, history.observe)
    return _conclude(objective, point, status.replace("max_iter", "stalled"), history.costs[-1:], watchers, None)


class _History:
    def __init__(self, objective: Objective, watchers: Watchers, max_iter: int) -> None:
        self.objective, self.watchers, self.max_iter = objective, watchers, max_iter
        self.costs: list[float] = []

    def observe(self, point: Point) -> str | None:
        objective, iteration = self.objective, len(self.costs)
        self.costs.append(point.cost / objective.data.targets.total_weight)
        self.watchers.show(iteration, self.costs[-1])
        if iteration and self.watchers.callback:
            theta = objective.data.public_theta(objective.uncentred(point.theta), objective.fit_intercept)
            if self.watchers.asks_to_stop(iteration, theta, self.costs[-1]):
                return "callback"
        return "max_iter" if iteration >= self.max_iter else None


def _warm_start(objective: Objective, table: Array) -> Array:
    """`init` for the centred features. A constant column's coefficient is cleared, unless a penalty will do it."""
    theta = objective.table(objective.centred(objective.balanced(table)))
    if not (objective.l1 or objective.l2):
        theta[:, objective.data.reduce(Rows.moments)[1] == 0] = 0.0
    return theta.ravel()


def _conclude(
    objective: Objective, point: Point, status: Any, costs: list[float], watchers: Watchers, variant: str | None
) -> Result:
    data = objective.data
    result = Result(
        theta=data.public_theta(objective.uncentred(point.theta), objective.fit_intercept),
        cost=costs[-1],
        cost_history=np.array(costs),
        n_iter=len(costs) - 1,
        n_passes=data.ledger.passes,
        seconds=watchers.seconds,
        status=status,
        loss=data.family.public,
        l1=objective.l1,
        l2=objective.l2,
        fit_intercept=objective.fit_intercept,
        had_offset=data.has_offset,
        variant=variant,
        feature_names=data.names,
    )
    if status in _ADVICE:
        warn_unconverged(_ADVICE[status].format(n_iter=result.n_iter))
    return result
