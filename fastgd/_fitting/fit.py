"""`fit` and `normal_equation`."""

from typing import Any, Literal

import numpy as np

from fastgd._base.errors import warn_unconverged
from fastgd._checks import options
from fastgd._data import computed, load, paired
from fastgd._data.passes import MAX_FEATURES
from fastgd._fitting import dispersion, many_targets, repeats
from fastgd._fitting.model import Model
from fastgd._fitting.run import PathSolver, StopRules
from fastgd._inference.request import CovarianceRequest
from fastgd._jit.blas import blas_threads
from fastgd._losses import AnyLoss
from fastgd._results.result import Callback, Result
from fastgd._solver.problem import Problem, Specification
from fastgd._solver.routes.base import Job
from fastgd._solver.routes.choose import choose

_NO_BOUNDS = (None, None)
_MAX_REFINEMENTS = 20  # each gains at least two digits, or is the last


def fit(
    X: Any,
    y: Any,
    *,
    loss: AnyLoss = "squared",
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
    penalty_weights: Any = None,
    standardize: bool = False,
    bounds: tuple[Any, Any] = _NO_BOUNDS,
    covariance: Literal["model", "robust"] | None = None,
    clusters: Any = None,
    weight_type: Literal["frequency", "precision"] | None = None,
    absorb: Any = None,
) -> Result:
    """Minimise J(θ) = (Σ w·loss + l2/2·Σθⱼ² + l1·Σ|θⱼ|) / Σw, by the fastest route. Features need no scaling.

    Args:
        X, y: the features, (m, n) or (m,), and the targets. X may be an array, a data frame, sparse or a Dask array.
            A y of (m, K) gets a model for each column, and `theta` a row for each.
            An X of no columns gives the null model.
        loss: "squared", "logistic", "probit", "poisson", "gamma", "softmax", a `Tweedie`, `NegativeBinomial` or
            `Huber`, or a convex `Loss`.
        l2, l1: the penalties, in the units of X. They spare the intercept. With `l1`, zeros are exact.
        fit_intercept: whether θ has a θ₀.
        sample_weight, offset: a weight for each row, and a known amount to add to each score.
        tol: the status is "optimal" once J − J* ≤ tol·J. Small problems are solved to rounding.
        max_iter: the most iterations on the full data.
        init: a θ to start from.
        callback: called with a `state` after each iteration. A true return value stops the run.
        progress: whether to show a bar. "auto" does after two seconds, on a terminal or in a notebook.
        n_threads: the most threads for this call.
        penalty_weights: multiplies both penalties, column by column. 0 spares a column.
        standardize: whether to penalise the coefficients that the features would have at a variance of 1.
        bounds: (lower, upper) for the coefficients, in the units of X. None is no bound.
        covariance: asks for standard errors: the "model"'s own, or "robust" ones (HC1). Not with a penalty or bounds.
        clusters: a label for each row, or two columns of them. Robust errors then let a cluster's rows be correlated.
        weight_type: what a weight means for the errors: the "frequency" of its row, or that row's "precision".
        absorb: columns of a frame whose levels each get a fixed effect, as in ["worker", ("firm", "year")]. A tuple
            stands for its columns' combinations. θ then covers only the other columns, and has no θ₀.

    A penalty weight or a bound is a number, one for each column, or a dict by column name.
    """
    l2, l1 = options.real("l2", l2), options.real("l1", l1)
    is_plain = sample_weight is offset is init is callback is n_threads is penalty_weights is None
    is_plain &= (
        covariance is clusters is weight_type is absorb is None and standardize is False and bounds is _NO_BOUNDS
    )
    is_plain &= progress is False or (type(progress) is str and progress == "auto")
    kind = is_plain and repeats.kind_of(X, y, loss, l1, fit_intercept, tol, max_iter)
    if kind and (result := repeats.repeat(kind, X, y, l1, l2)):
        return result

    rules = StopRules.of(tol, max_iter, callback, progress)
    if clusters is not None:
        rows = paired(X=X, y=y, sample_weight=sample_weight, offset=offset, clusters=clusters)
        X, y, sample_weight, offset, clusters = *rows[:-1], computed(rows[-1])
    estimates_dispersion, fit_intercept = dispersion.is_wanted(loss), options.flag("fit_intercept", fit_intercept)
    given = X, y, dispersion.START if estimates_dispersion else loss, sample_weight, offset, n_threads
    if absorb is None:
        model: Model = Model(load(*given, many=True, allows_null=fit_intercept))
    else:
        from fastgd._fitting.absorbed import Absorption  # deferred: imports Narwhals

        model = Absorption.of(absorb, isinstance(weight_type, str) and weight_type == "frequency", *given)
    data = model.data
    # Absorbed effects hold the constant.
    spec = Specification.of(data, fit_intercept and absorb is None, penalty_weights, standardize, bounds, l1 or l2)
    request = CovarianceRequest.of(data, spec, covariance, clusters, weight_type)
    start = None if init is None else data.private_theta("init", init, spec.fit_intercept)

    with rules.monitor:
        if estimates_dispersion:
            data, outcome = dispersion.solve(model, spec, rules, l1, l2, start, request)
        else:
            outcome = model.solve(spec, rules, l1, l2, start, request)
    if outcome.advice:
        warn_unconverged(outcome.advice)
    result = outcome.result(data, spec.fit_intercept, l1, l2, rules.monitor.seconds)
    if kind and outcome.call:
        repeats.remember(kind, X, y, data, outcome.call, result)
    return result


def normal_equation(
    X: Any, y: Any, *, l2: float = 0.0, fit_intercept: bool = True, sample_weight: Any = None
) -> Result:
    """The exact least-squares θ, as accurate as a QR solve. The arguments are those of `fit`.

    It solves (XᵀX + l2·I)·θ = Xᵀy and refines the answer against X. Where XᵀX is too ill-conditioned, it is
    replaced by a QR factorisation of X. Collinear columns get finite coefficients.
    """
    rules = StopRules.of(1e-10, _MAX_REFINEMENTS, None, False)
    l2, fit_intercept = options.real("l2", l2), options.flag("fit_intercept", fit_intercept)
    data = load(X, y, "squared", sample_weight, many=True, allows_null=fit_intercept)
    if data.shape[1] > MAX_FEATURES:
        raise ValueError(
            f"normal_equation takes at most {MAX_FEATURES:,} features, not {data.shape[1]:,}: use fastgd.fit"
        )

    with blas_threads(1), np.errstate(all="ignore"):
        problem = Problem(data, Specification(fit_intercept, is_penalised=bool(l2)))
        job = Job.of(problem, "exact", 0.0, l2)
        if data.n_targets == 1:
            outcome = PathSolver(problem, rules, choose(job), polish=True).solve(problem.penalty(0.0, l2))
        else:
            outcome = many_targets.solve_exactly(problem, job, rules, l2)
    outcome = outcome._replace(costs=outcome.costs[-1:], status=outcome.status.replace("max_iter", "stalled"))
    if outcome.advice:
        warn_unconverged(outcome.advice)
    return outcome.result(data, fit_intercept, 0.0, l2, rules.monitor.seconds, variant=None)
