"""`fit_groups`."""

import collections
from typing import Any, Literal

import numpy as np

from fastgd._base.errors import warn_unconverged
from fastgd._checks import grouping, options
from fastgd._data import Rows, load
from fastgd._fitting.group_fits import GroupFits, Grouping
from fastgd._fitting.run import StopRules
from fastgd._inference.request import CovarianceRequest
from fastgd._losses import AnyLoss
from fastgd._matrices.categorical import Coded
from fastgd._matrices.dense import Dense
from fastgd._results.groups import GroupResults
from fastgd._results.progress import Monitor
from fastgd._solver.problem import Specification


def fit_groups(
    X: Any,
    y: Any,
    groups: Any,
    *,
    loss: AnyLoss = "squared",
    l2: float = 0.0,
    l1: float = 0.0,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    offset: Any = None,
    tol: float = 1e-10,
    max_iter: int = 1000,
    progress: bool | Literal["auto"] = "auto",
    n_threads: int | None = None,
    penalty_weights: Any = None,
    standardize: bool = False,
    bounds: tuple[Any, Any] = (None, None),
    covariance: Literal["model", "robust"] | None = None,
    clusters: Any = None,
    weight_type: Literal["frequency", "precision"] | None = None,
) -> GroupResults:
    """One model for each distinct label in `groups`, as `fit` would give it. A group's rows may lie anywhere.

    X is dense, and in memory. It may have categorical columns, and each group then has the levels that occur in it.
    The other arguments are those of `fit`, and apply to each group.
    """
    monitor, rules = Monitor(None, progress), StopRules.of(tol, max_iter, None, False)
    l2, l1 = options.real("l2", l2), options.real("l1", l1)
    data = load(X, y, loss, sample_weight, offset, n_threads, allows_null=options.flag("fit_intercept", fit_intercept))
    if not (isinstance(data, Rows) and type(data.matrix) in (Dense, Coded)):
        raise TypeError("fit_groups needs X dense, and in memory: convert it, or call fit on each group")
    spec = Specification.of(data, fit_intercept, penalty_weights, standardize, bounds, l1 or l2)
    request = CovarianceRequest.of(data, spec, covariance, clusters, weight_type)
    labels, codes = grouping.factorise("groups", groups, data.shape[0])
    labels = grouping.with_zone(labels, groups)
    if not (weights := np.bincount(codes, data.weights)).all():
        raise ValueError(f"group {grouping.as_keys(labels)[weights.argmin()]!r} has no weight: drop its rows")

    fits = GroupFits(data, spec, Grouping(labels, codes, weights, *grouping.rows_by_group(codes, len(labels))), monitor)
    with monitor:
        fits.solve(rules, l1, l2)
        errors, caveats = fits.errors(request, rules.tol) if request else ({}, {})

    failures = collections.Counter(fits.status[fits.status != "optimal"].tolist())
    if failures:
        kinds = ", ".join(f"{count:,} {status}" for status, count in failures.items())
        first = grouping.as_keys(labels)[(fits.status != "optimal").argmax()]
        warn_unconverged(
            f"{failures.total():,} of {len(labels):,} groups did not converge ({kinds}), the first being {first!r}: "
            f"see `.status`. {'. '.join(_advice(status, spec) for status in failures)}"
        )
    elif doubtful := [k for k, caveat in caveats.items() if caveat]:
        first = grouping.as_keys(labels)[doubtful[0]]
        warn_unconverged(f"in {len(doubtful):,} of {len(labels):,} groups, such as {first!r}, {caveats[doubtful[0]]}")
    return fits.results(l1, l2, errors)


def _advice(status: str, spec: Specification) -> str:
    if status == "max_iter":
        return "Raise max_iter, or loosen tol"
    if status == "stalled":
        return "Where one stalled, drop nearly collinear columns, loosen tol, or check any loss of your own"
    remedies = ["drop a group whose y has only one value"] * spec.fit_intercept
    if not spec.is_penalised:
        remedies.append("add a penalty such as l2=1")
    if not np.all(spec.weights):
        remedies.append("penalise the columns whose penalty weight is 0")
    return f"Separable data have no finite optimum: {', and '.join(remedies) or 'raise the penalty'}"
