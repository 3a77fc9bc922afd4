"""`fit_path`."""

import numbers
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from fastgd._base.errors import warn_unconverged
from fastgd._base.types import Array
from fastgd._checks import arrays, options
from fastgd._data import folds, load, paired
from fastgd._fitting.continuation import sweep
from fastgd._fitting.cross_validation import CrossValidation
from fastgd._fitting.run import PathSolver, StopRules
from fastgd._jit.blas import blas_threads
from fastgd._losses import AnyLoss
from fastgd._penalties import ElasticNet, Penalty
from fastgd._results.path import PenaltyPath
from fastgd._results.progress import Monitor
from fastgd._results.result import Callback
from fastgd._solver.problem import Problem, Specification
from fastgd._solver.routes.base import Job
from fastgd._solver.routes.choose import choose
from fastgd._solver.search.loop import Search


def fit_path(
    X: Any,
    y: Any,
    *,
    penalties: Any = 100,
    l1_ratio: float = 1.0,
    cv: Any = None,
    random_state: Any = 0,
    loss: AnyLoss = "squared",
    fit_intercept: bool = True,
    sample_weight: Any = None,
    offset: Any = None,
    tol: float = 1e-10,
    max_iter: int = 1000,
    callback: Callback | None = None,
    progress: bool | Literal["auto"] = "auto",
    n_threads: int | None = None,
    penalty_weights: Any = None,
    standardize: bool = False,
    bounds: tuple[Any, Any] = (None, None),
) -> PenaltyPath:
    """`fit` with l1 = λ·l1_ratio and l2 = λ·(1 − l1_ratio) for each λ, sharing the work, and each proven to `tol`.

    Args:
        penalties: a sequence of λ, or a count of them to space geometrically. They then start at the least λ that
            zeroes every penalised coefficient, and end at 10⁻⁴ of it, or 10⁻² if the coefficients outnumber the rows.
            For a pure ridge they run from nearly no coefficients to nearly no penalty.
        l1_ratio: 1 is the lasso, and 0 is ridge.
        cv: a number of folds, which are stratified for classes, or an iterable of (train, test) row indices. A fold's
            λ is scaled by its share of the weight.
        random_state: the seed or generator that shuffles the folds.
        callback: sees each iteration of each fit on all the rows. A true return value ends the path there.

    The other arguments are those of `fit`.
    """
    bar, rules = Monitor(None, progress), StopRules.of(tol, max_iter, callback, False)
    if (l1_ratio := options.real("l1_ratio", l1_ratio)) > 1:
        raise ValueError(f"l1_ratio must be between 0 and 1, not {l1_ratio!r}")
    wanted = _read_penalties(penalties)
    X, y, sample_weight, offset, cv = paired(X=X, y=y, sample_weight=sample_weight, offset=offset, cv=cv)
    data = load(X, y, loss, sample_weight, offset, n_threads)
    spec = Specification.of(data, fit_intercept, penalty_weights, standardize, bounds, True)
    if not np.any(spec.weights):
        raise ValueError("penalty_weights spares every column, so there is no path: use fit")
    splits = [] if cv is None else folds.read(cv, data, random_state)

    with bar, blas_threads(1), np.errstate(all="ignore"):
        problem = Problem(data, spec)
        route = choose(Job.of(problem, "path", l1_ratio, 1 - l1_ratio))
        validation = CrossValidation(problem, route, splits, l1_ratio, rules._replace(monitor=Monitor(None, False)))
        solver = PathSolver(problem, rules, route, polish=False)
        strengths = _grid(solver, l1_ratio, wanted) if isinstance(wanted, int) else wanted
        ticks = _ticks(bar, len(strengths) * (len(splits) + 1))
        results, thetas, advice, began = [], [], [], time.perf_counter()
        for strength, outcome in zip(strengths.tolist(), sweep(solver, strengths, l1_ratio), strict=False):
            l1, l2, now = strength * l1_ratio, strength * (1 - l1_ratio), time.perf_counter()
            results.append(outcome.result(data, spec.fit_intercept, l1, l2, now - began))
            advice += [f"at λ={strength:g}, {outcome.advice}"] if outcome.advice else []
            began = now
            next(ticks)
            if outcome.status == "callback":
                break
        strengths, thetas = strengths[: len(results)], [result.theta for result in results]
        cv_cost = validation.held_out_costs(strengths, thetas, ticks, advice) if splits else None
    if advice:
        warn_unconverged(f"{len(advice)} of the path's fits did not converge; the first: {advice[0]}")
    return PenaltyPath(tuple(results), strengths, cv_cost)


