"""A model for each column of y, reported as one run.

Iteration i of that run is iteration i of every target, and one that has finished stays where it is.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Dataset
from fastgd._data.targets import name_target, one_target
from fastgd._fitting.run import Outcome, PathSolver, StopRules, compiled_outcome, proven_outcomes
from fastgd._inference.covariance import Covariance, estimate
from fastgd._inference.request import CovarianceRequest
from fastgd._jit.blas import blas_threads
from fastgd._results.progress import Monitor
from fastgd._results.result import State
from fastgd._solver import cost_model
from fastgd._solver.problem import Problem, Specification
from fastgd._solver.routes.base import Batch, Job
from fastgd._solver.routes.choose import choose

_BEST_TO_WORST = ("optimal", "separated", "max_iter", "stalled")


class _Target(NamedTuple):
    k: int
    rules: StopRules
    init: Array | None
    states: list[State]  # after each iteration, if there is a callback to show them to

    @classmethod
    def each(cls, data: Dataset, rules: StopRules, init: Array | None) -> list["_Target"]:
        targets = []
        for k in range(data.n_targets):
            states: list[State] = []
            monitor = Monitor(None if rules.monitor.callback is None else states.append, False)
            targets.append(cls(k, rules._replace(monitor=monitor), None if init is None else init[k : k + 1], states))
        return targets


def solve(
    data: Dataset,
    spec: Specification,
    rules: StopRules,
    l1: float,
    l2: float,
    init: Array | None,
    request: CovarianceRequest | None,
) -> Outcome:
    targets = _Target.each(data, rules, init)
    with blas_threads(1), np.errstate(all="ignore"):
        problem = Problem(data, spec)
        job = Job.of(problem, "fit", l1, l2, allows_compiled=rules.monitor.callback is None)
        job = job._replace(models=targets[0].rules.together(data.n_targets))
        batch = Batch.of(problem.reduced, spec, l1, l2, rules.tol, rules.max_iter, init)
        done: dict[int, Outcome] = {}
        for found in choose(job).solve_batch(batch):
            each = enumerate(np.arange(data.n_targets)[found.jobs].tolist())
            done |= {k: outcome for place, k in each if (outcome := compiled_outcome(batch, found, place))}
            rules.monitor.show(len(done), None, total=data.n_targets)
        problem.reduced.counter.passes += sum(outcome.n_passes for outcome in done.values())
        for k, outcome in _solve_each(problem, job, [target for target in targets if target.k not in done], l1, l2):
            done[k] = outcome
            rules.monitor.show(len(done), None, total=data.n_targets)
    outcomes, n_passes = [done[k] for k in range(data.n_targets)], problem.reduced.counter.passes
    whole = _watched(_combined(data, outcomes, n_passes), targets, rules.monitor)
    if request is None:
        return whole
    estimates, before = [], data.counter.passes
    for k, theta in enumerate(whole.theta):
        status = "callback" if whole.status == "callback" else outcomes[k].status
        one = Problem(one_target(data, k, is_copied=True), spec)
        estimates.append(estimate(one, request, theta, status, rules.tol, rules.monitor.stage))
    matrices, freedom, kinds, statistics, supplements, caveats = zip(*estimates, strict=True)
    caveat = next((f"for {name_target(data, k)}, {text}" for k, text in enumerate(caveats) if text), None)
    covariance = Covariance(
        np.array(matrices), np.array(freedom), kinds[0], np.array(statistics), sum(supplements, ()), caveat
    )
    return whole._replace(covariance=covariance, n_passes=n_passes + data.counter.passes - before)


def solve_exactly(problem: Problem, job: Job, rules: StopRules, l2: float) -> Outcome:
    """Least squares, to rounding."""
    outcomes = [outcome for _, outcome in _solve_each(problem, job, _Target.each(problem.data, rules, None), 0.0, l2)]
    return _combined(problem.data, outcomes, problem.view.counter.passes)


def _solve_each(
    problem: Problem, job: Job, targets: list[_Target], l1: float, l2: float
) -> Iterator[tuple[int, Outcome]]:
    if not targets:
        return
    view, penalty, count, (_, rules, init, _) = problem.view, problem.penalty(l1, l2), len(targets), targets[0]
    first = problem.of_target(0).objective(penalty)
    sharing = choose(job).share_targets(view, first)
    polish = job.purpose == "exact" or cost_model.is_small(view, count * sharing.shares_passes)
    done, inits = {}, [target.init for target in targets if target.init is not None]
    if rules.allows_direct_step and not polish:
        starts = np.array([problem.of_target(0).private(first, each) for each in inits]) if inits else None
        done = proven_outcomes(problem, first, optima) if (optima := sharing.optima(rules.tol, starts)) else {}
    for k, rules, init, _ in targets:
        if k not in done:
            own, route = problem.of_target(k, is_copied=polish or not sharing.shares_passes), choose(job)
            sharing.equip(route, k, own.objective(penalty))
            done[k] = PathSolver(own, rules, route, polish).solve(penalty, init)
        yield k, done[k]


def _combined(data: Dataset, outcomes: list[Outcome], n_passes: int) -> Outcome:
    costs = np.zeros(max(len(outcome.costs) for outcome in outcomes))
    for outcome in outcomes:
        costs[: len(outcome.costs)] += outcome.costs
        costs[len(outcome.costs) :] += outcome.costs[-1]
    ranks = np.array([_BEST_TO_WORST.index(outcome.status) for outcome in outcomes])
    worst, others = int(ranks.argmax()), int(np.count_nonzero(ranks)) - 1
    more = f" (and {others} more that did not converge)" * (others > 0)
    theta, subject = np.array([outcome.theta for outcome in outcomes]), f"for {name_target(data, worst)}{more}, "
    return outcomes[worst]._replace(theta=theta, costs=costs, n_passes=n_passes, subject=subject)


def _watched(outcome: Outcome, targets: list[_Target], monitor: Monitor) -> Outcome:
    """The targets run apart, so the callback sees the iterations afterwards. If it asks to stop, the run ends there."""
    for i in range(1, len(outcome.costs)) if monitor.callback else ():
        theta = outcome.theta.copy()
        for target in targets:
            if i <= len(target.states):
                theta[target.k] = target.states[i - 1].theta
        if monitor.asks_to_stop(i, theta.copy(), float(outcome.costs[i])):
            return Outcome(theta, outcome.costs[: i + 1], "callback", outcome.n_passes)
    return outcome
