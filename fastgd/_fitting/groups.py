"""`fit_groups`."""

import collections
from typing import Any, Literal

import numpy as np

from fastgd._base.errors import warn_unconverged
from fastgd._base.types import Array, read_only
from fastgd._checks import grouping, options
from fastgd._data import Dataset, Rows, load
from fastgd._data.targets import totals
from fastgd._fitting.run import Outcome, StopRules, solve
from fastgd._inference import stacked
from fastgd._inference.covariance import Covariance, estimate
from fastgd._inference.request import CovarianceRequest
from fastgd._losses import AnyLoss
from fastgd._matrices.dense import Dense
from fastgd._results.groups import GroupResults
from fastgd._results.progress import Monitor, Tally
from fastgd._solver.kernels.state import ITERATIONS, PASSES, STATUS, STATUSES
from fastgd._solver.problem import Problem, Specification
from fastgd._solver.routes.base import Batch, Job, Solutions, new_jobs
from fastgd._solver.routes.choose import choose

_OWN_FIELDS = ("theta", "cost", "cost_history", "n_iter", "n_passes", "status", "_rows", "format_version")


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

    X is dense and numeric, and in memory. The other arguments are those of `fit`, and apply to each group.
    """
    monitor, rules = Monitor(None, progress), StopRules.of(tol, max_iter, None, False)
    l2, l1 = options.real("l2", l2), options.real("l1", l1)
    data = load(X, y, loss, sample_weight, offset, n_threads)
    if not (isinstance(data, Rows) and type(data.matrix) is Dense):
        raise TypeError("fit_groups needs X dense and numeric, and in memory: convert it, or call fit on each group")
    spec = Specification.of(data, fit_intercept, penalty_weights, standardize, bounds, l1 or l2)
    request = CovarianceRequest.of(data, spec, covariance, clusters, weight_type)
    labels, codes = grouping.factorise("groups", groups, data.shape[0])
    labels = grouping.with_zone(labels, groups)
    weights = np.bincount(codes, data.weights)
    if not weights.all():
        raise ValueError(f"group {grouping.as_keys(labels)[weights.argmin()]!r} has no weight: drop its rows")

    fits = _Fits(data, spec, *grouping.rows_by_group(codes, len(labels)), monitor)
    with monitor:
        firsts, sizes = fits.spans[:, 0], np.diff(fits.spans)[:, 0]
        route = choose(Job.of(Problem(data, spec), "fit", l1, l2, True)._replace(least_rows=int(sizes.min())))
        if len(chosen := np.flatnonzero(sizes <= route.most_rows)):
            with np.errstate(all="ignore"):  # a group may lack a class
                starts = data.family.link(data.family.group_sums(data.y, data.weights, codes, data.outputs) / weights)
            jobs, starts = new_jobs(firsts[chosen], sizes[chosen], len(chosen)), starts.T[chosen]
            batch = Batch(data, spec, np.array([(l1, l2)]), rules.tol, rules.max_iter, jobs, starts, order=fits.order)
            for found in route.solve_batch(batch):
                fits.record_batch(chosen[found.jobs], found)
        for k in np.flatnonzero(fits.status == "").tolist():
            data.refuse_non_finite()  # while the rows have their numbers
            try:
                fits.record(k, solve(Problem(fits.rows_of(k), spec), rules, l1, l2, compiled=False))
            except ValueError as error:
                raise ValueError(f"in group {grouping.as_keys(labels)[k]!r}, {error}") from error
        covariances = request and fits.covariances(request, rules.tol)

    failures = collections.Counter(fits.status[fits.status != "optimal"].tolist())
    if failures:
        kinds = ", ".join(f"{count:,} {status}" for status, count in failures.items())
        first = grouping.as_keys(labels)[(fits.status != "optimal").argmax()]
        warn_unconverged(
            f"{failures.total():,} of {len(labels):,} groups did not converge ({kinds}), the first being {first!r}: "
            f"see `.status`. {'. '.join(_advice(status, spec) for status in failures)}"
        )
    elif doubtful := [k for k, caveat in fits.caveats.items() if caveat]:
        first = grouping.as_keys(labels)[doubtful[0]]
        warn_unconverged(
            f"in {len(doubtful):,} of {len(labels):,} groups, such as {first!r}, {fits.caveats[doubtful[0]]}"
        )
    return fits.results(labels, l1, l2, covariances)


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


class _Fits:
    """The outcomes so far."""

    def __init__(self, rows: Rows, spec: Specification, order: Array, spans: Array, monitor: Monitor) -> None:
        self.rows, self.spec, self.order, self.spans, self.monitor = rows, spec, read_only(order), spans, monitor
        count = len(spans)
        self.theta = np.zeros((count, *rows.public_theta(rows.zero_theta(), spec.fit_intercept).shape))
        self.status, self.passes = np.full(count, "", "U9"), np.ones(count, np.intp)
        self.lengths = np.zeros(count, np.intp)
        self.histories: list[tuple[Array, Array]] = []  # some groups, and their costs end to end
        self.caveats: dict[int, str | None] = {}
        self.tally = Tally(monitor, count)

    def record_batch(self, batch: Array, found: Solutions) -> None:
        self.theta[batch] = self.rows.public_theta(found.theta[:, 0], self.spec.fit_intercept)
        status, iterations, self.passes[batch] = (found.whole(field)[:, 0] for field in (STATUS, ITERATIONS, PASSES))
        self.status[batch], lengths = np.array(STATUSES)[status], np.where(status, iterations + 1, 0)
        self.lengths[batch] = lengths
        costs = found.costs[:, 0, : lengths.max()][np.arange(lengths.max()) < lengths[:, None]]
        self.histories.append((np.repeat(batch, lengths), costs))
        self.tally.add(int(np.count_nonzero(lengths)))

    def rows_of(self, k: int) -> Dataset:
        group = self.rows.take(self.order[slice(*self.spans[k])])
        group.targets = totals(group)
        if group.outputs != self.rows.outputs:
            raise ValueError(f"softmax needs each class to have weight, but {group.outputs} has none")
        return group

    def record(self, k: int, outcome: Outcome) -> None:
        self.theta[k], self.status[k], self.passes[k] = outcome.theta, outcome.status, outcome.n_passes
        self.lengths[k] = len(outcome.costs)
        self.histories.append((np.full(len(outcome.costs), k), outcome.costs))
        self.tally.add(1)

    def covariances(self, request: CovarianceRequest, tol: float) -> Covariance:
        count, size = len(self.theta), self.theta[0].size
        matrices, freedom, is_left = np.empty((count, size, size)), np.empty(count), np.ones(count, bool)
        optimal = np.flatnonzero(self.status == "optimal")
        for batch, *regular in stacked.estimate_regular(
            self.rows, request, self.order, self.spans, self.theta, optimal
        ):
            (matrices[batch], freedom[batch]), is_left[batch] = regular, False
        for k in np.flatnonzero(is_left).tolist():
            own = request.for_rows(self.order[slice(*self.spans[k])])
            found = estimate(self.rows_of(k), self.spec, own, self.theta[k], self.status[k], tol)
            matrices[k], freedom[k], _, self.caveats[k] = found
        return Covariance(matrices, freedom, request.kind)

    def results(self, labels: Array, l1: float, l2: float, covariances: Covariance | None) -> GroupResults:
        owners, costs = map(np.concatenate, zip(*self.histories, strict=True))
        first, seconds = Outcome(self.theta[0], costs[:1], "optimal", 1), self.monitor.seconds / len(labels)
        typical = first.result(self.rows, self.spec.fit_intercept, l1, l2, seconds)
        shared = {name: value for name, value in vars(typical).items() if name not in _OWN_FIELDS}
        costs = costs[np.argsort(owners, kind="stable")]
        is_live, ends = self.rows.weights_or_ones()[self.order] > 0, self.lengths.cumsum()
        sizes = np.add.reduceat(is_live, self.spans[:, 0], dtype=np.intp)
        return GroupResults(
            labels, self.theta, self.status, costs, ends, self.passes, sizes, shared, *(covariances or ())[:3]
        )
