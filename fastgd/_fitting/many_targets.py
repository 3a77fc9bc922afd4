"""A model for each column of y, reported as one run.

Iteration i of that run is iteration i of every target, and one that has finished stays where it is.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastgd._base.types import Array
from fastgd._data import Dataset, many
from fastgd._data.targets import name_target
from fastgd._fitting import run as solving
from fastgd._fitting.run import Outcome, PathSolver, StopRules
from fastgd._inference.covariance import Covariance, estimate
from fastgd._inference.request import CovarianceRequest
from fastgd._jit.blas import blas_threads
from fastgd._penalties import Penalty
from fastgd._results.progress import Monitor
from fastgd._results.result import State
from fastgd._solver import cost_model
from fastgd._solver.problem import Problem, Specification
from fastgd._solver.routes import choose as routes
from fastgd._solver.routes import compiled
from fastgd._solver.routes.base import Route
from fastgd._solver.routes.least_squares import Gram
from fastgd._solver.routes.lock_step import LockStep, Member, SharedGram
from fastgd._solver.routes.row_space import RowSpace
from fastgd._solver.routes.sampled import Sampled

_BEST_TO_WORST = ("optimal", "separated", "max_iter", "stalled")
# Enough for a matrix product to run at speed. Each target in a team holds a Hessian, and perhaps a sample.
_TEAM = 16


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
        if data.shape[0] <= compiled.most_rows(data, spec, l1):
            outcomes = _gather(_solve_small(data, spec, targets, l1, l2), data, rules.monitor)
            n_passes = max(data.counter.passes, len(targets))
        else:
            problem = Problem(data, spec)
            outcomes = _gather(_solve_large(problem, problem.penalty(l1, l2), targets), data, rules.monitor)
            n_passes = problem.view.counter.passes
    whole = _watched(_combined(data, outcomes, n_passes), targets, rules.monitor)
    if request is None:
        return whole
    each, before = [], data.counter.passes
    for k, theta in enumerate(whole.theta):
        status = "callback" if whole.status == "callback" else outcomes[k].status
        each.append(estimate(many.target(data, k, is_copied=True), spec, request, theta, status, rules.tol))
    matrices, freedom, kinds = zip(*each, strict=True)
    covariance = Covariance(np.array(matrices), np.array(freedom), kinds[0])
    return whole._replace(covariance=covariance, n_passes=n_passes + data.counter.passes - before)


def solve_exactly(problem: Problem, rules: StopRules, l2: float) -> Outcome:
    """Least squares, to rounding."""
    targets = _Target.each(problem.data, rules, None)
    outcomes = list(_on_one_gram(problem, problem.penalty(0.0, l2), targets, polish=True))
    return _combined(problem.data, outcomes, problem.view.counter.passes)


def _solve_small(data: Dataset, spec: Specification, targets: list[_Target], l1: float, l2: float) -> Iterator[Outcome]:
    for k, rules, init, _ in targets:
        yield solving.solve(many.target(data, k, is_copied=True), spec, rules, l1, l2, init)


def _solve_large(problem: Problem, penalty: Penalty, targets: list[_Target]) -> Iterator[Outcome]:
    data = problem.view
    route = routes.choose(problem.of_target(0).objective(penalty))
    is_worth_a_gram = data.family.is_quadratic and cost_model.affords_gram(data, cost_model.WHOLE_GRAM * len(targets))
    if isinstance(route, Gram) or is_worth_a_gram:
        is_small = cost_model.of_hessian(data) + len(targets) * cost_model.of_pass(data) <= cost_model.SMALL
        return _on_one_gram(problem, penalty, targets, polish=is_small)
    if isinstance(route, Sampled) and route.is_copied and LockStep.pays(data):
        return _in_lock_step(problem, penalty, targets, route.share)
    return _one_by_one(problem, penalty, targets)


def _one_by_one(problem: Problem, penalty: Penalty, targets: list[_Target]) -> Iterator[Outcome]:
    last: Route | None = None
    for k, rules, init, _ in targets:
        own = problem.of_target(k, is_copied=True)
        run = PathSolver(own, rules, last.for_another(own.objective(penalty)) if isinstance(last, RowSpace) else None)
        yield run.solve(penalty, init)
        last = run.route


def _on_one_gram(problem: Problem, penalty: Penalty, targets: list[_Target], polish: bool) -> Iterator[Outcome]:
    first, (_, rules, init, _) = problem.of_target(0).objective(penalty), targets[0]
    shared = SharedGram(problem.view, first)
    is_plain = rules.takes_one_step_unseen and init is None and not polish
    proven = solving.proven_outcomes(problem, first, shared.optima(rules.tol)) if is_plain else {}
    for k, rules, init, _ in targets:
        yield proven.get(k) or PathSolver(problem.of_target(k, polish), rules, shared.route(k), polish).solve(
            penalty, init
        )


def _in_lock_step(problem: Problem, penalty: Penalty, targets: list[_Target], share: float) -> Iterator[Outcome]:
    lock_step, teams = LockStep(problem.view, share), -(-len(targets) // _TEAM)
    for team in range(teams):
        runs, members = [], []
        for k, rules, init, _ in targets[team * len(targets) // teams : (team + 1) * len(targets) // teams]:
            runs.append(PathSolver(problem.of_target(k), rules, route := Sampled(share, is_copied=True)))
            members.append(Member(k, runs[-1].begin(penalty, init), route))
        lock_step.advance(members)
        yield from map(PathSolver.finish, runs)


def _gather(outcomes: Iterable[Outcome], data: Dataset, monitor: Monitor) -> list[Outcome]:
    """The progress bar counts targets."""
    done = []
    for outcome in outcomes:
        done.append(outcome)
        monitor.show(len(done), None, total=data.n_targets)
    return done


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