def _read_penalties(penalties: Any) -> int | Array:
    if isinstance(penalties, numbers.Real) and not isinstance(penalties, numbers.Integral):
        raise TypeError(
            f"penalties must be a count or a sequence, not {penalties!r}: for that one λ, pass [{penalties!r}]"
        )
    if isinstance(penalties, numbers.Integral):
        return options.integer("penalties", penalties, least=1)
    values = arrays.as_numbers("penalties", list(penalties) if isinstance(penalties, Iterator) else penalties)[0]
    if values.ndim != 1 or len(values) == 0:
        raise ValueError(
            f"penalties must be a count, or a flat sequence of at least one λ, but its shape is {values.shape}"
        )
    if (bad := ~((values >= 0) & (values < np.inf))).any():
        raise ValueError(f"each of penalties must be finite and at least 0, but one is {values[bad][0]}")
    return -np.sort(-values.astype(np.float64)) + 0.0


def _grid(solver: PathSolver, l1_ratio: float, count: int) -> Array:
    if l1_ratio == 0:
        return ridge_grid(solver.problem, count)
    return lasso_grid(solver.problem, solver.solve_to_rounding(null_model_penalty(solver.problem)), l1_ratio, count)


def _ticks(bar: Monitor, total: int) -> Iterator[None]:
    for done in range(1, total + 1):
        bar.show(done, None, total)
        yield


# The weakest lasso as a share of the strongest, on tall data and on wide, as in glmnet.
_TALL_SPAN, _WIDE_SPAN = 1e-4, 1e-2
# A ridge runs from this multiple of the Hessian's trace, to this share of its least diagonal entry.
_STRONGEST_RIDGE, _WEAKEST_RIDGE = 100.0, 1e-4
# Far above the rounding of λmax, so that no coefficient enters at the first penalty.
_CLEARANCE = 1 + 1e-9


def null_model_penalty(problem: Problem) -> Penalty:
    """The limit of an infinite lasso, under which each penalised coefficient is as near to 0 as its bounds allow."""
    penalty = problem.penalty(1.0, 0.0)
    if not isinstance(penalty, ElasticNet):  # every penalised column is empty
        return penalty
    rest, is_held = penalty.feasible(np.zeros_like(penalty.lasso)), penalty.lasso > 0
    return replace(penalty, lower=np.where(is_held, rest, penalty.lower), upper=np.where(is_held, rest, penalty.upper))


def lasso_grid(problem: Problem, null: Search, l1_ratio: float, count: int) -> Array:
    """From the least penalty at which the null model, where the search stands, is optimal."""
    penalty, point = problem.penalty(l1_ratio, 1 - l1_ratio), null.point
    strongest = penalty.lambda_max(point.theta, -point.gradient) * _CLEARANCE or 1.0
    m, n = problem.data.targets.rows, problem.data.shape[1]
    return strongest * np.geomspace(1, _WIDE_SPAN if n * problem.data.outputs > m else _TALL_SPAN, count)


def ridge_grid(problem: Problem, count: int) -> Array:
    data, weights = problem.view, problem.penalty_weights[1]
    curvatures = problem.variances()[weights > 0] / weights[weights > 0]
    curvatures = curvatures[curvatures > 0] * data.targets.total_weight
    curvatures *= data.family.typical_curvature(data.targets.mean)
    if len(curvatures) == 0:
        curvatures = np.ones(1)
    return np.geomspace(_STRONGEST_RIDGE * curvatures.sum(), _WEAKEST_RIDGE * curvatures.min(), count)
