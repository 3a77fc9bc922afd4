"""A model for each group of rows: in compiled batches where that is possible, and otherwise one at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastgd._base.statistics import KEYS
from fastgd._base.types import Array, read_only
from fastgd._checks import grouping
from fastgd._data import Rows
from fastgd._data.column_options import NO_LEVELS, is_level
from fastgd._data.group_levels import GroupLevels
from fastgd._data.targets import totals
from fastgd._fitting.run import Outcome, StopRules, solve
from fastgd._inference import stacked, statistics
from fastgd._inference.covariance import estimate
from fastgd._inference.request import CovarianceRequest
from fastgd._matrices.dense import Dense
from fastgd._results.groups import GroupResults
from fastgd._results.progress import Monitor, Tally
from fastgd._solver.kernels.state import ITERATIONS, PASSES, STATUS, STATUSES
from fastgd._solver.problem import Problem, Specification
from fastgd._solver.routes.base import Batch, Job, Solutions, new_jobs
from fastgd._solver.routes.choose import choose

_OWN_FIELDS = ("theta", "cost", "cost_history", "n_iter", "n_passes", "status", "_rows", "format_version")
_INDICATOR_VALUES = 1 << 21  # of categorical rows that are written out at a time, for the compiled solver


class Grouping(NamedTuple):
    labels: Array
    codes: Array  # of each row
    weights: Array  # of each group
    order: Array  # group k has the rows `order[slice(*spans[k])]`
    spans: Array


class GroupFits:
    def __init__(self, rows: Rows, spec: Specification, groups: Grouping, monitor: Monitor) -> None:
        self.rows, self.spec, self.groups, self.monitor, count = rows, spec, groups, monitor, len(groups.labels)
        self.order, self.spans, self.sizes = read_only(groups.order), groups.spans, np.diff(groups.spans)[:, 0]
        self.levels = GroupLevels.of(rows, groups.codes, count, spec.references(rows)) if rows.categories else None
        self.theta = np.zeros((count, *rows.public_theta(rows.zero_theta(), spec.fit_intercept).shape))
        self.status, self.passes = np.full(count, "", "U9"), np.ones(count, np.intp)
        self.lengths = np.zeros(count, np.intp)
        self.histories: list[tuple[Array, Array]] = []  # some groups, and their costs end to end
        self.tally = Tally(monitor, count)

    def solve(self, rules: StopRules, l1: float, l2: float) -> None:
        starts = self._intercepts()
        for rows, order, groups, firsts in self._dense_batches():
            sizes = self.sizes[groups]
            route = choose(Job.of(Problem(rows, self.spec), "fit", l1, l2, True)._replace(least_rows=int(sizes.min())))
            if len(chosen := groups[fits := sizes <= route.most_rows]):
                jobs, penalties = new_jobs(firsts[fits], sizes[fits], len(chosen)), np.array([(l1, l2)])
                batch = Batch(rows, self.spec, penalties, rules.tol, rules.max_iter, jobs, starts[chosen], order=order)
                for found in route.solve_batch(batch):
                    self._record_batch(chosen[found.jobs], found)
        for k in np.flatnonzero(self.status == "").tolist():
            self.rows.refuse_non_finite()  # while the rows have their numbers
            try:
                self._record(k, solve(self._problem(k), rules, l1, l2, compiled=False))
            except ValueError as error:
                raise ValueError(f"in group {grouping.as_keys(self.groups.labels)[k]!r}, {error}") from error

    @np.errstate(all="ignore")  # a group may lack a class
    def _intercepts(self) -> Array:
        """(groups, outputs), that suit the mean of y."""
        rows, family = self.rows, self.rows.family
        return family.link(
            family.group_sums(rows.y, rows.weights, self.groups.codes, rows.outputs) / self.groups.weights
        ).T

    def _dense_batches(self) -> Iterator[tuple[Rows, Array | None, Array, Array]]:
        """Dense rows, the order to take them in, some groups, and where each of those starts in that order."""
        if self.levels is None:
            yield self.rows, self.order, np.arange(len(self.sizes)), self.spans[:, 0]
            return
        # The compiled solver cannot tell a level from a number, which only these two options need.
        is_served = not (self.spec.standardize or self.spec.bounds)
        coded, values = self.levels.rows, self.sizes * self.rows.shape[1]
        small = np.flatnonzero((values <= _INDICATOR_VALUES) & is_served)
        for groups in np.split(small, np.flatnonzero(np.diff(values[small].cumsum() // _INDICATOR_VALUES)) + 1):
            if len(groups):
                firsts = self.sizes[groups].cumsum() - self.sizes[groups]
                shifts = np.repeat(self.spans[groups, 0] - firsts, self.sizes[groups])
                picks = self.order[np.arange(len(shifts)) + shifts]
                yield coded.take(picks, Dense(coded.matrix.dense_rows(picks))), None, groups, firsts

    def _problem(self, k: int) -> Problem:
        group = self.rows.picked(self.order[slice(*self.spans[k])])
        group.targets = totals(group)
        if group.outputs != self.rows.outputs:
            raise ValueError(f"softmax needs each class to have weight, but {group.outputs} has none")
        absent = np.flatnonzero(is_level(group) & ~self.levels.has_level[k]) if self.levels else NO_LEVELS
        return Problem(group, self.spec, absent)

    def _record_batch(self, batch: Array, found: Solutions) -> None:
        self.theta[batch] = self.rows.public_theta(found.theta[:, 0], self.spec.fit_intercept)
        status, iterations, self.passes[batch] = (found.whole(field)[:, 0] for field in (STATUS, ITERATIONS, PASSES))
        self.status[batch], lengths = np.array(STATUSES)[status], np.where(status, iterations + 1, 0)
        self.lengths[batch] = lengths
        costs = found.costs[:, 0, : lengths.max()][np.arange(lengths.max()) < lengths[:, None]]
        self.histories.append((np.repeat(batch, lengths), costs))
        self.tally.add(int(np.count_nonzero(lengths)))

    def _record(self, k: int, outcome: Outcome) -> None:
        self.theta[k], self.status[k], self.passes[k] = outcome.theta, outcome.status, outcome.n_passes
        self.lengths[k] = len(outcome.costs)
        self.histories.append((np.full(len(outcome.costs), k), outcome.costs))
        self.tally.add(1)

    def errors(self, request: CovarianceRequest, tol: float) -> tuple[dict[str, Any], dict[int, str | None]]:
        """The fields of `GroupResults` that come with a covariance, and what to warn of for some groups."""
        count, size = len(self.theta), self.theta[0].size
        shapes = (size, size), (), (len(KEYS),), (2, size)
        stack, is_left = stacked.Stack(*(np.zeros((count, *shape)) for shape in shapes)), np.ones(count, bool)
        if self.rows.outputs == 1 and len(request.clusterings) < 2:
            rows, optimal = self.levels.rows if self.levels else self.rows, np.flatnonzero(self.status == "optimal")
            models = self.theta, self._null_intercepts(), optimal
            for batch, parts in stacked.estimate_regular(rows, request, self.order, self.spans, *models):
                is_left[batch] = False
                for whole, part in zip(stack, parts, strict=True):
                    whole[batch] = part
        supplements, caveats = {}, {}
        for k in np.flatnonzero(is_left).tolist():
            own = request.for_rows(self.order[slice(*self.spans[k])])
            found = estimate(self._problem(k), own, self.theta[k], self.status[k], tol)
            stack.matrices[k], stack.degrees_of_freedom[k], stack.statistics[k] = (
                found.matrix,
                found.degrees_of_freedom,
                found.statistics,
            )
            supplements[k], caveats[k] = found.fields["_supplements"], found.caveat
        fields = dict(zip(("_covariance", "_degrees_of_freedom", "_statistics", "_centres"), stack, strict=True))
        return fields | dict(_covariance_kind=request.kind, _supplements=supplements), caveats

    def _null_intercepts(self) -> Array | None:
        if not self.spec.fit_intercept:
            return None
        if not statistics.null_needs_search(self.rows):
            return self._intercepts()[:, 0]
        rules = StopRules.of(statistics.NULL_TOL, statistics.NULL_ITERATIONS, None, False)
        null = GroupFits(self.rows.without_features(), Specification(True), self.groups, rules.monitor)
        null.solve(rules, 0.0, 0.0)
        return null.theta[:, 0]

    def results(self, l1: float, l2: float, errors: dict[str, Any]) -> GroupResults:
        owners, costs = map(np.concatenate, zip(*self.histories, strict=True))
        first, seconds = Outcome(self.theta[0], costs[:1], "optimal", 1), self.monitor.seconds / len(self.theta)
        typical = first.result(self.rows, self.spec.fit_intercept, l1, l2, seconds)
        shared = {name: value for name, value in vars(typical).items() if name not in _OWN_FIELDS}
        costs = costs[np.argsort(owners, kind="stable")]
        is_live, ends = self.rows.weights_or_ones()[self.order] > 0, self.lengths.cumsum()
        sizes = np.add.reduceat(is_live, self.spans[:, 0], dtype=np.intp)
        run = self.groups.labels, self.theta, self.status, costs, ends, self.passes, sizes, shared
        return GroupResults(*run, _has_level=self.levels.has_level if self.levels else None, **errors)
