"""`fit_path`."""

import numbers
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from fastgd._base.errors import warn_unconverged
from fastgd._base.types import Array, read_only
from fastgd._checks import arrays, options
from fastgd._data import folds, load, paired
from fastgd._fitting.continuation import sweep
from fastgd._fitting.cross_validation import CrossValidation
from fastgd._fitting.run import Outcome, PathSolver, StopRules
from fastgd._jit.blas import blas_threads
from fastgd._losses import AnyLoss
from fastgd._penalties import ElasticNet, Penalty
from fastgd._results.path import PenaltyPath, Results
from fastgd._results.progress import Monitor, Tally
from fastgd._results.result import Callback, Result, result_like
from fastgd._solver.kernels import state
from fastgd._solver.kernels.tolerances import CLEARANCE
from fastgd._solver.problem import Problem, Specification
from fastgd._solver.routes.base import Batch, Job, Solutions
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
    if not np.count_nonzero(spec.weights):
        raise ValueError("penalty_weights spares every column, so there is no path: use fit")
    splits = [] if cv is None else folds.read(cv, data, random_state)

    with bar, blas_threads(1), np.errstate(all="ignore"):
        problem = Problem(data, spec)
        job = Job.of(problem, "path", l1_ratio, 1 - l1_ratio, allows_compiled=True)
        count = (wanted if isinstance(wanted, int) else len(wanted)) * (len(splits) + 1)
        route = choose(job._replace(allows_compiled=callback is None, models=rules.together(count)))
        validation = CrossValidation(problem, route, splits, l1_ratio, rules) if splits else None
        solver = PathSolver(problem, rules, route, polish=False)
        tally = Tally(bar, count)
        (strengths, results), advice = _compiled_path(solver, wanted, l1_ratio, tally), []
        rest, began = strengths[len(results) :], time.perf_counter()
        for strength, outcome in zip(rest.tolist(), sweep(solver, rest, l1_ratio), strict=False):
            l1, l2, now = strength * l1_ratio, strength * (1 - l1_ratio), time.perf_counter()
            results.append(outcome.result(data, spec.fit_intercept, l1, l2, now - began))
            advice += [f"at λ={strength:g}, {outcome.advice}"] if outcome.advice else []
            began = now
            tally.add(1)
            if outcome.status == "callback":
                break
        strengths, cv_cost = strengths[: len(results)], None
        if validation:
            cv_cost = validation.held_out_costs(choose(job), strengths, results, tally, advice)
    if advice:
        warn_unconverged(f"{len(advice)} of the path's fits did not converge; the first: {advice[0]}")
    return PenaltyPath(results, strengths, cv_cost)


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


def _compiled_path(solver: PathSolver, wanted: int | Array, l1_ratio: float, tally: Tally) -> tuple[Array, Results]:
    """The penalties, and the results for as many of the first as the compiled solver proves."""
    problem, rules, results, began = solver.problem, solver.rules, Results(), time.perf_counter()
    is_relative = isinstance(wanted, int) and l1_ratio > 0 and solver.route.most_rows > 0  # it then finds λmax itself
    if isinstance(wanted, int):
        wanted = _lasso_shares(problem, wanted) if is_relative else _grid(solver, l1_ratio, wanted)
    if not (solver.route.most_rows and wanted[0]):
        return wanted, results
    batch = Batch.of(problem.reduced, problem.spec, 0.0, 0.0, rules.tol, rules.max_iter, None)
    batch = batch._replace(penalties=wanted[wanted > 0, None] * (l1_ratio, 1 - l1_ratio), polishes=False)
    batch.jobs[0, state.MULTIPLE] = not is_relative
    for found in solver.route.solve_batch(batch):
        if count := int(np.count_nonzero(found.whole(state.STATUS) == state.OPTIMAL)):
            strengths = batch.jobs[0, state.MULTIPLE] * wanted[found.penalties]
            seconds, began = (time.perf_counter() - began) / count, time.perf_counter()
            results.defer(count, _result_maker(problem, found, strengths, l1_ratio, seconds))
            tally.add(count)
    if is_relative and not results:
        return _grid(solver, l1_ratio, len(wanted)), results
    return batch.jobs[0, state.MULTIPLE] * wanted, results


def _result_maker(
    problem: Problem, found: Solutions, strengths: Array, l1_ratio: float, seconds: float
) -> Callable[[int], Result]:
    """It holds nothing of the data."""
    data, fit_intercept = problem.data, problem.spec.fit_intercept
    thetas, costs = read_only(data.public_theta(found.theta[0], fit_intercept)), read_only(found.costs[0].copy())
    steps, passes = found.whole(state.ITERATIONS)[0], found.whole(state.PASSES)[0]
    typical = Outcome(thetas[0], costs[0], "optimal", 0).result(data, fit_intercept, 0.0, 0.0, seconds)

    def make(k: int) -> Result:
        l1, l2 = float(strengths[k] * l1_ratio), float(strengths[k] * (1 - l1_ratio))
        return result_like(typical, thetas[k], costs[k, : steps[k] + 1], int(passes[k]), l1, l2, seconds)

    return make


# The weakest lasso as a share of the strongest, on tall data and on wide, as in glmnet.
_TALL_SPAN, _WIDE_SPAN = 1e-4, 1e-2
# A ridge runs from this multiple of the Hessian's trace, to this share of its least diagonal entry.
_STRONGEST_RIDGE, _WEAKEST_RIDGE = 100.0, 1e-4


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
    return (penalty.lambda_max(point.theta, -point.gradient) * CLEARANCE or 1.0) * _lasso_shares(problem, count)


def _lasso_shares(problem: Problem, count: int) -> Array:
    is_wide = problem.data.shape[1] * problem.data.outputs > problem.data.targets.rows
    return (_WIDE_SPAN if is_wide else _TALL_SPAN) ** (np.arange(count) / max(count - 1, 1))


def ridge_grid(problem: Problem, count: int) -> Array:
    data, weights = problem.view, problem.penalty_weights[1]
    curvatures = problem.variances()[weights > 0] / weights[weights > 0]
    curvatures = curvatures[curvatures > 0] * data.targets.total_weight
    curvatures *= data.family.typical_curvature(data.targets.mean)
    if len(curvatures) == 0:
        curvatures = np.ones(1)
    return np.geomspace(_STRONGEST_RIDGE * curvatures.sum(), _WEAKEST_RIDGE * curvatures.min(), count)
